"""Index tensors read by what they compute: an offset, plus a stride times the position along each axis."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from surgery.rulekit import Builder, Size, operator_of, require, traits


@dataclass(frozen=True)
class Run:
    count: Size
    stride: int
    vector: ir.Value | None = None
    """A tensor of shape `[count]`, where the count is dynamic."""


@dataclass(frozen=True)
class Grid:
    offset: int
    runs: Mapping[int, Run] = field(default_factory=dict)
    """By axis, counted from the end as broadcasting does. Along other axes the index does not change."""


def grid_of(op: Builder, value: ir.Value | None) -> Grid:
    fact = op.fact(value)
    require(fact.dtype and fact.dtype.is_integer(), "the indices are not integers")
    if fact.constant is not None or (fact.items and all(isinstance(item, int) for item in fact.items)):
        return _grid_of_array(op.array(value))
    node = op.producer(value)
    return require(_BY_PRODUCER.get(operator_of(node)), f"the indices come from {node.op_type}")(op, node)


def coordinates_of(op: Builder, indices: ir.Value | None) -> list[Grid]:
    """For ScatterND's indices, the grid of each entry along the last axis."""
    if op.fact(indices).constant is not None:
        array = op.array(indices)
        return [_grid_of_array(array[..., [place]]) for place in range(array.shape[-1])]
    concat = op.producer(indices, "Concat")
    require(all(op.shape(part)[-1] == 1 for part in concat.inputs), "the indices are not joined from coordinates")
    require(op.shape(indices)[-1] == len(concat.inputs), "the indices are joined along another axis")
    return [grid_of(op, part) for part in concat.inputs]


def _grid_of_array(array: NDArray[Any]) -> Grid:
    require(array.size, "there are no indices")
    runs = {}
    for axis in (axis for axis in range(-array.ndim, 0) if array.shape[axis] > 1):
        steps = np.diff(array, axis=axis)
        require((steps == steps.flat[0]).all(), "the indices are not evenly spaced")
        if steps.flat[0]:
            runs[axis] = Run(array.shape[axis], int(steps.flat[0]))
    return Grid(int(array.flat[0]), runs)


def _range(op: Builder, node: ir.Node) -> Grid:
    start, stride = (int(op.array(node.inputs[index]).item()) for index in (0, 2))
    return Grid(start, {-1: Run(op.shape(node.outputs[0])[0], stride, node.outputs[0])})


def _non_zero(op: Builder, node: ir.Node) -> Grid:
    """The exporter spells `arange(n)` as the places of n ones."""
    ones = node.inputs[0]
    require(op.rank(ones) == 1, "NonZero does not read a vector")
    producer = ones.producer() if ones else None
    is_filled = producer is not None and operator_of(producer) == "ConstantOfShape"
    fill = op.attr(producer, "value") if producer and is_filled else op.array(ones)
    require(fill is not None and np.asarray(fill).all(), "NonZero reads zeros")
    return Grid(0, {-1: Run(op.shape(ones)[0], 1, ones)})


def _long_axes(op: Builder, value: ir.Value | None) -> list[int]:
    shape = op.shape(value)
    return [axis for axis in range(-len(shape), 0) if shape[axis] != 1]


def _regrouped(op: Builder, node: ir.Node) -> Grid:
    """Only axes of size 1 come, go or move."""
    before, after = _long_axes(op, node.inputs[0]), _long_axes(op, node.outputs[0])
    old, new = op.shape(node.inputs[0]), op.shape(node.outputs[0])
    keeps_order = node.op_type != "Transpose" and [old[axis] for axis in before] == [new[axis] for axis in after]
    require(keeps_order or len(before) == len(after) == 1, "the indices are rearranged")
    grid, moves = grid_of(op, node.inputs[0]), dict(zip(before, after, strict=True))
    return Grid(grid.offset, {moves[axis]: run for axis, run in grid.runs.items() if axis in moves})


def _unchanged(op: Builder, node: ir.Node) -> Grid:
    return grid_of(op, node.inputs[0])


def _sum(op: Builder, node: ir.Node) -> Grid:
    first, second = (grid_of(op, value) for value in node.inputs)
    require(first.runs.keys().isdisjoint(second.runs), "two terms run along one axis")
    return Grid(first.offset + second.offset, {**first.runs, **second.runs})


def _product(op: Builder, node: ir.Node) -> Grid:
    factor, grid = sorted((grid_of(op, value) for value in node.inputs), key=lambda each: len(each.runs))
    require(not factor.runs, "both factors vary")
    runs = {axis: replace(run, stride=run.stride * factor.offset) for axis, run in grid.runs.items()}
    return Grid(grid.offset * factor.offset, runs)


_BY_PRODUCER: dict[str, Callable[[Builder, ir.Node], Grid]] = {
    **dict.fromkeys(traits.RESHAPES | {"Transpose"}, _regrouped),
    **dict.fromkeys(traits.CASTS | {"Expand", "Identity"}, _unchanged),
    "Add": _sum,
    "Mul": _product,
    "NonZero": _non_zero,
    "Range": _range,
}
