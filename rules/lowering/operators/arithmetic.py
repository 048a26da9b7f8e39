"""Sums, logarithms, powers and rounding, element by element."""

import functools
import math

import numpy as np
import onnx_ir as ir

from surgery.rulekit import EXACT, ROUNDING, Builder, require

from ...common.nodes import operand
from ..gradient_parts import non_finite_part, sign
from ..parts import integer_input, widened
from ..registry import GRADIENT, TYPE, Outputs, decomposition, formula

_WHOLE_BELOW = 2.0**62


def clamped(op: Builder, x: ir.Value, low: float, high: float) -> ir.Value:
    return op.Min(op.Max(x, low), high) if "Clip" in op.target.forbidden else op.Clip(x, min=low, max=high)


def log1p(op: Builder, x: ir.Value) -> ir.Value:
    """log(u) / (u - 1) varies so slowly that the rounding of u = 1 + x does not show in it."""
    u = op.Add(x, 1)
    is_own_result = op.Or(op.Equal(u, 1), op.Equal(u, math.inf))
    return op.Mul(x, op.Where(is_own_result, 1, op.Div(op.Log(u), op.Sub(u, 1))))


def differentiable_log1p(op: Builder, x: ir.Value) -> ir.Value:
    """A series near zero, where 1 + x would round."""
    is_small = op.Less(op.Abs(x), float(np.finfo(op.dtype(x).numpy()).eps) ** 0.2)
    small = op.Where(is_small, x, 0)
    series = op.Mul(small, -1 / 4)
    for coefficient in (1 / 3, -1 / 2, 1):
        series = op.Mul(small, op.Add(series, coefficient))
    return op.Where(is_small, series, op.Log(op.Add(x, 1)))


formula("Log1p")(lambda node, op, x: log1p(op, x))
formula("Reciprocal")(lambda node, op, x: op.Div(1, x))


@formula("Expm1")
def _expm1(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    """Near zero, the inverse of `log1p`'s ratio. The sign comes from a product, as Where may turn -0 into 0."""
    u = op.Exp(x)
    plain = op.Sub(u, 1)
    ratio = op.Where(op.Equal(u, 1), 1, op.Div(plain, op.Log(u)))
    return op.Mul(clamped(op, x, -1.0, 1.0), op.Where(op.Less(op.Abs(x), 1), ratio, op.Abs(plain)))


@decomposition("Mean", "Sum", effect=ROUNDING)
def _sum(node: ir.Node, op: Builder) -> Outputs:
    total = functools.reduce(op.Add, (widened(op, operand(node, index)) for index in range(len(node.inputs))))
    return op.cast(op.Div(total, len(node.inputs)) if node.op_type == "Mean" else total, op.dtype(operand(node)))


@decomposition("CastLike", effect=EXACT, serves=GRADIENT)
def _cast_like(node: ir.Node, op: Builder) -> Outputs:
    return op.cast(operand(node), op.dtype(operand(node, 1)))


decomposition("Ceil", "Floor", "Round", effect=EXACT, serves=TYPE)(integer_input)


@formula("Ceil", "Floor", "Hardmax", "Round", "Sign", serves=GRADIENT)
def _step(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    """The result passes through int64, which ends the gradient. What that does not hold is `x` itself."""
    y = op.copy(node, x).outputs[0]
    return op.Where(op.Less(op.Abs(y), _WHOLE_BELOW), _whole(op, y), x)


def _whole(op: Builder, x: ir.Value) -> ir.Value:
    return op.Cast(op.Cast(x, to=ir.DataType.INT64), to=op.dtype(x))


@formula("Mod", serves=GRADIENT)
def _remainder(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    """In float64, since the quotient magnifies the rounding of the product."""
    x, divisor = (op.cast(each, ir.DataType.DOUBLE) for each in (x, operand(node, 1)))
    quotient = op.Round(op.Div(op.Sub(x, op.copy(node, x, divisor).outputs[0]), divisor))
    return op.Sub(x, op.Mul(_whole(op, quotient), divisor))


def exponent_in_base_type(node: ir.Node, op: Builder) -> Outputs:
    x = operand(node)
    require(op.dtype(x).is_floating_point(), "its base is not a float")
    wide = widened(op, x)
    return op.cast(op.Pow(wide, op.cast(operand(node, 1), op.dtype(wide))), op.dtype(x))


def power_by_logarithm(node: ir.Node, op: Builder) -> Outputs:
    """The power of the base's sign is 0, 1, -1, infinite or NaN, and so can be rebuilt without a gradient."""
    x, exponent = operand(node), operand(node, 1)
    require(op.dtype(x) == op.dtype(exponent), "its operands differ in type")
    base, exponent = widened(op, x), widened(op, exponent)
    unit = op.Pow(sign(op, base), exponent)
    size = op.Exp(op.Mul(op.Log(op.Where(op.Equal(base, 0), 1, op.Abs(base))), exponent))
    return op.cast(op.Mul(size, op.Add(sign(op, unit), non_finite_part(op, unit))), op.dtype(x))


def power_of_guarded_base(node: ir.Node, op: Builder) -> Outputs:
    x, exponent = operand(node), operand(node, 1)
    return op.Pow(op.Where(op.array(exponent) == 0, 1, x), exponent)


@decomposition("Mod", effect=EXACT)
def _floored_remainder(node: ir.Node, op: Builder) -> Outputs:
    """From the truncated remainder, which is exact where x - floor(x / y) * y is not."""
    dtype = op.dtype(operand(node))
    require(dtype.is_floating_point() and not op.attr(node, "fmod"), "it has no simpler form")
    require(op.opset_of(node) >= 28, "before opset 28, floats need fmod=1")
    x, divisor = widened(op, operand(node)), widened(op, operand(node, 1))
    rest, direction = op.Mod(x, divisor, fmod=1), op.Sign(divisor)
    floored = op.Where(op.Less(op.Mul(rest, direction), 0), op.Add(rest, divisor), rest)
    return op.cast(op.Mul(op.Abs(floored), direction), dtype)  # a zero takes the divisor's sign too
