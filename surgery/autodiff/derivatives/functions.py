"""Powers, logarithms, trigonometry and rounding."""

import math

import onnx_ir as ir

from ...engine.drafting.builder import Builder
from ..shapes import zeros_like
from ..table import ZERO, Formula, Gradients, Site, derivative


def _one_minus_square(op: Builder, x: ir.Value) -> ir.Value:
    return op.Sub(1, op.Mul(x, x))


_FORMULAS: dict[str, Formula] = {
    "Abs": lambda op, s: op.Mul(s.g, op.Sign(s.x)),
    "Acos": lambda op, s: op.Neg(op.Div(s.g, op.Sqrt(_one_minus_square(op, s.x)))),
    "Acosh": lambda op, s: op.Div(s.g, op.Sinh(s.y)),
    "Asin": lambda op, s: op.Div(s.g, op.Sqrt(_one_minus_square(op, s.x))),
    "Asinh": lambda op, s: op.Div(s.g, op.Cosh(s.y)),
    "Atan": lambda op, s: op.Div(s.g, op.Add(op.Mul(s.x, s.x), 1)),
    "Atanh": lambda op, s: op.Div(s.g, _one_minus_square(op, s.x)),
    "Cos": lambda op, s: op.Neg(op.Mul(s.g, op.Sin(s.x))),
    "Cosh": lambda op, s: op.Mul(s.g, op.Sinh(s.x)),
    # The factor goes into the exponent, where it takes the place of a negation.
    "Erf": lambda op, s: op.Mul(s.g, op.Exp(op.Sub(math.log(2 / math.sqrt(math.pi)), op.Mul(s.x, s.x)))),
    "Exp": lambda op, s: op.Mul(s.g, s.y),
    "Log": lambda op, s: op.Div(s.g, s.x),
    "Reciprocal": lambda op, s: op.Neg(op.Mul(op.Mul(s.g, s.y), s.y)),
    "Sin": lambda op, s: op.Mul(s.g, op.Cos(s.x)),
    "Sinh": lambda op, s: op.Mul(s.g, op.Cosh(s.x)),
    "Sqrt": lambda op, s: op.Div(s.g, op.Add(s.y, s.y)),
    "Tan": lambda op, s: op.Mul(s.g, op.Add(op.Mul(s.y, s.y), 1)),
    "Tanh": lambda op, s: op.Mul(s.g, _one_minus_square(op, s.y)),
}
for _operator, _formula in _FORMULAS.items():
    derivative(_operator, since=9)(_formula)


@derivative("Ceil", "Floor", "Hardmax", "Round", "Sign", since=7)
def step(op: Builder, s: Site) -> Gradients:
    return ZERO


@derivative("Mod", since=11)
def remainder(op: Builder, s: Site) -> Gradients:
    divisor = s.input(1)
    return s.elementwise(s.g, lambda: op.Mul(s.g, op.Round(op.Div(op.Sub(s.y, s.x), divisor))))


@derivative("Pow", since=11)
def power(op: Builder, s: Site) -> Gradients:
    given = s.input(1)
    if op.fact(given).constant is not None and op.array(given).size == 1:
        return s.elementwise(_through_fixed_power(op, s, float(op.array(given).item())))
    exponent = op.cast(given, s.dtype)

    def of_base() -> ir.Value:
        # An exponent of 0 is not lowered, or a base of 0 would give 0 * inf.
        lowered = op.Where(op.Equal(exponent, 0), exponent, op.Sub(exponent, 1))
        return op.Mul(op.Mul(s.g, exponent), op.Pow(s.x, lowered))

    def of_exponent() -> ir.Value:
        is_flat = op.And(op.Equal(s.x, 0), op.Not(op.Less(exponent, 0)))
        return op.cast(op.Mul(s.g, op.Where(is_flat, 0, op.Mul(s.y, op.Log(s.x)))), op.dtype(given))

    return s.elementwise(of_base, of_exponent)


def _through_fixed_power(op: Builder, s: Site, exponent: float) -> ir.Value:
    if exponent == 0:
        return zeros_like(op, s.y)
    if exponent == 1:
        return s.g
    if exponent == 2:
        lowered = s.x
    else:
        lowered = op.Mul(s.x, s.x) if exponent == 3 else op.Pow(s.x, op.constant(exponent - 1, like=s.x))
    return op.Mul(op.Mul(s.g, exponent), lowered)
