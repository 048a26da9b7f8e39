"""Reductions and running sums. Each formula does what it can on the reduced tensor, before that is stretched."""

import math

import onnx_ir as ir

from ...engine.drafting.builder import Builder
from ..shapes import shape_of
from ..table import Gradients, Site, derivative
from ._precision import wide_type, widen


def _axes(op: Builder, s: Site) -> list[int] | ir.Value | None:
    """A value if they are given at run time, and `None` if there are none."""
    given = op.input(s.node, "axes")
    if given is not None and op.fact(given).constant is None:
        return given
    return op.attr(s.node, "axes") or None


def _kept(op: Builder, s: Site, reduced: ir.Value) -> ir.Value:
    """A value in the output's shape, made to broadcast against the input."""
    axes = _axes(op, s)
    return reduced if axes is None or op.attr(s.node, "keepdims") else op.Unsqueeze(reduced, axes=axes)


def _stretched(op: Builder, s: Site, reduced: ir.Value) -> ir.Value:
    return op.Expand(_kept(op, s, reduced), shape_of(op, s.x))


def _reduced_again(op: Builder, s: Site, operator: str, value: ir.Value) -> ir.Value:
    """Another reduction over the same axes, which are kept."""
    skips = op.attr(s.node, "noop_with_empty_axes") or None
    if (axes := _axes(op, s)) is None and skips:  # onnxruntime 1.23 would fail on it
        return value
    return op.node(operator, value, axes=axes, keepdims=1, noop_with_empty_axes=skips).outputs[0]


@derivative("ReduceSum", since=8)
def reduce_sum(op: Builder, s: Site) -> Gradients:
    return _stretched(op, s, s.g)


@derivative("ReduceMean", since=8)
def reduce_mean(op: Builder, s: Site) -> Gradients:
    return _stretched(op, s, op.cast(op.Div(widen(op, s.g), _count(op, s)), s.dtype))


def _count(op: Builder, s: Site) -> int | ir.Value:
    """How many elements go into each result."""
    axes, shape = _axes(op, s), op.fact(s.x).shape
    if isinstance(axes, list) and shape is not None:
        numbers = [size for axis in axes if isinstance(size := shape[axis], int)]
        if len(numbers) == len(axes):
            return math.prod(numbers)
    return op.Div(*(op.cast(op.Size(value), wide_type(op, s.x)) for value in (s.x, s.y)))


@derivative("ReduceSumSquare", since=7)
def reduce_sum_square(op: Builder, s: Site) -> Gradients:
    return op.Mul(s.x, _kept(op, s, op.Add(s.g, s.g)))


@derivative("ReduceL1", since=9)
def reduce_l1(op: Builder, s: Site) -> Gradients:
    return op.Mul(op.Sign(s.x), _kept(op, s, s.g))


@derivative("ReduceL2", since=11)
def reduce_l2(op: Builder, s: Site) -> Gradients:
    ratio = op.Where(op.Equal(s.y, 0), 0, op.Div(widen(op, s.g), widen(op, s.y)))
    return op.cast(op.Mul(widen(op, s.x), _kept(op, s, ratio)), s.dtype)


@derivative("ReduceLogSum", since=8)
def reduce_log_sum(op: Builder, s: Site) -> Gradients:
    ratio = op.Div(widen(op, _kept(op, s, s.g)), _reduced_again(op, s, "ReduceSum", widen(op, s.x)))
    return op.Expand(op.cast(ratio, s.dtype), shape_of(op, s.x))


@derivative("ReduceLogSumExp", since=7)
def reduce_log_sum_exp(op: Builder, s: Site) -> Gradients:
    return op.Mul(op.Exp(op.Sub(s.x, _kept(op, s, s.y))), _kept(op, s, s.g))


@derivative("ReduceMax", "ReduceMin", since=11)
def reduce_extreme(op: Builder, s: Site) -> Gradients:
    """Elements that tie share the gradient evenly."""
    wins = op.cast(op.Equal(s.x, _kept(op, s, s.y)), wide_type(op, s.x))
    share = op.Div(widen(op, _kept(op, s, s.g)), _reduced_again(op, s, "ReduceSum", wins))
    return op.cast(op.Mul(wins, share), s.dtype)


@derivative("ReduceProd", since=11)
def reduce_product(op: Builder, s: Site) -> Gradients:
    """The product of the other elements. Zeros are counted apart, since they cannot be divided out."""
    zeros = op.cast(op.Equal(s.x, 0), wide_type(op, s.x))
    factors = op.Add(widen(op, s.x), zeros)
    scaled = op.Mul(widen(op, _kept(op, s, s.g)), _reduced_again(op, s, "ReduceProd", factors))
    no_other_zero = op.Equal(_reduced_again(op, s, "ReduceSum", zeros), zeros)
    return op.cast(op.Where(no_other_zero, op.Div(scaled, factors), 0), s.dtype)


@derivative("CumSum", since=11)
def cumulative_sum(op: Builder, s: Site) -> Gradients:
    return op.copy(s.node, s.g, s.input(1), reverse=int(not op.attr(s.node, "reverse"))).outputs[0]
