"""Pieces that decompositions share. Each keeps dynamic axes dynamic, and works on empty tensors."""

from collections.abc import Sequence

import onnx_ir as ir

from surgery.rulekit import Builder, Dim, Refusal, bounds, require

from ..common.nodes import operand

DimLike = int | Dim
Pads = Sequence[DimLike | ir.Value]

END = 2**63 - 1
WORD = 2**32
HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


def widened(op: Builder, x: ir.Value) -> ir.Value:
    """Kernels compute 16-bit floats in float32 and round once, so their replacements must too."""
    return op.cast(x, ir.DataType.FLOAT) if op.dtype(x) in HALVES else x


def unsqueezed(op: Builder, x: ir.Value, axes: Sequence[int]) -> ir.Value:
    return op.Unsqueeze(x, axes=list(axes)) if axes else x


def transposed(op: Builder, x: ir.Value, order: Sequence[int]) -> ir.Value:
    return x if list(order) == sorted(order) else op.Transpose(x, perm=list(order))


def filled(op: Builder, shape: ir.Value, number: float, like: ir.Value) -> ir.Value:
    return op.Expand(op.constant(number, like=like), shape)


def filled_like(op: Builder, x: ir.Value, number: float) -> ir.Value:
    return filled(op, op.Shape(x), number, x)


def axis_positions(op: Builder, x: ir.Value, axis: int) -> ir.Value:
    return op.arange(op.dim(x, axis))


def sliced(op: Builder, x: ir.Value, axis: int, start: DimLike, end: DimLike) -> ir.Value:
    return op.Slice(x, op.dims(start), op.dims(end), [axis])


def picked(op: Builder, x: ir.Value, axis: int, index: int) -> ir.Value:
    """One slice, without that axis."""
    return op.Gather(x, op.constant(index), axis=axis)


def sizes_of(op: Builder, x: ir.Value) -> list[DimLike]:
    return [op.dim(x, axis) for axis in range(op.rank(x))]


def fixed_size(op: Builder, x: ir.Value, axis: int) -> int:
    size = op.shape(x)[axis]
    if not isinstance(size, int):
        raise Refusal(f"the size of axis {axis} of {x.name} is not fixed")
    return size


def plus(op: Builder, x: ir.Value, term: ir.Value | None) -> ir.Value:
    """With a term that may be left out, or be of a narrower type."""
    return op.Add(x, op.cast(term, op.dtype(x))) if term else x


def polynomial(op: Builder, x: ir.Value, coefficients: Sequence[float]) -> ir.Value:
    """The coefficient of the lowest power comes first."""
    total = op.constant(coefficients[-1], like=x)
    for coefficient in reversed(coefficients[:-1]):
        total = op.Add(op.Mul(total, x), coefficient)
    return total


def integer_input(node: ir.Node, op: Builder) -> ir.Value:
    require(op.dtype(operand(node)).is_integer(), "its input is not an integer")
    return operand(node)


def int64_input(node: ir.Node, op: Builder) -> ir.Value:
    require(op.dtype(operand(node)) == ir.DataType.INT64, "its input is not int64")
    return operand(node)


def words_of(op: Builder, x: ir.Value) -> tuple[ir.Value, ir.Value]:
    """`divmod(x, WORD)` of an int64 tensor, in float64, which holds each part."""
    low = op.Mod(x, WORD)
    return op.cast(op.Div(op.Sub(x, low), WORD), ir.DataType.DOUBLE), op.cast(low, ir.DataType.DOUBLE)


def padded(op: Builder, x: ir.Value, pads: Pads, fill: float | ir.Value) -> ir.Value:
    if op.opset >= 11:
        return op.Pad(x, op.dims(*pads), fill)
    require(not any(isinstance(each, Dim | ir.Value) for each in (*pads, fill)), "padding is constant before opset 11")
    return op.Pad(x, pads=pads, value=fill)


# A 0 in Reshape's target copies the input's size at that place. These therefore keep every axis in its place.


def split_axis(op: Builder, x: ir.Value, axis: int, outer: DimLike) -> ir.Value:
    """Make two axes of one. The first has the positive size `outer`."""
    inner, after = op.dim(x, axis) // outer, op.rank(x) - axis - 1
    return op.Reshape(op.Unsqueeze(x, axes=[axis]), op.dims(*[0] * axis, outer, inner, *[0] * after))


def split_off(op: Builder, x: ir.Value, axis: int, inner: int) -> ir.Value:
    """Make two axes of one. The second has the positive size `inner`."""
    outer, after = op.dim(x, axis) // inner, op.rank(x) - axis - 1
    return op.Reshape(op.Unsqueeze(x, axes=[axis + 1]), op.dims(*[0] * axis, outer, inner, *[0] * after))


def merge_axes(op: Builder, x: ir.Value, axis: int) -> ir.Value:
    """Make one axis of this and the next."""
    merged, after = op.dim(x, axis) * op.dim(x, axis + 1), op.rank(x) - axis - 2
    outer_has_items, inner_has_items = (bounds(size)[0] > 0 for size in op.shape(x)[axis : axis + 2])
    if not outer_has_items and not inner_has_items:  # if the inner axis is empty, empty the outer one too
        x = op.Slice(x, [0], op.dims(merged), [axis])
    pair, spare = ([1, merged], axis) if outer_has_items else ([merged, 1], axis + 1)
    return op.Squeeze(op.Reshape(x, op.dims(*[0] * axis, *pair, *[0] * after)), axes=[spare])


def merge_run(op: Builder, x: ir.Value, axis: int, count: int) -> ir.Value:
    """Make one axis of `count` axes, from this one on."""
    for _ in range(count - 1):
        x = merge_axes(op, x, axis)
    return x
