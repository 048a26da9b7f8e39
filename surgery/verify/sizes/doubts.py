"""Which of the rules' doubts the runs have settled, and which further sizes would settle the rest."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator, Sequence

from ...engine import Axis, Guesses, InputSizes, Question
from ...words import counted
from ..verdict import Verification
from .points import DynamicAxes

Need = Callable[[Sequence[InputSizes]], bool]
"""Whether expected outputs at these sizes rule out one way in which a guess could be wrong."""
_MOST_ADVISED = 3
_LONGEST_TRACE = 1024


class Doubts:
    def __init__(self, guesses: Guesses, axes: DynamicAxes, has_independent_rows: bool = False) -> None:
        """Where a batch gave what its rows give alone, a trace at batch 1 speaks for every batch size."""
        self._guesses, self._axes, self.points = guesses, axes, axes.points()
        is_covered = has_independent_rows and axes.traced_size(axes.batch) == 1
        self._covered = dict.fromkeys(axes.batch if is_covered else (), 1)
        self._needs = {question: list(self._needs_of(question)) for question in guesses.doubts}

    def _needs_of(self, question: Question) -> Iterator[Need]:
        along = set(self._axes.names) if question.along is None else question.along
        taken = self._guesses.taken(question)
        is_fitted = taken != question.options[0]
        for group in self._axes.groups:
            if along.intersection(group).difference(self._covered):
                traced = self._axes.traced_size(group)
                # An answer that was fitted to one size may fit by chance, so it must hold at another.
                yield functools.partial(_moves, group[0], traced, 2 if is_fitted else 1)
                # Where the traced size is unknown, it may be the very number that is in doubt. A formula that was
                # fitted to much smaller sizes can suit them by chance.
                bound = traced or question.beyond or _largest_in(question) * is_fitted
                is_named = group != self._axes.batch or (is_fitted and question.along is not None)
                if bound and is_named and (above := self._axes.admitted(group, bound + 1)) > bound:
                    if not _grows(group[0], bound, self.points):
                        self.points.append(self._axes.with_sums({**self.points[0], **dict.fromkeys(group, above)}))
                    yield functools.partial(_grows, group[0], bound)
        for rival in self._guesses.rivals(question) if question.outcome else ():
            need = functools.partial(_tells_apart, question, taken, rival)
            # Rivals that agree at every size that we would try are one reading in two spellings.
            if need([{**point, **self._covered} for point in self.points]):
                yield need
        if not question.outcome and not (along and along.issubset(self._covered)):
            yield bool

    def unmet(self, seen: Sequence[InputSizes]) -> list[Need]:
        return [need for needs in self._needs.values() for need in needs if not need(seen)]

    def advice(self, seen: Sequence[InputSizes]) -> list[InputSizes]:
        """A few further sizes that settle as much as any."""
        more: list[InputSizes] = []
        while len(more) < _MOST_ADVISED and (needs := self.unmet([*seen, *more])):
            left = [point for point in self.points if point not in more]
            if not left:
                break
            more.append(max(left, key=lambda point: sum(need([*seen, *more, point]) for need in needs)))
        return more

    def account(self, seen: Sequence[InputSizes], verification: Verification) -> None:
        """`seen` are the sizes at which the result gave the expected outputs."""
        self._guesses.settled = {each for each, needs in self._needs.items() if all(need(seen) for need in needs)}
        left = {question.text for question in self._needs if question not in self._guesses.settled}
        if settled := {question.text for question in self._guesses.settled if self._needs[question]} - left:
            verification.checked.append(f"The expected outputs settle {counted(len(settled), 'guess', 'guesses')}.")
        if left:
            sizes = " and at ".join(filter(None, map(self._axes.in_words, self.advice(seen))))
            remedy = f" at {sizes}. A further export at such sizes lets `surgery merge` settle it too" if sizes else ""
            verification.cannot_check(
                f"the file does not settle {counted(len(left), 'guess', 'guesses')}. "
                f"Give --reference, or --samples with expected outputs{remedy}."
            )


def _largest_in(question: Question) -> int:
    numbers = map(int, re.findall(r"(?<![\w.])\d{1,9}\b(?!\.\d)", question.text))
    return max((number for number in numbers if number <= _LONGEST_TRACE), default=0)


def _moves(axis: Axis, traced: int | None, times: int, seen: Sequence[InputSizes]) -> bool:
    """Where the traced size is unknown, it may be any one of those that were seen."""
    return len({traced, *(sizes.get(axis) for sizes in seen)} - {None}) > times


def _grows(axis: Axis, traced: int, seen: Sequence[InputSizes]) -> bool:
    """Much that is wrong above the traced size is right below it, such as a bound or a number of steps."""
    return any(sizes.get(axis, 0) > traced for sizes in seen)


def _tells_apart(question: Question, taken: str, rival: str, seen: Sequence[InputSizes]) -> bool:
    return any(question.tells_apart(taken, rival, sizes) for sizes in seen)
