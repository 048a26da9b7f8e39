"""Samples whose expected outputs come from running a trace where it is right."""

from __future__ import annotations

from collections.abc import Sequence

from ..files import Sample
from ..runtime import Failure, Runner
from ..verify.difference import Tolerance, differences, is_finite
from ..verify.snapshot import Seeds, Snapshot
from .traces import TraceFile


class Reference:
    def __init__(self, trace: TraceFile, result: TraceFile, runner: Runner) -> None:
        """The outputs go by the names that they have in `result`."""
        self._label, self._snapshot = trace.label, Snapshot(trace.model, runner, Seeds())
        pairs = zip(trace.model.graph.outputs, result.model.graph.outputs, strict=True)
        self._names = {own.name: other.name or "" for own, other in pairs}

    def answers(self, samples: Sequence[Sample]) -> list[Sample]:
        """Those on which the trace gives finite outputs, with these. A trace that draws random numbers gives none."""
        runs = [] if self._snapshot.is_random else zip(samples, self._snapshot.run(samples), strict=True)
        return [
            Sample(f"{self._label} at {sample.label}", sample.inputs, {self._names[k]: v for k, v in outputs.items()})
            for sample, outputs in runs
            if not isinstance(outputs, Failure) and is_finite(outputs)
        ]

    def reproduces(self, sample: Sample) -> bool:
        tolerance = Tolerance(None, None).for_other_framework()
        answers = self.answers([sample]) if sample.outputs else []
        return any(not differences(answer.outputs, sample.outputs, tolerance) for answer in answers)
