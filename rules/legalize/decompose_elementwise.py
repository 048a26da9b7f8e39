"""Activations, comparisons and other operators that work element by element."""

import functools
import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Builder, require

from ..common.nodes import operand
from .decompose_parts import Outputs, Way, cast, widened

Formula = Callable[[ir.Node, Builder, ir.Value], ir.Value]


def of_floats(formula: Formula) -> Way:
    def way(node: ir.Node, op: Builder) -> Outputs:
        x = operand(node)
        require(op.dtype(x).is_floating_point(), "its input is not a float")
        return cast(op, formula(node, op, widened(op, x)), op.dtype(x))

    return way


def _gelu(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    if op.attr(node, "approximate") == "tanh":
        cubic = op.Mul(x, op.Add(op.Mul(op.Mul(x, x), 0.044715), 1))
        curve = op.Tanh(op.Mul(cubic, math.sqrt(2 / math.pi)))
    else:
        curve = op.Erf(op.Div(x, math.sqrt(2)))
    return op.Mul(op.Mul(x, 0.5), op.Add(curve, 1))


def _ramp(op: Builder, x: ir.Value, slope: float, offset: float) -> ir.Value:
    return _clamped(op, op.Add(op.Mul(x, slope), offset), 0.0, 1.0)


def _clamped(op: Builder, x: ir.Value, low: float, high: float) -> ir.Value:
    return op.Min(op.Max(x, low), high) if "Clip" in op.target.forbidden else op.Clip(x, min=low, max=high)


def _softplus(op: Builder, x: ir.Value) -> ir.Value:
    return op.Add(op.Relu(x), _log1p(op, op.Exp(op.Neg(op.Abs(x)))))


def _log1p(op: Builder, x: ir.Value) -> ir.Value:
    """log(u) / (u - 1) varies so slowly that the rounding of u = 1 + x does not show in it."""
    u = op.Add(x, 1)
    is_own_result = op.Or(op.Equal(u, 1), op.Equal(u, math.inf))
    return op.Mul(x, op.Where(is_own_result, 1, op.Div(op.Log(u), op.Sub(u, 1))))


def _expm1(op: Builder, x: ir.Value) -> ir.Value:
    """Near zero, the inverse of `_log1p`'s ratio. The sign comes from a product, as Where may turn -0 into 0."""
    u = op.Exp(x)
    plain = op.Sub(u, 1)
    ratio = op.Where(op.Equal(u, 1), 1, op.Div(plain, op.Log(u)))
    return op.Mul(_clamped(op, x, -1.0, 1.0), op.Where(op.Less(op.Abs(x), 1), ratio, op.Abs(plain)))


def _sum(node: ir.Node, op: Builder) -> Outputs:
    total = functools.reduce(op.Add, (widened(op, operand(node, index)) for index in range(len(node.inputs))))
    return cast(op, op.Div(total, len(node.inputs)) if node.op_type == "Mean" else total, op.dtype(operand(node)))


def _comparable(node: ir.Node, op: Builder) -> ir.Value:
    """The input, in a float type that Equal takes."""
    x = operand(node)
    return x if op.dtype(x) == ir.DataType.DOUBLE else cast(op, x, ir.DataType.FLOAT)


def _is_nan(node: ir.Node, op: Builder) -> Outputs:
    x = _comparable(node, op)
    return op.Not(op.Or(op.Less(x, 1), op.Greater(x, 0)))


def _is_inf(node: ir.Node, op: Builder) -> Outputs:
    x = _comparable(node, op)
    largest = float(np.finfo(op.dtype(x).numpy()).max)
    above = op.Greater(x, largest if op.attr(node, "detect_positive") else math.inf)
    return op.Or(above, op.Less(x, -largest if op.attr(node, "detect_negative") else -math.inf))


FORMULAS: dict[str, Formula] = {
    "Expm1": lambda node, op, x: _expm1(op, x),
    "Gelu": _gelu,
    "HardSigmoid": lambda node, op, x: _ramp(op, x, op.attr(node, "alpha"), op.attr(node, "beta")),
    "HardSwish": lambda node, op, x: op.Mul(x, op.HardSigmoid(x, alpha=1 / 6, beta=0.5)),
    "Log1p": lambda node, op, x: _log1p(op, x),
    "Mish": lambda node, op, x: op.Mul(x, op.Tanh(op.Softplus(x))),
    "Reciprocal": lambda node, op, x: op.Div(1, x),
    "Softplus": lambda node, op, x: _softplus(op, x),
    "Swish": lambda node, op, x: op.Mul(x, op.Sigmoid(op.Mul(x, op.attr(node, "alpha")))),
}
ARITHMETIC: dict[str, Way] = {"Mean": _sum, "Sum": _sum} | {name: of_floats(each) for name, each in FORMULAS.items()}

# Not(Less(a, b)) would be true of NaN.
COMPARISONS: dict[str, Way] = {
    "GreaterOrEqual": lambda node, op: op.Or(op.Greater(*node.inputs), op.Equal(*node.inputs)),
    "IsInf": _is_inf,
    "IsNaN": _is_nan,
    "LessOrEqual": lambda node, op: op.Or(op.Less(*node.inputs), op.Equal(*node.inputs)),
}
