"""onnxruntime-training, which cannot share an environment with onnxruntime, and so gets one of its own."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from ..errors import UsageError
from .process import RunError, Worker, borrow_worker, return_worker

logger = logging.getLogger(__name__)

RELEASE = "1.19.2"
_PACKAGES = (f"onnxruntime-training-cpu=={RELEASE}", "onnx==1.24.0", "setuptools")
_PYTHONS = ("3.12", "3.11")  # the release has no wheel for a later one, and onnx none for an earlier one
_START_SECONDS = 120


class Unavailable(Exception):
    """No environment can be had. The message says why."""


@contextlib.contextmanager
def training_worker(python: str | os.PathLike[str] | None) -> Iterator[Worker]:
    """In the user's environment, or else in ours, which is made on first use."""
    if python is not None and not shutil.which(python):
        raise UsageError(f"--training-python {python} is not a program; name the python of an environment")
    executable = os.path.abspath(shutil.which(python) or python) if python else str(_own_python())  # noqa: PTH100
    worker = borrow_worker("on_device", executable)
    try:
        try:
            worker.ask("release", seconds=_START_SECONDS)
        except RunError as error:
            problem = f"onnxruntime-training does not start in {executable} ({error}); it needs {', '.join(_PACKAGES)}"
            raise UsageError(problem) if python else Unavailable(problem) from None
        yield worker
    except BaseException:
        worker.stop()
        raise
    finally:
        return_worker(worker)


def _own_python() -> Path:
    folder = platformdirs.user_cache_path("onnx-surgery") / f"onnxruntime-training-{RELEASE}"
    if not _python_in(folder).exists():
        _make(folder)
    return _python_in(folder)


def _python_in(folder: Path) -> Path:
    return folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def _make(folder: Path) -> None:
    """Under another name at first, so that an environment that exists is whole."""
    is_fit = f"{sys.version_info.major}.{sys.version_info.minor}" in _PYTHONS
    base = sys.executable if is_fit else next(filter(None, (shutil.which(f"python{each}") for each in _PYTHONS)), None)
    if base is None:
        raise Unavailable(f"onnxruntime-training needs Python {' or '.join(_PYTHONS)}, and none is on the PATH")
    logger.warning(
        "Installing onnxruntime-training %s into %s, once. --training-python names your own.", RELEASE, folder
    )
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch, "environment")
            for command in (
                [base, "-m", "venv", str(draft)],
                [str(_python_in(draft)), "-m", "pip", "install", "-q", *_PACKAGES],
            ):
                subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")
            if not _python_in(folder).exists():  # else another run was quicker
                shutil.rmtree(folder, ignore_errors=True)  # one whose base Python is gone
                draft.rename(folder)
    except subprocess.CalledProcessError as error:
        said = [line for line in f"{error.stdout}\n{error.stderr}".splitlines() if line and "[notice]" not in line]
        raise Unavailable(f"onnxruntime-training could not be installed: {said[-1] if said else error}") from None
    except OSError as error:
        if not _python_in(folder).exists():
            raise Unavailable(f"no environment could be made in {folder.parent}: {error.strerror}") from None
