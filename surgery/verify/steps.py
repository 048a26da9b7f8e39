"""Verify the steps of a trace, and take back the rule behind a wrong one."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Sequence

from ..engine import Effect, Engine, Keeps, Step
from ..runtime import Backend, Failure, Runner
from .baseline import Baseline, Terms
from .bench import Bench, Verification
from .branches import untaken_branches
from .difference import is_finite
from .snapshot import Seeds, Snapshot


class WrongStep(Exception):
    def __init__(self, step: Step, objection: str) -> None:
        self.step, self.objection = step, objection


class StepVerifier:
    def __init__(self, engine: Engine, runner: Runner, bench: Bench, progress: Callable[[str], None]) -> None:
        self._engine, self._trace, self._runner, self._bench = engine, engine.trace, runner, bench
        self._progress = progress
        self._seeds = Seeds()
        self._snapshots: dict[int, Snapshot] = {}
        self._baselines: dict[int, Baseline] = {}
        self.dropped: list[str] = []

    def verify(self) -> tuple[Verification, Snapshot]:
        """Leaves the model after its last step, and returns that state with the verdict on it."""
        while True:
            try:
                verification = self._verify_once()
                final = self._state(len(self._trace.steps))
                self._trace.go_to(len(self._trace.steps))
                return verification, final
            except WrongStep as wrong:
                self._drop(wrong.step, wrong.objection)

    def _drop(self, step: Step, objection: str) -> None:
        """A rule that was wrong once is trusted nowhere, so all its steps go."""
        self.dropped.append(step.rule)
        why = f"Step {step.number} is wrong: {objection}. The rule's steps were dropped, and the rest kept."
        self._engine.ban(step.rule, step.node, why)
        for cache in (self._snapshots, self._baselines):
            for position in [position for position in cache if position]:
                del cache[position]
        self._progress(f"Fixing again without {step.rule}")
        for _ in self._engine.run():
            pass

    def _freeze(self, position: int) -> Snapshot:
        self._trace.go_to(position)
        return Snapshot(self._engine.model, self._runner, self._seeds, lambda: self._trace.go_to(position))

    def _state(self, position: int) -> Snapshot:
        if position not in self._snapshots:
            self._snapshots[position] = self._freeze(position)
        return self._snapshots[position]

    def _baseline(self, position: int) -> Baseline:
        if position not in self._baselines:
            self._progress("Running the original" if position == 0 else "Running the corrected model")
            self._baselines[position] = self._bench.baseline(self._state(position))
        return self._baselines[position]

    def _verify_once(self) -> Verification:
        verification, steps = Verification(), self._trace.steps
        final = self._state(len(steps))
        start = 0
        for promise, run in itertools.groupby(steps, lambda step: step.promise):
            stretch = list(run)
            if promise is not None:
                self._check_equal(start, stretch[0].number - 1, verification)
                self._check_corrective(stretch, promise, verification)
                start = stretch[-1].number
        self._check_equal(start, len(steps), verification)
        if self._bench.expecting:
            self._bench.check_expected(final, verification, _narrows(steps))
        self._bench.check_given_run(final, verification)
        verification.checked = list(dict.fromkeys(verification.checked))
        verification.findings = list(dict.fromkeys(verification.findings))
        return verification

    def _check_equal(self, start: int, end: int, verification: Verification) -> None:
        """The steps after `start`, up to `end`, promised the same outputs."""
        is_last = end == len(self._trace.steps)
        if start == end and not is_last:
            return
        baseline, subject = self._baseline(start), "the corrected model" if start else "the original"
        if baseline.backend is Backend.EVALUATOR and self._bench.misses_expected(baseline):
            return  # the evaluator has faults of its own, and the user's word counts for more
        self._progress("Running the result")
        self._hold_to(baseline, start, end, verification)
        if baseline.telling:
            verification.checked[:0] = self._bench.describe(baseline, subject)
            if start < end and (unseen := baseline.unseen):
                verification.cannot_check(f"{', '.join(unseen)} is empty or all NaN on every input. Give --samples.")
            verification.checked += untaken_branches(baseline, self._state(end))
            if is_last:
                self._check_runs_on_runtime(baseline, verification)
            return
        if not self._bench.expecting:
            verification.cannot_check(self._bench.why_no_reference(baseline, subject))
        if baseline.snapshot.load_failure and not self._state(end).load_failure:
            self._check_from_first_that_loads(start, end, verification)

    def _check_runs_on_runtime(self, baseline: Baseline, verification: Verification) -> None:
        outcomes = self._state(len(self._trace.steps)).run(baseline.samples)
        failures = [outcome for outcome in outcomes if isinstance(outcome, Failure)]
        if len(failures) == len(outcomes):
            verification.cannot_check(f"only {Backend.EVALUATOR.value} runs the result: {failures[0].reason}")
        else:
            verification.checked.append("Ran the result on onnxruntime with optimizations off and on.")
            if failures:
                verification.warn(f"onnxruntime fails on inputs that ONNX allows: {failures[0].reason}")

    def _check_from_first_that_loads(self, start: int, end: int, verification: Verification) -> None:
        """With no reference, the repair must at least run and stay finite, and later steps must keep its outputs."""
        first = bisect.bisect_left(range(end), True, start + 1, key=lambda at: not self._freeze(at).load_failure)
        baseline = self._baseline(first)
        self._hold_to(baseline, first, end, verification)
        self._require_finite_run(baseline, verification)

    def _require_finite_run(self, baseline: Baseline, verification: Verification) -> None:
        if self._bench.expecting or not (baseline.samples or baseline.failures):
            return
        if baseline.backend is Backend.PLAIN and any(map(is_finite, baseline.outputs)):
            verification.checked.append(f"The result loads and runs on {len(baseline.samples)} inputs.")
        else:
            why = baseline.failures[0][1].reason if baseline.failures else "its outputs are not finite"
            verification.fail(f"The repaired model works on no input: {why}")

    def _check_corrective(self, stretch: Sequence[Step], promise: Keeps, verification: Verification) -> None:
        start, end = stretch[0].number - 1, stretch[-1].number
        rules = ", ".join(dict.fromkeys(step.rule for step in stretch))
        baseline = self._baseline(start)
        if promise is Keeps.MEANING and baseline.backend is not Backend.EVALUATOR:
            baseline = self._bench.on_evaluator(self._state(start))
        if promise is not Keeps.NOTHING and baseline.telling:
            self._hold_to(baseline, start, end, verification, promise)
            verification.checked.append(f"Across {rules}, {promise}, on {len(baseline.samples)} inputs.")
            return
        if not self._bench.expecting:
            verification.cannot_check(f"{rules} changes outputs on purpose. Give --samples with expected outputs.")
        if not (baseline.snapshot.load_failure and self._state(end).load_failure):
            self._require_finite_run(self._baseline(end), verification)

    def _hold_to(
        self, baseline: Baseline, start: int, end: int, verification: Verification, promise: Keeps | None = None
    ) -> None:
        """Raise for the first step after which the baseline's outputs are lost."""
        terms = Terms(
            final=promise is None and end == len(self._trace.steps),
            only_finite=promise is Keeps.FINITE,
            narrowed=_narrows(self._trace.steps[start:end]),
        )
        ruling = baseline.rule_on(self._state(end), terms)
        if ruling.objection and start == end:
            verification.fail(f"The model is wrong {ruling.objection}.")
        elif ruling.objection:
            objections = {end: ruling.objection}

            def is_wrong(position: int) -> bool:
                self._progress(f"Looking for the wrong step: trying {position} of {end}")
                if objection := baseline.rule_on(self._freeze(position), terms).objection:
                    objections[position] = objection
                return position in objections

            first = bisect.bisect_left(range(end), True, start + 1, key=is_wrong)
            raise WrongStep(self._trace.steps[first - 1], objections[first])
        verification.checked += ruling.notes
        for warning in ruling.warnings:
            verification.warn(warning)


def _narrows(steps: Sequence[Step]) -> bool:
    return any(step.effect is Effect.NARROWING for step in steps)
