"""Operators whose CUDA kernels lack int64, which no other type holds."""

import functools

import onnx_ir as ir
from onnx_ir import DataType

from surgery.rulekit import Builder, Refusal, require

from ..common.nodes import operand, optional
from ..legalize.decompose_parts import END, Outputs, Way, cast, length, vector

_HALF = 2**32
_MOST_FACTORS = 16


def _int64_input(node: ir.Node, op: Builder) -> ir.Value:
    require(op.dtype(operand(node)) == DataType.INT64, "its input is not int64")
    return operand(node)


def _first_extreme(node: ir.Node, op: Builder) -> Outputs:
    """Of equal elements, TopK takes the first."""
    x, axis = _int64_input(node, op), op.attr(node, "axis")
    _, index = op.node("TopK", x, [1], outputs=2, axis=axis, largest=int(node.op_type == "ArgMax")).outputs
    return index if op.attr(node, "keepdims") else op.Squeeze(index, axes=[axis])


def last_extreme(node: ir.Node, op: Builder) -> Outputs:
    """For `select_last_index`: the first of the reversed axis."""
    x, axis = operand(node), op.attr(node, "axis")
    from_end = op.copy(node, op.Slice(x, [-1], [-END], [axis], [-1]), select_last_index=None).outputs[0]
    return op.Sub(op.Sub(op.Squeeze(vector(op, length(op, x, axis)), axes=[0]), 1), from_end)


def _pad(node: ir.Node, op: Builder) -> Outputs:
    """The upper and the lower 32 bits are padded apart, as float64 holds each."""
    x, fill = _int64_input(node, op), optional(node, 2)
    low = op.Mod(x, _HALF)
    high = op.Div(op.Sub(x, low), _HALF)
    high_fill, low_fill = divmod(op.array(fill).item() if fill else 0, _HALF)

    def padded(half: ir.Value, number: int) -> ir.Value:
        inputs = cast(op, half, DataType.DOUBLE), node.inputs[1], op.constant(number, dtype=DataType.DOUBLE)
        return cast(op, op.copy(node, *inputs, *node.inputs[3:]).outputs[0], DataType.INT64)

    return op.Add(op.Mul(padded(high, high_fill), _HALF), padded(low, low_fill))


def _product(node: ir.Node, op: Builder) -> Outputs:
    x = _int64_input(node, op)
    shape, axes = op.shape(x), op.attr(node, "axes")
    require(axes or not op.attr(node, "noop_with_empty_axes"), "it reduces nothing")
    axes = axes or list(range(len(shape)))
    for axis in axes:
        if not isinstance(count := shape[axis], int) or not 0 < count <= _MOST_FACTORS:
            raise Refusal(f"axis {axis} is not proved to have from 1 to {_MOST_FACTORS} factors")
        x = functools.reduce(op.Mul, (op.Gather(x, [index], axis=axis) for index in range(count)))
    return x if op.attr(node, "keepdims") or not axes else op.Squeeze(x, axes=axes)


INTEGERS: dict[str, Way] = {"ArgMax": _first_extreme, "ArgMin": _first_extreme, "Pad": _pad, "ReduceProd": _product}
