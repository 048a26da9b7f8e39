"""What a model gave before a run of steps, and whether a later state still gives it."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from ..engine import Narrowing
from ..files import Sample
from ..runtime import Backend, Failure, Outcome, Outputs
from .difference import Difference, Tolerance, differences, is_telling
from .regions import Regions
from .sensitivity import Sensitivity, Spread
from .snapshot import Snapshot
from .validity import leaves_gaps

_BEYOND_TELLING = 0.25  # a difference this large may be rounding, but may as well be a wrong model
_ENOUGH_SAMPLES = 2
_SHORT = Tolerance().computed_in(["float16"]).floor


@dataclass(frozen=True)
class Terms:
    final: bool = False
    """The state is the one to be written, so it must also hold with the runtime's optimizations on."""
    only_finite: bool = False
    by_regions: bool = True
    """Outputs that agree only with some allowance need each rewritten region to agree alone."""
    same_nodes: bool = False
    """No node was rewritten, so no difference is put down to rounding that the model amplifies."""
    all_narrow: bool = False
    """Every step works on values of a narrow type, so a whole subgraph or function may have that type's tolerance."""


@dataclass
class Ruling:
    objection: str | None = None
    doubt: str | None = None
    """Why the comparison settles nothing."""
    notes: list[str] = field(default_factory=list)
    blames_optimizer: bool = False
    """onnxruntime's optimizations change the outputs, and did so before the steps."""
    clears_optimizer: bool = False
    """The outputs are kept with them on, too."""


