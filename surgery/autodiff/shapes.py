"""Drafts that bring a gradient to the shape of its value, with as little work at run time as the facts allow."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np
import onnx_ir as ir

from ..engine.drafting.builder import Builder
from ..engine.drafting.dims import Dim, DimLike
from ..facts import Size, bounds

_ALLOWS_ZERO_SINCE = 14


def shape_of(op: Builder, value: ir.Value) -> ir.Value:
    sizes = op.fact(value).shape
    if sizes is not None and all(isinstance(size, int) for size in sizes):
        return op.constant(np.array(sizes, np.int64))
    return op.Shape(value)


def dims_of(op: Builder, value: ir.Value) -> list[DimLike]:
    return [op.dim(value, axis) for axis in range(op.rank(value))]


def entries(op: Builder, integers: ir.Value, count: int) -> list[DimLike]:
    """The elements of a vector of `count` integers."""
    wide = op.cast(integers, ir.DataType.INT64)
    return [op.entry(wide, index) for index in range(count)]


def product(dims: Sequence[DimLike]) -> DimLike:
    """The numbers come first, so that together they take one Mul."""
    return math.prod(sorted(dims, key=lambda dim: isinstance(dim, Dim)))


def size_of(op: Builder, value: ir.Value) -> DimLike:
    """The number of its elements. The rank may be unknown."""
    return op.entry(op.Unsqueeze(op.Size(value), axes=[0]), 0)


def zeros(op: Builder, dims: Iterable[DimLike], like: ir.Value) -> ir.Value:
    return op.ConstantOfShape(op.dims(*dims), value=ir.tensor(np.zeros(1, op.dtype(like).numpy())))


def zeros_like(op: Builder, value: ir.Value) -> ir.Value:
    return op.Expand(op.constant(0, like=value), shape_of(op, value))


def reshape(op: Builder, value: ir.Value, *shape: DimLike | ir.Value) -> ir.Value:
    """To a shape in which 0 means an empty axis."""
    return op.Reshape(value, op.dims(*shape), allowzero=1 if op.opset >= _ALLOWS_ZERO_SINCE else None)


def reshape_like(op: Builder, gradient: ir.Value, value: ir.Value) -> ir.Value:
    return reshape(op, gradient, shape_of(op, value))


def unbroadcast(op: Builder, gradient: ir.Value, value: ir.Value, stretched: tuple[Size, ...] | None) -> ir.Value:
    """Sum a gradient, of the shape `stretched`, over the axes along which `value` was broadcast to that."""
    own = op.fact(value).shape
    if own is None or stretched is None:
        return _unbroadcast_at_run_time(op, gradient, value)
    extra = len(stretched) - len(own)
    pairs = list(enumerate(zip(own, stretched[extra:], strict=True), start=extra))
    # A dynamic size that is not proved equal to the result's may be 1 on some run.
    if any(size not in (1, full) and bounds(size)[0] <= 1 for _, (size, full) in pairs):
        return _unbroadcast_at_run_time(op, gradient, value)
    if ones := [axis for axis, (size, full) in pairs if size == 1 != full]:
        summed = op.ReduceSum(gradient, axes=[*range(extra), *ones], keepdims=1)
        return op.Squeeze(summed, axes=list(range(extra))) if extra else summed
    return op.ReduceSum(gradient, axes=list(range(extra)), keepdims=0) if extra else gradient


def _unbroadcast_at_run_time(op: Builder, gradient: ir.Value, value: ir.Value) -> ir.Value:
    full, own = op.Shape(gradient), shape_of(op, value)
    padded = op.Concat(op.Expand([1], op.Sub(op.Shape(full), op.Shape(own))), own, axis=0)
    axes = op.Reshape(op.NonZero(op.Sub(full, padded)), [-1])
    return reshape(op, op.ReduceSum(gradient, axes, keepdims=1, noop_with_empty_axes=1), own)
