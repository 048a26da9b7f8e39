"""Times a job's result, and takes back the rules that slow it."""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from ..engine import Engine, Severity
from ..files import Sample
from ..runtime import Runner
from ..verify.timing import Timing, race, samples_to_time
from .options import Progress
from .speed import FAST


class Stopwatch:
    """Make it after the last step."""

    def __init__(self, engine: Engine, runner: Runner, given: Sequence[Sample], progress: Progress) -> None:
        self._engine, self._runner, self._given, self._progress = engine, runner, given, progress

    def take_back_slow_rules(self) -> None:
        """Those of the group that clearly slow the model. Against the original, other groups' gains could hide that."""
        while starts := [step.number - 1 for step in self._engine.trace.steps if step._rule.group == FAST]:
            self._progress("Timing the fused operators")
            sample, timing = self._race_from(starts[0])
            if not (sample and timing and timing._is_clearly_slower and self._take_back_slowest(sample)):
                return

    def measure(self) -> Timing | None:
        self._progress("Timing the original and the result")
        return self._race_from(0)[1]

    def _race_from(self, position: int) -> tuple[Sample, Timing] | tuple[None, None]:
        """A state against the last, on the first sample that both run."""
        earlier, result = self._state(position), self._state()
        for sample in samples_to_time(self._engine.model, self._given):
            if timing := race(earlier, result, sample, self._runner):
                return sample, timing
        return None, None

    def _state(self, position: int | None = None) -> onnx.ModelProto:
        trace = self._engine.trace
        trace.go_to(len(trace.steps) if position is None else position)
        frozen = self._runner.stage.freeze(self._engine.model)
        trace.go_to(len(trace.steps))
        return frozen

    def _take_back_slowest(self, sample: Sample) -> bool:
        engine, result, costs = self._engine, self._state(), {}
        for rule in dict.fromkeys(step.rule for step in engine.trace.steps if step._rule.group == FAST):
            self._progress(f"Timing the result without {rule}")
            if any(step.rule == rule for step in engine.trace.steps):
                with engine.without(rule):
                    timing = race(self._state(), result, sample, self._runner)
                if timing and timing._is_clearly_slower:
                    costs[rule] = timing.ratio
        if costs:
            rule = max(costs, key=costs.__getitem__)
            why = f"With this rule the model took {costs[rule]:.2f} times as long, so its steps were taken back."
            engine.ban(rule, "", why, Severity.INFO)
            for _ in engine.run():
                pass
        return bool(costs)
