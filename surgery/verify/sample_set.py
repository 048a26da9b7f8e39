"""The samples and tolerance of one verification, and the checks that need only those."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence

import onnx_ir as ir

from ..engine import Narrowing
from ..errors import SampleError
from ..facts import Facts
from ..files import Sample
from ..runtime import Backend, Failure
from .baseline import Baseline, beyond_short_type, misses_of
from .branches.changes import Changer
from .branches.steering import Steering
from .diagnosis.failures import explain
from .diagnosis.precision import explain_by_rounding
from .difference import Tolerance, differences
from .inputs.generation import Sampler, generate
from .padding import Padding
from .snapshot import Snapshot
from .verdict import Verification


def _has_run(baseline: Baseline) -> bool:
    """The model loads and ends in time, whether or not it works."""
    is_stuck = any(failure.at_load or failure.out_of_time for _, failure in baseline.failures)
    return bool(baseline.samples or baseline.failures) and not is_stuck


class SampleSet:
    def __init__(
        self,
        model: ir.Model,
        given: Sequence[Sample],
        tolerance: Tolerance,
        rewind: Callable[[], None] = lambda: None,
        facts: Facts | None = None,
    ) -> None:
        """`rewind` brings `model` to the state for whose inputs the samples are."""
        self.given, self.tolerance, self._rewind = list(given), tolerance, rewind
        self.expecting = [sample for sample in given if sample.outputs]
        self.no_inputs: str | None = None
        """Why no inputs could be generated."""
        self._rounds: list[list[Sample]] = []
        self._model = model
        self._steered: list[Sample] | None = None
        """The samples that were found for branches, once that was tried."""
        self._source = generate(model, given, facts)
        self._generate()
        self.padding = Padding(model)

    def _generate(self) -> bool:
        self._rewind()
        try:
            samples = next(self._source, None)
        except SampleError as error:
            samples, self.no_inputs = None, str(error)
        if samples is None and self._rounds:
            return False
        self._rounds.append([*(() if self._rounds else self.given), *(samples or ())])
        for sample in self._rounds[-1]:
            self._adapt(sample)
        return True

    def _adapt(self, sample: Sample) -> None:
        """A subclass may change each sample before its first run."""

    def rounds(self) -> Iterator[list[Sample]]:
        """The user's samples and the best generated ones, then fallbacks. Every state of the model gets the same."""
        for index in itertools.count():
            if index == len(self._rounds) and not self._generate():
                return
            yield self._rounds[index]

    def baseline(self, snapshot: Snapshot) -> Baseline:
        """On onnxruntime; or on the reference evaluator, if only that can run the model."""
        baseline = Baseline(snapshot, self.rounds(), Backend.PLAIN, self.tolerance)
        self._add_steered(baseline)
        if baseline.samples or baseline.is_out_of_time:
            return baseline
        spare = self.on_evaluator(snapshot)
        return spare if spare.samples else baseline

    def on_evaluator(self, snapshot: Snapshot) -> Baseline:
        rounds = [] if snapshot.is_random else self.rounds()  # it does not draw the runtime's numbers
        baseline = Baseline(snapshot, rounds, Backend.EVALUATOR, self.tolerance.for_other_framework())
        self._add_steered(baseline)
        return baseline

    def _add_steered(self, baseline: Baseline) -> None:
        if self._steered is None:
            self.steer(baseline, baseline.snapshot)
        elif _has_run(baseline):
            baseline.add(self._steered)

    def steer(self, baseline: Baseline, snapshot: Snapshot, admits: Callable[[Sample], bool] = lambda _: True) -> None:
        """Give the baseline samples that take the remaining branches of its model, or of a later state."""
        if not snapshot.has_branches or not _has_run(baseline):
            return

        def adapted(sample: Sample) -> bool:
            self._adapt(sample)
            return admits(sample)

        self._rewind()
        with contextlib.suppress(SampleError):
            changer = Changer(Sampler(self._model, self.given))
            found = Steering(snapshot, baseline, changer, lambda: itertools.chain(*self.rounds()), adapted).search()
            self._steered = [*(self._steered or ()), *found]
            baseline.add(found)

    def misses_expected(self, baseline: Baseline) -> bool:
        pairs = zip(baseline.samples, baseline.outputs, strict=True)
        return any(differences(outputs, sample.outputs, baseline.tolerance) for sample, outputs in pairs)

    def describe(self, baseline: Baseline, subject: str) -> list[str]:
        count = len(baseline.samples)
        given = sum(any(sample is own for own in self.given) for sample in baseline.samples)
        kinds = ", ".join(f"{n} {kind}" for n, kind in ((given, "given"), (count - given, "generated")) if n)
        draws = ", with equal random draws" if baseline.snapshot.is_random else ""
        lines = [f"Compared with {subject} on {baseline.backend.value}{draws}. Inputs: {kinds}."]
        if baseline.failures:
            sample, failure = baseline.failures[0]
            lines.append(
                f"Left out {len(baseline.failures)} more, on which {subject} fails, "
                f"such as [{sample.label}]: {failure.reason}"
            )
        return lines

    def why_no_reference(self, baseline: Baseline, subject: str) -> str:
        if failure := baseline.snapshot.load_failure:
            return f"nothing can run {subject} ({failure.reason}). Give --samples with expected outputs."
        if baseline.samples:
            return f"{subject} gives only NaN or nothing. Give --samples; `surgery compare` finds where NaN starts."
        if baseline.is_out_of_time:
            return f"{subject} does not end within the time limit. Give --samples, or a longer --time-limit."
        if baseline.failures:
            sample, failure = baseline.failures[0]
            _, reason = explain(failure, baseline.snapshot, sample)
            return f"{subject} fails on every input, such as [{sample.label}]: {reason} Give --samples."
        return f"{self.no_inputs}. Give --samples."

    def check_expected(
        self, snapshot: Snapshot, verification: Verification, narrowing: Narrowing | None = None
    ) -> None:
        """Hold the model against the outputs that the user expects."""
        samples, narrowing = self.expecting, narrowing or Narrowing()
        wanted = [sample.outputs for sample in samples]
        own = Baseline(snapshot, [samples], Backend.PLAIN, self.tolerance.for_other_framework()).allowing(narrowing)
        tolerance = own.tolerance
        for backend in (Backend.PLAIN, Backend.OPTIMIZED):
            outcomes = snapshot.run(samples, backend)
            unpadded = self.padding.excused(samples, outcomes, wanted)
            objection, misses = misses_of(samples, outcomes, unpadded, tolerance)
            if backend is Backend.PLAIN and (padded := self.padding.account(samples, outcomes, wanted, tolerance)):
                verification.warn(padded)
            if doubt := beyond_short_type(samples, outcomes, unpadded, tolerance):
                verification.cannot_check(f"against the expected outputs, {doubt}. Give --rtol to allow that.")
            if not objection:
                continue
            if backend is Backend.PLAIN and not misses:
                sample, failure = next((s, o) for s, o in zip(samples, outcomes, strict=True) if isinstance(o, Failure))
                objection = objection.removesuffix(failure.reason) + explain(failure, snapshot, sample)[1][:-1]
            if not misses or tolerance.is_users or not own.sensitivity.explains(misses):
                why = explain_by_rounding(snapshot, samples, self.padding) if backend is Backend.PLAIN else ""
                verification.fail(f"The expected outputs are missed on {backend.value}: {objection}. {why}".strip())
                return
            if own.is_beyond_telling(misses):
                verification.cannot_check(
                    f"the model is too sensitive to hold to expected outputs: {own.amplified(misses)}."
                )
                return
            verification.checked.append(f"On {backend.value}, {own.amplified(misses)}.")
        verification.checked.append(f"Compared with the expected outputs of {len(samples)} given samples.")
        # A difference that passes may still be one that the user has come to ask about.
        outcomes = snapshot.run(samples)
        is_visible = misses_of(samples, outcomes, self.padding.excused(samples, outcomes, wanted), Tolerance())[0]
        if is_visible and not narrowing.types and (why := explain_by_rounding(snapshot, samples, self.padding)):
            verification.checked.append(why)

    def check_given_run(self, snapshot: Snapshot, verification: Verification) -> None:
        """A generated input may be nonsense to the model, but one of the user's must run."""
        samples = [sample for sample in self.given if not sample.outputs]
        for sample, outcome in zip(samples, snapshot.run(samples), strict=True):
            if isinstance(outcome, Failure) and not outcome.at_load:
                node, reason = explain(outcome, snapshot, sample)
                verification.fail(f"The model fails on the given input [{sample.label}]: {reason}", node)
                return
