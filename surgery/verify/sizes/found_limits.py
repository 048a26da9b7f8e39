"""Explain a failure at some size by a limit that no rule has derived, from runs at the sizes around it."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import replace

from ...engine import Limit
from .probing import Miss, Point, Prober, failing_node

_PROBES_A_ROUND = 6
_COMMON_PERIODS = (2, 3, 4, 5, 6, 7, 8, 12, 14, 16, 28, 32, 56, 64, 128)
_SCANS = (8, 32, 64, 128)
_NARROWEST_RANGE = 1.5
"""A range whose ends are closer than this ratio is one size, give or take a stride."""


def explain(miss: Miss, base: Point, prober: Prober) -> list[Limit]:
    """Limits that rule out the miss, and none if nothing simple does. The model runs at `base`."""
    order = [name for name in (*prober.lengths, prober.batch) if name and miss.point[name] != base[name]]
    path = list(itertools.accumulate(order, lambda point, name: {**point, name: miss.point[name]}, initial=base))
    # The axis to blame is the first whose move, on the way from the base to the miss, stops the model.
    for name, before, first in zip(order, path, prober.misses(path[1:]), strict=False):
        if first:
            return [] if name == prober.batch or first.is_ours else _Line(prober, name, before, first).limits()
    return []


class _Line:
    """The sizes of one axis, with the others held where the model runs."""

    def __init__(self, prober: Prober, name: str, start: Point, miss: Miss) -> None:
        self._prober, self._name, self._start = prober, name, start
        self._base, self._failing = start[name], miss.point[name]
        self._runs = {self._base: True, self._failing: False}
        node = failing_node(miss.failure) or "the model"
        self._plain = Limit(prober.axes[name][0], f"{node} failed at the other sizes that were tried", name=name)

    def limits(self) -> list[Limit]:
        if ties := self._ties():
            return ties
        edge = self._edge()
        if self._failing < self._base:
            found = replace(self._plain, least=edge)
        elif any(self._try(edge + 1 + (self._base - edge - 1) % period for period in _COMMON_PERIODS).values()):
            return self._multiples()
        else:
            found = replace(self._plain, most=edge)
        limits = [found, *self._prober.limits_on(self._name)]
        least, most = max(1, *(each.least for each in limits)), min(each.most for each in limits)
        return [found] if most >= least * _NARROWEST_RANGE else []

    def _try(self, sizes: Iterable[int]) -> dict[int, bool]:
        admitted = sorted({size for size in sizes if self._prober.admits(self._name, size)})
        new = [size for size in admitted if size not in self._runs]
        misses = self._prober.misses([{**self._start, self._name: size} for size in new])
        self._runs.update((size, miss is None) for size, miss in zip(new, misses, strict=True))
        return {size: self._runs[size] for size in admitted}

    def _ties(self) -> list[Limit]:
        """Axes with different names may have to be equal all the same."""
        prober = self._prober
        peers = [name for name in prober.lengths if name != self._name and self._start[name] == self._base]
        moved = {**self._start, **dict.fromkeys([self._name, *peers], self._failing)}
        points = [moved, *({**moved, peer: self._base} for peer in peers)]
        together, *without = prober.misses(points) if peers else [True]
        needed = [] if together else [peer for peer, miss in zip(peers, without, strict=True) if miss]
        for peer in needed:
            prober.tie(peer, self._name)
        return [replace(self._plain, axis=prober.axes[peer][0], name=peer, equal_to=self._name) for peer in needed]

    def _edge(self) -> int:
        """The last size that runs, on the way from the base to the miss."""
        good, bad = self._base, self._failing
        while between := [n for n in range(good, bad, 1 if bad > good else -1) if self._is_open(n)]:
            # Most edges lie at the base itself, or at the very smallest sizes.
            probes = {*between[:: -(-len(between) // _PROBES_A_ROUND)], *between[-2:]}
            tried = self._try(probes)
            for size in sorted(tried, reverse=bad < good):
                if not tried[size]:
                    bad = size
                    break
                good = size
        return good

    def _is_open(self, size: int) -> bool:
        return size not in self._runs and self._prober.admits(self._name, size)

    def _multiples(self) -> list[Limit]:
        """A period counts once it has been seen twice over."""
        for span in _SCANS:
            self._try(range(self._base, self._base + span + 1))
            seen = {size: runs for size, runs in self._runs.items() if size >= self._base}
            for period in range(2, span // 2 + 1):
                good, bad = ({size % period for size in seen if seen[size] is runs} for runs in (True, False))
                if not good & bad and len(good) < sum(seen.values()):
                    return [replace(self._plain, multiple_of=period, remainders=tuple(sorted(good)))]
        return []
