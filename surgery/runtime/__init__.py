"""Runs models in a worker process, with a time limit."""

from .gpu import has_cuda_provider, has_webgpu, has_working_gpu, why_not_running
from .install import build_id, clashing_builds, has_cuda_build, series
from .outcomes import Failure, Outcome, Outputs
from .pieces import weight_bytes
from .runner import (
    CPU,
    CUDA,
    EVERY_CORE,
    ON_WEBGPU,
    TIME_LIMIT,
    WEBGPU,
    Backend,
    Optimizing,
    OwnRuntime,
    Runner,
    is_worth_two_workers,
)
from .side import Unavailable, training_worker
