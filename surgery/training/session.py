"""A program, loaded in the worker that holds its state."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Mapping
from typing import Any

import onnx_ir as ir

from ..errors import TrainingError, UsageError
from ..processes import RunError, Worker
from ..runtime import Runner, has_cuda_build, has_working_gpu, weight_bytes
from ..signals import uninterrupted
from ..verify import Verification
from .checks import check_gradient
from .objective import LOSS
from .program import NORM, Program, Zeros

_DEVICES = ("auto", "cpu", "cuda")
_EVALUATION, _FORWARD = "evaluation", "forward"
_LARGE_STATE = 1 << 22  # entries; from there the idle worker's memory counts for more than the time to restart it


class Session:
    def __init__(self, runner: Runner, device: str, threads: int, is_limited: bool = False) -> None:
        """Starts the worker, which gets ready while the program is built. Training has no limits; a check has."""
        if device not in _DEVICES:
            raise UsageError(f"there is no device '{device}'; give {', '.join(_DEVICES)}")
        if threads < 0:
            raise UsageError("--threads must be zero, for one on each core, or more")
        if device == "cuda" and not has_cuda_build():
            raise UsageError("--device cuda needs onnxruntime-gpu, which is not installed")
        self._runner, self._threads, self.device, self._is_limited = runner, threads, device, is_limited
        self._worker = Worker("stepping")
        self._worker.start()
        self.close = weakref.finalize(self, self._worker.stop)

    def load(self, program: Program) -> None:
        self._program, self._entries = program, sum(held.size for held in program.state.values())
        if self.device == "auto":
            self.device = "cuda" if has_working_gpu(self._runner) else "cpu"
        for index, model in enumerate(program.stages):
            self._load(str(index), model)
        self._updates = {f"update {index}": names for index, (_, names) in enumerate(program.updates)}
        for name, (model, _) in zip(self._updates, program.updates, strict=True):
            self._load(name, model)
        if self._entries > _LARGE_STATE:
            self._runner.rest()
        for name, held in program.state.items():
            if isinstance(held, Zeros):
                self._ask("put_zeros", name, held.shape.numpy(), held.dtype.numpy())
            else:
                self.put(name, held.numpy())

    def _load(self, name: str, model: ir.Model) -> None:
        proto = self._runner.stage.freeze(model)
        if self._is_limited:
            self._ask("limit_memory", weight_bytes(proto) + 8 * self._entries)
        text = proto.SerializeToString()
        self._ask("load", name, text, self._runner.settings(True, self._threads), self.device, doing="load the step")

    @property
    def is_open(self) -> bool:
        return self.close.alive and self._worker.is_running

    def _ask(self, *request: Any, doing: str = "run the step") -> Any:
        if not self.is_open:
            raise TrainingError("the trainer is closed, or its runtime has died, and the weights are gone with it")
        with uninterrupted():
            try:
                seconds = self._runner.time_limit if self._is_limited else threading.TIMEOUT_MAX
                return self._worker.ask(*request, seconds=seconds)
            except RunError as error:
                raise TrainingError(f"onnxruntime cannot {doing}: {error}") from None
            except KeyboardInterrupt:  # the answer would be taken for that of the next request
                self.close()
                raise

    def put(self, name: str, array: Any) -> None:
        self._ask("put", name, array)

    def get(self, name: str) -> Any:
        return self._ask("get", name)

    def compute(self, stage: int, feed: Mapping[str, Any]) -> list[float]:
        """The loss and the norm."""
        numbers: list[float] = self._ask("compute", str(stage), feed, [LOSS, NORM])
        return numbers

    def carry(self, starts: bool = False) -> None:
        self._ask("carry", list(self._program.gradients), starts)

    def commit(self) -> None:
        self._ask("commit", self._updates)

    @functools.cached_property
    def _evaluation(self) -> str:
        self._load(_EVALUATION, self._program.evaluation())
        return _EVALUATION

    def evaluate(self, feed: Mapping[str, Any]) -> float:
        return float(self._ask("compute", self._evaluation, feed, [LOSS])[0])

    def check_gradient(self, feed: Mapping[str, Any]) -> Verification:
        """That of the last `compute`, which must have had this feed."""
        forward, name = self._program.forward, "0"
        if forward and weight_bytes(self._runner.stage.freeze(forward)) < self._entries:
            self._load(name := _FORWARD, forward)  # a third of the work, but it holds the frozen weights again
        verification = check_gradient(functools.partial(self._ask, "slopes", name, feed, LOSS, self._program.gradients))
        if name == _FORWARD:
            self._ask("unload", name)
        return verification
