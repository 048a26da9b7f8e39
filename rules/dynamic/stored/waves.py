"""The frequencies of a sinusoidal or rotary table, precisely enough to go on far beyond its rows."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..analysis.contents import Array

_MOST_ROUNDS = 20
_QUARTER = math.pi / 2


class Waves(NamedTuple):
    """Column `c` holds `amplitude * sin(frequencies[c] * row + phases[c])`."""

    amplitude: float
    frequencies: Array
    phases: Array

    def angles(self, rows: int) -> Array:
        return np.asarray(np.arange(rows)[:, None] * self.frequencies + self.phases)

    def fits(self, table: Array, eps: float) -> Array:
        """By column. The exporter rounded each angle before it took the sine."""
        angles = self.angles(len(table))
        slack = 2 * eps + 3 * min(eps, float(np.finfo(np.float32).eps)) * np.abs(angles).max(0)
        return np.asarray((np.abs(table / self.amplitude - np.sin(angles)) <= slack).all(0))


def waves_of(table: Array, eps: float) -> tuple[Waves, Array] | None:
    """The waves, and the columns that they explain. Every layer of a model asks about the same table."""
    return _waves_of(table.tobytes(), len(table), eps)


@functools.lru_cache(maxsize=8)
def _waves_of(data: bytes, rows: int, eps: float) -> tuple[Waves, Array] | None:
    table = np.frombuffer(data).reshape(rows, -1)
    middle, sides = table[1:-1], table[2:] + table[:-2]
    cosines = (middle * sides).sum(0) / (2 * (middle**2).sum(0) + 1e-300)
    oscillates = np.abs(sides - 2 * cosines * middle).max(0) <= 16 * eps * rows * np.abs(table).max()
    if not (oscillates & (np.ptp(table, axis=0) > 0)).any():
        return None
    found = []
    for amplitude in dict.fromkeys([1.0, float(np.abs(table[0]).max()) or 1.0]):
        for waves in _candidates(table / amplitude, cosines, amplitude):
            found.append((waves, waves.fits(table, eps)))
            if found[-1][1].all():
                return found[-1]
    return max(found, key=lambda each: each[1].sum())


def _candidates(table: Array, cosines: Array, amplitude: float) -> Iterator[Waves]:
    """The fewer numbers are free, the better each is known."""
    sines = np.sqrt(np.maximum((table[1:-1] ** 2 - table[2:] * table[:-2]).mean(0), 0))
    # The cosine of a slow wave is flat at its start, and a search from below its frequency would overshoot.
    least = np.where(np.abs(table[0]) > 0.5, min(3e-4, 0.5 / len(table)), 1e-12)
    frequencies = np.maximum(np.arctan2(sines, cosines), least)
    phases = np.arctan2(table[0] * np.sin(frequencies), table[1] - table[0] * np.cos(frequencies))
    quarters = np.where(np.abs(table[0]) > 0.5, np.sign(table[0]), 2 * (table[1] < 0)) * _QUARTER
    if np.isclose(np.sin(quarters), table[0], atol=1e-6).any():
        from_zero = _refined(Waves(amplitude, frequencies, quarters), table, moves_phases=False)
        yield from _as_progressions(from_zero, len(table))
        yield from_zero
    yield _refined(Waves(amplitude, frequencies, phases), table, moves_phases=True)


def _refined(waves: Waves, table: Array, moves_phases: bool) -> Waves:
    """By Gauss and Newton, in all columns at once."""
    rows = np.arange(len(table))[:, None]
    for _ in range(_MOST_ROUNDS):
        angles = waves.angles(len(table))
        slopes, misses = np.cos(angles), table - np.sin(angles)
        weight = (slopes**2).sum(0) + 1e-300
        centre = (slopes**2 * rows).sum(0) / weight * moves_phases
        levers = slopes * (rows - centre)
        change = (levers * misses).sum(0) / ((levers**2).sum(0) + 1e-300)
        shift = ((slopes * misses).sum(0) / weight - change * centre) * moves_phases
        waves = waves._replace(frequencies=waves.frequencies + change, phases=waves.phases + shift)
        if np.abs(change).max() < 1e-11:
            break
    return waves


def _as_progressions(waves: Waves, rows: int) -> Iterator[Waves]:
    """The frequencies are usually powers of one base, and then the fast waves give away the slow ones."""
    count = len(waves.frequencies)
    known = np.abs(waves.frequencies) + 1e-30
    weights = known * np.linalg.norm(np.cos(waves.angles(rows)) * np.arange(rows)[:, None], axis=0)
    weights /= 1 + known * rows
    columns = np.arange(count)
    for powers in (columns, columns // 2, columns % (count // 2)) if count >= 4 else ():
        basis = np.stack([np.ones(count), powers], axis=1)
        first, ratio = np.linalg.lstsq(basis * weights[:, None], np.log(known) * weights, rcond=None)[0]
        yield waves._replace(frequencies=np.exp(first * (abs(first) > 1e-6) + ratio * powers))
