"""Drafts that put a gradient back where its elements were read from."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import onnx_ir as ir

from ..engine.drafting.builder import Builder
from ..engine.drafting.dims import DimLike
from ..engine.rule import require
from .shapes import dims_of, reshape_like, size_of, zeros

_REDUCES_SINCE = 16


def scatter_add(op: Builder, sizes: Sequence[DimLike], indices: ir.Value, updates: ir.Value, axis: int) -> ir.Value:
    """Add the updates into zeros, as ScatterElements places them.

    Never with ScatterND, whose threads in onnxruntime lose updates to an index that repeats.
    """
    require(op.opset >= _REDUCES_SINCE, f"its formula needs `--opset {_REDUCES_SINCE}` or later")
    if (dtype := op.dtype(updates)).itemsize < 4:  # onnxruntime does not add halves, and long sums would stall in them
        return op.Cast(scatter_add(op, sizes, indices, op.Cast(updates, to=ir.DataType.FLOAT), axis), to=dtype)
    return op.ScatterElements(zeros(op, sizes, updates), indices, updates, axis=axis, reduction="add")


def scatter_slices(
    op: Builder, slices: ir.Value, positions: ir.Value, axis: int, size: DimLike, *, repeats: bool = True
) -> ir.Value:
    """The adjoint of a Gather by a vector of positions, from an axis that had this size."""
    sizes = dims_of(op, slices)
    others = [each for each in range(len(sizes)) if each != axis]
    indices = op.Expand(op.Unsqueeze(positions, axes=others), op.dims(*sizes)) if others else positions
    sizes[axis] = size
    if repeats:
        return scatter_add(op, sizes, indices, slices, axis)
    return op.ScatterElements(zeros(op, sizes, slices), indices, slices, axis=axis)


def moved_back(op: Builder, gradient: ir.Value, x: ir.Value, move: Callable[[ir.Value], ir.Value]) -> ir.Value:
    """The adjoint of anything that only copies elements of `x`: `move` does the same to their positions."""
    count = size_of(op, x)
    sources = move(reshape_like(op, op.arange(count), x))
    flat = scatter_add(op, [count], op.Reshape(sources, [-1]), op.Reshape(gradient, [-1]), 0)
    return reshape_like(op, flat, x)


def padded(op: Builder, value: ir.Value, margins: Mapping[int, tuple[DimLike, DimLike]]) -> ir.Value:
    """With zeros before and after along some axes, counted from the front. A negative margin crops."""
    pairs = [margins.get(axis, (0, 0)) for axis in range(op.rank(value))]
    pads = [pair[side] for side in (0, 1) for pair in pairs]
    return value if all(pad == 0 for pad in pads) else op.Pad(value, op.dims(*pads))
