"""Functions that exporters spell out in a way that gives NaN or infinity where the framework gives a number.

Each repair keeps the formula, and so its results, wherever it was finite.
"""

import math

import onnx_ir as ir
from onnx_ir import DataType

from surgery.rulekit import CORRECTIVE, WARNING, Builder, Keeps, Term, Terms, pattern, require, rule

from ..common.nodes import adds_products, operand
from ..lowering.parts import polynomial
from .exponentials import is_bounded

_GUARDS = ("Clip", "IsInf", "IsNaN", "Max", "Min")
_FLOAT_PI = 3.1415927410125732  # the exporter rounds it to float32, also for float64


def _require_unguarded(node: ir.Node) -> None:
    is_guarded = any(each.op_type in _GUARDS for each in node.outputs[0].consumers())
    require(not is_guarded, "the model itself deals with a result that is not finite")


def _is_not_positive(op: Builder, x: ir.Value) -> ir.Value:
    return op.Not(op.Greater(x, 0))


@pattern
def _atan2(p: Terms, y: Term, x: Term) -> Term:
    angle, pi = p.shared(p.Atan(y / x)), p.either(math.pi, _FLOAT_PI)
    return p.Where(p.shared(p.Less(x, 0)), p.Where(p.shared(p.Greater(y, 0)), angle + pi, angle - pi), angle)


def _tests_sign(node: ir.Node, op: Builder) -> bool:
    test = node.inputs[0].producer() if node.inputs[0] else None
    return test is not None and test.op_type == "Less"


@rule("atan2-at-origin", root="Where", effect=CORRECTIVE, keeps=Keeps.FINITE, severity=WARNING, screen=_tests_sign)
def atan2_at_origin(node: ir.Node, op: Builder) -> ir.Value:
    """This is the exporter's atan2, which divides 0 by 0 where both operands are 0, as in the phase of silence.

    There it gets PyTorch's result: 0, or pi with the sign of y if x is a negative zero.
    """
    y, x = op.match(node, _atan2)
    require(not any(each.op_type == "IsNaN" for each in node.outputs[0].consumers()), "the model replaces the NaN")
    constants = (op.array(each) for each in (y, x) if op.fact(each).constant is not None)
    require(not any(each.all() for each in constants), "one operand is never 0")
    length = op.Add(op.Abs(y), op.Abs(x))
    is_origin = _is_not_positive(op, length)
    angle = op.Atan(op.Div(y, op.Where(is_origin, 1, x)))  # 0 at the origin, unless an operand is NaN
    # The sign of a zero shows in its reciprocal.
    is_left = op.Less(op.Where(is_origin, op.Reciprocal(x), x), 0)
    is_above = op.Greater(op.Where(is_origin, op.Reciprocal(y), y), 0)
    half_turn = op.constant(math.pi, like=x)
    turned = op.Where(is_left, op.Add(angle, op.Where(is_above, half_turn, -math.pi)), angle)
    return op.Where(op.IsNaN(length), length, turned)


@pattern
def _log_sigmoid(p: Terms, x: Term, rest: Term) -> Term:
    chance = p.shared(p.Sigmoid(x))
    return p.Log(chance | (rest & p.shared(p.either(1, [1]) - chance)))


@rule("log-of-sigmoid", root="Log", effect=CORRECTIVE, keeps=Keeps.FINITE, severity=WARNING)
def log_of_sigmoid(node: ir.Node, op: Builder) -> ir.Value:
    """This Log of a Sigmoid is the exporter's logsigmoid or binary cross-entropy, and is infinite for logits beyond 18.

    Where the Sigmoid has reached 0 or 1, the result is taken from a Softplus.
    """
    x, rest = op.match(node, _log_sigmoid)
    _require_unguarded(node)
    chance = operand(node)
    return _log_or(op, chance, _is_not_positive(op, chance), op.Neg(op.Softplus(x if rest else op.Neg(x))))


def _log_or(op: Builder, x: ir.Value, is_lost: ir.Value, otherwise: ir.Value) -> ir.Value:
    """The Log never sees the lost elements, which keeps its gradient finite."""
    return op.Where(is_lost, otherwise, op.Log(op.Where(is_lost, 1, x)))


@pattern
def _log_add_exp(p: Terms, a: Term, b: Term, power: Term) -> Term:
    natural = p.shared(p.Exp(a)) + p.shared(p.Exp(b))
    return p.Log(p.shared(natural | ((power & p.Pow(2, a)) + p.Pow(2, b))))


