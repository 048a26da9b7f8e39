"""How likely it is that someone wrote a number. Of two formulas that fit, the one with rounder numbers was meant."""

import math
from collections.abc import Callable

import numpy as np

from ..analysis.contents import Array

_UNROUND = 7.0  # all the digits of a float
_SPELLINGS: tuple[tuple[Callable[[Array], Array], Callable[[Array], Array], float], ...] = (
    (np.exp, np.log, 0.5),
    (np.reciprocal, np.reciprocal, 0),
    (lambda x: x / math.pi, lambda x: x * math.pi, 0.25),
    (np.positive, np.positive, 0),
)
"""Each is the way to the number that is written, the way back, and what that detour costs."""
_EVERYDAY = {2: 0.5, -2: 0.5, 1: 0, -1: 0, 0: 0}


def roundest(values: Array, slack: Array | float) -> tuple[Array, Array]:
    """The roundest number within `slack` of each, and about how many digits it takes to write."""
    best, cost = values, np.full(values.shape, _UNROUND)
    spelt: list[tuple[Array | int, float]] = [
        (back(_to_digits(there(values), digits)), digits + detour)
        for digits in (3, 2, 1)
        for there, back, detour in _SPELLINGS
    ]
    for candidate, digits in (*spelt, *_EVERYDAY.items()):
        is_near = np.abs(candidate - values) <= slack
        best, cost = np.where(is_near, candidate, best), np.where(is_near, digits, cost)
    return best, cost


def _to_digits(values: Array, digits: int) -> Array:
    unit = 10.0 ** (np.floor(np.log10(np.abs(values))) + 1 - digits)
    return np.asarray(np.round(values / unit) * unit)
