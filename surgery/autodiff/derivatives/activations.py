"""Activations. At a kink the slope is the one that PyTorch takes."""

import math

import onnx_ir as ir

from ...engine.drafting.builder import Builder
from ..table import Gradients, Site, derivative
from ._masks import masked


@derivative("Relu", since=9)
def relu(op: Builder, s: Site) -> Gradients:
    # Reading the output lets the runtime free the input, and fuse the Relu into the node before it.
    return masked(op, s, op.Greater(s.y, 0))


@derivative("ThresholdedRelu", since=10)
def thresholded_relu(op: Builder, s: Site) -> Gradients:
    return masked(op, s, op.Greater(s.x, op.attr(s.node, "alpha")))


@derivative("Shrink", since=9)
def shrink(op: Builder, s: Site) -> Gradients:
    return masked(op, s, op.Greater(op.Abs(s.x), op.attr(s.node, "lambd")))


@derivative("LeakyRelu", since=9)
def leaky_relu(op: Builder, s: Site) -> Gradients:
    return _leaking(op, s, op.constant(op.attr(s.node, "alpha"), like=s.x))


@derivative("PRelu", since=9)
def parametric_relu(op: Builder, s: Site) -> Gradients:
    return s.elementwise(_leaking(op, s, s.input(1)), op.Mul(s.g, op.Min(s.x, 0)))


def _leaking(op: Builder, s: Site, slope: ir.Value) -> ir.Value:
    positive = op.cast(op.Greater(s.x, 0), s.dtype)
    return op.Mul(s.g, op.Add(op.Mul(positive, op.Sub(1, slope)), slope))


@derivative("Elu", "Selu", since=9)
def elu(op: Builder, s: Site) -> Gradients:
    gamma = op.attr(s.node, "gamma", 1.0)
    return op.Mul(s.g, op.Where(op.Greater(s.x, 0), gamma, op.Add(s.y, gamma * op.attr(s.node, "alpha"))))


@derivative("Celu", since=12)
def celu(op: Builder, s: Site) -> Gradients:
    return op.Mul(s.g, op.Exp(op.Div(op.Min(s.x, 0), op.attr(s.node, "alpha"))))


@derivative("Sigmoid", since=7)
def sigmoid(op: Builder, s: Site) -> Gradients:
    return op.Mul(op.Mul(s.g, s.y), op.Sub(1, s.y))


@derivative("Softplus", since=7)
def softplus(op: Builder, s: Site) -> Gradients:
    return op.Mul(s.g, op.Sigmoid(s.x))


@derivative("Softsign", since=7)
def softsign(op: Builder, s: Site) -> Gradients:
    divisor = op.Add(op.Abs(s.x), 1)
    return op.Div(op.Div(s.g, divisor), divisor)


@derivative("HardSigmoid", since=9)
def hard_sigmoid(op: Builder, s: Site) -> Gradients:
    return op.Mul(masked(op, s, op.And(op.Greater(s.y, 0), op.Less(s.y, 1))), op.attr(s.node, "alpha"))


@derivative("HardSwish", since=14)
def hard_swish(op: Builder, s: Site) -> Gradients:
    inside = op.cast(op.Less(op.Abs(s.x), 3), s.dtype)
    gate = op.HardSigmoid(s.x, alpha=1 / 6, beta=0.5)
    return op.Mul(s.g, op.Add(gate, op.Mul(inside, op.Mul(s.x, 1 / 6))))


@derivative("Swish", since=24)
def swish(op: Builder, s: Site) -> Gradients:
    alpha = op.attr(s.node, "alpha")
    scaled = s.x if alpha == 1 else op.Mul(s.x, alpha)
    return op.Mul(s.g, _gated_slope(op, op.Sigmoid(scaled), scaled))


@derivative("Mish", since=18)
def mish(op: Builder, s: Site) -> Gradients:
    # Beyond the bounds the gate is flat, and x would only magnify its rounding error.
    x = op.Clip(s.x, -30, 10)
    gate = op.Tanh(op.Softplus(x))
    return op.Mul(s.g, op.Add(gate, op.Mul(op.Mul(x, op.Sigmoid(x)), op.Sub(1, op.Mul(gate, gate)))))


@derivative("Gelu", since=20)
def gelu(op: Builder, s: Site) -> Gradients:
    if op.attr(s.node, "approximate") == "tanh":
        return op.Mul(s.g, _approximate_gelu_slope(op, s.x))
    t = op.Mul(s.x, math.sqrt(0.5))
    cumulative = op.HardSigmoid(op.Erf(t), alpha=0.5, beta=0.5)  # (1 + erf) / 2 in one pass
    density = op.Exp(op.Sub(-math.log(math.pi) / 2, op.Mul(t, t)))
    return op.Mul(s.g, op.Add(cumulative, op.Mul(t, density)))


def _approximate_gelu_slope(op: Builder, x: ir.Value) -> ir.Value:
    """It is `x * sigmoid(linear * x + cubic * x**3)`."""
    linear = 2 * math.sqrt(2 / math.pi)
    cubic = 0.044715 * linear
    x = op.Clip(x, -6, 6)  # the slope is 0 or 1 from there on, and the cube would overflow
    square = op.Mul(x, x)
    gate = op.Sigmoid(op.Mul(x, op.Add(op.Mul(square, cubic), linear)))
    return _gated_slope(op, gate, op.Mul(x, op.Add(op.Mul(square, 3 * cubic), linear)))


def _gated_slope(op: Builder, gate: ir.Value, rate: ir.Value) -> ir.Value:
    """Of `x * gate`, where the gate is `sigmoid(u)` and the rate is `x * du/dx`."""
    return op.Mul(gate, op.Add(op.Mul(op.Sub(1, gate), rate), 1))
