"""The target `cuda`: count the Memcpy nodes, and run the result on the CUDA provider as far as this machine has one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...engine import Engine
from ...runtime import Backend, Failure, OwnRuntime, has_cuda_provider, has_working_gpu
from ...targets import Target
from ...verify import SampleSet, Verification
from ...verify.snapshot import Snapshot
from .base import TargetCheck
from .memcpy import Guard
from .outputs import compare_on


class CudaCheck(TargetCheck):
    is_timed = False

    def start(self, engine: Engine, target: Target) -> None:
        super().start(engine, target)
        self._guard = Guard(engine.model, target, self.runner, self.options.progress)

    def guard(self) -> bool:
        return self._guard.hold(self.engine)

    def runs_on_cpu(self) -> bool:
        return not self._guard.needs_device()

    def check(self, result: Snapshot, samples: Callable[[], SampleSet], verification: Verification) -> None:
        memcpy, has_provider = self._guard.result(self.engine), has_cuda_provider(self.runner)
        if has_provider and not memcpy.estimate:
            _compare_counts(result, (memcpy.unoptimized, memcpy.default), verification)
        else:
            verification.checked.append("Placement was predicted from the kernel tables, not observed.")
        if not has_provider or not has_working_gpu(self.runner):
            verification.checked.append("No working GPU was found, so outputs were checked on the CPU only.")
        elif result.is_random:
            verification.checked.append("Outputs were not compared on the GPU, which draws other random numbers.")
        else:
            compare_on(Backend.CUDA, result, samples(), verification, self._guard.frozen_original)

    def runtimes(self) -> list[Backend | OwnRuntime]:
        return [Backend.CUDA] if has_working_gpu(self.runner) else []

    def report_fields(self) -> dict[str, Any]:
        return {"memcpy": self._guard.original, "findings": self._guard.original.findings}

    def result_fields(self) -> dict[str, Any]:
        memcpy = self._guard.result(self.engine)
        return {"memcpy": memcpy, "memcpy_before": self._guard.original, "findings": memcpy.findings}


def _compare_counts(result: Snapshot, predicted: tuple[int, int], verification: Verification) -> None:
    real = result.runner.count_copies(result.proto)
    if isinstance(real, Failure):
        verification.fail(f"The CUDA provider does not load the result: {real.reason}")
        return
    counts = f"The CUDA provider adds {real[0]} Memcpy nodes with optimizations off and {real[1]} by default"
    if real == predicted:
        verification.checked.append(f"{counts}, as predicted.")
    else:
        verification.warn(f"{counts}, where {predicted[0]} and {predicted[1]} were predicted.")
