"""Operators that crop or pad."""

import onnx_ir as ir

from ...engine.drafting.builder import Builder
from ...engine.drafting.dims import DimLike
from ..scattering import moved_back, padded, scatter_slices
from ..shapes import entries, reshape_like, zeros_like
from ..table import ZERO, Gradients, Site, derivative


@derivative("Slice")
def slice_(op: Builder, s: Site) -> Gradients:
    if (axes := _sliced_axes(op, s)) is None:
        return moved_back(op, s.g, s.x, lambda positions: op.copy(s.node, positions, *s.node.inputs[1:]).outputs[0])
    count = len(axes)
    starts, ends = (entries(op, s.input(index), count) for index in (1, 2))
    steps = entries(op, given, count) if (given := s.optional(4)) else [1] * count
    gradient, margins = s.g, {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step != 1:
            size = op.dim(s.x, axis)
            positions = op.Slice(op.arange(size), op.dims(start), op.dims(end), [0], op.dims(step))
            gradient = scatter_slices(op, gradient, positions, axis, size, repeats=False)
        elif op.shape(s.x)[axis] != op.shape(s.y)[axis]:
            size = op.dim(s.x, axis)
            before = _skipped(op, start, size)
            margins[axis] = before, size - (before + op.dim(s.g, axis))
    return padded(op, gradient, margins)


def _sliced_axes(op: Builder, s: Site) -> list[int] | None:
    """Counted from the front, if they are proved."""
    shape, counts = op.fact(s.x).shape, op.fact(s.input(1)).shape
    if shape is None or op.fact(s.y).shape is None:
        return None
    if (given := s.optional(3)) is None:
        return list(range(counts[0])) if counts and isinstance(counts[0], int) else None
    items = op.fact(given).items
    axes = [axis % len(shape) for axis in items or () if isinstance(axis, int)]
    return axes if items is not None and len(axes) == len(items) else None


def _skipped(op: Builder, start: DimLike, size: DimLike) -> DimLike:
    """How many elements come before a slice."""
    if isinstance(start, int):
        return op.max_dim(size + start, 0) if start < 0 else start and op.min_dim(start, size)
    from_front = op.entry(op.Where(op.Less(start, 0), start + size, start), 0)
    return op.min_dim(op.max_dim(from_front, 0), size)


@derivative("Pad")
def pad(op: Builder, s: Site) -> Gradients:
    pads, axes = s.input(1), [None, given] if (given := s.optional(3)) else []
    if op.attr(s.node, "mode") != "constant":
        return [moved_back(op, s.g, s.x, lambda at: op.copy(s.node, at, pads, *axes).outputs[0]), None, ZERO]

    def of_value() -> ir.Value:
        border = op.Pad(zeros_like(op, s.x), pads, op.constant(1, like=s.x), *axes[1:])
        return reshape_like(op, op.ReduceSum(op.Mul(s.g, border)), s.input(2))

    return [op.Pad(s.g, op.Neg(pads), *axes), None, of_value]
