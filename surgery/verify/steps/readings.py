"""Try the answers to the rules' guesses until one is not refuted."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from ...engine import Engine, Severity

T = TypeVar("T")
REFUTED, DOUBTFUL, SOUND = range(3)


def best_reading(engine: Engine, judge: Callable[[], tuple[int, T]], progress: Callable[[str], None]) -> T:
    """Leave the engine at the first sound reading, else at the first of the least bad. Returns what `judge` said."""
    best, best_grade = engine.guesses.reading, -2
    while True:
        is_stuck = any(finding.severity is Severity.ERROR for finding in engine.findings)
        grade, outcome = (-1, None) if is_stuck and engine.guesses.asked else judge()
        if grade > best_grade:
            best, best_grade = engine.guesses.reading, grade
        reading = None if grade == SOUND else engine.guesses.next_reading()
        if reading is None and outcome is not None and best is engine.guesses.reading:
            return outcome
        progress(f"Trying reading {engine.guesses.tried} of the guesses")
        engine.read_as(best if reading is None else reading)
        for _ in engine.run():
            pass
        if reading is None:
            return judge()[1]


def settle_unverified(engine: Engine, progress: Callable[[str], None]) -> None:
    """Without running anything, a reading is refuted only where a rule gets stuck on it."""
    best_reading(engine, lambda: (SOUND, True), progress)
