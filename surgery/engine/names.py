"""Names that no scope of the model has ever used."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

_LONGEST_STEM = 200  # names derive from names, and must not grow with each step


class Names:
    def __init__(self, taken: Iterable[str | None]) -> None:
        self._taken = set(taken)
        self._tries: Counter[str] = Counter()

    def fresh(self, stem: str) -> str:
        name = stem = stem[:_LONGEST_STEM]
        while name in self._taken:
            self._tries[stem] += 1
            name = f"{stem}_{self._tries[stem]}"
        self._taken.add(name)
        return name
