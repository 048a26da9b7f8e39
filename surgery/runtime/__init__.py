"""Runs models in a worker process, with a time limit."""

from .gpu import has_cuda_provider, has_webgpu, has_working_gpu
from .install import build_id, clashing_builds, has_cuda_build
from .process import RunError, Worker
from .runner import (
    CPU,
    CUDA,
    TIME_LIMIT,
    Backend,
    Failure,
    Optimizing,
    Outcome,
    Outputs,
    OwnRuntime,
    Runner,
    weight_bytes,
)
from .side import Unavailable, training_worker
