"""Statistics and counts overflow in 16 bits, so their formulas work in float32."""

import onnx_ir as ir

from ...engine.drafting.builder import Builder


def wide_type(op: Builder, value: ir.Value) -> ir.DataType:
    return ir.DataType.DOUBLE if op.dtype(value) == ir.DataType.DOUBLE else ir.DataType.FLOAT


def cast(op: Builder, value: ir.Value, dtype: ir.DataType) -> ir.Value:
    return value if op.dtype(value) == dtype else op.Cast(value, to=dtype)


def widen(op: Builder, value: ir.Value) -> ir.Value:
    return cast(op, value, wide_type(op, value))


def cast_like(op: Builder, value: ir.Value, like: ir.Value) -> ir.Value:
    return cast(op, value, op.dtype(like))
