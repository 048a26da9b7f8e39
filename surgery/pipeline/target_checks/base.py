"""The points at which a target has its say in a job. This base is the target `cpu`, which adds nothing."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from ...engine import Engine, Finding
from ...errors import UsageError
from ...files import Document
from ...runtime import Backend, OwnRuntime, Runner
from ...targets import Target
from ..options import Options

if TYPE_CHECKING:
    from ...verify import SampleSet, Snapshot, Verification


class TargetCheck:
    engine: Engine
    target: Target
    is_timed = True
    """Whether the time on this machine's CPU says something of the target's."""

    def __init__(self, document: Document, options: Options, runner: Runner) -> None:
        self.document, self.options, self.runner = document, options, runner
        self.remarks: list[Finding] = []
        """What `prepare` has to say."""

    def prepare(self) -> Collection[ir.Value]:
        """Before the rules, and so beyond undo. Returns the initializers whose gradients must be right."""
        if self.options.freeze:
            raise UsageError("--freeze needs --target ort-training; for other targets every weight is frozen")
        return ()

    def start(self, engine: Engine, target: Target, sample_set: Callable[[], SampleSet]) -> None:
        """Before the first step. `sample_set` gives inputs for the model as it is when that is called."""
        self.engine, self.target, self.sample_set = engine, target, sample_set

    def faults(self) -> list[Finding]:
        """Those of the model as it is now that no finding of a rule may show."""
        return []

    def guard(self) -> bool:
        """Have the rules do otherwise where their result is bad for the target. Returns whether the steps changed."""
        return False

    def runs_on_cpu(self) -> bool:
        """Whether the model, as it is now, is meant to load on the CPU provider."""
        return True

    def step_check(self, stack: contextlib.ExitStack) -> Callable[[SampleSet, Verification], None] | None:
        """A further check of steps whose outputs hold, which may raise `WrongStep`."""
        return None

    def check(self, result: Snapshot, verification: Verification) -> None:
        """Run the result where the target would, after verification on the CPU."""

    def runtimes(self) -> list[Backend | OwnRuntime]:
        """Those of the target that run here, beside onnxruntime's CPU provider."""
        return []

    def report_fields(self) -> dict[str, Any]:
        """Keywords for the `Report` on the original. Its `findings` are added to the others."""
        return {}

    def result_fields(self) -> dict[str, Any]:
        """Keywords for the `Result`, in the same way."""
        return {}
