"""What a model gave before a run of steps, and whether a later state still gives it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ..files import Sample
from ..runtime import Backend, Failure, Outcome, Outputs
from .difference import Difference, Tolerance, differences, is_telling
from .regions import Regions
from .sensitivity import Sensitivity, Spread
from .snapshot import Snapshot

_ENOUGH_SAMPLES = 2


@dataclass
class Ruling:
    objection: str | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Baseline:
    def __init__(self, snapshot: Snapshot, rounds: Iterable[list[Sample]], backend: Backend, tolerance: Tolerance):
        """Run rounds of samples until enough of them work."""
        self.snapshot, self.backend, self.tolerance = snapshot, backend, tolerance
        self.samples: list[Sample] = []
        self.outputs: list[Outputs] = []
        self.failures: list[tuple[Sample, Failure]] = []
        for samples in rounds:
            for sample, outcome in zip(samples, snapshot.run(samples, backend), strict=True):
                if isinstance(outcome, Failure):
                    self.failures.append((sample, outcome))
                else:
                    self.samples.append(sample)
                    self.outputs.append(outcome)
            if self.telling >= _ENOUGH_SAMPLES or any(failure.at_load for _, failure in self.failures):
                break
        if snapshot.is_random:  # a session's draws go on from run to run, so both sides need the same list of runs
            outcomes = snapshot.run(self.samples, backend)
            self.outputs = [{} if isinstance(outcome, Failure) else outcome for outcome in outcomes]
        self.sensitivity = Sensitivity(snapshot, self.samples, self.outputs)

    @property
    def telling(self) -> int:
        return sum(map(is_telling, self.outputs))

    def rule_on(self, candidate: Snapshot, only_finite: bool = False, optimized: bool = False) -> Ruling:
        """Whether `candidate` keeps the outputs; with `optimized`, also under the runtime's optimizations."""
        ruling = Ruling()
        if not self.samples:
            if not self.snapshot.load_failure and candidate.load_failure:
                ruling.objection = f"the model no longer loads: {candidate.load_failure.reason}"
            return ruling
        ruling.objection = self._plain_objection(candidate, only_finite, ruling)
        if optimized and not ruling.objection:
            ruling.objection = self._optimized_objection(candidate, ruling)
        return ruling

    def _run(self, candidate: Snapshot) -> list[Outcome]:
        outcomes = candidate.run(self.samples)
        if self.backend is Backend.EVALUATOR and any(isinstance(outcome, Failure) for outcome in outcomes):
            # The runtime could not run the original either, so its refusal says nothing against the steps.
            spares = candidate.run(self.samples, Backend.EVALUATOR)
            return [spare if isinstance(own, Failure) else own for own, spare in zip(outcomes, spares, strict=True)]
        return outcomes

    def _plain_objection(self, candidate: Snapshot, only_finite: bool, ruling: Ruling) -> str | None:
        objection, misses = self.misses(self._run(candidate), self.outputs, only_finite)
        if not misses or self.tolerance.is_users or only_finite or self.backend is not Backend.PLAIN:
            return objection
        if not self.sensitivity.explains(misses):
            return objection
        regions = Regions(self.snapshot, candidate)
        if parting := regions.first_parting(self.samples, self.backend, self.tolerance):
            return f"on the input [{parting.sample}], fed with the original's values, {parting.description}"
        ruling.notes.append(
            f"This model amplifies rounding: {self.amplified(misses)}. So each rewritten region was also run "
            f"alone on the original's inner values, and all {len(regions.edges)} values at their edges agree."
        )
        return None

    def _optimized_objection(self, candidate: Snapshot, ruling: Ruling) -> str | None:
        plain = candidate.run(self.samples)
        fast = candidate.run(self.samples, Backend.OPTIMIZED)
        # What the runtime cannot run at all has been judged already.
        outcomes = [
            wanted if isinstance(slow, Failure) else got
            for slow, got, wanted in zip(plain, fast, self.outputs, strict=True)
        ]
        objection, misses = self.misses(outcomes, self.outputs)
        if not objection:
            return None
        if misses and not self.tolerance.is_users and self.sensitivity.explains(misses):
            ruling.notes.append(f"With optimizations on, {self.amplified(misses)}.")
        elif self._original_suffers_too(outcomes, misses):
            ruling.warnings.append(
                f"onnxruntime's optimizations change the original and the result alike: {objection}."
            )
        else:
            return f"with onnxruntime's optimizations on, {objection}"
        return None

    def _original_suffers_too(self, outcomes: Sequence[Outcome], misses: Sequence[Difference]) -> bool:
        if self.backend is not Backend.PLAIN:
            return False
        originals = self.snapshot.run(self.samples, Backend.OPTIMIZED)
        pairs = [(got, own) for got, own in zip(outcomes, originals, strict=True) if not isinstance(own, Failure)]
        if any(isinstance(got, Failure) for got, _ in pairs):
            return False
        spread = Spread(self.outputs)
        spread.include(originals)
        return spread.covers(misses)

    def amplified(self, misses: Sequence[Difference]) -> str:
        worst = max(misses, key=lambda miss: miss.distance)
        off, own = _share(worst.distance), _share(self.sensitivity.spread.by_output[worst.output])
        return f"{worst.output} is off by {off}, and rounding noise alone moves it by {own}"

    def misses(
        self, outcomes: Sequence[Outcome], wanted: Sequence[Outputs], only_finite: bool = False
    ) -> tuple[str | None, list[Difference]]:
        return misses_of(self.samples, outcomes, wanted, self.tolerance, only_finite)


def misses_of(
    samples: Sequence[Sample],
    outcomes: Sequence[Outcome],
    wanted: Sequence[Outputs],
    tolerance: Tolerance,
    only_finite: bool = False,
) -> tuple[str | None, list[Difference]]:
    """The worst disagreement in words, and all of them. A run that fails is a disagreement with no distance."""
    found = []
    for sample, got, want in zip(samples, outcomes, wanted, strict=True):
        if isinstance(got, Failure):
            what = "the model does not load" if got.at_load else f"on the input [{sample.label}], the run fails"
            return f"{what}: {got.reason}", []
        found += [(sample, miss) for miss in differences(got, want, tolerance, only_finite)]
    if not found:
        return None, []
    sample, worst = max(found, key=lambda pair: pair[1].distance)
    return f"on the input [{sample.label}], {worst}", [miss for _, miss in found]


def _share(distance: float) -> str:
    return "a change of shape or NaN" if distance == math.inf else f"{float(f'{100 * distance:.2g}'):g}%"
