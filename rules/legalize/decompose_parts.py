"""Pieces that decompositions share. Each keeps dynamic axes dynamic, and works on empty tensors."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Builder, bounds, require

Outputs = ir.Value | Sequence[ir.Value | None]
Way = Callable[[ir.Node, Builder], Outputs]
"""Drafts what stands for a node's outputs."""
Length = int | ir.Value
"""A number, or an int64 vector that holds one."""

END = 2**63 - 1
HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_LONGEST_STORED_RANGE = 1024


def cast(op: Builder, x: ir.Value, dtype: ir.DataType) -> ir.Value:
    return x if op.dtype(x) == dtype else op.Cast(x, to=int(dtype))


def widened(op: Builder, x: ir.Value) -> ir.Value:
    """Kernels compute 16-bit floats in float32 and round once, so their replacements must too."""
    return cast(op, x, ir.DataType.FLOAT) if op.dtype(x) in HALVES else x


def length(op: Builder, x: ir.Value, axis: int) -> Length:
    shape = op.fact(x).shape
    if shape is not None and isinstance(size := shape[axis], int):
        return size
    return op.Gather(op.Shape(x), [axis if shape is None else axis % len(shape)])


def times(op: Builder, a: Length, b: Length) -> Length:
    return a * b if isinstance(a, int) and isinstance(b, int) else op.Mul(a, b)


def over(op: Builder, a: Length, b: Length) -> Length:
    return a // b if isinstance(a, int) and isinstance(b, int) else op.Div(a, b)


def minus(op: Builder, a: Length, b: Length) -> Length:
    return a - b if isinstance(a, int) and isinstance(b, int) else op.Sub(a, b)


def vector(op: Builder, *lengths: Length) -> ir.Value:
    if len(numbers := [each for each in lengths if isinstance(each, int)]) == len(lengths):
        return op.constant(numbers)
    parts = [op.constant([each]) if isinstance(each, int) else each for each in lengths]
    return op.Concat(*parts, axis=0) if len(parts) > 1 else parts[0]


def positions(op: Builder, count: Length) -> ir.Value:
    """0, 1, ... up to `count`."""
    if isinstance(count, int):
        return op.constant(np.arange(count)) if count <= _LONGEST_STORED_RANGE else op.Range(0, count, 1)
    return op.Range(0, op.Squeeze(count, axes=[0]), 1)


def unsqueezed(op: Builder, x: ir.Value, axes: Sequence[int]) -> ir.Value:
    return op.Unsqueeze(x, axes=list(axes)) if axes else x


def transposed(op: Builder, x: ir.Value, order: Sequence[int]) -> ir.Value:
    return x if list(order) == sorted(order) else op.Transpose(x, perm=list(order))


def filled(op: Builder, shape: ir.Value, number: float, like: ir.Value) -> ir.Value:
    return op.Expand(op.constant(number, like=like), shape)


def padded(op: Builder, x: ir.Value, pads: Sequence[Length], fill: float | ir.Value) -> ir.Value:
    if op.opset >= 11:
        return op.Pad(x, vector(op, *pads), fill)
    require(not any(isinstance(each, ir.Value) for each in (*pads, fill)), "padding is constant before opset 11")
    return op.Pad(x, pads=pads, value=fill)


# A 0 in Reshape's target copies the input's size at that place. These two therefore keep every axis in its place.


def split_axis(op: Builder, x: ir.Value, axis: int, outer: Length) -> ir.Value:
    """Make two axes of one. The first has the positive size `outer`."""
    inner, after = over(op, length(op, x, axis), outer), op.rank(x) - axis - 1
    return op.Reshape(op.Unsqueeze(x, axes=[axis]), vector(op, *[0] * axis, outer, inner, *[0] * after))


def merge_axes(op: Builder, x: ir.Value, axis: int) -> ir.Value:
    """Make one axis of this and the next."""
    merged, after = times(op, length(op, x, axis), length(op, x, axis + 1)), op.rank(x) - axis - 2
    outer_has_items, inner_has_items = (bounds(size)[0] > 0 for size in op.shape(x)[axis : axis + 2])
    if not outer_has_items and not inner_has_items:  # if the inner axis is empty, empty the outer one too
        x = op.Slice(x, [0], vector(op, merged), [axis])
    pair, spare = ([1, merged], axis) if outer_has_items else ([merged, 1], axis + 1)
    return op.Squeeze(op.Reshape(x, vector(op, *[0] * axis, *pair, *[0] * after)), axes=[spare])
