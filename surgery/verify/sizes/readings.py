"""Without expected outputs: try the answers to the rules' guesses until one is not refuted."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import TypeVar

from ...engine import Engine, Reading, Severity

T = TypeVar("T")
STUCK, REFUTED, DOUBTFUL, SOUND = range(4)
_MOST_READINGS = 32


def is_stuck(engine: Engine) -> bool:
    return any(finding.severity is Severity.ERROR for finding in engine.findings)


def best_reading(engine: Engine, judge: Callable[[], tuple[int, T]], progress: Callable[[str], None]) -> T:
    """Leave the engine at the first sound reading, else at the first of the least bad. Returns what `judge` said."""
    guesses = engine.guesses
    best, best_grade, seen = guesses.reading, -1, [guesses.reading]
    waiting: deque[Reading] = deque()
    for tried in range(1, _MOST_READINGS + 1):
        for _, _, reading in () if guesses.is_final else guesses.neighbours(guesses.doubts):
            if reading not in seen:
                seen.append(reading)
                waiting.append(reading)
        grade, outcome = (STUCK, None) if is_stuck(engine) and (waiting or tried > 1) else judge()
        if grade > best_grade:
            best, best_grade = guesses.reading, grade
        if grade == SOUND or not waiting or tried == _MOST_READINGS:
            break
        progress(f"Trying reading {tried + 1} of the guesses")
        engine.read_as(waiting.popleft())
    if outcome is not None and best is guesses.reading:
        return outcome
    engine.read_as(best)
    return judge()[1]


def settle_unverified(engine: Engine, progress: Callable[[str], None]) -> None:
    """Without running anything, a reading is refuted only where a rule gets stuck on it."""
    best_reading(engine, lambda: (SOUND, True), progress)