class Baseline:
    def __init__(self, snapshot: Snapshot, rounds: Iterable[list[Sample]], backend: Backend, tolerance: Tolerance):
        """Run rounds of samples until enough of them work."""
        self.snapshot, self.backend, self.tolerance = snapshot, backend, tolerance
        self.samples: list[Sample] = []
        self.outputs: list[Outputs] = []
        self.failures: list[tuple[Sample, Failure]] = []
        self.narrowing = Narrowing()
        for samples in rounds:
            self._take(samples)
            if self.telling >= _ENOUGH_SAMPLES or self.is_out_of_time or any(f.at_load for _, f in self.failures):
                break
        self._settle()

    def add(self, samples: Sequence[Sample]) -> None:
        """Run further samples, as far as they are new."""
        known = {*map(id, self.samples), *(id(sample) for sample, _ in self.failures)}
        if new := [sample for sample in samples if id(sample) not in known]:
            self._take(new)
            self._settle()

    def _take(self, samples: Sequence[Sample]) -> None:
        for sample, outcome in zip(samples, self.snapshot.run(samples, self.backend), strict=True):
            if isinstance(outcome, Failure):
                self.failures.append((sample, outcome))
            else:
                self.samples.append(sample)
                self.outputs.append(outcome)

    def _settle(self) -> None:
        snapshot = self.snapshot
        if snapshot.is_random:  # a session's draws go on from run to run, so both sides need the same list of runs
            outcomes = snapshot.run(self.samples, self.backend)
            self.outputs = [{} if isinstance(outcome, Failure) else outcome for outcome in outcomes]
        self.sensitivity = Sensitivity(snapshot, self.samples, self.outputs)

    def leave_out(self, why: Callable[[Sample], str | None]) -> bool:
        """Count samples as failed for which there is a reason, unless that leaves none. Returns whether any were."""
        reasons = [*map(why, self.samples)]
        if all(reasons) or not any(reasons) or self.snapshot.is_random:  # its draws depend on the list of runs
            return False
        samples = self.samples
        self.failures = [*self.failures, *((s, Failure(r)) for s, r in zip(samples, reasons, strict=True) if r)]
        self.samples = [sample for sample, reason in zip(samples, reasons, strict=True) if not reason]
        pairs = zip(self.outputs, reasons, strict=True)
        self.outputs = [outputs for outputs, reason in pairs if not reason]
        self.sensitivity = Sensitivity(self.snapshot, self.samples, self.outputs, self.narrowing.results)
        return True

    def allowing(self, narrowing: Narrowing) -> Baseline:
        """The same, for a state to which narrowing steps have led."""
        if not narrowing.types:
            return self
        twin = copy.copy(self)
        twin.narrowing, twin.tolerance = narrowing, self.tolerance.allowing(narrowing.reached)
        twin.sensitivity = Sensitivity(self.snapshot, self.samples, self.outputs, narrowing.results)
        return twin

    @property
    def is_out_of_time(self) -> bool:
        """Then more inputs, or the slower evaluator, would only cost the whole time limit again."""
        return any(failure.out_of_time for _, failure in self.failures)

    @property
    def telling(self) -> int:
        """On how many samples some output shows anything."""
        return sum(any(map(is_telling, outputs.values())) for outputs in self.outputs)

    @property
    def unseen(self) -> list[str]:
        """The outputs that are empty or all NaN on every sample."""
        names = self.outputs[0] if self.outputs else ()
        return [name for name in names if not any(is_telling(outputs.get(name)) for outputs in self.outputs)]

    def rule_on(self, candidate: Snapshot, terms: Terms) -> Ruling:
        """Whether `candidate` keeps the outputs."""
        ruling = Ruling()
        if not self.samples:
            if not self.snapshot.load_failure and candidate.load_failure:
                ruling.objection = f"the model no longer loads: {candidate.load_failure.reason}"
            return ruling
        tolerance = self.tolerance
        if self.backend is Backend.EVALUATOR:  # it rounds after every node, where the runtime keeps float32
            tolerance = tolerance.computed_in(dtype.numpy().name for dtype in self.snapshot.types.values())
        if terms.final:
            candidate.run_ahead(self.samples, Backend.OPTIMIZED)
        ruling.objection = self._plain_objection(candidate, terms, tolerance, ruling)
        if ruling.objection and terms.final and self.backend is Backend.EVALUATOR:
            alike = candidate.run(self.samples, Backend.EVALUATOR)
            if not misses_of(self.samples, alike, self.outputs, tolerance)[0]:
                doubt = f"onnxruntime and {self.backend.value} disagree on the result itself: {ruling.objection}."
                return Ruling(doubt=doubt)
        if terms.final and not ruling.objection:
            ruling.objection = self._optimized_objection(candidate, tolerance, ruling)
        if self.narrowing.types and terms.by_regions and not (ruling.objection or tolerance.is_users):
            ruling.doubt = self._hidden_by_narrowing(candidate, terms)
        return ruling

    def _hidden_by_narrowing(self, candidate: Snapshot, terms: Terms) -> str | None:
        """A difference that only a borrowed tolerance covers: the evaluator's, or that of a neighbour in one body.

        It may be a wrong step, or a last bit that tips the rounding of a narrow value.
        """
        if not misses_of(self.samples, self._run(candidate, terms), self.outputs, Tolerance())[0]:
            return None
        regions = Regions(self.snapshot, candidate)
        own = regions.computed_in(self.narrowing.types, in_bodies=terms.all_narrow)
        if self.backend is Backend.PLAIN and own == regions.computed_in(self.narrowing.types):
            return None  # the regions have agreed on these terms already
        if not (parting := regions.first_parting(self.samples, self.backend, Tolerance().allowing(own))):
            return None
        return (
            f"a step at {parting.node} cannot be told from the rounding of a narrowing step: {parting.description}. "
            "Fix the model without the narrowing rule first, and then with it."
        )

    def _run(self, candidate: Snapshot, terms: Terms) -> list[Outcome]:
        if self.backend is not Backend.EVALUATOR:
            return candidate.run(self.samples)
        # The runtime was no reference for the original, so it has the last word only on the final state.
        first, second = (Backend.PLAIN, Backend.EVALUATOR) if terms.final else (Backend.EVALUATOR, Backend.PLAIN)
        outcomes = candidate.run(self.samples, first)
        if not any(isinstance(outcome, Failure) for outcome in outcomes):
            return outcomes
        pairs = zip(outcomes, candidate.run(self.samples, second), strict=True)
        return [spare if isinstance(own, Failure) else own for own, spare in pairs]

    def _plain_objection(self, candidate: Snapshot, terms: Terms, tolerance: Tolerance, ruling: Ruling) -> str | None:
        outcomes = self._run(candidate, terms)
        objection, misses = misses_of(self.samples, outcomes, self.outputs, tolerance, terms.only_finite)
        if misses and self.backend is Backend.PLAIN and self.leave_out(functools.partial(leaves_gaps, self.snapshot)):
            return self._plain_objection(candidate, terms, tolerance, ruling)
        if tolerance.is_users or terms.only_finite or terms.same_nodes or self.backend is not Backend.PLAIN:
            return objection
        if objection and not (misses and self.sensitivity.explains(misses, even_broken=True)):
            return objection
        if not terms.by_regions:
            return None
        strict = tolerance.allowing({})
        is_off = objection or (tolerance.narrowed and misses_of(self.samples, outcomes, self.outputs, strict)[0])
        if not is_off and not self.unseen:
            return None
        regions = Regions(self.snapshot, candidate)
        within = tolerance.allowing(regions.computed_in(self.narrowing.types))
        if parting := regions.first_parting(self.samples, self.backend, within):
            return f"on the input [{parting.sample}], fed with the original's values, {parting.description}"
        if objection:
            ruling.notes.append(
                f"Each rewritten region was run alone on the original's inner values, and all {len(regions.edges)} "
                f"values at their edges agree. The model amplifies rounding: {self.amplified(misses)}."
            )
        return None

    def _optimized_objection(self, candidate: Snapshot, tolerance: Tolerance, ruling: Ruling) -> str | None:
        plain = candidate.run(self.samples)
        fast = candidate.run(self.samples, Backend.OPTIMIZED)
        # What the runtime cannot run at all has been judged already.
        outcomes = [
            wanted if isinstance(slow, Failure) else got
            for slow, got, wanted in zip(plain, fast, self.outputs, strict=True)
        ]
        objection, misses = misses_of(self.samples, outcomes, self.outputs, tolerance)
        if not objection:
            ruling.clears_optimizer = not all(isinstance(slow, Failure) for slow in plain)
            return None
        if misses and not self.tolerance.is_users and self.sensitivity.explains(misses):
            ruling.notes.append(f"With optimizations on, {self.amplified(misses)}.")
            ruling.clears_optimizer = True
        elif self._original_suffers_too(outcomes, misses):
            ruling.blames_optimizer = True
        else:
            return f"with onnxruntime's optimizations on, {objection}"
        return None

    def _original_suffers_too(self, outcomes: Sequence[Outcome], misses: Sequence[Difference]) -> bool:
        if self.backend is not Backend.PLAIN:
            return False
        originals = self.snapshot.run(self.samples, Backend.OPTIMIZED)
        pairs = [(got, own) for got, own in zip(outcomes, originals, strict=True) if not isinstance(own, Failure)]
        ran = [(got, own) for got, own in pairs if not isinstance(got, Failure)]
        if len(ran) < len(pairs):
            return False
        spread = Spread(self.outputs)
        spread.include(originals)
        return spread.covers(misses) or not any(differences(got, own, self.tolerance) for got, own in ran)

    def is_beyond_telling(self, misses: Sequence[Difference]) -> bool:
        """Noise that makes an output jump, as at a Floor, would excuse nearly any difference in it."""
        moved = self.sensitivity.spread.by_output
        return any(max(miss.distance, moved[miss.output]) > _BEYOND_TELLING for miss in misses)

    def amplified(self, misses: Sequence[Difference]) -> str:
        worst = max(misses, key=lambda miss: miss.distance)
        off, own = _share(worst.distance), _share(self.sensitivity.spread.by_output[worst.output])
        meaning = "says nothing either way" if self.is_beyond_telling([worst]) else "is no sign of a fault"
        return f"noise in the last bits alone moves {worst.output} by {own}, so its difference ({off}) {meaning}"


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


def beyond_short_type(
    samples: Sequence[Sample], outcomes: Sequence[Outcome], wanted: Sequence[Outputs], tolerance: Tolerance
) -> str | None:
    """Another framework gets up to 10% on 16-bit floats. That much may be rounding, but it shows nothing."""
    own = replace(tolerance, slack=1.0)
    for miss in () if own.is_users else misses_of(samples, outcomes, wanted, own)[1]:
        if _SHORT <= own.of(miss.output).floor < miss.distance:
            return f"{miss.output} is off by {_share(miss.distance)}, which is much even for 16-bit floats"
    return None


def _share(distance: float) -> str:
    return "a change of shape or NaN" if distance == math.inf else f"{float(f'{100 * distance:.2g}'):g}%"
