"""Questions that the file does not settle. Each has a first answer, and others to try if that one is refuted."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

_MOST_READINGS = 32
Reading = dict[str, int]
"""For each question whose first answer is passed over, the index of the one taken."""


class Guesses:
    def __init__(self) -> None:
        self.reading: Reading = {}
        self.asked: dict[str, Sequence[str]] = {}
        self._waiting: deque[Reading] = deque()
        self._seen: list[Reading] = [{}]
        self.tried = 1

    def answer(self, question: str, options: Sequence[str]) -> str:
        if len(options) > 1:
            self.asked.setdefault(question, options)
        return options[min(self.reading.get(question, 0), len(options) - 1)]

    def adopt(self, reading: Reading) -> None:
        self.reading, self.asked = reading, {}

    def next_reading(self) -> Reading | None:
        """One not tried yet. Those that pass over fewest first answers come first."""
        for question, options in self.asked.items():
            for index in range(1, len(options)) if question not in self.reading else ():
                if (reading := self.reading | {question: index}) not in self._seen:
                    self._seen.append(reading)
                    self._waiting.append(reading)
        if not self._waiting or self.tried >= _MOST_READINGS:
            return None
        self.tried += 1
        return self._waiting.popleft()

    def in_words(self) -> list[str]:
        sentences = []
        for question, options in self.asked.items():
            taken = self.answer(question, options)
            others = " or ".join(option for option in options if option != taken)
            sentences.append(f"{question} Guessed: {taken}. It could also be: {others}.")
        return sentences
