"""Stored tensors at other sizes: the readings that their contents allow, and the guess among them."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Builder, Size, axes_in, product, require

from ..analysis.contents import Array
from ..analysis.levels import levels_of
from ..analysis.traced_dims import InputSizes, Shape, TracedDims, Wanted, with_sizes
from ..stored.curves import UNLIKELY
from ..stored.fitting import Fit, Fitter, together
from ..stored.masks import band, scaled_filling
from ..stored.placements import FROM_THE_END, FROM_THE_START, Placement, placements

_FEWEST_TELLING = 3


class _Reading(NamedTuple):
    fit: Fit
    outcome: Callable[[InputSizes], Hashable]


def narrowed(array: Array, axes: Iterable[int]) -> Array:
    """With size 1 along those of the axes where nothing changes."""
    for axis in axes:
        first = array.take([0], axis)
        if (array == first).all():
            array = first
    return array


def regrown(array: Array, wanted: Wanted, name: str, dims: TracedDims) -> ir.Value:
    """Draft the tensor with the wanted sizes."""
    core = narrowed(array, wanted)
    varying = {axis: size for axis, size in wanted.items() if core.shape[axis] > 1}
    if varying:
        value = band(core, varying, name, dims) or _guessed(core, varying, name, dims)
    else:
        value = scaled_filling(core, wanted, dims) or dims.op.constant(core)
    return expanded(value, {axis: size for axis, size in wanted.items() if axis not in varying}, dims)


def expanded(value: ir.Value, wanted: Wanted, dims: TracedDims) -> ir.Value:
    return dims.op.Expand(value, dims.vector(with_sizes([1] * dims.op.rank(value), wanted))) if wanted else value


def along(positions: ir.Value, axis: int, rank: int, op: Builder) -> ir.Value:
    others = [other for other in range(rank) if other != axis]
    return op.Unsqueeze(positions, axes=others) if others else positions


def _guessed(array: Array, wanted: Wanted, name: str, dims: TracedDims) -> ir.Value:
    sizes, stored = list(wanted.values()), ir.DataType.from_numpy(array.dtype)
    is_traced = all(dims.number(size) == array.shape[axis] for axis, size in wanted.items())
    require(is_traced, f"{name} does not have the traced size of {dims.listed(sizes)}")
    readings = [*_as_grids(array, wanted, dims)]
    for placement in placements(sizes, dims):
        readings += _as_curves(array, wanted, Fitter(stored, placement, dims), placement, dims)
    readings += _as_rows(array, wanted, name, dims)
    require(readings, f"{name} has one entry for each of {dims.listed(sizes)}, and they follow no known pattern")
    readings.sort(key=lambda reading: round(reading.fit.cost, 3))
    question = f"What does the stored {name} hold at other sizes of {dims.listed(sizes)}?"
    is_pinned = _is_counting(array, wanted, dims) and readings[0].fit.words.endswith(FROM_THE_START.words)
    if len(readings) == 1 and not is_pinned:
        dims.doubt(question, readings[0].fit.words, sizes)
    options = {reading.fit.words: reading for reading in readings}
    chosen = dims.guess(
        question, options, along=sizes, outcome=lambda each, at: each.outcome(at), is_doubt=not is_pinned
    )
    return chosen.fit.draft()


def _is_counting(array: Array, wanted: Wanted, dims: TracedDims) -> bool:
    """Whether it counts in ones from about zero, for long enough that this is no chance."""
    if (
        array.dtype == bool
        or not np.isfinite(array).all()
        or min(array.shape[axis] for axis in wanted) < _FEWEST_TELLING
    ):
        return False
    sides = (side for size in wanted.values() for level in levels_of(size, dims) for side in level)
    steps = [set(np.unique(np.diff(array.astype(np.float64), axis=axis))) for axis in wanted]
    is_by_ones = all(each <= {0, 1} or each <= {0, -1} for each in steps)
    is_even = all(np.ptp(np.diff(array.astype(np.float64), axis=axis), axis=axis).max() == 0 for axis in wanted)
    is_from_zero = abs(float(array.flat[0])) <= 2
    return is_by_ones and is_even and is_from_zero and not any(dims.was(side, 1) for side in sides)


def _outcome(placement: Placement, sizes: Iterable[Size], dims: TracedDims, at: InputSizes) -> Hashable:
    return tuple(placement.outcome(size, at, dims) for size in sizes)


def _as_curves(
    array: Array, wanted: Wanted, fitter: Fitter, placement: Placement, dims: TracedDims
) -> Iterator[_Reading]:
    outcome = partial(_outcome, placement, wanted.values(), dims)
    if not (fit := fitter.fit(array, wanted)):
        return
    yield _Reading(fit._replace(words=f"{fit.words} {placement.words}"), outcome)
    axes, exact = tuple(wanted), array.astype(np.float64)
    is_shared_out = array.dtype.kind == "f" and np.allclose(
        np.abs(exact).sum(axes), 1, atol=4 * np.finfo(array.dtype).eps
    )
    if (
        is_shared_out
        and exact.min() >= 0
        and (fit := fitter.fit(exact / np.abs(exact).max(axes, keepdims=True), wanted))
    ):

        def draft(fit: Fit = fit) -> ir.Value:
            return dims.op.Div(value := fit.draft(), dims.op.ReduceSum(value, axes=list(axes)))

        shares = Fit(f"shares of {fit.words} {placement.words}", fit.cost, draft)
        yield _Reading(shares, lambda at: (outcome(at), *(dims.number(size, at) for size in wanted.values())))


def _as_grids(array: Array, wanted: Wanted, dims: TracedDims) -> Iterator[_Reading]:
    """An axis that was flattened. All its levels have their sides in one order."""
    (axis, size), *more = wanted.items()
    levels = levels_of(size, dims)
    if more or (count := max(map(len, levels))) + len(levels) == 2 or count > 4:
        return
    parts = np.split(array, np.cumsum([dims.number(product(level)) for level in levels[:-1]], dtype=int), axis)
    join = partial(_joined, axis=axis, op=dims.op)
    for rank, order in enumerate(itertools.permutations(range(count))):
        grids = [tuple(level[at] for at in order if at < len(level)) for level in levels]
        sides = [side for grid in grids for side in grid if not isinstance(side, int) and dims.number(side) > 1]
        for placement in placements([*sides, size], dims):
            fitter = Fitter(ir.DataType.from_numpy(array.dtype), placement, dims)
            fits = (_as_grid(part, axis, grid, fitter, dims) for part, grid in zip(parts, grids, strict=True))
            if (fit := together(fits, join)) and fit.words == "constants":  # then no placement or order matters
                yield _Reading(fit._replace(words="the same in every cell of a grid"), lambda at: None)
                return
            if fit:
                words = f"{fit.words} on a grid of {dims.listed(grids[0])}, {placement.words}"
                outcome = partial(_grid_outcome, placement, sides, dims)
                # The half keeps a plain count through the whole axis ahead of the same count by rows.
                yield _Reading(Fit(words, fit.cost / len(levels) + rank / 10 + 0.5, fit.draft), outcome)


def _grid_outcome(placement: Placement, sides: Sequence[Size], dims: TracedDims, at: InputSizes) -> Hashable:
    return _outcome(placement, sides, dims, at), tuple(dims.number(side, at) for side in sides)


def _joined(levels: list[ir.Value], axis: int, op: Builder) -> ir.Value:
    return op.Concat(*levels, axis=axis) if levels[1:] else levels[0]


def _as_grid(array: Array, axis: int, sides: Shape, fitter: Fitter, dims: TracedDims) -> Fit | None:
    before, after = array.shape[:axis], array.shape[axis + 1 :]
    grid = array.reshape(*before, *map(dims.number, sides), *after)
    wanted = {at: side for at, side in enumerate(sides, axis) if not isinstance(side, int)}
    flat = *before, product(sides), *after
    return together([fitter.fit(grid, wanted)], lambda values: dims.op.Reshape(values[0], shape=dims.vector(flat)))


def _as_rows(array: Array, wanted: Wanted, name: str, dims: TracedDims) -> Iterator[_Reading]:
    """A table of which the exporter kept no more than the traced rows."""

    def is_a_length(size: Size) -> bool:
        """Rows that stand for a grid, or for distances in both directions, do not start alike at every size."""
        return len(axes := axes_in(size)) == 1 and dims.number(size, dict.fromkeys(axes, 2**20)) < 1.5 * 2**20

    def draft(placement: Placement) -> ir.Value:
        # The last rows are counted back from the end, so that a size over the limit fails and does not wrap around.
        value = dims.op.constant(array if placement.step > 0 else np.flip(array, tuple(wanted)))
        for axis, size in wanted.items():
            rows = array.shape[axis]
            why = f"the file holds only the {rows} traced rows of {name}, and does not show which a smaller size takes"
            dims.state_limit(size, rows, why)
            taken = dims.arange(size)
            value = dims.op.Gather(
                value, taken if placement.step > 0 else dims.op.Sub(dims.scalar(size - 1), taken), axis=axis
            )
        return value

    def outcome(placement: Placement, at: InputSizes) -> Hashable:
        is_within = all(dims.number(size, at) <= dims.number(size) for size in wanted.values())
        return _outcome(placement, wanted.values(), dims, at) if is_within else None

    for end, placement in {"first": FROM_THE_START, "last": FROM_THE_END}.items():
        if all(map(is_a_length, wanted.values())):
            fit = Fit(f"its {end} rows", UNLIKELY - 1, partial(draft, placement))
            yield _Reading(fit, partial(outcome, placement))
