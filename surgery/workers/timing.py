"""Timed runs, in the process that runs models."""

import json
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import onnxruntime as ort

_SECONDS = 2.0
_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 41
_PROFILED_RUNS = 3
_KERNEL = "_kernel_time"
_HOLDERS = ("If", "Loop", "Scan")  # their time is that of the nodes inside, which are listed too


def race(sessions: Sequence[Callable[[dict[str, Any]], object]], feed: dict[str, Any]) -> list[list[float]]:
    """CPU time leaves out what other programs take, but Windows counts it in steps of 16 ms."""
    clock = time.perf_counter if sys.platform == "win32" else time.process_time

    def seconds(run: Callable[[dict[str, Any]], object]) -> float:
        start = clock()
        run(feed)
        return max(clock() - start, 1e-9)

    first = sum(map(seconds, sessions))  # which also allocates
    count = min(max(int(_SECONDS / first), _FEWEST_ROUNDS), _MOST_ROUNDS)
    return [list(map(seconds, sessions)) for _ in range(count)]


def profile(model: bytes, options: Any, feed: dict[str, Any]) -> list[tuple[str, str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        options.enable_profiling, options.profile_file_prefix = True, str(Path(folder, "profile"))
        session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        for _ in range(1 + _PROFILED_RUNS):
            session.run(None, feed)
        # The runtime writes names as they are, control characters included.
        events = json.loads(Path(session.end_profiling()).read_bytes(), strict=False)
    warm = next(each["ts"] + each["dur"] for each in events if each["name"] == "model_run")
    kernels = (each for each in events if each["name"].endswith(_KERNEL) and each["ts"] > warm)
    return [
        (each["name"].removesuffix(_KERNEL), each["args"]["op_name"], each["dur"] / 1e6 / _PROFILED_RUNS)
        for each in kernels
        if each["args"]["op_name"] not in _HOLDERS
    ]
