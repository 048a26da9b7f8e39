"""Runs models in a worker process, with a time limit."""

from .install import build_id, clashing_builds, has_cuda_build
from .process import RunError, Worker
from .runner import CPU, CUDA, TIME_LIMIT, Backend, Failure, Outcome, Outputs, Runner, weight_bytes
from .side import Unavailable, training_worker

__all__ = [
    "CPU",
    "CUDA",
    "TIME_LIMIT",
    "Backend",
    "Failure",
    "Outcome",
    "Outputs",
    "RunError",
    "Runner",
    "Unavailable",
    "Worker",
    "build_id",
    "clashing_builds",
    "has_cuda_build",
    "training_worker",
    "weight_bytes",
]
