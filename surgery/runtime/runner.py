"""Run a model on several feeds, and report each outcome as data."""

from __future__ import annotations

import contextlib
import copy
import enum
import math
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import onnx

from ..errors import UsageError
from ..files import Stage
from ..processes import Crew, OutOfTime, RunError, Worker, WorkerLost, borrow_worker, is_in_crew, return_worker
from .install import require_supported_release
from .outcomes import Failure, Outcome
from .pieces import MOST_AT_ONCE, run_in_pieces, weight_bytes

TIME_LIMIT = 120.0
EVERY_CORE = -1
"""As a number of threads. With 0 the runner chooses."""
CPU, CUDA, WEBGPU = "CPUExecutionProvider", "CUDAExecutionProvider", "WebGpuExecutionProvider"
_EVALUATOR_BYTES = 1 << 30  # it holds several copies of the weights
_WORTH_A_WORKER, _FITS_TWICE = 1 << 22, 1 << 30  # bytes of weights
_ONE_NODE = '<ir_version: 7, opset_import: ["": 13]> g (float[1] x) => (float[1] y) { y = Relu(x) }'
_FOLDING_SECONDS, _FOLDED_BYTES_A_SECOND = 10, 1 << 20


class Backend(enum.Enum):
    PLAIN = "onnxruntime with optimizations off"
    OPTIMIZED = "onnxruntime with optimizations on"
    # Some quantized kernels compute in integers only if the session has packed their weights, as it does by default.
    PACKED = "onnxruntime's packed kernels with optimizations off"
    SERVED = "onnxruntime with its default settings"
    CUDA = "the GPU with TF32 off"
    EVALUATOR = "onnx's reference evaluator"


_IN_PIECES = Backend.PLAIN, Backend.OPTIMIZED, Backend.PACKED, Backend.SERVED


@dataclass(frozen=True)
class Optimizing:
    """onnxruntime with only some of its optimizations."""

    disabled: tuple[str, ...] = ()
    """The names of passes."""
    level: str = "ORT_ENABLE_ALL"


@dataclass(frozen=True)
class OwnRuntime:
    """A runtime beside the CPU provider that is our reference. It runs in a worker of its own."""

    value: str
    """Its name."""
    load: Callable[[bytes], Any] | None = None
    """Opens a model on it, unless it is a provider of onnxruntime."""
    provider: str = CPU
    python: str = sys.executable

    def pickled(self) -> bytes:
        if getattr(self.load, "__module__", None) != "__main__":
            with contextlib.suppress(AttributeError, TypeError, pickle.PicklingError):
                return pickle.dumps(self.load)
        raise UsageError(f"the `load` of the target {self.value} must be a top-level function of an importable module")


ON_WEBGPU = OwnRuntime("the WebGPU provider", provider=WEBGPU)


def is_worth_two_workers(weight_bytes: int) -> bool:
    has_core = (os.cpu_count() or 1) > 1 and not is_in_crew()  # the models of a folder have taken them all
    return has_core and _WORTH_A_WORKER <= weight_bytes <= _FITS_TWICE


