"""Functions of an angle, to within a few units of float32's last place."""

import functools
import math

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Builder, require

from ..parts import polynomial
from ..registry import CUDA, GRADIENT, formula
from .arithmetic import differentiable_log1p

_DEGREE = 9
_SERVES = (CUDA, GRADIENT)


@functools.cache
def _atan_coefficients() -> list[float]:
    """Of atan(r) / r as a polynomial in r squared, lowest first. For r from -1 to 1 it is off by less than 1e-8."""
    series = np.polynomial.Chebyshev.interpolate(lambda z: np.arctan(np.sqrt(z)) / np.sqrt(z), _DEGREE, domain=[0, 1])
    return [float(each) for each in series.convert(kind=np.polynomial.Polynomial).coef]


def _atan(op: Builder, x: ir.Value) -> ir.Value:
    require(op.dtype(x) == ir.DataType.FLOAT, "the polynomial is not as precise as float64")
    is_steep = op.Greater(op.Abs(x), 1)
    ratio = op.Div(op.Where(is_steep, 1, x), op.Where(is_steep, x, 1))  # 1 / 0 would make the gradient NaN
    angle = op.Mul(polynomial(op, op.Mul(ratio, ratio), _atan_coefficients()), ratio)
    return op.Where(is_steep, op.Sub(op.Mul(op.Sign(x), math.pi / 2), angle), angle)


def _cosh(op: Builder, x: ir.Value) -> ir.Value:
    """exp(|x|) would overflow a little before the result does."""
    root = op.Exp(op.Mul(op.Abs(x), 0.5))
    half = op.Mul(op.Mul(root, 0.5), root)
    return op.Add(half, op.Div(0.25, half))


@formula("Asinh", serves=GRADIENT)
def _asinh(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    """In float64, which holds the square."""
    wide = op.cast(x, ir.DataType.DOUBLE)
    side = op.Where(op.Less(wide, 0), op.constant(-1, like=wide), 1)
    size = op.Mul(wide, side)
    square = op.Mul(size, size)
    return op.Mul(side, differentiable_log1p(op, op.Add(size, op.Div(square, op.Add(op.Sqrt(op.Add(square, 1)), 1)))))


@formula("Atanh", serves=GRADIENT)
def _atanh(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    return op.Mul(op.Sub(differentiable_log1p(op, x), differentiable_log1p(op, op.Neg(x))), 0.5)


@formula("Acosh", serves=GRADIENT)
def _acosh(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    return op.Log(op.Add(x, op.Mul(op.Sqrt(op.Sub(x, 1)), op.Sqrt(op.Add(x, 1)))))


formula("Acos", serves=_SERVES)(lambda node, op, x: op.Mul(_atan(op, op.Sqrt(op.Div(op.Sub(1, x), op.Add(1, x)))), 2))
formula("Asin", serves=_SERVES)(lambda node, op, x: _atan(op, op.Div(x, op.Sqrt(op.Mul(op.Sub(1, x), op.Add(1, x))))))
formula("Atan", serves=_SERVES)(lambda node, op, x: _atan(op, x))
formula("Cosh", serves=_SERVES)(lambda node, op, x: _cosh(op, x))
formula("Sinh", serves=_SERVES)(lambda node, op, x: op.Mul(op.Tanh(x), _cosh(op, x)))
formula("Tan", serves=_SERVES)(lambda node, op, x: op.Div(op.Sin(x), op.Cos(x)))
