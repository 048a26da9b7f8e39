"""A model with dynamic axes, away from any size where the original is a reference.

What must hold anyway: it runs wherever no limit says otherwise, it stays finite, and the rows of a batch do not affect
each other by mistake.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from ...engine import Limit, Question
from ...files import Sample
from ...graph import label_of
from ...runtime import Backend, Failure, Outcome, Outputs
from ..baseline import Baseline
from ..difference import Tolerance, is_finite
from ..survey import Health, survey
from ..verdict import Verification
from .found_limits import explain
from .probing import Miss, Point, Prober, failing_node, miss_of
from .rows import Mixers, mixes_in_a_run, row_differences, rows_of

_ODD, _LARGER, _SMALLER, _SMALLEST = range(4)
_MOST_FOUND_LIMITS = 8
_REACHED_LIMIT = 200
"""Up to this size a run confirms a stated limit cheaply."""
_UNKNOWN_BASE = 32
_REMEDY = (
    "Export again with that size computed from the tensor, keep the axis fixed, or `surgery merge` a further export."
)


@dataclass
class SizeCheck:
    ran: list[str] = field(default_factory=list)
    objection: str | None = None
    node: str = ""
    unchecked: str | None = None
    limits: list[Limit] = field(default_factory=list)
    """Those that were found by running."""
    doubts: list[Question] = field(default_factory=list)
    is_put_off: bool = False
    """The objection is a failure that a limit may yet explain."""
    is_doubtful: bool = False
    batch: str = ""
    has_independent_rows: bool = False

    def account(self, verification: Verification, hint: str) -> None:
        verification.is_doubtful |= self.is_doubtful
        if self.objection and not (self.is_put_off and self.is_doubtful):
            verification.fail(f"The model is not dynamic: {self.objection}{hint}", self.node)
        elif self.ran:
            verification.checked.append(f"With no reference, it runs at {', '.join(self.ran)}. {self.batch}".strip())
        if self.unchecked or not (self.ran or self.objection):
            verification.cannot_check(self.unchecked or "its inputs are too large to run it at other sizes.")


class OtherSizes:
    """Use it while the model's inputs are as they will be written.

    `original` holds the runs at the traced sizes, and is None where no rule made anything dynamic.
    """

    def __init__(
        self, model: ir.Model, prober: Prober, given: Sequence[Sample], original: Baseline | None, tolerance: Tolerance
    ) -> None:
        self._model, self._prober, self._original, self._tolerance = model, prober, original, tolerance
        self._batch = prober.axes.get(prober.batch, [])
        counts = {np.shape(s.inputs[name])[axis] for s in given if s.outputs for name, axis in self._batch[:1]}
        # Expected outputs at several batch sizes say more than the rows do, as where a mean divides by the batch size.
        self._has_batch_references = len(counts - {1}) > 1
        self._given = list(filter(None, map(prober.point_of, given)))
        self._base: Point = dict.fromkeys(prober.axes, _UNKNOWN_BASE) | prober.traced
        self.result = SizeCheck()

    def start_from(self, samples: Sequence[Sample]) -> None:
        """Take the sizes that were not traced from samples on which the model runs."""
        points = [point for point in map(self._prober.point_of, samples) if point and self._prober.covers(point)]
        if points:
            self._base = min(points, key=lambda point: any(point[name] < 2 for name in self._prober.lengths))
            self._base = {**self._base, **self._prober.traced}

    def check_trials(self, explains: bool) -> None:
        """Finding a limit takes many runs, so without `explains` it is put off while other readings may do."""
        misses = self._run_trials()
        if misses and all(misses[:_SMALLEST]) and self._prober.misses([self._base])[0]:
            self._prober.tame()
            misses = self._run_trials()
        serious = next(filter(None, misses[:_SMALLEST]), None)
        if serious and not explains:
            self.result.is_put_off, self.result.is_doubtful = True, not all(misses[:_SMALLER])
            self._refuse(serious)
        else:
            self._explain(list(filter(None, misses)))

    def check_left_out(self, samples: Sequence[Sample]) -> None:
        """The model failed on these. That may be for their values, so their sizes are tried with plain ones."""
        points = [point for point in map(self._prober.point_of, samples) if point and self._prober.covers(point)]
        held = {
            name: size for name, size in self._base.items() if name not in (*self._prober.lengths, self._prober.batch)
        }
        distinct = {tuple(point.values()): {**point, **held} for point in points}
        self._explain(list(filter(None, self._prober.misses(list(distinct.values())))))

    def _trial(self, turn: int) -> Point:
        prober, point = self._prober, dict(self._base)
        for place, name in enumerate(prober.lengths):
            point[name] = prober.nearest(name, self._length(name, turn, place))
        if prober.batch:
            traced = prober.traced.get(prober.batch)
            count = (5 if traced == 3 else 3, 4 if traced == 2 else 2, 1, 1)[turn]
            point[prober.batch] = min([count, *(limit.most for limit in prober.limits_on(prober.batch))])
        return prober.tied(point)

    def _length(self, name: str, turn: int, place: int) -> int:
        base = self._base[name]
        most = min((limit.most for limit in self._prober.limits_on(name)), default=_REACHED_LIMIT + 1)
        # An image's larger size stays a multiple, which its strides are likely to pass.
        larger = 2 * base if name in self._prober.images else 2 * base + 3
        if most <= _REACHED_LIMIT and name not in self._prober.traced and len(self._prober.lengths) == 1:
            larger = most
        size = ((base + 1 + 2 * place) | 1, larger, max(base // 2 + place, 2), 1)[turn]
        return most - 1 if size > most and turn == _ODD else size

    def _run_trials(self) -> list[Miss | None]:
        result, points = self.result, [self._trial(turn) for turn in range(_SMALLEST + bool(self._prober.lengths))]
        groups = list(map(self._prober.samples, points))
        count = points[_ODD].get(self._prober.batch, 1)
        batches = groups[_ODD] if count > 1 and not result.batch and not self._prober.snapshot.is_random else []
        singles = [[rows_of(sample, self._batch, [row]) for row in range(count)] for sample in batches]
        runs = self._prober.run([*groups, *singles])
        result.ran = []
        for turn, (samples, outcomes) in enumerate(zip(groups, runs, strict=False)):
            if done := _done(outcomes):
                result.ran += [] if f"[{samples[0].label}]" in result.ran else [f"[{samples[0].label}]"]
                if turn != _SMALLEST and not any(map(is_finite, done)) and self._was_finite():
                    result.objection = f"its outputs are not finite at [{samples[0].label}]. {_REMEDY}"
                    result.node = self._first_not_finite(samples[0])
        for sample, whole, alone in zip(batches, runs[_ODD], runs[len(groups) :], strict=False):
            if result.objection or isinstance(whole, Failure) or len(_done(alone)) < count:
                continue  # a row alone may be nonsense; a batch of one that never runs shows in the trials
            if not self._check_rows(sample, whole, _done(alone)):
                break
        return [] if result.objection else list(map(miss_of, points, groups, runs))

    def _first_not_finite(self, sample: Sample) -> str:
        """The node that makes the first NaN, or else the first infinity, which may be a mask's."""
        (found,) = survey(self._prober.snapshot, [sample], Backend.PLAIN)
        health = {} if isinstance(found, Failure) else found.health
        worst = max(health, key=health.__getitem__, default="")
        node = self._prober.snapshot.producer(worst) if health.get(worst, Health.FINITE) else None
        return node.name or worst if node else ""

    def _was_finite(self) -> bool:
        return self._original is not None and all(map(is_finite, self._original.outputs))

    def _explain(self, misses: list[Miss]) -> None:
        result, prober = self.result, self._prober
        while misses := [miss for miss in misses if prober.covers(miss.point)]:
            miss = misses[0]
            if miss.is_ours:
                result.unchecked = f"it could not be run at [{miss.label}]: {miss.failure.reason}."
                return
            is_worth_it = len(result.limits) < _MOST_FOUND_LIMITS and not miss.failure.at_load
            if not (found := explain(miss, self._base, prober) if is_worth_it else []):
                self._refuse(miss)
                return
            result.limits += found
            prober.limits += found
            result.doubts += [doubt for limit in found for doubt in self._doubts_of(limit, miss)]
            # The trials again, now within the limit, confirm it.
            misses = [*filter(None, self._run_trials()), *misses[1:]]
            misses = [] if result.objection else misses

    def _doubts_of(self, limit: Limit, miss: Miss) -> Iterator[Question]:
        """Few models take the smallest inputs, and strides leave no remainder. Any other limit hints at a fault."""
        is_near_traced = 2 * limit.least > self._prober.traced.get(limit.name, 2 * limit.least)
        if is_near_traced or not limit.admits(2**30 // limit.multiple_of * limit.multiple_of):
            question = f"{limit.name} {limit.condition}, or a run fails. Did tracing bake that in?"
            along = frozenset(self._prober.axes[limit.name])
            yield Question(question, failing_node(miss.failure), None, ["no, it is right wherever it runs"], along)

    def _refuse(self, miss: Miss) -> None:
        result, failure = self.result, f"it fails at [{miss.label}]: {miss.failure.reason.rstrip('.')}."
        result.node = failing_node(miss.failure)
        if self._original:
            result.objection = f"{failure} {_REMEDY}"
        elif any(point != self._given[0] for point in self._given):
            result.unchecked = f"it takes the given samples, but {failure} Perhaps those inputs do not fit together."
        else:
            result.objection = f"{failure} {_REMEDY} If those inputs do not fit together, give --samples at two sizes."

    def _check_rows(self, sample: Sample, whole: Outputs, singles: Sequence[Outputs]) -> bool:
        """Returns whether they agree."""
        result = self.result
        places, misses = row_differences(whole, singles, self._tolerance)
        result.has_independent_rows = not misses and len(places) == len(whole)
        if not misses:
            result.batch = "A batched run equals the single runs." if places else ""
            return True
        result.batch = "Rows of a batch affect each other, as they may in this model."
        if not self._has_batch_references:
            row, miss = misses[0]
            self._judge_mixing(f"at [{sample.label}], row {row} run alone differs from the batch: {miss}", places)
        return False

    def _judge_mixing(self, seen: str, places: dict[str, int]) -> None:
        result, mixers = self.result, Mixers(self._model, self._batch)
        # Asked of the original where it has a batch, because a wrong repair could give itself an excuse.
        original = self._original if self._prober.batch in self._prober.traced else None
        was_mixed = mixes_in_a_run(original, self._batch, places) if original else True
        culprit = mixers.suspect or mixers.any
        result.node = label_of(culprit) if culprit else ""
        if was_mixed is False or (was_mixed is None and not mixers.any):
            result.objection = f"{seen}. Keep the batch fixed, or give --reference to show that this is meant."
        elif mixers.any:
            result.batch = f"Rows of a batch affect each other, as {label_of(mixers.any)} makes them."
            result.is_doubtful = was_mixed is None and not mixers.pooling
        else:
            result.batch = "Rows of a batch affect each other."
            question = f"No node works along the batch, and yet {seen}. Is that meant?"
            result.doubts.append(Question(question, result.node, None, ["it is"], frozenset(self._batch)))


def _done(outcomes: Sequence[Outcome]) -> list[Outputs]:
    return [outcome for outcome in outcomes if not isinstance(outcome, Failure)]
