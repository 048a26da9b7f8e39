"""What a target adds to a job, before the rules and after them."""

from __future__ import annotations

from ...runtime import WEBGPU
from ...targets import TargetSpec
from .base import TargetCheck


def check_for(spec: TargetSpec) -> type[TargetCheck]:
    """Each is imported only for its targets, since start-up is most of a small model's time."""
    if spec._trains:
        from .training import TrainingCheck

        return TrainingCheck
    if spec._cuda_release is not None or spec._provider == WEBGPU:
        from .devices import CudaCheck, DeviceCheck

        return DeviceCheck if spec._provider else CudaCheck
    if spec._has_runtime or spec.objection or spec.operators is not None:
        from .runtimes import RuntimeCheck

        return RuntimeCheck
    return TargetCheck
