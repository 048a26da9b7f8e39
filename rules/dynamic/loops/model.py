"""An unrolled loop as a whole: its steps, what comes before them, and how the rest of the graph uses them."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from surgery.rulekit import Refusal, operator_of, require, traits

from .steps import Pair, Part, Role, Series, Step, match_steps, pairs_after, unify
from .terms import Term

_LARGEST_COUNTER = 4096  # elements
_LAYOUT = traits.CASTS | traits.RESHAPES


@dataclass(frozen=True)
class Stack:
    """A Concat of one part's value in every step. `lead` and `trail` are its other inputs, in the loop's order."""

    concat: Term
    part: Part
    is_reversed: bool
    lead: Sequence[Term]
    trail: Sequence[Term]


class Unrolled:
    def __init__(self, roots: Sequence[Pair], reads: dict[Pair, Series], positions: range) -> None:
        """Refuses unless the roots, and all that they are computed from, repeat along `positions`."""
        self.by_pair = unify(roots, reads)
        self.parts = list(self.by_pair.values())
        self.steps: list[Step] = match_steps(self.parts, positions)
        self.peeled, self.positions = positions[: -len(self.steps)], positions[-len(self.steps) :]
        self.counters = {part: self._counted(part) for part in self.having(Role.COUNTER)}
        for part in self.having(Role.STATE, Role.INVARIANT):
            self.require_outside(self.steps[0][part])

    def having(self, *roles: Role) -> list[Part]:
        return [part for part in self.parts if part.role in roles]

    def column(self, part: Part) -> list[Term]:
        return [step[part] for step in self.steps]

    def require_outside(self, term: Term) -> None:
        """It must be computable from the two ends of the axis, which exist at any length."""
        between = sum(1 << position for position in self.positions[1:-1])
        ends = 1 << self.positions[0] | 1 << self.positions[-1]
        reads_between = term.positions & between if between else term.positions & ends == ends
        require(not reads_between, f"it needs {term}, which is computed from its own steps")

    def _counted(self, part: Part) -> NDArray[Any]:
        """A constant's value in each step, which must grow evenly."""
        tensors = [term.constant for term in self.column(part) if term.constant is not None]
        complaint = f"the constant {part.last} differs from step to step, and is no linear function of the step"
        kinds, dtype = {(tensor.dtype, *tensor.shape) for tensor in tensors}, tensors[0].dtype
        require(len(kinds) == 1 and tensors[0].size <= _LARGEST_COUNTER, complaint)
        require(dtype.is_integer() or dtype.is_floating_point(), complaint)
        values = np.stack([tensor.numpy() for tensor in tensors])
        exact = values.astype(np.float64)
        require(np.isfinite(exact).all(), complaint)
        slack = 1e-6 * np.abs(exact).max() if dtype.is_floating_point() else 0
        require(np.abs(np.diff(exact, 2, axis=0)).max(initial=0) <= slack, complaint)
        return values

    @functools.cached_property
    def _inside(self) -> set[Term]:
        return {term for part in self.having(Role.READ, Role.COMPUTED) for term in self.column(part)}

    @functools.cached_property
    def stacks(self) -> list[Stack]:
        return [stack for part in self.having(Role.READ, Role.COMPUTED) for stack in self._stacks_of(part)]

    def _stacks_of(self, part: Part) -> Iterator[Stack]:
        column = self.column(part)
        for consumer in part.last.consumers:
            if operator_of(consumer.node) == "Concat" and consumer not in self._inside:
                pieces = list(filter(None, consumer.inputs))
                for is_reversed, ordered in ((False, pieces), (True, pieces[::-1])):
                    end = len(ordered) - ordered[::-1].index(part.last)
                    start = end - len(column)
                    others = [*ordered[: max(start, 0)], *ordered[end:]]
                    if start >= 0 and ordered[start:end] == column and self._are_apart(others):
                        yield Stack(consumer, part, is_reversed, ordered[:start], ordered[end:])
                        break

    def _are_apart(self, terms: Sequence[Term]) -> bool:
        """Two parts in one Concat are no stack of either."""
        return not any(term in self._inside and term not in self.steps[0].values() for term in terms)

    @functools.cached_property
    def _own(self) -> set[Term]:
        return self._inside | {stack.concat for stack in self.stacks}

    def escapes(self, term: Term) -> bool:
        """Whether something other than the steps and their stacks uses it."""
        return any(value.is_graph_output() for value in term.values) or not self._own.issuperset(term.consumers)

    @functools.cached_property
    def stateless(self) -> set[Part]:
        """The parts that follow from their own step's reads alone."""
        found = set(self.having(Role.READ, Role.INVARIANT))
        for part in self.having(Role.COMPUTED):
            if found.issuperset(filter(None, part.inputs)):
                found.add(part)
        return found


def find_loop(series: Sequence[Series], positions: range) -> Unrolled:
    """The most that repeats in one direction."""
    reasons = []
    for order in (positions, positions[::-1]):
        reads = _last_reads(series, order)
        roots: list[Pair] = []
        loop, candidates = None, pairs_after(reads)
        reason = "no step uses the one before, and their results are not stacked"
        for pair in candidates:
            if loop is None or pair not in loop.by_pair:
                try:
                    loop = Unrolled([*roots, pair], reads, order)
                    roots.append(pair)
                except Refusal as refusal:
                    reason = str(refusal) if pair is candidates[0] else reason
        if loop and (loop.having(Role.STATE) or loop.stacks):
            return loop
        reasons.append((len(candidates), reason))
    raise Refusal(max(reasons, key=lambda each: each[0])[1])


def _last_reads(series: Sequence[Series], order: range) -> dict[Pair, Series]:
    return {(each[order[-1]], each[order[-2]]): each for each in series if each.keys() >= {*order[-2:]}}


def has_alike_steps(series: Sequence[Series], positions: range) -> bool:
    """Whether neighbouring positions go through the same operators, as those of a loop do."""
    reads = _last_reads(series, positions)
    return any(last.node.op_type not in _LAYOUT for last, _ in pairs_after(reads) if not last.read)
