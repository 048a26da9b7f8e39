"""Runs models in a worker process, with a time limit."""

from .install import build_id, clashing_builds
from .runner import TIME_LIMIT, Backend, Failure, Outcome, Outputs, Runner

__all__ = ["TIME_LIMIT", "Backend", "Failure", "Outcome", "Outputs", "Runner", "build_id", "clashing_builds"]
