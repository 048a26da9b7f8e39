"""Assignments to a slice, `x[:, 1:] = y`, which are exported as a ScatterND with every index spelt out."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Refusal, Size, require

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
        if (at := side.grid_axis) is not None:
            written = _dynamic(part[at], shapes[1][at])
            whole[axis], sides[axis] = _fitted(side, whole[axis], written, dims)
            part[at] = sides[axis].length
    for back in range(1, len(whole) - len(sides) + 1):
        whole[-back] = part[-back] = _dynamic(whole[-back], part[-back])
    grid = part[: len(shapes[1]) - 1]
    pairs = zip((*shapes[0], *shapes[1][:-1], *shapes[2]), (*whole, *grid, *part), strict=True)
    require(any(isinstance(old, int) and old != new for old, new in pairs), "it writes along the dynamic axes")
    if all(isinstance(old, int) == isinstance(new, int) for old, new in zip(shapes[1], grid, strict=False)):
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


def _fitted(side: Side, size: Size, written: Size, dims: TracedDims) -> tuple[Size, Side]:
    """The axis of the data, and what is written of it. The shorter of the written and the rest keeps its length."""
    length, rest = dims.number(side.length), dims.number(size) - dims.number(side.length)
    if not isinstance(written, int):
        grows = isinstance(size, int) and rest < length
        return (written + rest if grows else size), side._replace(length=written)
    if rest < length:
        return size, side._replace(length=size - rest)
    return size, side


def _positions(side: Side, grid: list[Size], dims: TracedDims) -> ir.Value:
    if side.grid_axis is None:
        return dims.vector([side.start])
    counted = dims.op.Range(dims.scalar(side.start), dims.scalar(side.start + side.length), 1)
    return along(counted, side.grid_axis, len(grid) + 1, dims.op)
