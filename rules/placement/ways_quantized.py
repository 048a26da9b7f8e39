"""Dynamic quantization. The provider multiplies only int8 by int8, and wants zero points on the host."""

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from surgery.rulekit import Builder, product, require

from ..common.nodes import operand, optional
from ..legalize.decompose_parts import Outputs, cast, filled, length, vector

_SIGNED_SHIFT = 128
_LEVELS = 255.0


def dynamic_quantize(node: ir.Node, op: Builder) -> Outputs:
    """As onnxruntime computes it. Unlike ONNX's function body, it has a scale of 1 where all is zero or empty."""
    x = operand(node)
    with_zero = op.Concat(op.Reshape(x, shape=[-1]), [0], axis=0)
    low, high = op.ReduceMin(with_zero, keepdims=0), op.ReduceMax(with_zero, keepdims=0)
    scale = op.Where(op.Greater(high, low), op.Div(op.Sub(high, low), _LEVELS), 1)
    zero_point = cast(op, op.Round(op.Clip(op.Div(op.Neg(low), scale), min=0.0, max=_LEVELS)), DataType.UINT8)
    return op.QuantizeLinear(x, scale, zero_point), scale, zero_point


def signed_matmul(node: ir.Node, op: Builder) -> Outputs:
    """With a and b in int8, (a + p) @ (b + q) is a @ b + p * (1 @ b) + q * ((a + p) @ 1), exactly so in int32."""
    require(min(op.rank(operand(node)), op.rank(operand(node, 1))) >= 2, "an operand is a vector")
    a_zero = optional(node, 2)
    require(not a_zero or product(op.shape(a_zero)) == 1, "its first operand has a zero point for each row")
    (a, p), (b, q) = _signed(operand(node), a_zero, op), _signed(operand(node, 1), optional(node, 3), op)
    depth = length(op, b, -2)
    total = op.MatMulInteger(a, b)
    if p:
        column_sums = op.MatMulInteger(filled(op, vector(op, 1, depth), 1, a), b)
        total = op.Add(total, op.Mul(column_sums, p))
    if q:
        row_sums = op.MatMulInteger(a, filled(op, vector(op, depth, 1), 1, a))
        if p:
            row_sums = op.Add(row_sums, op.Mul(p, cast(op, vector(op, depth), DataType.INT32)))
        total = op.Add(total, op.Mul(row_sums, q))
    return total


def _signed(x: ir.Value, zero_point: ir.Value | None, op: Builder) -> tuple[ir.Value, ir.Value | None]:
    """The tensor in int8, and what must be added to that to give `x - zero_point`, unless it is zero."""
    shift = _SIGNED_SHIFT if op.dtype(x) == DataType.UINT8 else 0
    if shift and op.fact(x).constant is not None:
        require(all(each.op_type == "MatMulInteger" for each in x.consumers()), f"{x.name} would be stored twice")
        x = op.constant((op.array(x) ^ np.uint8(shift)).view(np.int8), named_after=x)
    elif shift:
        x = cast(op, op.Sub(cast(op, x, DataType.INT32), shift), DataType.INT8)
    if zero_point and op.fact(zero_point).constant is None:
        return x, op.Sub(shift, cast(op, zero_point, DataType.INT32))
    offset = shift - (op.array(zero_point).astype(np.int32) if zero_point else 0)
    return x, op.constant(offset, dtype=DataType.INT32) if np.any(offset) else None
