"""Threads that spend their time waiting for workers."""

from __future__ import annotations

import subprocess
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from ..signals import Stopped

T = TypeVar("T")
_own = threading.local()


class Crew:
    def __init__(self, count: int) -> None:
        self._pool = ThreadPoolExecutor(count, initializer=lambda: setattr(_own, "crew", self))
        self._processes: weakref.WeakSet[subprocess.Popen[bytes]] = weakref.WeakSet()
        self._lock, self._is_stopped = threading.Lock(), False

    def start(self, work: Callable[[], T]) -> Future[T]:
        return self._pool.submit(work)

    def stop(self) -> None:
        """Kills the workers that its threads have asked, so that each thread ends at its next request."""
        with self._lock:
            self._is_stopped = True
            for process in self._processes:
                process.kill()
        self._pool.shutdown(cancel_futures=True)


def is_in_crew() -> bool:
    return hasattr(_own, "crew")


def before_asking(process: subprocess.Popen[bytes]) -> None:
    if crew := getattr(_own, "crew", None):
        with crew._lock:
            if crew._is_stopped:
                raise Stopped(1)
            crew._processes.add(process)
