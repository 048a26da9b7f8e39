"""Runs models in a worker process, with a time limit."""

from .install import build_id, clashing_builds, has_cuda_build
from .runner import CPU, CUDA, TIME_LIMIT, Backend, Failure, Outcome, Outputs, Runner

__all__ = [
    "CPU",
    "CUDA",
    "TIME_LIMIT",
    "Backend",
    "Failure",
    "Outcome",
    "Outputs",
    "Runner",
    "build_id",
    "clashing_builds",
    "has_cuda_build",
]
