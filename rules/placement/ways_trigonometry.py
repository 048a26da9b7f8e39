"""Functions of an angle that have no CUDA kernel, to within a few units of float32's last place."""

import functools
import math

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Builder, require

from ..legalize.decompose_elementwise import Formula, of_floats
from ..legalize.decompose_parts import Way

_DEGREE = 9


@functools.cache
def _atan_coefficients() -> list[float]:
    """Of atan(r) / r as a polynomial in r squared, highest first. For r from -1 to 1 it is off by less than 1e-8."""
    series = np.polynomial.Chebyshev.interpolate(lambda z: np.arctan(np.sqrt(z)) / np.sqrt(z), _DEGREE, domain=[0, 1])
    return [float(each) for each in series.convert(kind=np.polynomial.Polynomial).coef[::-1]]


def _atan(op: Builder, x: ir.Value) -> ir.Value:
    require(op.dtype(x) == ir.DataType.FLOAT, "the polynomial is not as precise as float64")
    is_steep = op.Greater(op.Abs(x), 1)
    ratio = op.Div(op.Where(is_steep, 1, x), op.Where(is_steep, x, 1))  # 1 / 0 would make the gradient NaN
    square = op.Mul(ratio, ratio)
    highest, *others = _atan_coefficients()
    total = op.constant(highest)
    for coefficient in others:
        total = op.Add(op.Mul(total, square), coefficient)
    angle = op.Mul(total, ratio)
    return op.Where(is_steep, op.Sub(op.Mul(op.Sign(x), math.pi / 2), angle), angle)


def _cosh(op: Builder, x: ir.Value) -> ir.Value:
    """exp(|x|) would overflow a little before the result does."""
    root = op.Exp(op.Mul(op.Abs(x), 0.5))
    half = op.Mul(op.Mul(root, 0.5), root)
    return op.Add(half, op.Div(0.25, half))


_FORMULAS: dict[str, Formula] = {
    "Acos": lambda node, op, x: op.Mul(_atan(op, op.Sqrt(op.Div(op.Sub(1, x), op.Add(1, x)))), 2),
    "Asin": lambda node, op, x: _atan(op, op.Div(x, op.Sqrt(op.Mul(op.Sub(1, x), op.Add(1, x))))),
    "Atan": lambda node, op, x: _atan(op, x),
    "Cosh": lambda node, op, x: _cosh(op, x),
    "Sinh": lambda node, op, x: op.Mul(op.Tanh(x), _cosh(op, x)),
    "Tan": lambda node, op, x: op.Div(op.Sin(x), op.Cos(x)),
}
TRIGONOMETRY: dict[str, Way] = {name: of_floats(formula) for name, formula in _FORMULAS.items()}
