"""Runs models in a worker process, with a time limit."""

from .install import clashing_builds
from .runner import TIME_LIMIT, Backend, Failure, Outcome, Outputs, Runner

__all__ = ["TIME_LIMIT", "Backend", "Failure", "Outcome", "Outputs", "Runner", "clashing_builds"]
