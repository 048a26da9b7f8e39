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
from pathlib import Path
from typing import Any

_SCRIPT = Path(__file__).with_name("worker.py")
# onnxruntime wraps the cause in its own error code, source paths and C++ signatures.
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(?:cc|h|cpp):\d+ (?:[^()]*\([^()]*\)(?: const)?(?: \[with [^]]*\])? )?"
)


class RunError(Exception):
    """The runtime refused a request, died of it, or took too long."""


class WorkerLost(RunError):
    """The worker is gone, and the loaded model with it."""


class OutOfTime(WorkerLost):
    """The request passed its time limit."""


class Worker:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(self) -> subprocess.Popen[bytes]:
        """Returns at once; the worker imports onnxruntime while the caller goes on."""
        if self._process is None or not self.is_running:
            self.stop()
            # -P keeps the script's folder, with module names like ours, off the import path.
            self._process = subprocess.Popen(
                [sys.executable, "-P", str(_SCRIPT)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        return self._process

    def ask(self, request: str, *arguments: Any, seconds: float) -> Any:
        process = self.start()
        assert process.stdin and process.stdout
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            process.kill()

        timer = threading.Timer(seconds, expire)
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
            raise WorkerLost(f"the runtime died ({cause})") from None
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
_idle: dict[int, Worker] = {}


def borrow_worker() -> Worker:
    return _idle.pop(os.getpid(), None) or Worker()


def return_worker(worker: Worker) -> None:
    with contextlib.suppress(RunError):
        if worker.is_running:
            worker.ask("unload", seconds=10)
    if _idle.setdefault(os.getpid(), worker) is not worker:
        worker.stop()


atexit.register(lambda: borrow_worker().stop())
