"""A target that another package declares: run the result on its runtime, if it gives one."""

from __future__ import annotations

from collections.abc import Callable

from ...runtime import Backend, OwnRuntime
from ...verify import SampleSet, Verification
from ...verify.snapshot import Snapshot
from .base import TargetCheck
from .outputs import compare_on


class OwnRuntimeCheck(TargetCheck):
    is_timed = False

    def runtimes(self) -> list[Backend | OwnRuntime]:
        spec = self.target.spec
        return [OwnRuntime(spec.name, spec.load)] if spec.load else []

    def check(self, result: Snapshot, samples: Callable[[], SampleSet], verification: Verification) -> None:
        spec = self.target.spec
        if spec.load is None:
            verification.checked.append(f"Only onnxruntime ran the result: the target {spec.name} has no runtime here.")
            return
        runtime = OwnRuntime(spec.name, spec.load)
        try:
            if failure := self.runner.load(result.proto, runtime):
                verification.fail(f"{spec.name} does not load the result: {failure.reason}")
            elif result.is_random:
                verification.cannot_check(f"{spec.name} draws other random numbers than onnxruntime.")
            elif not compare_on(runtime, result, samples(), verification):
                verification.cannot_check(f"there is no input on which to run {spec.name}. Give --samples.")
        finally:
            self.runner.rest()  # the worker holds the runtime's code
