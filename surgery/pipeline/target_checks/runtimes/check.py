"""The turns between the runtime and the rules, and the verdict."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from ....engine import Finding, Severity, Step
from ....graph import label_of, nodes_of
from ....runtime import Backend, OwnRuntime, why_not_running
from ....runtime.side import Unavailable
from ....targets import runtime_of
from ....targets.observations import Observations
from ....verify import SampleSet, Seeds, Snapshot, Verification
from ..base import TargetCheck
from ..outputs import compare_on, tolerance_for
from .bench import Bench, Showing
from .culprits import Culprit, Narrower
from .reproducers import account_of

RUNTIME = "runtime"
_MOST_TURNS = 16


class _Turn(NamedTuple):
    known: Observations
    """The faults that the rules knew of when they made this state."""
    showing: Showing
    faults: tuple[Finding, ...]


class RuntimeCheck(TargetCheck):
    is_timed = False
    _examined: tuple[Step | None] | None = None
    """The last step of the state that the runtime was asked about."""
    _obstacles: tuple[Finding, ...] = ()
    _is_left_alone = False
    _absence = "it has no runtime here"

    @functools.cached_property
    def _bench(self) -> Bench | None:
        try:
            runtime = runtime_of(self.target.spec)
        except Unavailable as error:
            runtime, self._absence = None, str(error)
        return Bench(runtime, self.runner) if runtime else None

    def runtimes(self) -> list[Backend | OwnRuntime]:
        return [self._bench.runtime] if self._bench else []

    def guard(self) -> bool:
        """While the runtime fails the result, find the nodes at fault, and let the rules start again knowing them."""
        if not self._bench or self._examined == self._last_step or not self.runs_on_cpu():
            return False
        engine, (state, samples, showing) = self.engine, self._show()
        failure = None if showing.is_clean else why_not_running(self._bench.runtime, self.runner)
        if failure and (failure.is_death or not failure.at_load):  # every node would seem to be at fault
            self._obstacles = (
                Finding(RUNTIME, Severity.ERROR, "", f"The runtime fails on any model: {failure.reason}."),
            )
            self._examined = self._last_step
            return False
        narrower = Narrower(
            self._bench.runtime, tolerance_for(self._bench.runtime, state, samples), self.options.progress
        )
        turns: list[_Turn] = []
        while not showing.is_clean:
            known = self.target.observed.copy()
            has_learnt = len(turns) < _MOST_TURNS and not state.load_failure and self._learn(narrower, state, showing)
            severity = Severity.WARNING if showing.fails_only_at_extremes else Severity.ERROR
            turns.append(_Turn(known, showing, self._standing_faults(severity)))
            if not has_learnt:
                break
            engine.start_over()
            state, samples, showing = self._show()
        self._obstacles = ()
        has_changed = bool(turns) if showing.is_clean else self._give_up(state, samples, turns) or len(turns) > 1
        self._examined = self._last_step
        return has_changed

    def _give_up(self, state: Snapshot, samples: SampleSet, turns: list[_Turn]) -> bool:
        """Keep the first state that no later one has bettered. Returns whether that is another than the last."""
        best = max(turns, key=lambda turn: turn.showing.merit) if any(x.showing.loads for x in turns) else turns[-1]
        self._obstacles = best.faults
        if not best.showing.fails_only_at_extremes and self._original_is_right(state, samples):
            message = f"{self.target.spec.name} is right only on the original, so that stays as it is."
            self._obstacles, self._is_left_alone = (Finding(RUNTIME, Severity.WARNING, "", message),), True
            self.engine.rules = []
        elif best is turns[-1]:
            return False
        self.target.observed.go_back_to(best.known)
        self.engine.start_over()
        return True

    def _original_is_right(self, state: Snapshot, samples: SampleSet) -> bool:
        """Only where nothing but the target was asked for. Repairs for the CPU provider may do harm elsewhere."""
        assert self._bench
        trace = self.engine.trace
        if len(self.options.flags()) > 1 or not trace.steps or any(step.promise is not None for step in trace.steps):
            return False
        trace.go_to(0)
        original = Snapshot(self.engine.model, self.runner, Seeds())
        trace.go_to(len(trace.steps))
        showing = self._bench.showing(state, samples, original)
        return bool(showing.passing) and showing.fails_only_at_extremes

    def runs_on_cpu(self) -> bool:
        return not self._is_left_alone

    @property
    def _last_step(self) -> tuple[Step | None]:
        return (self.engine.trace.steps[-1] if self.engine.trace.steps else None,)

    def _show(self) -> tuple[Snapshot, SampleSet, Showing]:
        assert self._bench
        self.options.progress(f"Running on {self._bench.runtime.value}")
        state, samples = Snapshot(self.engine.model, self.runner, Seeds()), self.sample_set()
        return state, samples, self._bench.showing(state, samples)

    def _learn(self, narrower: Narrower, state: Snapshot, showing: Showing) -> bool:
        """Whether a node was found that was not known to fail."""
        assert self._bench
        observed, facts = self.target.observed, self.engine.facts
        with self.engine.asking() as op:
            if not observed.of_empty_constants and (culprit := narrower.of_empty_constants(state, op)):
                account = account_of(culprit, self._bench.runtime.value, self.runner.stage)
                observed.of_empty_constants = f"{account} Its input is an empty constant."
                return True
            culprits: list[Culprit] = narrower.alone(state, op, showing.failing)
            if not culprits and (culprit := narrower.in_company(state, op, showing.failing)):
                culprits = [] if observed.fault_of(culprit.node, facts) else [culprit]
        for each in culprits:
            observed.note(
                each.node, facts, account_of(each, self._bench.runtime.value, self.runner.stage), each.is_alone
            )
        return bool(culprits)

    def _standing_faults(self, severity: Severity) -> tuple[Finding, ...]:
        faults = (
            (node, self.target.observed.fault_of(node, self.engine.facts)) for node in nodes_of(self.engine.model)
        )
        remedy = "Not repaired: no other way to write it works there."
        remedy += " That shows only on inputs with extreme values." * (severity is Severity.WARNING)
        found = tuple(Finding(RUNTIME, severity, label_of(node), f"{x} {remedy}") for node, x in faults if x)
        name = self.target.spec.name
        return found or (
            Finding(RUNTIME, severity, "", f"{name} fails the model, and no node could be blamed. {remedy}"),
        )

    def check(self, result: Snapshot, verification: Verification) -> None:
        if not (bench := self._bench):
            name = self.target.spec.name
            verification.checked.append(f"Only onnxruntime ran the result, and not the target {name}: {self._absence}.")
            return
        name, sample_set = bench.runtime.value, self.sample_set()
        baseline, run = bench.baseline(result, sample_set), functools.partial(bench.run, result)
        if (result.is_random or not baseline.samples) and (failure := self.runner.load(result.proto, bench.runtime)):
            verification.fail(f"{name} does not load the result: {failure.reason}")
        elif result.is_random:
            verification.cannot_check(f"{name} draws other random numbers than onnxruntime.")
        elif not compare_on(bench.runtime, baseline, sample_set, verification, run=run):
            verification.cannot_check(f"there is no input on which to run {name}. Give --samples.")

    def report_fields(self) -> dict[str, Any]:
        return {"findings": self._obstacles}

    def result_fields(self) -> dict[str, Any]:
        return {"findings": self._obstacles}
