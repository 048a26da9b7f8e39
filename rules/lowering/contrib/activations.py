"""Activations, most of them fused with a bias."""

import onnx_ir as ir

from surgery.rulekit import Builder, require

from ...common.nodes import operand, optional
from ..functions import reshaped, reshaped_like
from ..operators.activations import gelu
from ..parts import END, plus, sliced, widened
from ..registry import Outputs
from .signatures import contrib


def _biased(node: ir.Node, op: Builder) -> ir.Value:
    return plus(op, widened(op, operand(node)), optional(node, 1))


@contrib("Gelu", 1)
@contrib("BiasGelu", 2)
@contrib("FastGelu", 2)
def _gelu(node: ir.Node, op: Builder) -> Outputs:
    return op.cast(gelu(op, _biased(node, op), by_tanh=node.op_type == "FastGelu"), op.dtype(operand(node)))


@contrib("QuickGelu", 1, "alpha")
def _quick_gelu(node: ir.Node, op: Builder) -> Outputs:
    x = widened(op, operand(node))
    return op.cast(op.Mul(x, op.Sigmoid(op.Mul(x, op.attr(node, "alpha", 1.702)))), op.dtype(operand(node)))


@contrib("BiasAdd", 3)
def _bias_add(node: ir.Node, op: Builder) -> Outputs:
    return op.cast(plus(op, _biased(node, op), operand(node, 2)), op.dtype(operand(node)))


@contrib("BiasSplitGelu", 2)
def _gated_gelu(node: ir.Node, op: Builder) -> Outputs:
    x = _biased(node, op)
    half = op.dim(x, 2) // 2
    return op.cast(op.Mul(sliced(op, x, 2, 0, half), gelu(op, sliced(op, x, 2, half, END))), op.dtype(operand(node)))


@contrib("BiasSoftmax", 2, "axis is_inner_broadcast")
def _bias_softmax(node: ir.Node, op: Builder) -> Outputs:
    """All axes from `axis` on make one row. Each row of the bias serves a run of rows, or else they repeat in turn."""
    x, is_inner = widened(op, operand(node)), op.attr(node, "is_inner_broadcast")
    require(is_inner is not None, "it lacks is_inner_broadcast")
    rows = op.Flatten(x, axis=op.attr(node, "axis", 1) % op.rank(x))
    width = op.dim(rows, 1)
    bias = op.Reshape(widened(op, operand(node, 1)), op.dims(-1, width))
    count = op.dim(bias, 0)
    repeats = op.dim(rows, 0) // op.max_dim(count, 1)
    if is_inner:
        total = op.Add(reshaped(op, rows, op.dims(count, repeats, width)), op.Unsqueeze(bias, axes=[1]))
    else:
        total = op.Add(reshaped(op, rows, op.dims(repeats, count, width)), bias)
    return op.cast(reshaped_like(op, op.Softmax(total, axis=2), x), op.dtype(operand(node)))