class Runner:
    """Owns one worker and one scratch folder. Use it in a `with` block."""

    def __init__(
        self,
        time_limit: float = TIME_LIMIT,
        libraries: Iterable[str | os.PathLike[str]] = (),
        python: str = sys.executable,
    ) -> None:
        """`libraries` hold the user's custom operators."""
        require_supported_release()
        self.time_limit = time_limit
        self.libraries = [str(Path(library).absolute()) for library in libraries]
        self._worker = borrow_worker(python=python)
        self._own_workers: dict[str, Worker] = {}
        self._second: tuple[Crew, Runner] | None = None
        self._too_slow: Failure | None = None
        self._plain_threads = 0
        self._scratch = tempfile.TemporaryDirectory(prefix="surgery-")
        self.stage = Stage(Path(self._scratch.name))

    def __enter__(self) -> Self:
        for library in self.libraries:
            try:
                self._worker.ask("open_library", library, seconds=TIME_LIMIT)
            except RunError as error:
                self.__exit__(RunError)
                raise UsageError(f"{library} is no library of custom operators for onnxruntime: {error}") from None
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if self._second:
            self._second[0].stop()
            self._second[1]._worker.stop()
        if error_type or self.libraries:  # it may be in the middle of a run, or hold the user's code
            self._worker.stop()
        return_worker(self._worker)
        for worker in self._own_workers.values():
            worker.stop()
        self._scratch.cleanup()

    def warm_up(self) -> None:
        self._worker.start()

    def rest(self) -> None:
        """Give back the worker's memory. The next request starts it again."""
        self._worker.stop()

    def _worker_for(self, backend: object) -> Worker:
        if isinstance(backend, OwnRuntime):
            return self._own_workers.setdefault(backend.python, Worker("inference", backend.python))
        return self._worker

    def kernels(self, provider: str) -> tuple[str, list[Any]]:
        """The runtime's release, and the domain, operator, first and last version and types of each kernel.

        There are no kernels if listing them kills the runtime, as it does a GPU build that cannot load TensorRT.
        """
        try:
            release = self._worker.ask("release", seconds=TIME_LIMIT)
        except RunError as error:
            raise UsageError(f"onnxruntime does not start: {error}. Does `import onnxruntime` work?") from None
        with contextlib.suppress(RunError):
            return release, self._worker_for(ON_WEBGPU if provider == WEBGPU else None).ask(
                "kernels", provider, seconds=TIME_LIMIT
            )
        return release, []

    def signatures(self) -> list[Any]:
        """The domain and name of each operator, and the type variables of its inputs and outputs, oldest first."""
        with contextlib.suppress(RunError):
            return list(self._worker.ask("signatures", seconds=TIME_LIMIT))
        return []

    def load(
        self, model: onnx.ModelProto, backend: Backend | Optimizing | OwnRuntime = Backend.PLAIN, threads: int = 0
    ) -> Failure | None:
        """Load a model that `stage` froze."""
        request: tuple[Any, ...]
        if isinstance(backend, OwnRuntime):
            is_whole = backend.load or backend.python != sys.executable  # older releases find no weights on disk
            if is_whole and weight_bytes(model) > onnx.checker.MAXIMUM_PROTOBUF:
                return Failure("it takes a model in memory, which cannot be over 2 GB", at_load=True)
            text = (self.stage.embed(model) if is_whole else model).SerializeToString()
            request = "load_onnxruntime", text, (*self.settings(True), True), backend.provider
            request = ("load_own", text, backend.pickled(), sys.path) if backend.load else request
        elif backend is Backend.EVALUATOR:
            if weight_bytes(model) > _EVALUATOR_BYTES:
                return Failure("the model is too large for it", at_load=True)
            request = "load_evaluator", self.stage.embed(model).SerializeToString()
        else:
            optimizes = backend not in (Backend.PLAIN, Backend.PACKED)
            threads = threads or (self._plain_threads if backend is Backend.PLAIN else 0)
            settings = *self.settings(optimizes, max(threads, 0)), backend in (Backend.PACKED, Backend.SERVED)
            request = "load_onnxruntime", model.SerializeToString(), settings, CUDA if backend is Backend.CUDA else CPU
            if isinstance(backend, Optimizing):
                request += backend.level, backend.disabled
        failure: Failure | None = self._ask_to_load(model, *request, backend=backend)
        return failure

    def optimize(self, model: onnx.ModelProto) -> onnx.ModelProto | Failure:
        """A frozen model as the runtime has it when it places the nodes. Large tensors have no data."""
        answer = self._ask_to_load(model, "optimize", model.SerializeToString(), self.settings(True))
        return answer if isinstance(answer, Failure) else onnx.ModelProto.FromString(answer)

    def optimizer_passes(self) -> list[str]:
        """Their names, in the order in which they first run. None, if the runtime does not tell."""
        model = onnx.parser.parse_model(_ONE_NODE)
        names = self._ask_to_load(model, "optimizer_passes", model.SerializeToString(), self.settings(True))
        return [] if isinstance(names, Failure) else list(names)

    def count_copies(self, model: onnx.ModelProto, provider: str = CUDA) -> tuple[int, int] | Failure:
        """The Memcpy nodes that the provider really adds, with optimizations off and on."""
        text, backend = model.SerializeToString(), ON_WEBGPU if provider == WEBGPU else None
        plain, default = (
            self._ask_to_load(model, "count_copies", text, self.settings(on), provider, backend=backend)
            for on in (False, True)
        )
        return next((each for each in (plain, default) if isinstance(each, Failure)), (plain, default))

    def race(self, models: Sequence[onnx.ModelProto], feed: Mapping[str, Any]) -> list[list[float]] | Failure:
        """For each of several rounds, the seconds that each model takes on one thread."""
        texts, largest = [model.SerializeToString() for model in models], max(models, key=weight_bytes)
        rounds: list[list[float]] | Failure = self._ask_to_load(largest, "race", texts, self._as_served(), dict(feed))
        return rounds

    def profile(self, model: onnx.ModelProto, feed: Mapping[str, Any]) -> list[tuple[str, str, float]] | Failure:
        """The name, the operator and the seconds of each node that the optimized model runs."""
        request = "profile", model.SerializeToString(), self._as_served(), dict(feed)
        nodes: list[tuple[str, str, float]] | Failure = self._ask_to_load(model, *request)
        return nodes

    def _as_served(self) -> tuple[Any, ...]:
        return *self.settings(optimize=True, threads=1), True

    def settings(self, optimize: bool, threads: int = 0) -> tuple[Any, ...]:
        """What a worker makes its session options from."""
        return self.stage.folder, optimize, threads, self.libraries

    def _ask_to_load(self, model: onnx.ModelProto, *request: Any, backend: object = None) -> Any:
        worker = self._worker_for(backend)
        try:
            worker.ask("limit_memory", weight_bytes(model), seconds=TIME_LIMIT)
            # Loading includes the worker's start, so a short limit meant for runs does not apply.
            return worker.ask(*request, seconds=max(self.time_limit, TIME_LIMIT))
        except RunError as error:
            return Failure(str(error), at_load=True, out_of_time=isinstance(error, OutOfTime))

    def run(
        self,
        model: onnx.ModelProto,
        feeds: Sequence[Mapping[str, Any]],
        backend: Backend | Optimizing | OwnRuntime = Backend.PLAIN,
        threads: int = 0,
        seconds: float = math.inf,
    ) -> list[Outcome]:
        """One outcome for each feed, from a fresh session. `seconds` shortens the time limit."""
        return list(self.run_lazily(model, feeds, backend, threads, seconds))

    def run_lazily(
        self,
        model: onnx.ModelProto,
        feeds: Sequence[Mapping[str, Any]],
        backend: Backend | Optimizing | OwnRuntime = Backend.PLAIN,
        threads: int = 0,
        seconds: float = math.inf,
    ) -> Iterable[Outcome]:
        """For a caller that may stop early, and loads nothing else meanwhile."""
        if self.runs_in_pieces(model, backend):
            return run_in_pieces(model, feeds, lambda piece: self.session(piece, backend, threads, seconds))
        return map(self.session(model, backend, threads, seconds), feeds)

    def runs_in_pieces(self, model: onnx.ModelProto, backend: object = Backend.PLAIN) -> bool:
        return backend in _IN_PIECES and weight_bytes(model) > MOST_AT_ONCE

    @contextlib.contextmanager
    def sharing_cores(self, model: onnx.ModelProto) -> Iterator[None]:
        """Plain runs get half of the cores each, which takes a quarter less CPU time than two that contend for all.

        All get the same, even if one runs alone: the last bits of a product depend on the number of threads.
        """
        self._plain_threads = (os.cpu_count() or 2) // 2 if is_worth_two_workers(weight_bytes(model)) else 0
        try:
            yield
        finally:
            self._plain_threads = 0

    def run_ahead(
        self, model: onnx.ModelProto, feeds: Sequence[Mapping[str, Any]], backend: Backend
    ) -> Callable[[], list[Outcome]] | None:
        """Start `run` on a second worker, and return what waits for it. `None` where that is not worth its cost."""
        if not is_worth_two_workers(weight_bytes(model)):
            return None
        if not self._second:
            self._second = Crew(1), copy.copy(self)
            self._second[1]._worker = borrow_worker(python=self._worker.python)
        crew, twin = self._second
        threads = self._plain_threads if backend is Backend.PLAIN else 0

        def work() -> list[Outcome]:
            outcomes = twin.run(model, feeds, backend, threads or EVERY_CORE)
            with contextlib.suppress(RunError):
                twin._worker.ask("unload", seconds=TIME_LIMIT)
            return outcomes

        return crew.start(work).result

    def session(
        self,
        model: onnx.ModelProto,
        backend: Backend | Optimizing | OwnRuntime = Backend.PLAIN,
        threads: int = 0,
        seconds: float = math.inf,
    ) -> Callable[[Mapping[str, Any]], Outcome]:
        """A function that runs the model on one feed. It serves until this runner loads another model."""
        names = [output.name for output in model.graph.output]
        is_loaded = False
        lasting: Failure | None = None

        def run(feed: Mapping[str, Any]) -> Outcome:
            nonlocal is_loaded, lasting
            if lasting or (not is_loaded and (lasting := self.load(model, backend, threads))):
                return lasting
            is_loaded = True
            try:
                values = self._worker_for(backend).ask("run", dict(feed), seconds=min(seconds, self.time_limit))
            except OutOfTime as error:  # an endless loop would cost the whole limit again on each feed
                lasting = Failure(str(error), out_of_time=True)
                return lasting
            except RunError as error:
                is_loaded = not isinstance(error, WorkerLost)
                return Failure(str(error))
            is_whole = len(values) == len(names)
            return dict(zip(names, values, strict=True)) if is_whole else Failure(f"it gives {len(values)} outputs")

        return run

    def compute(self, constants: onnx.ModelProto) -> Outcome:
        """Run a model without inputs. That is never needed, so after one that took too long no other is tried."""
        if self._too_slow:
            return self._too_slow
        seconds = _FOLDING_SECONDS + weight_bytes(constants) / _FOLDED_BYTES_A_SECOND
        (outcome,) = self.run(constants, [{}], threads=1, seconds=seconds)
        if isinstance(outcome, Failure) and outcome.out_of_time:
            self._too_slow = Failure("computing constants took too long")
        return outcome
