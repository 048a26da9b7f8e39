"""The targets `cuda` and `webgpu`: count the Memcpy nodes, and run the result there as far as this machine can."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...engine import Engine
from ...runtime import CUDA, WEBGPU, Backend, Failure, OwnRuntime, has_cuda_provider, has_working_gpu
from ...targets import Target
from ...verify import SampleSet, Verification
from ...verify.snapshot import Snapshot
from .memcpy import Guard
from .outputs import compare_on
from .runtimes import RuntimeCheck


class DeviceCheck(RuntimeCheck):
    def start(self, engine: Engine, target: Target, sample_set: Callable[[], SampleSet]) -> None:
        super().start(engine, target, sample_set)
        self._guard = Guard(engine.model, target, self.runner, self.options.progress)

    def guard(self) -> bool:
        return super().guard() | self._guard.hold(self.engine)

    def runs_on_cpu(self) -> bool:
        return super().runs_on_cpu() and not self._guard.needs_device()

    def check(self, result: Snapshot, verification: Verification) -> None:
        super().check(result, verification)
        self._compare_counts(result, WEBGPU, verification)

    def _compare_counts(self, result: Snapshot, provider: str, verification: Verification) -> None:
        memcpy, real = self._guard.result(self.engine), self.runner.count_copies(result.proto, provider)
        if isinstance(real, Failure):
            verification.fail(f"The {memcpy.provider} provider does not load the result: {real.reason}")
            return
        counts = f"The {memcpy.provider} provider adds {real[0]} Memcpy nodes with optimizations off"
        counts += f" and {real[1]} by default"
        if real == (memcpy.unoptimized, memcpy.default):
            verification.checked.append(f"{counts}, as predicted.")
        else:
            verification.warn(f"{counts}, where {memcpy.unoptimized} and {memcpy.default} were predicted.")

    def report_fields(self) -> dict[str, Any]:
        return {"memcpy": self._guard.original, "findings": [*self._obstacles, *self._guard.original.findings]}

    def result_fields(self) -> dict[str, Any]:
        memcpy = self._guard.result(self.engine)
        return {
            "memcpy": memcpy,
            "memcpy_before": self._guard.original,
            "findings": [*self._obstacles, *memcpy.findings],
        }


class CudaCheck(DeviceCheck):
    """For an older release, its CPU provider is the runtime that is asked."""

    def check(self, result: Snapshot, verification: Verification) -> None:
        if self.target.spec._release and self.runs_on_cpu():
            RuntimeCheck.check(self, result, verification)
        has_provider = has_cuda_provider(self.runner)
        if has_provider and not self._guard.result(self.engine).estimate:
            self._compare_counts(result, CUDA, verification)
        else:
            verification.checked.append("Placement was predicted from the kernel tables, not observed.")
        if not has_provider or not has_working_gpu(self.runner):
            verification.checked.append("No working GPU was found, so outputs were checked on the CPU only.")
        elif result.is_random:
            verification.checked.append("Outputs were not compared on the GPU, which draws other random numbers.")
        else:
            samples = self.sample_set()
            compare_on(Backend.CUDA, samples.baseline(result), samples, verification, self._guard.frozen_original)

    def runtimes(self) -> list[Backend | OwnRuntime]:
        return [Backend.CUDA] if has_working_gpu(self.runner) else []
