"""Takes back the rules whose steps leave a model with more Memcpy nodes than it came with."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable

import onnx_ir as ir

from ....engine import Effect, Engine, Severity, Step
from ....runtime import Runner
from ....targets import Target
from .forecast import Forecast, Forecaster
from .report import Memcpy, describe


class Guard:
    """Make it before the first step, for a target with a device."""

    def __init__(self, model: ir.Model, target: Target, runner: Runner, progress: Callable[[str], None]) -> None:
        assert target.device is not None
        self._model, self._progress = model, progress
        self._forecaster = Forecaster(target.device, target.kernels, runner)
        self._device = target.device
        progress("Counting copies")
        self._first = self._forecaster.forecast(model)
        self._latest: tuple[Step | None, Forecast] = None, self._first
        self.original = describe(self._first, model, self._device)
        self.frozen_original = runner.stage.freeze(model)

    def needs_device(self) -> bool:
        return self._forecaster.needs_device(self._model)

    def result(self, engine: Engine) -> Memcpy:
        return describe(self._at(engine, len(engine.trace.steps)), self._model, self._device)

    def hold(self, engine: Engine) -> bool:
        """Whether any rule was taken back. The model is left after its last step."""
        took_back = False
        while step := self._culprit(engine):
            why = f"Step {step.number} raised the number of Memcpy nodes, so the rule's steps were taken back."
            engine.ban(step.rule, step.node, why, Severity.INFO)
            self._progress(f"Fixing again without {step.rule}")
            for _ in engine.run():
                pass
            took_back = True
        engine.trace.go_to(len(engine.trace.steps))
        return took_back

    def _culprit(self, engine: Engine) -> Step | None:
        """A step that takes a count above the original's, and above what the repairs before it made necessary."""
        steps, start, allowed = engine.trace.steps, 0, self._first.counts
        repairs = _repairs_of(engine)
        counts_at = functools.cache(lambda position: self._at(engine, position).counts)

        def is_above(position: int) -> bool:
            return any(count > most for count, most in zip(counts_at(position), allowed, strict=True))

        while is_above(len(steps)):
            start = bisect.bisect_left(range(len(steps)), True, start + 1, key=is_above)
            if steps[start - 1].rule not in repairs:
                return steps[start - 1]
            while start < len(steps) and steps[start].rule in repairs:
                start += 1
            allowed = max(allowed[0], counts_at(start)[0]), max(allowed[1], counts_at(start)[1])
        return None

    def _at(self, engine: Engine, position: int) -> Forecast:
        engine.trace.go_to(position)
        if not position:
            return self._first
        if (step := engine.trace.steps[position - 1]) is not self._latest[0]:
            self._progress(f"Counting copies after step {position}")
            self._latest = step, self._forecaster.forecast(self._model)
        return self._latest[1]


def _repairs_of(engine: Engine) -> set[str]:
    """What these rules do was asked for, or makes the model work. That counts for more than a copy."""
    return {
        rule.id
        for rule in engine.rules
        if rule._phase.repairs or rule.severity is Severity.ERROR or rule.effect is Effect.CORRECTIVE
    }
