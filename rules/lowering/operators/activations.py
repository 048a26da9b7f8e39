"""Activations. Those that serve gradients have PyTorch's slope at their kinks."""

import math

import onnx_ir as ir

from surgery.rulekit import EXACT, ROUNDING, Builder

from ...common.nodes import operand, optional
from ..parts import integer_input
from ..registry import CUDA, GRADIENT, TYPE, Outputs, decomposition, formula
from .arithmetic import clamped, differentiable_log1p, log1p


@formula("Gelu")
def _gelu(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    return gelu(op, x, by_tanh=op.attr(node, "approximate") == "tanh")


def gelu(op: Builder, x: ir.Value, by_tanh: bool = False) -> ir.Value:
    if by_tanh:
        cubic = op.Mul(x, op.Add(op.Mul(op.Mul(x, x), 0.044715), 1))
        curve = op.Tanh(op.Mul(cubic, math.sqrt(2 / math.pi)))
    else:
        curve = op.Erf(op.Div(x, math.sqrt(2)))
    return op.Mul(op.Mul(x, 0.5), op.Add(curve, 1))


@formula("HardSigmoid")
def _hard_sigmoid(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    return clamped(op, op.Add(op.Mul(x, op.attr(node, "alpha")), op.attr(node, "beta")), 0.0, 1.0)


formula("HardSwish")(lambda node, op, x: op.Mul(x, op.HardSigmoid(x, alpha=1 / 6, beta=0.5)))
formula("Mish")(lambda node, op, x: op.Mul(x, op.Tanh(op.Softplus(x))))
formula("Softplus")(lambda node, op, x: op.Add(op.Relu(x), log1p(op, op.Exp(op.Neg(op.Abs(x))))))
formula("Swish")(lambda node, op, x: op.Mul(x, op.Sigmoid(op.Mul(x, op.attr(node, "alpha")))))


@formula("Softplus", serves=GRADIENT)
def _differentiable_softplus(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    is_positive = op.Greater(x, 0)
    return op.Add(op.Where(is_positive, x, 0), differentiable_log1p(op, op.Exp(op.Where(is_positive, op.Neg(x), x))))


@formula("Celu", "Elu", "Selu", serves=GRADIENT)
def _exponential_unit(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    alpha, is_positive = op.attr(node, "alpha"), op.Greater(x, 0)
    low = op.Where(is_positive, 0, x)
    curve = op.Mul(op.Sub(op.Exp(op.Div(low, alpha) if node.op_type == "Celu" else low), 1), alpha)
    y = op.Where(is_positive, x, curve)
    return op.Mul(y, op.attr(node, "gamma")) if node.op_type == "Selu" else y


@decomposition("Relu", effect=EXACT, serves=(TYPE, CUDA))
def _integer_relu(node: ir.Node, op: Builder) -> Outputs:
    x = integer_input(node, op)
    return op.Max(x, 0) if op.opset >= 12 else op.Where(op.Greater(x, 0), x, 0)


@decomposition("PRelu", effect=EXACT, serves=(TYPE, CUDA))
def _integer_prelu(node: ir.Node, op: Builder) -> Outputs:
    x = integer_input(node, op)
    return op.Where(op.Less(x, 0), op.Mul(x, operand(node, 1)), x)


@decomposition("PRelu", effect=ROUNDING, serves=GRADIENT)
def leaking(node: ir.Node, op: Builder) -> Outputs:
    x = operand(node)
    return op.Where(op.Greater(x, 0), x, op.Mul(x, optional(node, 1) or op.attr(node, "alpha")))


def clip_by_selection(node: ir.Node, op: Builder) -> Outputs:
    y = operand(node)
    for bound, is_beyond in ((optional(node, 1), op.Less), (optional(node, 2), op.Greater)):
        if bound:
            y = op.Where(is_beyond(y, bound), bound, y)
    return y
