"""Statistics and counts overflow in 16 bits, so their formulas work in float32."""

import onnx_ir as ir

from ...engine.drafting.builder import Builder


def wide_type(op: Builder, value: ir.Value) -> ir.DataType:
    return ir.DataType.DOUBLE if op.dtype(value) == ir.DataType.DOUBLE else ir.DataType.FLOAT


def widen(op: Builder, value: ir.Value) -> ir.Value:
    return op.cast(value, wide_type(op, value))
