"""Operators on 8-bit tensors, as the standard ones between DequantizeLinear and QuantizeLinear."""

from collections.abc import Sequence

import onnx_ir as ir
from onnx_ir import DataType

from surgery.rulekit import Builder, product, require

from ...common.nodes import operand, optional
from ..parts import plus, transposed, widened
from ..registry import Outputs
from .signatures import contrib


def _dequantized(node: ir.Node, op: Builder, first: int) -> ir.Value:
    """The input at this index, which its scale and zero point follow."""
    scale, zero = operand(node, first + 1), optional(node, first + 2)
    return op.DequantizeLinear(operand(node, first), *(_scalar(op, each) for each in (scale, zero) if each))


def _quantized(node: ir.Node, op: Builder, y: ir.Value, first: int) -> ir.Value:
    """With the scale at this index, and the zero point after it."""
    zero = optional(node, first + 1) or op.constant(0, like=operand(node))
    return op.QuantizeLinear(y, _scalar(op, operand(node, first)), _scalar(op, zero))


def _scalar(op: Builder, x: ir.Value) -> ir.Value:
    require(product(op.shape(x)) == 1, f"{x.name} is not one number")
    return op.Reshape(x, shape=[]) if op.rank(x) else x


def _integer_product(op: Builder, a: ir.Value, b: ir.Value, zeros: Sequence[ir.Value | None]) -> ir.Value:
    a_zero, b_zero = zeros
    if b_zero:
        return op.MatMulInteger(a, b, a_zero or op.constant(0, like=a), b_zero)
    return op.MatMulInteger(a, b, *filter(None, [a_zero]))


@contrib("DynamicQuantizeMatMul", 5)
def _dynamic_matmul(node: ir.Node, op: Builder) -> Outputs:
    a, scale, zero = op.node("DynamicQuantizeLinear", operand(node), outputs=3).outputs
    total = op.cast(_integer_product(op, a, operand(node, 1), (zero, optional(node, 3))), DataType.FLOAT)
    return plus(op, op.Mul(total, op.Mul(scale, operand(node, 2))), optional(node, 4))


@contrib("MatMulIntegerToFloat", 7)
def _matmul_to_float(node: ir.Node, op: Builder) -> Outputs:
    total = _integer_product(op, operand(node), operand(node, 1), (optional(node, 4), optional(node, 5)))
    scale = op.Mul(widened(op, operand(node, 2)), widened(op, operand(node, 3)))
    y = plus(op, op.Mul(op.cast(total, DataType.FLOAT), scale), optional(node, 6))
    return op.cast(y, op.dtype(operand(node, 2)))


@contrib("QGemm", 9, "alpha transA transB")
def _gemm(node: ir.Node, op: Builder) -> Outputs:
    a, b = (
        transposed(op, operand(node, index), [1, 0] if op.attr(node, name) else [0, 1])
        for index, name in ((0, "transA"), (3, "transB"))
    )
    total = plus(op, _integer_product(op, a, b, (optional(node, 2), optional(node, 5))), optional(node, 6))
    scale = op.Mul(op.Mul(operand(node, 1), op.attr(node, "alpha", 1.0)), operand(node, 4))
    y = op.Mul(op.cast(total, DataType.FLOAT), scale)
    return _quantized(node, op, y, 7) if optional(node, 7) else y


@contrib("QLinearAdd", 8)
@contrib("QLinearMul", 8)
def _binary(node: ir.Node, op: Builder) -> Outputs:
    combine = op.Add if node.op_type == "QLinearAdd" else op.Mul
    return _quantized(node, op, combine(_dequantized(node, op, 0), _dequantized(node, op, 3)), 6)


@contrib("QLinearSigmoid", 5)
def _sigmoid(node: ir.Node, op: Builder) -> Outputs:
    return _quantized(node, op, op.Sigmoid(_dequantized(node, op, 0)), 3)


@contrib("QLinearLeakyRelu", 5, "alpha")
def _leaky_relu(node: ir.Node, op: Builder) -> Outputs:
    return _quantized(node, op, op.LeakyRelu(_dequantized(node, op, 0), alpha=op.attr(node, "alpha", 0.01)), 3)


@contrib("QLinearGlobalAveragePool", 5, "channels_last")
def _global_average(node: ir.Node, op: Builder) -> Outputs:
    x = _dequantized(node, op, 0)
    if op.attr(node, "channels_last"):
        return _quantized(node, op, op.ReduceMean(x, axes=list(range(1, op.rank(x) - 1))), 3)
    return _quantized(node, op, op.GlobalAveragePool(x), 3)


@contrib("QLinearConcat", None, "axis")
def _concat(node: ir.Node, op: Builder) -> Outputs:
    require("axis" in node.attributes and optional(node, 1), "it lacks its axis or its zero point")
    parts = (_dequantized(node, op, first) for first in range(2, len(node.inputs), 3))
    return _quantized(node, op, op.Concat(*parts, axis=op.attr(node, "axis")), 0)
