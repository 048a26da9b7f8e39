"""Verify the steps of a trace, and take back the rule behind a wrong one."""

from __future__ import annotations

import bisect
import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import onnx_ir as ir

from ...engine import BARRIER, Axis, Engine, Keeps, Limit, Narrowing, Severity, Step, narrowing_of
from ...facts import Facts
from ...files import Sample
from ...runtime import Backend, Failure, Runner
from ...words import some
from ..baseline import Baseline, Terms
from ..branches.reach import Judge, Reach, by_comparison, has_new_conditions
from ..diagnosis.failures import explain
from ..difference import Tolerance, is_finite
from ..excess import excess_of
from ..optimizer.inquiry import Inquiry
from ..sample_set import SampleSet
from ..sizes.asked_shapes import fail_if_it_never_runs
from ..sizes.doubts import Doubts
from ..sizes.lifting import may_lift_a_limit
from ..sizes.other_shapes import OtherSizes, SizeCheck
from ..sizes.points import DynamicAxes, has_sizes, samples_at
from ..sizes.probing import Prober
from ..sizes.readings import DOUBTFUL, REFUTED, SOUND, best_reading, is_stuck
from ..snapshot import Seeds, Snapshot
from ..validity import broken_limit
from ..verdict import Verdict, Verification
from .branches import is_users, removed_by_proof
from .excuses import ONLY_FINITE, excusing

Check = Callable[[SampleSet, Verification], None]
_PINS = "pin-shape"


class WrongStep(Exception):
    def __init__(self, step: Step, objection: str) -> None:
        self.step, self.objection = step, objection


