"""Axes that were flattened from grids, and perhaps joined over the levels of a pyramid."""

import contextlib
from collections.abc import Iterator

import numpy as np

from surgery.rulekit import Refusal, Size, axes_in, exact_quotient, product

from .contents import Array
from .layouts import factors_of
from .traced_dims import Shape, TracedDims


def levels_of(size: Size, dims: TracedDims) -> list[Shape]:
    """The sides of each grid, in the order in which they were joined. A number, as of anchors, comes last."""
    if len(axes_in(size)) < 2:
        return [(size,)]
    for node in (node for node in dims.op.model.graph if node.op_type == "Concat" and len(node.inputs) > 1):
        with contextlib.suppress(Refusal):
            parts = [dims.shape(value)[dims.op.attr(node, "axis")] for value in node.inputs]
            if sum(parts) == size and size not in parts:
                return [level for part in parts for level in levels_of(part, dims)]
    return [_sides(size, dims)]


def _sides(size: Size, dims: TracedDims) -> Shape:
    graph = dims.op.model.graph
    values = (*graph.inputs, *(value for node in graph for value in node.outputs))
    for shape in dict.fromkeys(dims.op.fact(value).shape or () for value in values):
        dynamic = [dims.plain(each) for each in shape if not isinstance(each, int)]
        for sides in (dynamic[start:] for start in range(len(dynamic) - 1)):
            if isinstance(number := exact_quotient(size, product(sides)), int):
                return (*sides, number) if number > 1 else tuple(sides)
    return tuple(factors_of(size))


def sides_shown(table: Array, size: Size, dims: TracedDims) -> Iterator[tuple[Size, int]]:
    """The traced sides of the first grid, from rows of coordinates: one stays while another runs, again and again."""
    sides = levels_of(size, dims)[0]
    if sum(not isinstance(side, int) for side in sides) != 2:
        return
    columns = table.reshape(len(table), -1)
    anchors = product(side for side in sides if isinstance(side, int))
    for stride in dict.fromkeys([anchors, 1]):  # the anchors of a cell lie together, or each has a grid of its own
        if isinstance(stride, int) and (found := _height_and_width(columns[::stride])):
            yield from zip(sides, found, strict=False)
            return


def _height_and_width(columns: Array) -> tuple[int, int] | None:
    runs = np.argmax(columns != columns[0], axis=0)
    if runs.max() < 2 or not (runs == 1).any():
        return None
    width = int(np.bincount(runs[runs > 1]).argmax())  # a slow cosine may stay for longer
    rows = columns[: len(columns) // width * width].reshape(-1, width, columns.shape[1])
    running, staying = rows[..., runs == 1], rows[..., runs == width]
    is_alike = (running == running[0]).all((1, 2)) & (staying == staying[:, :1]).all((1, 2))
    is_alike[1:] &= (staying[1:] != staying[0]).any((1, 2))
    height = int(np.argmin([*is_alike, False]))
    return (height, width) if height > 1 else None
