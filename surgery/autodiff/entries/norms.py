"""Normalizations."""

from collections.abc import Sequence
from typing import NamedTuple

import onnx_ir as ir

from ...engine.builder import Builder
from ..site import Site
from ..table import Gradients, derivative
from ._precision import cast, cast_like, wide_type, widen


class _Standardized(NamedTuple):
    """`unit = (x - mean) * inverse`, in at least 32 bits, with the statistics taken over `axes`."""

    unit: ir.Value
    inverse: ir.Value
    axes: Sequence[int]


def _mean(op: Builder, value: ir.Value, axes: Sequence[int]) -> ir.Value:
    return op.ReduceMean(value, axes=list(axes), keepdims=1)


def _standardize(op: Builder, x: ir.Value, axes: Sequence[int], epsilon: float, centred: bool = True) -> _Standardized:
    x = widen(op, x)
    if centred:
        x = op.Sub(x, _mean(op, x, axes))
    inverse = op.Reciprocal(op.Sqrt(op.Add(_mean(op, op.Mul(x, x), axes), epsilon)))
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
    g, scale = (cast(op, value, wide_type(op, s.x)) for value in (s.g, s.input(1)))
    return [
        lambda: cast_like(op, _through(op, norm, op.Mul(g, scale), centred), s.x),
        lambda: cast_like(op, s.unbroadcast(op.Mul(g, norm.unit), scale), s.input(1)),
        lambda: cast_like(op, s.unbroadcast(g, s.input(2)), s.input(2)),
    ]


@derivative("LayerNormalization", since=17, outputs=3)
def layer_norm(op: Builder, s: Site) -> Gradients:
    _, mean, inverse = s.node.outputs
    if op.attr(s.node, "stash_type") == wide_type(op, s.x):
        norm = _Standardized(op.Mul(op.Sub(widen(op, s.x), mean), inverse), inverse, _trailing_axes(op, s))
    else:  # its own statistics are too coarse
        norm = _standardize(op, s.x, _trailing_axes(op, s), op.attr(s.node, "epsilon"))
    return _through_scaled(op, s, norm, centred=True)
