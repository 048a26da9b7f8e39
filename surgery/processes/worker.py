"""The parent's end of the worker: start it, ask it, and survive its death."""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
from collections import defaultdict
from pathlib import Path
from typing import Any

from .crew import before_asking

# The package is found by its folder, which then leaves the path: a side environment must not see our other packages.
_START = """
import sys
sys.path[:] = [sys.argv[1], *filter(None, sys.path)]  # without the working directory
import importlib
import surgery.workers
del sys.path[0]
from surgery.workers.serving import serve
serve(importlib.import_module("surgery.workers." + sys.argv[2]).Service())
"""
DEATH = "the runtime died"
# Huge pages: its sessions run only a few times, so much of their time goes on first touching memory, page by page.
_VARIABLES = {"inference": {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}}
_HOME = str(Path(__file__).parents[2])
# Runtimes wrap the cause in their own error codes, source paths and C++ signatures.
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(?:cc|h|cpp):\d+ (?:[^()]*\([^()]*\)(?: const)?(?: \[with [^]]*\])? )?"
    r"|onnxruntime::python::\w+\(pybind11::module&\)::<lambda\([^()]*\)> "
    r"|(?:Exception from|Check '[^']*' failed at) \S+:\d+:|OpenCV\([\d.]+\) \S+:\d+: error: "
)


class RunError(Exception):
    """The runtime refused a request, died of it, or took too long."""


class WorkerLost(RunError):
    """The worker is gone, and the loaded model with it."""


class OutOfTime(WorkerLost):
    """The request passed its time limit."""


class Worker:
    def __init__(self, program: str, python: str = sys.executable) -> None:
        """`program` is a module of `surgery.workers`."""
        self.program, self.python = program, python
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(self) -> subprocess.Popen[bytes]:
        """Returns at once; the worker imports onnxruntime while the caller goes on."""
        if self._process is None or not self.is_running:
            self.stop()
            self._process = subprocess.Popen(
                [self.python, "-c", _START, _HOME, self.program],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=_VARIABLES.get(self.program, {}) | os.environ,
            )
        return self._process

    def ask(self, request: str, *arguments: Any, seconds: float) -> Any:
        before_asking(process := self.start())
        assert process.stdin and process.stdout
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            process.kill()

        timer = threading.Timer(seconds, expire)
        timer.daemon = True  # an interrupt may come before it can be cancelled
        timer.start()
        try:
            pickle.dump((request, arguments), process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            succeeded, answer = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            status = process.wait()
            self.stop()
            if expired.is_set():
                raise OutOfTime(f"no answer within {seconds:g} seconds") from None
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise WorkerLost(f"{DEATH} ({cause})") from None
        except BaseException:  # such as Ctrl-C or no memory; the rest of the answer would be taken for the next one
            self.stop()
            raise
        finally:
            timer.cancel()
        if not succeeded:
            raise RunError(" ".join(_NOISE.sub("", answer[:2000]).split())[:400])
        return answer

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            with contextlib.suppress(OSError):  # closing flushes into a pipe that nobody reads
                process.__exit__(None, None, None)


# Starting a worker takes longer than fixing a small model, so one is kept for the next call. A fork must not share it.
_idle: defaultdict[tuple[int, str, str], list[Worker]] = defaultdict(list)


def start_workers(count: int) -> None:
    """For runners that are yet to be made. Those that wait already count."""
    for worker in [borrow_worker() for _ in range(count)]:
        worker.start()
        _idle[os.getpid(), worker.program, worker.python].append(worker)


def borrow_worker(program: str = "inference", python: str = sys.executable) -> Worker:
    try:
        return _idle[os.getpid(), program, python].pop(0)
    except IndexError:
        return Worker(program, python)


def return_worker(worker: Worker) -> None:
    with contextlib.suppress(RunError):
        if worker.is_running:
            worker.ask("unload", seconds=10)
    if idle := _idle[os.getpid(), worker.program, worker.python]:
        worker.stop()
    else:
        idle.append(worker)


@atexit.register
def _stop_idle_workers() -> None:
    for (owner, *_), workers in _idle.items():
        for worker in workers if owner == os.getpid() else ():
            worker.stop()
