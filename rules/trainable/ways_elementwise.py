"""Functions of one element, in operators that onnxruntime-training differentiates. Kinks have PyTorch's slope."""

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Builder, require

from ..common.nodes import operand, optional
from ..legalize.decompose_elementwise import Formula, of_floats
from ..legalize.decompose_parts import Outputs, Way, cast, widened
from ..placement.ways_trigonometry import TRIGONOMETRY
from .ways_parts import non_finite_part, sign

_WHOLE_BELOW = 2.0**62


def _log1p(op: Builder, x: ir.Value) -> ir.Value:
    """A series near zero, where 1 + x would round."""
    is_small = op.Less(op.Abs(x), float(np.finfo(op.dtype(x).numpy()).eps) ** 0.2)
    small = op.Where(is_small, x, 0)
    series = op.Mul(small, -1 / 4)
    for coefficient in (1 / 3, -1 / 2, 1):
        series = op.Mul(small, op.Add(series, coefficient))
    return op.Where(is_small, series, op.Log(op.Add(x, 1)))


def _softplus(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    is_positive = op.Greater(x, 0)
    return op.Add(op.Where(is_positive, x, 0), _log1p(op, op.Exp(op.Where(is_positive, op.Neg(x), x))))


def _exponential_unit(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    alpha, is_positive = op.attr(node, "alpha"), op.Greater(x, 0)
    low = op.Where(is_positive, 0, x)
    curve = op.Mul(op.Sub(op.Exp(op.Div(low, alpha) if node.op_type == "Celu" else low), 1), alpha)
    y = op.Where(is_positive, x, curve)
    return op.Mul(y, op.attr(node, "gamma")) if node.op_type == "Selu" else y


def leaking(node: ir.Node, op: Builder) -> Outputs:
    x = operand(node)
    return op.Where(op.Greater(x, 0), x, op.Mul(x, optional(node, 1) or op.attr(node, "alpha")))


def _asinh(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    """In float64, which holds the square."""
    wide = cast(op, x, ir.DataType.DOUBLE)
    side = op.Where(op.Less(wide, 0), op.constant(-1, like=wide), 1)
    size = op.Mul(wide, side)
    square = op.Mul(size, size)
    return op.Mul(side, _log1p(op, op.Add(size, op.Div(square, op.Add(op.Sqrt(op.Add(square, 1)), 1)))))


def _step(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    """The result passes through int64, which ends the gradient. What that does not hold is `x` itself."""
    y = op.copy(node, x).outputs[0]
    return op.Where(op.Less(op.Abs(y), _WHOLE_BELOW), _whole(op, y), x)


def _whole(op: Builder, x: ir.Value) -> ir.Value:
    return op.Cast(op.Cast(x, to=ir.DataType.INT64), to=op.dtype(x))


def _remainder(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    """In float64, since the quotient magnifies the rounding of the product."""
    x, divisor = (cast(op, each, ir.DataType.DOUBLE) for each in (x, operand(node, 1)))
    quotient = op.Round(op.Div(op.Sub(x, op.copy(node, x, divisor).outputs[0]), divisor))
    return op.Sub(x, op.Mul(_whole(op, quotient), divisor))


def clip_by_selection(node: ir.Node, op: Builder) -> Outputs:
    y = operand(node)
    for bound, is_beyond in ((optional(node, 1), op.Less), (optional(node, 2), op.Greater)):
        if bound:
            y = op.Where(is_beyond(y, bound), bound, y)
    return y


def exponent_in_base_type(node: ir.Node, op: Builder) -> Outputs:
    x = operand(node)
    require(op.dtype(x).is_floating_point(), "its base is not a float")
    wide = widened(op, x)
    return cast(op, op.Pow(wide, cast(op, operand(node, 1), op.dtype(wide))), op.dtype(x))


def power_by_logarithm(node: ir.Node, op: Builder) -> Outputs:
    """The power of the base's sign is 0, 1, -1, infinite or NaN, and so can be rebuilt without a gradient."""
    x, exponent = operand(node), operand(node, 1)
    require(op.dtype(x) == op.dtype(exponent), "its operands differ in type")
    base, exponent = widened(op, x), widened(op, exponent)
    unit = op.Pow(sign(op, base), exponent)
    size = op.Exp(op.Mul(op.Log(op.Where(op.Equal(base, 0), 1, op.Abs(base))), exponent))
    return cast(op, op.Mul(size, op.Add(sign(op, unit), non_finite_part(op, unit))), op.dtype(x))


def power_of_guarded_base(node: ir.Node, op: Builder) -> Outputs:
    x, exponent = operand(node), operand(node, 1)
    return op.Pow(op.Where(op.array(exponent) == 0, 1, x), exponent)


_FORMULAS: dict[str, Formula] = {
    "Acosh": lambda node, op, x: op.Log(op.Add(x, op.Mul(op.Sqrt(op.Sub(x, 1)), op.Sqrt(op.Add(x, 1))))),
    "Asinh": _asinh,
    "Atanh": lambda node, op, x: op.Mul(op.Sub(_log1p(op, x), _log1p(op, op.Neg(x))), 0.5),
    "Mod": _remainder,
    "Softplus": _softplus,
    **dict.fromkeys(("Celu", "Elu", "Selu"), _exponential_unit),
    **dict.fromkeys(("Ceil", "Floor", "Hardmax", "Round", "Sign"), _step),
}
ELEMENTWISE: dict[str, Way] = {
    "CastLike": lambda node, op: cast(op, operand(node), op.dtype(operand(node, 1))),
    "PRelu": leaking,
    **TRIGONOMETRY,
    **{name: of_floats(formula) for name, formula in _FORMULAS.items()},
}
