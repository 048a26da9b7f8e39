"""Where the entries of a stored tensor lie when its axis has another size."""

from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from surgery.rulekit import Size, axes_in

from ..analysis.contents import Array
from ..analysis.traced_dims import InputSizes, TracedDims


class Placement(NamedTuple):
    """Entry `i` of `n` is at the position `(step * i + start(n)) / divisor(n)`."""

    words: str
    step: int = 1
    start: Callable[[Size], Size] = lambda n: 0
    divisor: Callable[[Size], Size] = lambda n: 1
    rarity: float = 0
    """What it adds to the cost of a curve."""

    def is_scaled(self, size: Size) -> bool:
        return not isinstance(self.divisor(size), int)

    def traced_positions(self, size: Size, dims: TracedDims) -> Array:
        counted = self.step * np.arange(dims.number(size)) + dims.number(self.start(size))
        return counted / dims.number(self.divisor(size))

    def outcome(self, size: Size, sizes: InputSizes, dims: TracedDims) -> tuple[Fraction, Fraction]:
        """The traced row that the first entry stands for at these sizes, and how many lie between two entries."""
        start, divisor = self.start(size), self.divisor(size)
        scale = Fraction(dims.number(divisor), dims.number(divisor, sizes) or 1)
        return (dims.number(start, sizes) * scale - dims.number(start)) / self.step, scale


FROM_THE_START = Placement("counted from the start")
FROM_THE_END = Placement("counted from the end", -1, lambda n: n - 1)
_ALONG_ITS_AXIS = (
    FROM_THE_START,
    FROM_THE_END,
    Placement("over i / (n - 1)", divisor=lambda n: n - 1),
    Placement("over i / n", divisor=lambda n: n),
    Placement("over (i + 0.5) / n", 2, lambda n: 1, lambda n: 2 * n),
    Placement("over (i + 1) / n", 1, lambda n: 1, lambda n: n),
    Placement("counted from (n - 1) / 2", 2, lambda n: 1 - n, lambda n: 2, rarity=0.75),
    Placement("counted from n // 2", 1, lambda n: -(n // 2), rarity=0.75),
)


def placements(own: list[Size], dims: TracedDims) -> list[Placement]:
    """For a tensor with these sizes. Positions after a cache start at its length."""
    lengths = (size for size in dims.freed() if size not in own and min(axes_in(size))[1] > 0)
    after = (_after(size, dims) for size in lengths if len(own) == 1 and dims.number(size) > 1)
    return [*_ALONG_ITS_AXIS, *after]


def _after(length: Size, dims: TracedDims) -> Placement:
    return Placement(f"counted from {dims.words(length)} on", start=lambda n: length)
