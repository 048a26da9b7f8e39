"""Narrow a cure down to the part of it that is needed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def fewest(items: Sequence[T], suffice: Callable[[list[T]], bool], trials: int) -> list[T]:
    """Of items that suffice together, some that still do. Earlier ones are preferred.

    After so many `trials`, those that have not been tried stay.
    """
    kept, parts = dict(enumerate(items)), _halves(range(len(items)))
    while parts and trials:
        part = parts.pop()
        rest = {place: item for place, item in kept.items() if place not in part}
        trials -= bool(rest)
        if rest and suffice(list(rest.values())):
            kept = rest
        else:
            parts += _halves(part)
    return list(kept.values())


def _halves(places: range) -> list[range]:
    middle = len(places) // 2
    return [places[:middle], places[middle:]] if middle else []
