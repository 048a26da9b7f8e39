"""What the inner values of the float model look like on the calibration inputs."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..files import Sample
from ..verify import Snapshot
from ..verify.splice import Splice
from ..verify.taps import flat, tapped
from .matrices import Floats

_MOST_ROWS, _FEWEST_ROWS, _MOST_NUMBERS = 2048, 256, 1 << 27
_AXES_AS_INPUT_SINCE = 18


@dataclass(frozen=True, eq=False)
class Rows:
    values: Floats
    """Some of the vectors along a value's last axis."""
    count: float
    """How many there are in a run."""


@dataclass(frozen=True)
class Channels:
    """Of a value with the axes N, C, H and W."""

    low: Floats
    high: Floats
    mean: Floats
    positions: float


def rows_of(
    snapshot: Snapshot, widths: Mapping[str, int], real: Sequence[Sample], further: Sequence[Sample]
) -> dict[str, Rows]:
    """The `further` samples fill up what the `real` ones leave of each value's share."""
    most = int(np.clip(_MOST_NUMBERS // max(sum(widths.values()), 1), _FEWEST_ROWS, _MOST_ROWS))
    share = -(-most // len(real))

    def spread(splice: Splice, value: str) -> str:
        rows, zero = splice.Flatten(value, axis=-1), splice.constant(np.zeros(1, np.int64))
        count, one = splice.Gather(splice.Shape(rows), zero), splice.constant(np.ones(1, np.int64))
        stride = splice.Add(splice.Div(count, splice.constant(np.array([share + 1], np.int64))), one)
        # The stride goes in a last column, since a summary is one vector.
        taken = splice.Slice(rows, zero, count, zero, stride)
        strides = splice.Expand(
            splice.Cast(stride, to=1), splice.Concat(splice.Gather(splice.Shape(taken), zero), one, axis=0)
        )
        return flat(splice, splice.Concat(taken, strides, axis=1))

    found: dict[str, list[Floats]] = defaultdict(list)
    counts: dict[str, float] = defaultdict(float)
    for index, readings in enumerate(tapped(snapshot, dict.fromkeys(widths, spread), [*real, *further])):
        for name, numbers in readings.items():
            room = most - sum(map(len, found[name]))
            if numbers.size % (widths[name] + 1) == 0 and room > 0:
                rows = numbers.reshape(-1, widths[name] + 1)
                counts[name] += float(rows[:, -1].sum()) / len(real) * (index < len(real))
                found[name].append(rows[np.isfinite(rows).all(1)][:room, :-1])
        if index >= len(real) - 1 and found and all(sum(map(len, parts)) > 0.8 * most for parts in found.values()):
            break
    return {name: Rows(np.concatenate(parts), counts[name]) for name, parts in found.items() if sum(map(len, parts))}


def channels_of(snapshot: Snapshot, counts: Mapping[str, int], samples: Sequence[Sample]) -> dict[str, Channels]:
    def summary(splice: Splice, value: str) -> str:
        reduced = functools.partial(_reduced, splice, value, (0, 2, 3), snapshot.opset)
        size = flat(splice, splice.Cast(splice.Size(value), to=1))
        return splice.Concat(*map(reduced, ("ReduceMin", "ReduceMax", "ReduceMean")), size, axis=0)

    found: dict[str, list[Floats]] = defaultdict(list)
    for readings in tapped(snapshot, dict.fromkeys(counts, summary), samples):
        for name, numbers in readings.items():
            if numbers.size % (3 * counts[name] + 1) == 0 and np.isfinite(numbers).all():
                found[name].append(numbers.reshape(-1, 3 * counts[name] + 1))

    def channels(runs: Floats, count: int) -> Channels:
        low, high, mean = np.split(runs[:, :-1], 3, axis=1)
        return Channels(low.min(0), high.max(0), mean.mean(0), float(runs[:, -1].sum()) / count / len(samples))

    return {name: channels(np.concatenate(runs), counts[name]) for name, runs in found.items()}


def _reduced(splice: Splice, value: str, axes: Collection[int], opset: int, operator: str) -> str:
    if opset < _AXES_AS_INPUT_SINCE:
        return getattr(splice, operator)(value, axes=axes, keepdims=0)  # type: ignore[no-any-return]
    return getattr(splice, operator)(value, splice.constant(np.array(axes, np.int64)), keepdims=0)  # type: ignore[no-any-return]
