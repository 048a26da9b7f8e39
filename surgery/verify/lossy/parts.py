"""Parts of an output that are so much smaller than the rest that its norm does not see them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...words import some

_GAP = 8.0  # a continuous spread of sizes, as among sparse features, has no parts
_FEWEST_VALUES = 8
_LEAST_SHARE = 0.05
_MOST_LAST_CHANNELS = 512


@dataclass(frozen=True)
class Part:
    axis: int
    indices: NDArray[np.intp]

    def __str__(self) -> str:
        runs = np.split(self.indices, np.flatnonzero(np.diff(self.indices) > 1) + 1)
        spans = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
        return f"{some(spans)} along axis {self.axis}"


def part_limit(budget: float) -> float:
    """Small values bear a larger share of any error, so a part counts as ruined only well beyond the budget."""
    return max(min(max(4 * budget, 0.1), 0.5), budget)


def parts_of(wanted: NDArray[Any]) -> Iterator[Part]:
    """The slices under each gap in their sizes, as scores beside boxes are."""
    if not wanted.size or (
        wanted.min() >= 0 and wanted.max() <= 1
    ):  # small probabilities are as unimportant as they look
        return
    squares = np.square(wanted, dtype=np.float64)
    for axis in {1, wanted.ndim - 1} if wanted.ndim > 1 else ():
        length = wanted.shape[axis]
        if wanted.size < _FEWEST_VALUES * length or (wanted.ndim > 3 and axis > 1 and length > _MOST_LAST_CHANNELS):
            continue
        sizes = np.sqrt(squares.mean(tuple(each for each in range(wanted.ndim) if each != axis)))
        order = np.argsort(sizes)[np.count_nonzero(sizes == 0) :]
        for count in np.flatnonzero(sizes[order[1:]] > _GAP * sizes[order[:-1]]) + 1:
            if count >= _LEAST_SHARE * length:
                yield Part(axis, np.sort(order[:count]))
