"""Environments of their own for onnxruntime-training and for other releases, which cannot share ours."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from ..errors import UsageError
from ..processes import RunError, Worker, borrow_worker, return_worker
from .install import series

logger = logging.getLogger(__name__)

RELEASE = "1.19.2"
_START_SECONDS = 120


@dataclass(frozen=True)
class _Environment:
    name: str
    release: str
    packages: tuple[str, ...]
    pythons: tuple[str, ...] = ()
    """The only ones that have its wheels, if that is known."""
    hint: str = ""


_TRAINING = _Environment(
    "onnxruntime-training",
    RELEASE,
    (f"onnxruntime-training-cpu=={RELEASE}", "onnx==1.24.0", "setuptools"),
    ("3.12", "3.11"),  # the release has no wheel for a later one, and onnx none for an earlier one
    " --training-python names your own.",
)
_FIRST_FOR_NUMPY_2 = (1, 19)


class Unavailable(Exception):
    """No environment can be had. The message says why."""


@contextlib.contextmanager
def training_worker(python: str | os.PathLike[str] | None) -> Iterator[Worker]:
    """In the user's environment, or else in ours, which is made on first use."""
    if python is not None and not shutil.which(python):
        raise UsageError(f"--training-python {python} is not a program; name the python of an environment")
    executable = os.path.abspath(shutil.which(python) or python) if python else _own_python(_TRAINING)  # noqa: PTH100
    worker = borrow_worker("on_device", executable)
    try:
        try:
            worker.ask("release", seconds=_START_SECONDS)
        except RunError as error:
            needs = ", ".join(_TRAINING.packages)
            problem = f"onnxruntime-training does not start in {executable} ({error}); it needs {needs}"
            raise UsageError(problem) if python else Unavailable(problem) from None
        yield worker
    except BaseException:
        worker.stop()
        raise
    finally:
        return_worker(worker)


def release_python(release: str) -> str:
    """Of an environment that has this onnxruntime: `1.19` stands for the last of that series."""
    packages = f"onnxruntime=={release}{'.*' * (release.count('.') == 1)}", "ml-dtypes"
    numpy = ["numpy>=1.26.1,<2"] * (series(release) < _FIRST_FOR_NUMPY_2)
    return _own_python(_Environment("onnxruntime", release, (*packages, *numpy)))


def _own_python(environment: _Environment) -> str:
    folder = platformdirs.user_cache_path("onnx-surgery") / f"{environment.name}-{environment.release}"
    if not _python_in(folder).exists():
        _make(environment, folder)
    return str(_python_in(folder))


def _python_in(folder: Path) -> Path:
    return folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def _make(environment: _Environment, folder: Path) -> None:
    """Under another name at first, so that an environment that exists is whole."""
    name, pythons = f"{environment.name} {environment.release}", environment.pythons
    is_fit = not pythons or f"{sys.version_info.major}.{sys.version_info.minor}" in pythons
    base = sys.executable if is_fit else next(filter(None, (shutil.which(f"python{each}") for each in pythons)), None)
    if base is None:
        raise Unavailable(f"{environment.name} needs Python {' or '.join(pythons)}, and none is on the PATH")
    logger.warning("Installing %s into %s, once.%s", name, folder, environment.hint)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch, "environment")
            for command in (
                [base, "-m", "venv", str(draft)],
                [str(_python_in(draft)), "-m", "pip", "install", "-q", *environment.packages],
            ):
                subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")
            if not _python_in(folder).exists():  # else another run was quicker
                shutil.rmtree(folder, ignore_errors=True)  # one whose base Python is gone
                draft.rename(folder)
    except subprocess.CalledProcessError as error:
        said = [line for line in f"{error.stdout}\n{error.stderr}".splitlines() if line and "[notice]" not in line]
        raise Unavailable(f"{environment.name} could not be installed: {said[-1] if said else error}") from None
    except OSError as error:
        if not _python_in(folder).exists():
            raise Unavailable(f"no environment could be made in {folder.parent}: {error.strerror}") from None
