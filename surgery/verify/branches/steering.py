"""Search for samples that take the branches which the others leave out."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...files import Sample
from ...runtime import Backend, Failure
from ..baseline import Baseline
from ..difference import arrays_in, is_float
from ..inputs.generation import MAX_DECLARED, digest_of
from ..snapshot import Snapshot
from .changes import Change, Changer
from .conditions import Conditions
from .tree import Branch

_MOST_RUNS, _MOST_EVALUATIONS, _SECONDS_A_RUN = 400, 40, 20
_LIKELY_CHANGES, _MOST_CHANGES = 6, 60
_ENOUGH = 2  # samples for each branch


@dataclass(frozen=True)
class Attempt:
    goal: Branch
    base: Sample
    change: Change


class Steering:
    """One search. `others` gives samples of other sizes, and `admit` adapts a new sample or refuses it."""

    def __init__(
        self,
        snapshot: Snapshot,
        baseline: Baseline,
        changer: Changer,
        others: Callable[[], Iterable[Sample]],
        admit: Callable[[Sample], bool],
    ) -> None:
        self._snapshot, self._watch, self._baseline = snapshot, snapshot.watch, baseline
        self._changer, self._others, self._admit = changer, others, admit
        self._runs_left = _MOST_EVALUATIONS if baseline.backend is Backend.EVALUATOR else _MOST_RUNS
        self._tried = {digest_of(sample) for sample in baseline.samples}
        self._made_by: dict[int, Change] = {}
        self._failed: list[Attempt] = []
        self._takers: dict[Branch, list[Sample]] = {branch: [] for branch in self._watch.tree.branches}
        self._wanted = Counter[Branch]()
        self._found: list[Sample] = []

    @functools.cached_property
    def _conditions(self) -> Conditions:
        return Conditions(self._watch.tree)

    def search(self) -> list[Sample]:
        """From the outside in, since an inner If runs only once its branch does."""
        baseline, poor = self._baseline, _poor(self._baseline.samples)
        samples = sorted(baseline.samples, key=lambda sample: id(sample) in poor)
        for sample, taken in zip(samples, self._watch.each(samples, baseline.backend), strict=True):
            if isinstance(taken, Failure):
                return []  # the model cannot be watched
            for branch in taken:
                self._takers[branch].append(sample)
        left = [goal for goal in self._takers if all(id(sample) in poor for sample in self._takers[goal])]
        left = [goal for goal in left if not self._snapshot.never_takes(goal)]
        self._wanted.update(dict.fromkeys(left, _ENOUGH))
        while near := [goal for goal in left if len(goal.place) == 1 or self._bases(goal)]:
            left = [goal for goal in left if goal not in near]
            self._try(self._likely(goal) for goal in near)
            self._try(self._at_other_sizes(goal) for goal in near if not self._takers[goal])
            self._try(self._unlikely(goal) for goal in near if not self._takers[goal])
        return self._found

    def _bases(self, goal: Branch) -> list[Sample]:
        """Samples on which its If runs."""
        return [*self._takers[self._watch.tree.sibling(goal)], *self._takers[goal]][:_ENOUGH]

    def _changes(self, goal: Branch) -> list[Change]:
        return self._changer.changes(self._conditions.clauses(goal.node.input[0]))[:_MOST_CHANGES]

    def _likely(self, goal: Branch) -> list[Attempt]:
        changes = self._changes(goal)[:_LIKELY_CHANGES]
        return [Attempt(goal, base, change) for change in changes for base in self._bases(goal)]

    def _unlikely(self, goal: Branch) -> list[Attempt]:
        changes = self._changes(goal)[_LIKELY_CHANGES:]
        return [Attempt(goal, base, change) for change in changes for base in self._bases(goal)[:1]]

    def _at_other_sizes(self, goal: Branch) -> Iterator[Attempt]:
        """A value on which the model failed may have led into a branch that needs other sizes."""
        failed = [self._whole_change(attempt) for attempt in self._failed if attempt.goal is goal]
        changes = {
            frozenset(change.items()): change for change in (failed if self._bases(goal) else self._changes(goal))
        }
        of_values = [change for change in changes.values() if not any(knob.is_axis for knob in change)]
        return (Attempt(goal, base, change) for change in of_values[:_ENOUGH] for base in self._others())

    def _whole_change(self, attempt: Attempt) -> Change:
        return {**self._made_by.get(id(attempt.base), {}), **attempt.change}

    def _try(self, attempts: Iterable[Iterable[Attempt]]) -> None:
        """In one session, with the goals taking turns, so that none uses up the runs of the others."""
        batch: list[tuple[Attempt, Sample]] = []
        room = MAX_DECLARED
        for attempt in filter(None, itertools.chain.from_iterable(itertools.zip_longest(*attempts))):
            if len(batch) >= self._runs_left or room < 0:
                break
            if sample := self._sample(attempt):
                batch.append((attempt, sample))
                room -= _size(sample)
        self._runs_left -= len(batch)
        samples, backend = [sample for _, sample in batch], self._baseline.backend
        for (attempt, sample), taken in zip(batch, self._watch.each(samples, backend, _SECONDS_A_RUN), strict=True):
            if isinstance(taken, Failure):
                self._failed.append(attempt)
                self._runs_left *= not taken.out_of_time
            elif any(self._wanted[branch] > 0 for branch in taken):
                self._keep(sample, attempt, taken)
        self._watch.forget((sample for sample in samples if id(sample) not in self._made_by), backend)

    def _sample(self, attempt: Attempt) -> Sample | None:
        around = (self._conditions.clauses(hop.node.input[0]) for hop in attempt.goal.path if hop.side)
        kept = [name for clauses in around for clause in clauses for name in self._changer.small(clause.read)]
        sample = self._changer.applied(attempt.base, attempt.change, kept)
        if sample is None or not self._admit(sample) or (digest := digest_of(sample)) in self._tried:
            return None
        self._tried.add(digest)
        return sample

    def _keep(self, sample: Sample, attempt: Attempt, taken: Iterable[Branch]) -> None:
        self._found.append(sample)
        self._made_by[id(sample)] = self._whole_change(attempt)
        for branch in taken:
            self._takers[branch].append(sample)
            self._wanted[branch] -= not _is_zero(sample)


def _poor(samples: Sequence[Sample]) -> set[int]:
    """The ids of those on which many a wrong rewrite is right: zeros, and the one in which every size is 1."""
    sizes = sorted(map(_size, samples))
    least = sizes[0] if len(sizes) > _ENOUGH and sizes[0] < sizes[1] else None
    return {id(sample) for sample in samples if _is_zero(sample) or _size(sample) == least}


def _is_zero(sample: Sample) -> bool:
    floats = [array for array in arrays_in(sample.inputs) if is_float(array) and array.size > 1]
    return bool(floats) and not any(map(np.any, floats))


def _size(sample: Sample) -> int:
    return sum(array.size for array in arrays_in(sample.inputs))
