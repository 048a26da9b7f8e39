"""A Python file of the user's, such as one with rules or a loss."""

import itertools
import linecache
import sys
import traceback
from pathlib import Path
from types import ModuleType

from ..errors import UsageError
from ..signals import Stopped

_serials = itertools.count()


def import_file(path: Path) -> ModuleType:
    """Runs the file as it is now, as a new module. onnxscript reads a function's source through that module."""
    module = ModuleType(f"surgery_file_{next(_serials)}")
    module.__file__ = file = str(path.absolute())
    sys.modules[module.__name__] = module
    linecache.checkcache(file)
    sys.path.append(folder := str(path.absolute().parent))  # as for a script, but it shadows nothing
    try:
        # Not through the loader's cache of byte code, which misses an edit that keeps the size within one second.
        exec(compile(path.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    except Stopped:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, OSError) and error.filename == str(path):
            raise UsageError(f"cannot read {path}: {error.strerror}") from error
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        where = f", line {lines[-1]}" if lines else ""
        raise UsageError(f"{path}{where}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.pop(-1 - sys.path[::-1].index(folder))
    return module
