"""Conditions on the size of an input axis, outside of which the model does not run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

Axis = tuple[str, int]
"""An input's name, and an index into its shape."""
LIMITS_KEY = "surgery.limits"
LARGEST_SIZE = 2**31 - 1


@dataclass(frozen=True)
class Limit:
    """It states one of three things: the most, the least, or the remainders that a division may leave."""

    axis: Axis
    why: str
    most: int = LARGEST_SIZE
    least: int = 0
    multiple_of: int = 1
    remainders: tuple[int, ...] = (0,)
    name: str = ""
    """The axis's dimension name."""

    def admits(self, size: int) -> bool:
        return self.least <= size <= self.most and size % self.multiple_of in self.remainders

    def implies(self, other: Limit) -> bool:
        if self.multiple_of % other.multiple_of or self.most > other.most or self.least < other.least:
            return False
        return all(remainder % other.multiple_of in other.remainders for remainder in self.remainders)

    @property
    def condition(self) -> str:
        if self.multiple_of == 1:
            return f"must be at least {self.least}" if self.least else f"may be at most {self.most}"
        multiple = f"must be a multiple of {self.multiple_of}"
        if self.remainders == (0,):
            return multiple
        below = sorted(-remainder % self.multiple_of for remainder in self.remainders)
        for offsets, sign in ((sorted(self.remainders), "more"), (below, "less")):
            if len(offsets) > 1 and offsets == list(range(len(offsets))):
                return f"{multiple}, or up to {offsets[-1]} {sign}"
        return f"{multiple} plus {' or '.join(map(str, self.remainders))}"

    def __str__(self) -> str:
        place = f"{self.axis[1]} of {self.axis[0]}"
        if self.name and self.most == LARGEST_SIZE:
            return f"{self.name} {self.condition} (axis {place}): {self.why}."
        return f"Axis {place} {self.condition}: {self.why}."


def with_limit(limits: Sequence[Limit], new: Limit, alike: Sequence[Axis]) -> tuple[Limit, ...]:
    """The limits and one more, without any that another implies. `alike` are the axes with the name of its axis."""
    if any(limit.axis in alike and limit.implies(new) for limit in limits):
        return tuple(limits)
    return (*(limit for limit in limits if not (limit.axis in alike and new.implies(limit))), new)


def in_metadata(limits: Iterable[Limit]) -> str:
    return " ".join(map(str, limits))
