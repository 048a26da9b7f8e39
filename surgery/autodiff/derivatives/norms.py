"""Normalizations."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import onnx_ir as ir

from ...engine.drafting.builder import Builder
from ...engine.rule import require
from ..shapes import reshape_like, shape_of
from ..table import ZERO, Gradients, Site, derivative
from ._precision import wide_type, widen


class _Standardized(NamedTuple):
    """`unit = (x - mean) * inverse`, in at least 32 bits, with the statistics taken over `axes`."""

    unit: ir.Value
    inverse: ir.Value
    axes: Sequence[int]


def _mean(op: Builder, value: ir.Value, axes: Sequence[int]) -> ir.Value:
    return op.ReduceMean(value, axes=list(axes), keepdims=1)


def _inverse_root(op: Builder, variance: ir.Value, epsilon: float) -> ir.Value:
    return op.Reciprocal(op.Sqrt(op.Add(variance, epsilon)))


def _standardize(op: Builder, x: ir.Value, axes: Sequence[int], epsilon: float, centred: bool = True) -> _Standardized:
    x = widen(op, x)
    if centred:
        x = op.Sub(x, _mean(op, x, axes))
    inverse = _inverse_root(op, _mean(op, op.Mul(x, x), axes), epsilon)
    return _Standardized(op.Mul(x, inverse), inverse, axes)


def _through(op: Builder, norm: _Standardized, g: ir.Value, centred: bool = True) -> ir.Value:
    """From the gradient of `norm.unit` to that of its input."""
    rest = op.Sub(g, op.Mul(norm.unit, _mean(op, op.Mul(g, norm.unit), norm.axes)))
    return op.Mul(op.Sub(rest, _mean(op, g, norm.axes)) if centred else rest, norm.inverse)


def _trailing_axes(op: Builder, s: Site) -> range:
    axis = op.attr(s.node, "axis")
    return range(axis, 0) if axis < 0 else range(axis, op.rank(s.x))


def _through_scaled(op: Builder, s: Site, norm: _Standardized, centred: bool) -> Gradients:
    """For a scale and a bias that broadcast against the input."""
    g, scale = (op.cast(value, wide_type(op, s.x)) for value in (s.g, s.input(1)))
    return [
        lambda: op.cast(_through(op, norm, op.Mul(g, scale), centred), s.dtype),
        lambda: op.cast(s.unbroadcast(op.Mul(g, norm.unit), scale), op.dtype(s.input(1))),
        lambda: op.cast(s.unbroadcast(g, s.input(2)), op.dtype(s.input(2))),
    ]


@derivative("LayerNormalization", since=17, outputs=3)
def layer_norm(op: Builder, s: Site) -> Gradients:
    _, mean, inverse = s.node.outputs
    if op.attr(s.node, "stash_type") == wide_type(op, s.x):
        norm = _Standardized(op.Mul(op.Sub(widen(op, s.x), mean), inverse), inverse, _trailing_axes(op, s))
    else:  # its own statistics are too coarse
        norm = _standardize(op, s.x, _trailing_axes(op, s), op.attr(s.node, "epsilon"))
    return _through_scaled(op, s, norm, centred=True)


@derivative("RMSNormalization", since=23)
def rms_norm(op: Builder, s: Site) -> Gradients:
    norm = _standardize(op, s.x, _trailing_axes(op, s), op.attr(s.node, "epsilon"), centred=False)
    return _through_scaled(op, s, norm, centred=False)


@derivative("GroupNormalization", since=21)
def group_norm(op: Builder, s: Site) -> Gradients:
    def grouped(value: ir.Value) -> ir.Value:
        return op.Reshape(value, [0, op.attr(s.node, "num_groups"), -1])

    norm = _standardize(op, grouped(s.x), [2], op.attr(s.node, "epsilon"))
    g, others = widen(op, s.g), _all_but_channels(op, s)
    of_x = _through(op, norm, grouped(op.Mul(g, _by_channel(op, s, 1))))
    of_scale = op.ReduceSum(op.Mul(g, reshape_like(op, norm.unit, s.x)), axes=others, keepdims=0)
    return _like_inputs(op, s, reshape_like(op, of_x, s.x), of_scale, op.ReduceSum(g, axes=others, keepdims=0))


@derivative("InstanceNormalization", since=9)
def instance_norm(op: Builder, s: Site) -> Gradients:
    return _through_channels(op, s, s.g, _all_but_channels(op, s)[1:])


@derivative("BatchNormalization", since=9)
def batch_norm(op: Builder, s: Site) -> Gradients:
    others = _all_but_channels(op, s)
    # Before opset 14 it is the further outputs that mean training.
    if op.attr(s.node, "training_mode", len(s.node.outputs) > 1):
        # As in PyTorch, the running statistics are state, and no gradient passes through them.
        return [*_through_channels(op, s, s.gradient(0), others), ZERO, ZERO]
    g, scale, mean, variance = widen(op, s.g), *(_by_channel(op, s, index) for index in (1, 3, 4))
    inverse = _inverse_root(op, variance, op.attr(s.node, "epsilon"))
    gain = op.Mul(scale, inverse)
    of_bias = op.ReduceSum(g, axes=others, keepdims=1)
    of_scale = op.Mul(op.ReduceSum(op.Mul(g, op.Sub(widen(op, s.x), mean)), axes=others, keepdims=1), inverse)
    of_variance = op.Mul(op.Mul(of_scale, gain), op.Mul(inverse, -0.5))
    vectors = (op.Reshape(each, [-1]) for each in (of_scale, of_bias, op.Neg(op.Mul(of_bias, gain)), of_variance))
    return _like_inputs(op, s, op.Mul(g, gain), *vectors)


def _through_channels(op: Builder, s: Site, g: ir.Value, axes: list[int]) -> list[ir.Value]:
    """The scale is the same along `axes`, so two sums serve all three gradients, and the rest is small tensors."""
    x, g = widen(op, s.x), widen(op, g)
    centred = op.Sub(x, _mean(op, x, axes))
    inverse = _inverse_root(op, _mean(op, op.Mul(centred, centred), axes), op.attr(s.node, "epsilon"))
    of_bias = op.ReduceSum(g, axes=axes, keepdims=1)
    of_scale = op.Mul(op.ReduceSum(op.Mul(g, centred), axes=axes, keepdims=1), inverse)
    count = op.cast(op.ReduceProd(op.Gather(shape_of(op, s.x), axes), keepdims=0), op.dtype(x))
    explained = op.Add(op.Mul(centred, op.Div(op.Mul(of_scale, inverse), count)), op.Div(of_bias, count))
    of_x = op.Mul(op.Sub(g, explained), op.Mul(_by_channel(op, s, 1), inverse))
    vectors = (op.ReduceSum(each, axes=_all_but_channels(op, s), keepdims=0) for each in (of_scale, of_bias))
    return _like_inputs(op, s, of_x, *vectors)


def _all_but_channels(op: Builder, s: Site) -> list[int]:
    require(op.rank(s.x) > 1, "its input has no channel axis")
    return [0, *range(2, op.rank(s.x))]


def _by_channel(op: Builder, s: Site, index: int) -> ir.Value:
    return op.Reshape(widen(op, s.input(index)), [-1, *[1] * (op.rank(s.x) - 2)])


def _like_inputs(op: Builder, s: Site, *gradients: ir.Value) -> list[ir.Value]:
    return [op.cast(gradient, op.dtype(s.input(index))) for index, gradient in enumerate(gradients)]


@derivative("LpNormalization", since=11)
def lp_norm(op: Builder, s: Site) -> Gradients:
    """Where the norm is 0 the result is defined as 0, and so is its gradient."""
    axes, is_l1 = [op.attr(s.node, "axis")], op.attr(s.node, "p") == 1
    x, y, g = (widen(op, value) for value in (s.x, s.y, s.g))
    norm = (op.ReduceL1 if is_l1 else op.ReduceL2)(x, axes=axes, keepdims=1)
    along = op.Mul(op.Sign(x) if is_l1 else y, op.ReduceSum(op.Mul(g, y), axes=axes, keepdims=1))
    return op.cast(op.Div(op.Sub(g, along), op.Where(op.Equal(norm, 0), math.inf, norm)), s.dtype)


@derivative("LRN", since=9)
def local_response_norm(op: Builder, s: Site) -> Gradients:
    size, alpha, beta, bias = (op.attr(s.node, name) for name in ("size", "alpha", "beta", "bias"))

    def window_mean(value: ir.Value, before: int) -> ir.Value:
        channels_as_rows = op.Unsqueeze(op.Reshape(value, [0, 0, -1]), axes=[1])
        pads = [before, 0, size - 1 - before, 0]
        return reshape_like(
            op, op.AveragePool(channels_as_rows, kernel_shape=[size, 1], pads=pads, count_include_pad=1), s.x
        )

    x, y, g = (widen(op, value) for value in (s.x, s.y, s.g))
    base = op.Add(op.Mul(window_mean(op.Mul(x, x), (size - 1) // 2), alpha), bias)
    from_neighbours = op.Mul(op.Mul(x, 2 * alpha * beta), window_mean(op.Div(op.Mul(g, y), base), size // 2))
    return op.cast(op.Sub(op.Mul(g, op.Pow(base, op.constant(-beta, like=x))), from_neighbours), s.dtype)
