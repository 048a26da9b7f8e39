"""Which entries of a traced shape hold which dynamic sizes.

A Reshape keeps the order in memory. So a size belongs to the entry that covers the same stretch of it, and two sizes
that happen to be equal are still told apart. Only a size of 1 covers nothing, and a size that is split covers several.
"""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from surgery.rulekit import Refusal, Size, atoms_in, axes_in, exact_quotient, product, require

from .layouts import Factor
from .traced_dims import Shape, TracedDims

_MOST_READINGS = 6
_MOST_COMBINATIONS = 4096


class Place(NamedTuple):
    entry: int
    divisor: int = 1
    """The part of the size that stays fixed in other entries, as a window's width does."""


def read_target(
    factors: list[Factor], target: Sequence[Size], dims: TracedDims, expects_windows: bool = False
) -> list[Shape]:
    """What the target may have meant, the likeliest first. Entries that are -1 or computed stay as they are."""
    placer = _Placer(factors, target, dims, expects_windows)
    dynamic = [factor for factor in factors if not isinstance(factor.size, int)]
    for places_for in (placer.by_position, placer.by_value):
        combinations = itertools.islice(itertools.product(*map(places_for, dynamic)), _MOST_COMBINATIONS)
        shapes = [shape for places in combinations if (shape := placer.filled(dynamic, places)) is not None]
        if shapes:
            return list(dict.fromkeys(shapes))[:_MOST_READINGS]
    raise Refusal("its entries cannot be matched with the dynamic sizes")


def question_about(source: Shape, target: Sequence[Size], dims: TracedDims) -> str:
    return f"What does {dims.listed(target)} mean as the new shape of {dims.listed(source)}?"


def choose(source: Shape, target: Sequence[Size], readings: list[Shape], dims: TracedDims) -> Shape:
    return dims.guess(question_about(source, target, dims), {dims.listed(reading): reading for reading in readings})


class _Placer:
    def __init__(self, factors: list[Factor], target: Sequence[Size], dims: TracedDims, expects_windows: bool) -> None:
        self._factors, self._target, self._dims, self._expects_windows = factors, target, dims, expects_windows
        total = factors[-1].end
        known = math.prod(dims.number(entry) for entry in target if entry != -1)
        require(total > 0 and known > 0, "the traced tensor is empty")
        self._numbers = [total // known if entry == -1 else dims.number(entry) for entry in target]
        require(math.prod(self._numbers) == total, "it does not fit the traced sizes either")
        self._edges = [1, *itertools.accumulate(self._numbers, operator.mul)]

    def _is_literal(self, entry: int) -> bool:
        return isinstance(self._target[entry], int) and self._target[entry] != -1

    def _computed(self, factor: Factor) -> list[Place]:
        axes = axes_in(factor.size)
        holds = [not isinstance(size, int) and axes <= axes_in(size) for size in self._target]
        return [Place(holds.index(True))] if any(holds) else []

    def by_position(self, factor: Factor) -> list[Place]:
        if factor.start == factor.end:
            return self._computed(factor) or self._around(factor)
        covering = [
            entry
            for entry, (start, end) in enumerate(itertools.pairwise(self._edges))
            if start < factor.end and factor.start < end and start < end
        ]
        if len(covering) == 1:
            return [*self._as_one_window(factor, covering[0]), Place(covering[0]), *self._open_before(covering[0])]
        if open_entries := [entry for entry in covering if not self._is_literal(entry)]:
            rivals = () if self._computed(factor) else self._split(factor, covering)
            return [Place(open_entries[0]), *rivals]
        return list(self._split(factor, covering))

    def _as_one_window(self, factor: Factor, entry: int) -> list[Place]:
        number = factor.end // factor.start
        is_window = self._expects_windows and entry > 1 and tuple(self._target[entry - 1 : entry + 1]) == (1, number)
        return [Place(entry - 1, number)] if is_window else []

    def _open_before(self, entry: int) -> list[Place]:
        """A -1 that came to 1 may count windows, of which the trace had one."""
        is_one = entry > 0 and self._target[entry - 1] == -1 and self._numbers[entry - 1] == 1
        spot = self._edges[entry]
        ones = sum(each.start == each.end == spot and not isinstance(each.size, int) for each in self._factors)
        places = sum(start == end == spot for start, end in itertools.pairwise(self._edges))
        return [Place(entry - 1)] if is_one and places > ones else []

    def _split(self, factor: Factor, covering: list[int]) -> Iterator[Place]:
        """One entry grows with the size. The outermost is likeliest, since it counts the windows or the groups."""
        cuts = [factor.start, *(self._edges[entry] for entry in covering[1:]), factor.end]
        if all(end % start == 0 for start, end in itertools.pairwise(cuts)):
            for entry, (start, end) in zip(covering, itertools.pairwise(cuts), strict=True):
                yield Place(entry, factor.end // factor.start // (end // start))

    def _around(self, factor: Factor) -> list[Place]:
        """For a size of 1: an entry of 1 at that spot, else one of the entries that meet there."""
        spot = factor.start
        touching = [entry for entry, (start, end) in enumerate(itertools.pairwise(self._edges)) if start <= spot <= end]
        if ones := [entry for entry in touching if self._numbers[entry] == 1]:
            peers = [each for each in self._factors if each.start == each.end == spot]
            if len(peers) == len(ones):
                return [Place(ones[peers.index(factor)])]
            dynamic = [each for each in peers if not isinstance(each.size, int)]
            if len(dynamic) == len(ones):
                return [Place(ones[dynamic.index(factor)])]
            if len(dynamic) < len(ones):
                likeliest = ones[min(peers.index(factor), len(ones) - 1)]
                others = [entry for entry in ones if entry != likeliest and self._is_literal(likeliest)]
                return [Place(entry) for entry in (likeliest, *others)]
        # The last axis holds features, which weights fix. Otherwise the batch leads the heads that follow it.
        last = len(self._target) - 1
        ranks = {
            entry: (self._is_literal(entry), entry == last, not self._rejoins(factor, entry), self._numbers[entry] != 1)
            for entry in reversed(touching)
        }
        return [Place(entry) for entry in sorted(ranks, key=ranks.__getitem__)]

    def _rejoins(self, factor: Factor, entry: int) -> bool:
        """Whether the factor counts windows, and the entry is the window that follows it."""
        width = self._numbers[entry]
        counts_them = any(atom.kind == "//" for atom in atoms_in(factor.size))
        following = self._factors[self._factors.index(factor) + 1 :][:1]
        is_next = self._edges[entry] == factor.start and [each.size for each in following] == [width]
        return counts_them and width > 1 and is_next

    def by_value(self, factor: Factor) -> list[Place]:
        """For a Reshape that cuts across the axes of its input."""
        number = factor.end // factor.start
        fitting = [entry for entry, held in enumerate(self._numbers) if held % number == 0]
        equal = [entry for entry in fitting if self._numbers[entry] == number]
        ranked = sorted(equal or fitting, key=lambda entry: abs(entry - factor.axis))
        return self._computed(factor) or [Place(entry) for entry in ranked]

    def filled(self, factors: list[Factor], places: Sequence[Place]) -> Shape | None:
        shape = list(self._target)
        for entry in {place.entry for place in places if self._is_literal(place.entry)}:
            pairs = zip(factors, places, strict=True)
            held = product(factor.size // place.divisor for factor, place in pairs if place.entry == entry)
            rest = exact_quotient(self._numbers[entry], self._dims.number(held))
            if rest is None or not self._dims.is_traced(held):
                return None
            shape[entry] = held * rest
        return tuple(shape)
