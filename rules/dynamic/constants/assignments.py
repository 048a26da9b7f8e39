"""Assignments to a slice, `x[:, 1:] = y`, which are exported as a ScatterND with every index spelt out."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Refusal, Size, axes_in, require

from ..analysis.contents import Array, traced_contents
from ..analysis.traced_dims import TracedDims, Wanted, with_sizes
from .regrowing import along

Stretch = Callable[[ir.Value | None, Wanted], ir.Value]


class Side(NamedTuple):
    """The positions that are written along one axis of the data."""

    start: Size
    length: Size
    grid_axis: int | None
    """The axis of the indices and the updates that counts through them."""


def assigned(node: ir.Node, wanted: Wanted, stretch: Stretch, dims: TracedDims) -> ir.Value:
    """Draft the assignment with every dynamic size that its data, its updates or `wanted` know of."""
    op, (data, indices, updates) = dims.op, node.inputs
    shapes = [dims.shape(value) for value in node.inputs]
    whole, part = list(with_sizes(shapes[0], wanted)), list(shapes[2])
    sides = _sides(traced_contents(indices, dims))
    for axis, side in enumerate(sides):
        at = side.grid_axis
        written = 1 if at is None else _dynamic(part[at], shapes[1][at])
        whole[axis], sides[axis] = _guessed(side, whole[axis], written, dims)
        if at is not None:
            part[at] = sides[axis].length
    for back in range(1, len(whole) - len(sides) + 1):
        whole[-back] = part[-back] = _dynamic(whole[-back], part[-back])
    grid = part[: len(shapes[1]) - 1]
    pairs = zip((*shapes[0], *shapes[1][:-1], *shapes[2]), (*whole, *grid, *part), strict=True)
    has_moved = not all(isinstance(side.start, int) for side in sides)
    has_grown = any(isinstance(old, int) and old != new for old, new in pairs)
    require(has_grown or (has_moved and op.fact(indices).fixed), "it writes along the dynamic axes")
    is_as_dynamic = (isinstance(old, int) == isinstance(new, int) for old, new in zip(shapes[1], grid, strict=False))
    if all(is_as_dynamic) and not has_moved:
        tuples = indices
    else:
        coordinates = (op.Expand(_positions(side, grid, dims), dims.vector([*grid, 1])) for side in sides)
        tuples = op.Concat(*coordinates, axis=-1)
    data, updates = stretch(data, dict(enumerate(whole))), stretch(updates, dict(enumerate(part)))
    return op.copy(node, data, tuples, updates).outputs[0]


def _dynamic(one: Size, other: Size) -> Size:
    return other if isinstance(one, int) else one


def _sides(indices: Array) -> list[Side]:
    require(indices.size, "it writes nothing")
    counters = np.indices(indices.shape[:-1], sparse=True)
    sides: list[Side] = []
    for axis, positions in enumerate(np.moveaxis(indices, -1, 0)):
        start, taken = int(positions.flat[0]), [side.grid_axis for side in sides]
        free = sorted((at for at in range(positions.ndim) if at not in taken), key=lambda at: at != axis)
        at = next((at for at in free if (positions == start + counters[at]).all()), None)
        if start < 0 or (at is None and (positions != start).any()):
            raise Refusal("its indices do not form a slice")
        sides.append(Side(start, 1 if at is None else positions.shape[at], at))
    return sides


def _guessed(side: Side, size: Size, written: Size, dims: TracedDims) -> tuple[Size, Side]:
    """The axis of the data, and what is written of it."""
    if isinstance(size, int) and isinstance(written, int):
        return size, side
    start, length, total = map(dims.number, (side.start, side.length, size))
    if length == total:
        every = _dynamic(written, size)
        return _dynamic(size, every), side._replace(length=every if side.grid_axis is not None else 1)
    options = {
        f"{dims.words(part)} from {dims.words(first)} on, of {dims.words(whole)}": (whole, first, part)
        for whole, first, part in _readings(side, size, written, dims)
    }
    question = f"What does an assignment to {length} of {total} positions, from {start} on, write?"
    is_an_end = side.grid_axis is None and start == 0
    whole, first, part = dims.guess(question, options, along=[size, written], is_doubt=not is_an_end)
    return whole, side._replace(start=first, length=part)


def _readings(side: Side, size: Size, written: Size, dims: TracedDims) -> Iterator[tuple[Size, Size, Size]]:
    """The size, the start and the length. Of the parts before, in and after the slice, the longest likely grows."""
    before, length = dims.number(side.start), dims.number(side.length)
    after = dims.number(size) - before - length
    if isinstance(size, int):
        growing, fixed = (before + written + after, before, written), (size, before, written)
        yield from (growing, fixed) if before + after < length else (fixed, growing)
        if before and not after:
            yield size, size - written, written
        return
    part = _dynamic(written, length)
    lengths = (each for each in dims.freed() if before > 1 and dims.was(each, before) and min(axes_in(each))[1] > 0)
    yield from ((size, each, part) for each in lengths)
    ranked = [(after, (size, before, part)), (before, (size, size - part - after, part))]
    if isinstance(written, int) and side.grid_axis is not None:
        ranked.append((length, (size, before, size - before - after)))
        if length == dims.number(size // 2) and before == 0:
            ranked.append((0, (size, 0, size // 2)))
        if before == dims.number(size // 2) and after == 0:
            ranked.append((0, (size, size // 2, size - size // 2)))
    yield from (reading for _, reading in sorted(ranked, key=lambda each: -each[0]))


def _positions(side: Side, grid: list[Size], dims: TracedDims) -> ir.Value:
    if side.grid_axis is None:
        return dims.vector([side.start])
    counted = dims.op.Range(dims.scalar(side.start), dims.scalar(side.start + side.length), 1)
    return along(counted, side.grid_axis, len(grid) + 1, dims.op)