@rule("log-of-exponentials", root="Log", effect=CORRECTIVE, keeps=Keeps.FINITE, severity=WARNING)
def log_of_exponentials(node: ir.Node, op: Builder) -> ir.Value:
    """This is the exporter's logaddexp, whose exponentials overflow above 88, and vanish below -103.

    There the result is the larger operand, plus a Softplus of the distance to the other.
    """
    a, b, power = op.match(node, _log_add_exp)
    require(op.dtype(a) != DataType.FLOAT16, "float16-exp widens it first")
    require(not any(map(_is_shifted, (a, b))), "a maximum is subtracted from its exponents")
    _require_unguarded(node)
    total = operand(node)
    if power:
        a, b = op.Mul(a, math.log(2)), op.Mul(b, math.log(2))
    high, low = op.Max(a, b), op.Min(a, b)
    gap = op.Where(op.Less(low, high), op.Sub(low, high), 0)  # two equal infinities are no distance apart
    is_lost = op.Or(op.Greater(total, op.dtype(total).max), op.Less(op.Sign(total), 0.5))
    return _log_or(op, total, op.And(is_lost, op.Not(op.IsNaN(total))), op.Add(high, op.Softplus(gap)))


def _is_shifted(exponent: ir.Value) -> bool:
    source = exponent.producer()
    shift = source.inputs[1] if source and source.op_type == "Sub" else None
    origin = shift.producer() if shift else None
    return origin is not None and origin.op_type in ("Max", "ReduceMax", "Where")


@pattern
def _erfcx(p: Terms, x: Term, growth: Term, tail: Term) -> Term:
    return (growth & p.Exp(p.shared(x**2))) * (tail & p.shared(1 - p.Erf(x)))


def _reads_exp(node: ir.Node, op: Builder) -> bool:
    return any(source.op_type == "Exp" for source in node.predecessors())


@rule("erfcx-overflow", root="Mul", effect=CORRECTIVE, keeps=Keeps.FINITE, severity=WARNING, screen=_reads_exp)
def erfcx_overflow(node: ir.Node, op: Builder) -> ir.Value:
    """This is the exporter's erfcx, also part of log_ndtr, which multiplies infinity by 0 for arguments above 9.4.

    There the result comes from the function's asymptotic series.
    """
    x, growth, tail = op.match(node, _erfcx)
    require(op.dtype(x) != DataType.FLOAT16, "in float16 it overflows before the series is accurate")
    _require_unguarded(node)
    is_lost = op.And(op.Greater(growth, op.dtype(x).max), op.Greater(x, 0))
    far = op.Where(is_lost, x, 1)
    series = polynomial(op, op.Reciprocal(op.Mul(far, far)), [1, -1 / 2, 3 / 4, -15 / 8, 105 / 16, -945 / 32])
    near = op.Mul(op.Where(is_lost, 1, growth), tail)
    return op.Where(is_lost, op.Div(series, op.Mul(far, math.sqrt(math.pi))), near)


@pattern
def _ratio_of_exponentials(p: Terms, x: Term, axes: Term) -> Term:
    growth = p.Exp(p.shared(x))
    return growth / p.ReduceSum(growth, axes=axes, keepdims=1)


@rule("unshifted-softmax", root="Div", effect=CORRECTIVE, keeps=Keeps.FINITE, severity=WARNING, screen=_reads_exp)
def unshifted_softmax(node: ir.Node, op: Builder) -> ir.Value:
    """This softmax is spelt out with no maximum subtracted, so it gives NaN for scores above 88.

    It becomes a Softmax, or gets the maximum subtracted where this opset's Softmax does not have its axes.
    """
    x, axes = op.match(node, _ratio_of_exponentials)
    require(not is_bounded(x, op), "its exponent is kept small")
    _require_unguarded(node)
    if len(require(axes, "it sums over all axes")) == 1 and (op.opset >= 13 or axes[0] in (-1, op.rank(x) - 1)):
        return op.Softmax(x, axis=axes[0])
    growth = op.Exp(op.Sub(x, op.ReduceMax(x, axes=axes)))
    return op.Div(growth, op.ReduceSum(growth, axes=axes))


@pattern
def _select(p: Terms, condition: Term, a: Term, b: Term) -> Term:
    return p.shared(p.Cast(condition, ...)) * a + p.shared(p.Cast(p.Not(condition), ...)) * b


@rule("select-by-product", root="Add", effect=CORRECTIVE, keeps=Keeps.FINITE, severity=WARNING, screen=adds_products)
def select_by_product(node: ir.Node, op: Builder) -> ir.Value:
    """This is tf2onnx's Select, which multiplies the side that is not taken by 0, so its infinity or NaN comes through.

    It becomes a Where.
    """
    condition, a, b = op.match(node, _select)
    require(op.dtype(a).is_floating_point(), "integers are always finite")
    require(op.opset >= 9, "Where needs opset 9")
    return op.Where(condition, a, b)
