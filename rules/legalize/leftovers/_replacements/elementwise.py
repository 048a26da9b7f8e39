"""Replacements for elementwise operators and activations that take more than one formula."""

import functools
import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir
from numpy.polynomial import Chebyshev, Polynomial

from surgery.rulekit import Builder, require

from ....lowering.parts import polynomial
from . import scripts
from .indexing import as_torch_type

# For each type: where erfc underflows, and the degree at which the fit up to there is as good as the type.
_ERFC_FITS = {ir.DataType.FLOAT: (10.0, 9), ir.DataType.DOUBLE: (26.0, 20)}


def standard(op_type: str) -> Callable[..., ir.Value]:
    """The replacement for what ONNX has under another name."""

    return lambda op, *tensors: op.node(op_type, *tensors).outputs[0]


def erfc(op: Builder, x: ir.Value) -> ir.Value:
    """`1 - Erf(x)` would have no digits left from x = 4 on, which is where erfc is wanted."""
    fit = _scaled_erfc(*require(_ERFC_FITS.get(op.dtype(x)), f"there is no formula for {op.dtype(x).name}"))
    offset, scale = map(float, fit.mapparms())
    variable = op.Reciprocal(op.Add(op.Abs(x), 2))
    centered = op.Add(op.Mul(variable, scale), offset)
    return scripts.erfc_from_scaled(op, x, op.Mul(polynomial(op, centered, list(map(float, fit.coef))), variable))


@functools.cache
def _scaled_erfc(limit: float, degree: int) -> Polynomial:
    """erfc(z) exp(z²) / t as a polynomial in t = 1 / (z + 2), in which it is nearly flat."""

    def scaled(t: float) -> float:
        z = 1 / t - 2
        return math.erfc(z) * math.exp(z * z) / t

    domain = [1 / (limit + 2), 1 / 2]
    return Chebyshev.interpolate(np.vectorize(scaled), degree, domain).convert(domain, Polynomial)


def div(op: Builder, x: ir.Value, y: ir.Value, *, rounding_mode: str | None) -> ir.Value:
    require(rounding_mode is None, f"there is no formula for the rounding mode {rounding_mode}")
    return op.Div(x, y)


def clamp(op: Builder, x: ir.Value, low: ir.Value | None, high: ir.Value | None) -> ir.Value:
    raised = op.Max(x, low) if low else x
    return op.Min(raised, high) if high else raised


def linear(op: Builder, x: ir.Value, weight: ir.Value, bias: ir.Value | None) -> ir.Value:
    product = op.MatMul(x, op.Transpose(weight))
    return op.Add(product, bias) if bias else product


def dropout(op: Builder, x: ir.Value, *, train: bool) -> ir.Value:
    require(not train, "it is in training mode; call model.eval() and export again")
    return x


def gelu(op: Builder, x: ir.Value, *, approximate: str) -> ir.Value:
    require(approximate in ("none", "tanh"), f"its approximation '{approximate}' is unknown")
    return scripts.converted("Gelu")(op, x, approximate=approximate)


def elu(op: Builder, x: ir.Value, *, alpha: float, scale: float, input_scale: float) -> ir.Value:
    if scale == input_scale == 1:
        return op.Elu(x, alpha=alpha)
    require(input_scale > 0, "its input_scale is not positive")
    # input_scale applies below zero only, so it is divided out again.
    return op.Mul(op.Elu(op.Mul(x, input_scale), alpha=alpha * input_scale), scale / input_scale)


def leaky_relu(op: Builder, x: ir.Value, *, negative_slope: float) -> ir.Value:
    return op.LeakyRelu(x, alpha=negative_slope)


def rrelu(op: Builder, x: ir.Value, *, lower: float, upper: float, training: bool) -> ir.Value:
    require(not training, "it is in training mode; call model.eval() and export again")
    return op.LeakyRelu(x, alpha=(lower + upper) / 2)


def prelu(op: Builder, x: ir.Value, slopes: ir.Value) -> ir.Value:
    """PyTorch has a slope for each channel, and ONNX aligns them with the last axis."""
    shape = [-1, *[1] * (op.rank(x) - 2)] if op.rank(x) else []
    return op.PRelu(x, op.Reshape(slopes, shape))


def along_axis(op_type: str) -> Callable[..., ir.Value]:
    """The replacement for a softmax, whose input is first cast to the `dtype` argument."""
    return lambda op, x, *, dim, dtype: scripts.converted(op_type)(op, as_torch_type(op, x, dtype), axis=dim)


def image_scaler(op: Builder, x: ir.Value, scale: ir.Value, *, bias: list[float]) -> ir.Value:
    return scripts.affine(op, x, scale, op.constant(np.reshape(bias or [0], (-1, 1, 1)), like=x))