class StepVerifier:
    def __init__(
        self,
        engine: Engine,
        runner: Runner,
        given: Sequence[Sample],
        tolerance: Tolerance,
        progress: Callable[[str], None],
    ) -> None:
        self._engine, self._trace, self._runner = engine, engine.trace, runner
        self._given, self._tolerance, self._progress = given, tolerance, progress
        self._seeds = Seeds()
        self._snapshots: dict[int, Snapshot] = {}
        self._baselines: dict[tuple[int, SampleSet], Baseline] = {}
        self._sample_sets: dict[int, SampleSet] = {}
        self._sample_set = self._sample_set_at(0)
        self._sizes = SizeCheck()
        self._explains, self._never_runs = True, False
        self._limits: Sequence[Limit] = ()
        self._optimizer_is_cleared = self._is_ahead = False
        self.dropped: list[str] = []

    @contextlib.contextmanager
    def started_on_the_original(self) -> Iterator[None]:
        """Enter it before the first step, so that the original runs while the rules do."""
        with self._runner.sharing_cores(self._state(0).proto):
            self._is_ahead = self._state(0).run_ahead(next(self._sample_set.rounds()))
            self._state(0).note_types(self._engine.facts)
            yield

    def _start_on_the_result(self, final: Snapshot) -> None:
        """Keep both workers busy from now on. The other one may still be running the original."""
        steps, is_ahead, self._is_ahead = self._trace.steps, self._is_ahead, False
        if not (is_ahead and steps) or any(step.rule == _PINS for step in steps):
            return
        freed = max((step.number for step in steps if step.makes_dynamic), default=len(steps))
        samples = next(self._sample_set_at(freed).rounds())
        if freed < len(steps):  # this worker will try other sizes
            final.run_ahead(samples, Backend.PLAIN)
        final.run_ahead(samples, Backend.OPTIMIZED)
        self._progress("Running the result")
        self._state(freed).run(next(self._sample_sets[0].rounds()))

    def verify(self, further: Check | None = None) -> tuple[Verification, Snapshot]:
        """Leaves the model after its last step, and returns that state with the verdict on it.

        `further` checks a result whose outputs hold, and may raise `WrongStep` too.
        """
        guesses = self._engine.guesses
        self._explains = guesses.is_final or not any(map(guesses.rivals, guesses.doubts))
        outcome = best_reading(self._engine, functools.partial(self._graded, further), self._progress)
        self._explains = True
        if self._sizes.is_put_off:  # no reading runs at all sizes, so the best one must do with a limit
            outcome = self._graded(further)[1]
        if self._sizes.limits and outcome[0].verdict is not Verdict.FAILED:
            self._engine.state_limits(self._sizes.limits)
        return outcome

    def examine(self, further: Check | None = None) -> tuple[Verification, Snapshot]:
        """The same for the steps as they are: the first wrong one raises `WrongStep`."""
        verification, final = self._examine(further)
        if inquiry := self._inquiry():
            inquiry.account(verification, self._optimizer_is_fatal)
        self._trace.go_to(len(self._trace.steps))
        return verification, final

    def _examine(self, further: Check | None) -> tuple[Verification, Snapshot]:
        self._forget_all_but_the_original()
        verification, end = self._verify_once(), len(self._trace.steps)
        if further and verification.verdict is not Verdict.FAILED:
            further(self._sample_set_at(end), verification)
        final = self._state(end)
        self._trace.go_to(end)
        return verification, final

    def _graded(self, further: Check | None) -> tuple[int, tuple[Verification, Snapshot]]:
        while True:
            try:
                verification, final = self._examine(further)
            except WrongStep as wrong:
                # A sound step can bring about the very nodes on which the optimizer trips.
                if wrong.step._rule.group == "user" or not self._shield(self._inquiry()):
                    self._drop(wrong.step, wrong.objection)
                continue
            if self._shield(inquiry := self._inquiry()):
                continue
            if inquiry:
                inquiry.account(verification, self._optimizer_is_fatal)
            self._trace.go_to(len(self._trace.steps))
            if verification.verdict is Verdict.FAILED:
                # Where not even the file as it stands runs, a reading that happened to run would rest on nothing.
                is_literal = not self._engine.guesses.reading and not any(s.makes_dynamic for s in self._trace.steps)
                return SOUND if is_literal and self._never_runs else REFUTED, (verification, final)
            return DOUBTFUL if verification.is_doubtful else SOUND, (verification, final)

    def _inquiry(self) -> Inquiry | None:
        """Into what onnxruntime's optimizations do to the last state, unless they are known to do no harm."""
        end = len(self._trace.steps)
        if self._optimizer_is_cleared or self._state(end).load_failure:
            return None
        self._sample_set = self._sample_set_at(end)
        if self._sample_set.no_inputs and not self._given and excess_of(model := self._state(end).model, Facts(model)):
            return None
        if any(baseline.is_out_of_time for baseline in self._baselines.values()):
            return None  # The optimizer may do the same endless work as it folds constants.
        return Inquiry(self._state(end), self._baseline(end).samples, self._tolerance, self._progress)

    @property
    def _optimizer_is_fatal(self) -> bool:
        """In a training session the weights are inputs, so the passes meet another graph."""
        return self._engine.target.trained is None

    def _shield(self, inquiry: Inquiry | None) -> bool:
        return inquiry is not None and BARRIER not in self.dropped and inquiry.shield(self._engine)

    def _forget_all_but_the_original(self) -> None:
        self._snapshots = {position: state for position, state in self._snapshots.items() if not position}
        self._sample_sets = {0: self._sample_sets[0]}
        self._baselines = {key: base for key, base in self._baselines.items() if key == (0, self._sample_sets[0])}

    def _sample_set_at(self, position: int) -> SampleSet:
        """The samples for the inputs as they are in this state."""
        since = max((step.number for step in self._trace.steps[:position] if step.changes_inputs), default=0)
        if since not in self._sample_sets:
            rewind = functools.partial(self._trace.go_to, position if since else 0)
            facts = None if self._trace.steps else self._engine.facts
            self._sample_sets[since] = SampleSet(self._engine.model, self._given, self._tolerance, rewind, facts)
        return self._sample_sets[since]

    def _drop(self, step: Step, objection: str) -> None:
        """A rule that was wrong once is trusted nowhere, so all its steps go."""
        self.dropped.append(step.rule)
        why = f"Its step here is wrong: {objection}. The rule's steps were dropped, and the rest kept."
        # Without the rule, a model that was to be dynamic holds at its traced size only, or one to be pinned is not.
        was_asked_for = step.makes_dynamic or step.rule == _PINS
        self._engine.ban(step.rule, step.node, why, Severity.ERROR if was_asked_for else Severity.WARNING)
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
        if (position, self._sample_set) not in self._baselines:
            self._progress("Running the original" if position == 0 else "Running the corrected model")
            self._baselines[position, self._sample_set] = baseline = self._sample_set.baseline(self._state(position))
            baseline.leave_out(self._why_ruled_out)
        return self._baselines[position, self._sample_set]

    def _why_ruled_out(self, sample: Sample) -> str | None:
        """Outside its limits, a model that happens to run may give anything."""
        limit = None if any(sample is own for own in self._given) else broken_limit(sample, self._limits)
        return str(limit) if limit else None

    def _narrowing(self, start: int, end: int) -> Narrowing:
        steps = self._trace.steps[start:end]
        if any(step.narrows_to for step in steps):
            self._trace.go_to(end)
        return narrowing_of(self._engine.model, steps)

    def _verify_once(self) -> Verification:
        verification, steps, self._never_runs = Verification(), self._trace.steps, False
        final, start, self._sizes = self._state(len(steps)), 0, SizeCheck()
        self._start_on_the_result(final)
        self._trace.go_to(len(steps))
        self._limits, self._optimizer_is_cleared = self._engine.sizing.limits, False
        # While axes are half freed, the model holds only at its traced size, so those steps are checked as one.
        dynamic = [step.number for step in steps if step.makes_dynamic] or [0]
        for promise, run in itertools.groupby(steps, lambda s: dynamic[0] <= s.number <= dynamic[-1] or s.promise):
            stretch = list(run)
            if promise is not None:
                self._check_equal(start, stretch[0].number - 1, verification)
                if isinstance(promise, Keeps):
                    self._check_corrective(stretch, promise, verification)
                else:
                    self._check_dynamic(stretch, verification)
                start = stretch[-1].number
        self._check_equal(start, len(steps), verification)
        if _PINS in self.dropped:
            verification.fail("The model does not take the shapes that were asked for. Export it at such a size.")
        if not dynamic[0] and self._engine.sizing.wants_dynamic and verification.verdict is not Verdict.FAILED:
            self._check_sizes(len(steps), None, verification)
        if verification.verdict is Verdict.UNCHECKED and (
            self._engine.sizing.shapes or self._engine.sizing.wants_dynamic
        ):
            self._never_runs = fail_if_it_never_runs(final, self._state(0), self._sample_set, verification)
        if self._sample_set.expecting:
            self._sample_set.check_expected(final, verification, self._narrowing(0, len(steps)))
        self._sample_set.check_given_run(final, verification)
        if self._engine.guesses.doubts and verification.verdict is not Verdict.FAILED:
            self._trace.go_to(len(steps))
            sizing = self._engine.sizing
            axes = DynamicAxes(self._engine.model, replace(sizing, limits=(*sizing.limits, *self._sizes.limits)))
            verification.is_doubtful |= not self._sample_set.expecting and may_lift_a_limit(self._engine)
            doubts = Doubts(self._engine.guesses, axes, self._sizes.has_independent_rows)
            doubts.account([*map(axes.sizes_in, self._sample_set.expecting)], verification)
        faults = (step.fault for step in steps if step.rule == BARRIER)
        verification.checked += [f"{fault} A node that changes nothing now keeps it off." for fault in faults]
        verification.checked = list(dict.fromkeys(verification.checked))
        verification.findings = list(dict.fromkeys(verification.findings))
        return verification

    def _check_equal(self, start: int, end: int, verification: Verification) -> None:
        """The steps after `start`, up to `end`, promised the same outputs."""
        is_last = end == len(self._trace.steps)
        self._sample_set = self._sample_set_at(end)
        if (start == end and not is_last) or verification.verdict is Verdict.FAILED:
            return
        baseline, subject = self._baseline(start), "the corrected model" if start else "the original"
        if baseline.backend is Backend.EVALUATOR and self._sample_set.misses_expected(baseline):
            # The evaluator has faults of its own, and the user's word counts for more.
            return self._check_branches(self._no_runs(start), start, end, verification)
        self._progress("Running the result")
        if has_new_conditions(baseline.snapshot, self._state(end)):
            self._sample_set.steer(baseline, self._state(end))
        self._keep_outputs(baseline, start, end, verification)
        if baseline.telling:
            verification.checked[:0] = self._sample_set.describe(baseline, subject)
            if start < end and (unseen := baseline.unseen):
                verification.cannot_check(f"{', '.join(unseen)} is empty or all NaN on every input. Give --samples.")
            self._check_branches(baseline, start, end, verification, functools.partial(self._hold_forced, start, end))
            if is_last:
                self._check_runs_on_runtime(baseline, verification)
            return
        if not self._sample_set.expecting:
            verification.cannot_check(self._sample_set.why_no_reference(baseline, subject))
        self._check_branches(self._no_runs(start), start, end, verification)
        if baseline.snapshot.load_failure and not self._state(end).load_failure:
            self._check_from_first_that_loads(start, end, verification)

    def _no_runs(self, position: int) -> Baseline:
        return Baseline(self._state(position), [], Backend.PLAIN, self._tolerance)

    def _check_branches(
        self, baseline: Baseline, start: int, end: int, verification: Verification, judge: Judge | None = None
    ) -> None:
        """Of the steps that were held to this baseline, or to the expected outputs."""
        if start == end or not (baseline.samples or self._sample_set.expecting):
            return
        steps, after, final = self._trace.steps[start:end], self._state(end), self._state(len(self._trace.steps))
        users = [step.number for step in steps if is_users(step)]

        def unproved() -> tuple[Snapshot, Snapshot] | None:
            return (self._state(users[0] - 1), self._state(users[-1])) if users else None

        may_vanish = removed_by_proof(steps, self._seeds)
        Reach(baseline, after, self._sample_set, judge, unproved, may_vanish, final).account(verification)

    def _hold_forced(self, start: int, end: int, forced: Baseline, how: str) -> None:
        narrowing = self._narrowing(0, end)
        # The outputs of a branch that runs alone have other names than those that the narrowing has reached.
        forced.tolerance = forced.tolerance.computed_in(dtype.numpy().name for dtype in narrowing.types)
        try:
            self._hold_to(forced, start, end, Verification(), Terms(by_regions=not narrowing.types))
        except WrongStep as wrong:
            raise WrongStep(wrong.step, f"{how}, {wrong.objection}") from None

    def _check_runs_on_runtime(self, baseline: Baseline, verification: Verification) -> None:
        outcomes = self._state(len(self._trace.steps)).run(baseline.samples)
        failures = [outcome for outcome in outcomes if isinstance(outcome, Failure)]
        if len(failures) == len(outcomes):
            verification.cannot_check(f"only {Backend.EVALUATOR.value} runs the result: {failures[0].reason}")
        else:
            verification.checked.append("Ran the result on onnxruntime with optimizations off and on.")
            if self._runner.runs_in_pieces(self._state(len(self._trace.steps)).proto):
                verification.checked.append("For its size it ran in pieces, so nothing was fused across their ends.")
            if failures:
                verification.warn(f"onnxruntime fails on inputs that ONNX allows: {failures[0].reason}")

    def _check_from_first_that_loads(self, start: int, end: int, verification: Verification) -> None:
        """With no reference, the repair must at least run and stay finite, and later steps must keep its outputs."""
        first = bisect.bisect_left(range(end), True, start + 1, key=lambda at: not self._freeze(at).load_failure)
        baseline = self._baseline(first)
        self._keep_outputs(baseline, first, end, verification)
        self._require_finite_run(verification)

    def _require_finite_run(self, verification: Verification) -> None:
        """Of the final state, since a later step may be the one that cures a NaN."""
        self._sample_set = self._sample_set_at(len(self._trace.steps))
        baseline = self._baseline(len(self._trace.steps))
        if self._sample_set.expecting or not (baseline.samples or baseline.failures):
            return
        if baseline.backend is Backend.PLAIN and any(map(is_finite, baseline.outputs)):
            verification.checked.append(f"The result loads and runs on {len(baseline.samples)} inputs.")
        elif baseline.failures:
            sample, failure = baseline.failures[0]
            node, reason = explain(failure, baseline.snapshot, sample)
            verification.fail(f"The repaired model works on no input: {reason}", node)
        else:
            verification.fail("The repaired model works on no input: its outputs are not finite")

    def _check_corrective(self, stretch: Sequence[Step], promise: Keeps, verification: Verification) -> None:
        start, end = stretch[0].number - 1, stretch[-1].number
        rules = ", ".join(dict.fromkeys(step.rule for step in stretch))
        baseline = self._baseline(start)
        if promise is Keeps.MEANING and baseline.backend is not Backend.EVALUATOR:
            baseline = self._sample_set.on_evaluator(self._state(start))
        if promise is not Keeps.NOTHING and baseline.telling:
            held = excusing(baseline, self._state(end), promise, self._sample_set.padding)
            self._keep_promise(held, start, end, verification, promise)
            verification.checked.append(f"Across {rules}, {promise}, on {len(baseline.samples)} inputs.")
            judge = by_comparison(self._state(end), Terms(only_finite=promise in ONLY_FINITE))
            self._check_branches(baseline, start, end, verification, judge)
            return
        self._check_branches(self._no_runs(start), start, end, verification)
        if not self._sample_set.expecting:
            verification.cannot_check(f"{rules} changes outputs on purpose. Give --samples with expected outputs.")
        if not (baseline.snapshot.load_failure and self._state(end).load_failure):
            self._require_finite_run(verification)

    def _check_dynamic(self, stretch: Sequence[Step], verification: Verification) -> None:
        start, end = stretch[0].number - 1, stretch[-1].number
        before, model = self._state(start), self._engine.model
        self._progress("Running at the traced size")
        self._trace.go_to(end)
        traced = self._engine.sizing.reference
        samples = [*(s for s in self._given if has_sizes(s, traced)), *samples_at(model, traced, self._given)]
        original = Baseline(before, [samples], Backend.PLAIN, self._tolerance)
        wrong_there = sorted({step.rule for step in stretch if step.promise is Keeps.NOTHING})
        is_reference = bool(traced and original.telling and not wrong_there)
        if is_reference:
            label = original.samples[-1].label
            self._sample_set_at(end).steer(original, before, lambda sample: has_sizes(sample, traced))
            self._keep_promise(original, start, end, verification, Keeps.FINITE)
            verification.checked.append(f"Equal to the original at its traced size, [{label}].")
        elif not self._sample_set.expecting:
            why = f"{', '.join(wrong_there)} shows it wrong" if wrong_there else "no size is known at which it works"
            verification.cannot_check(
                f"the original is no reference: {why}. Give --reference, or --samples with expected outputs."
            )
        self._check_branches(original if is_reference else self._no_runs(start), start, end, verification)
        self._check_sizes(end, original, verification)

    def _check_sizes(self, position: int, original: Baseline | None, verification: Verification) -> None:
        """Run a state at other sizes. The inputs and the limits are those of the last state, which the user gets."""
        engine, last = self._engine, len(self._trace.steps)
        self._sample_set, state = self._sample_set_at(last), self._state(position)
        self._trace.go_to(last)
        axes = DynamicAxes(engine.model, engine.sizing)
        if not axes.groups:
            return
        if why := self._sample_set.no_inputs:
            if not self._sample_set.expecting:
                verification.cannot_check(f"it was run at no other size: {why}. Give --samples with expected outputs.")
            return
        prober = Prober(engine.model, state, axes, engine.sizing.limits, self._given)
        others = OtherSizes(
            engine.model, prober, self._given, original, self._tolerance.allowing(self._narrowing(0, position).reached)
        )
        self._sizes = outcome = others.result

        def usual_runs() -> Baseline:
            baseline = self._baseline(position if original else self._last_correction)
            self._trace.go_to(last)
            return baseline

        if prober.traced.keys() < prober.axes.keys():
            if not original and (usual_runs().backend is not Backend.PLAIN or not usual_runs().samples):
                return  # nothing runs at any size, which is reported as that
            others.start_from(usual_runs().samples)
        self._progress("Running at other sizes")
        self._trace.go_to(last)
        others.check_trials(self._explains and not is_stuck(engine))
        outcome.is_put_off &= not is_stuck(engine)  # a rule has named the fault, and no limit excuses that
        if not outcome.objection:
            others.check_left_out([sample for sample, _ in usual_runs().failures])
        for question in () if outcome.objection else outcome.doubts:
            engine.guesses.answer(question)
        outcome.account(verification, _left_fixed(engine.model, axes.traced))

    @property
    def _last_correction(self) -> int:
        return max((step.number for step in self._trace.steps if step.promise is not None), default=0)

    def _keep_promise(
        self, baseline: Baseline, start: int, end: int, verification: Verification, promise: Keeps
    ) -> None:
        terms = Terms(only_finite=promise in ONLY_FINITE)
        self._hold_to(baseline.allowing(self._narrowing(start, end)), start, end, verification, terms)

    def _keep_outputs(self, baseline: Baseline, start: int, end: int, verification: Verification) -> None:
        # Earlier steps count too: folding the Cast of a weight rounds it, where the runtime had dropped the Cast.
        narrowing = self._narrowing(0, end)
        if narrowing.types:
            self._hold_in_parts(baseline, start, end, verification, narrowing.is_short)
            for dtype in sorted(narrowing.types) if baseline.telling else ():
                if names := [name for name in baseline.outputs[0] if narrowing.reached.get(name) == dtype]:
                    verification.checked.append(f"Held {some(names)} to the tolerance of {dtype.numpy().name}.")
        terms = Terms(final=end == len(self._trace.steps), by_regions=not narrowing.types)
        self._hold_to(baseline.allowing(narrowing), start, end, verification, terms)

    def _hold_in_parts(
        self, baseline: Baseline, start: int, end: int, verification: Verification, is_short: bool
    ) -> None:
        """Hold narrowing steps and the others apart, so that a wrong step cannot hide in a neighbour's tolerance.

        The reference evaluator computes some float64 in float32 itself, so it serves only for shorter types.
        """
        steps, first = self._trace.steps, start
        changes = [at for at in range(start + 1, end) if steps[at - 1]._rounds_to != steps[at]._rounds_to]
        for cut in (*changes, end):
            on_evaluator = is_short and baseline.backend is Backend.EVALUATOR
            if cut < end and not on_evaluator and self._state(cut).load_failure:
                continue  # a later step makes it legal again
            if on_evaluator or baseline.backend is Backend.PLAIN:
                terms = Terms(all_narrow=all(step._rounds_to for step in steps[start:cut]))
                self._hold_to(baseline.allowing(self._narrowing(0, cut)), start, cut, verification, terms)
            if start > first:
                del self._snapshots[start]  # there may be hundreds of parts
            if cut < end:
                baseline, start = self._sample_set.baseline(self._state(cut)), cut

    def _hold_to(self, baseline: Baseline, start: int, end: int, verification: Verification, terms: Terms) -> None:
        """Raise for the first step after which the baseline's outputs are lost."""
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
        if ruling.doubt:
            verification.cannot_check(ruling.doubt)
        verification.checked += ruling.notes
        self._optimizer_is_cleared |= ruling.clears_optimizer


def _left_fixed(model: ir.Model, traced: Mapping[Axis, int]) -> str:
    """A hint at inputs that have a traced size, and were not freed with the others."""
    sizes, freed = set(traced.values()) - {1}, {name for name, _ in traced}
    inputs = (value for value in model.graph.inputs if value.name not in freed and not value.is_initializer())
    names = [value.name or "" for value in inputs if any(size in sizes for size in value.shape or ())]
    return f" Perhaps {some(names)} needs --shape too." if names else ""
