"""Conditions on the size of an input axis, outside of which the model does not run."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

Axis = tuple[str, int]
"""An input's name, and an index into its shape."""
LIMITS_KEY = "surgery.limits"
LARGEST_SIZE = 2**31 - 1
_SENTENCE = re.compile(
    r"(?:Axis (?P<index>\d+) of (?P<input>.+?)|(?P<name>\w+)) (?P<condition>(?:may be|must) [\w, ]+?)"
    r"(?: \(axis (?P<own_index>\d+) of (?P<own_input>.+?)\))?: (?P<why>.+?)\.(?= Axis \d| \w+ must |$)"
)
_LONGEST_TEXT = 4000


@dataclass(frozen=True)
class Limit:
    """It states one thing: the most, the least, the remainders that a division may leave, or an equal axis."""

    axis: Axis
    why: str
    most: int = LARGEST_SIZE
    least: int = 0
    multiple_of: int = 1
    remainders: tuple[int, ...] = (0,)
    equal_to: str = ""
    """The name of another axis. `admits` cannot tell whether that holds."""
    name: str = ""
    """The axis's dimension name."""
    is_inherited: bool = field(default=False, compare=False)
    """The file stated it already."""

    def admits(self, size: int) -> bool:
        return self.least <= size <= self.most and size % self.multiple_of in self.remainders

    def implies(self, other: Limit) -> bool:
        if other.equal_to not in ("", self.equal_to):
            return False
        if self.multiple_of % other.multiple_of or self.most > other.most or self.least < other.least:
            return False
        return all(remainder % other.multiple_of in other.remainders for remainder in self.remainders)

    @property
    def condition(self) -> str:
        if self.equal_to:
            return f"must equal {self.equal_to}"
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
        if self.name.isidentifier() and self.most == LARGEST_SIZE:
            return f"{self.name} {self.condition} (axis {place}): {self.why}."
        return f"Axis {place} {self.condition}: {self.why}."


def with_limit(limits: Sequence[Limit], new: Limit, alike: Sequence[Axis]) -> tuple[Limit, ...]:
    """The limits and one more, without any that another implies. `alike` are the axes with the name of its axis."""
    if any(limit.axis in alike and limit.implies(new) for limit in limits):
        return tuple(limits)
    return (*(limit for limit in limits if not (limit.axis in alike and new.implies(limit))), new)


def in_metadata(limits: Iterable[Limit]) -> str:
    return " ".join(map(str, limits))


def from_metadata(text: str) -> tuple[Limit, ...]:
    """What `in_metadata` wrote. Any other text, such as that of a merge under a condition, gives none."""
    limits = tuple(map(_read, _SENTENCE.finditer(text[:_LONGEST_TEXT])))
    return limits if in_metadata(limits) == text else ()


def _read(match: re.Match[str]) -> Limit:
    axis = match["input"] or match["own_input"] or "", int((match["index"] or match["own_index"] or "0")[:9])
    plain, words = Limit(axis, match["why"], name=match["name"] or "", is_inherited=True), match["condition"]
    if words.startswith("must equal "):
        return replace(plain, equal_to=words.removeprefix("must equal "))
    first, *rest = [int(each) for each in re.findall(r"\d{1,10}", words)] or [0]
    if "multiple" not in words or first < 2:
        return replace(plain, most=first) if "at most" in words else replace(plain, least=first)
    if "up to" in words and rest and rest[0] < _LONGEST_TEXT:
        rest = sorted(offset * (1 if words.endswith("more") else -1) % first for offset in range(rest[0] + 1))
    return replace(plain, multiple_of=first, remainders=tuple(rest or [0]))
