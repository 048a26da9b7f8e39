"""Operators that choose, for each element, which input passes."""

import functools

import onnx_ir as ir

from ...engine.drafting.builder import Builder
from ...engine.rule import require
from ..table import ZERO, Gradients, Site, derivative
from ._masks import masked
from ._precision import widen


@derivative("Where", since=9)
def where(op: Builder, s: Site) -> Gradients:
    return s.elementwise(ZERO, op.Where(s.x, s.g, 0), op.Where(s.x, 0, s.g))


@derivative("Max", "Min", since=11)
def extreme(op: Builder, s: Site) -> Gradients:
    """Inputs that tie share the gradient evenly."""
    wins = [op.Equal(value, s.y) for value in s.node.inputs]
    share = op.Div(s.g, functools.reduce(op.Add, [op.cast(each, s.dtype) for each in wins]))
    return s.elementwise(*[op.Where(each, share, 0) for each in wins])


@derivative("Clip", since=11)
def clip(op: Builder, s: Site) -> Gradients:
    """At a bound the input has the gradient. If the bounds cross, the upper one is the result."""
    low, high = s.optional(1), s.optional(2)
    kept, raised, lowered = op.Equal(s.x, s.y), op.Less(s.x, s.y), op.Greater(s.x, s.y)
    if low and high and (s.wants(low) or s.wants(high)):
        crossed = op.Greater(low, high)
        ordered = op.Not(crossed)
        kept, raised, lowered = op.And(kept, ordered), op.And(raised, ordered), op.Or(lowered, crossed)
    return s.elementwise(*[masked(op, s, mask) for mask in (kept, raised, lowered)])


@derivative("Dropout", since=7, outputs=2)
def dropout(op: Builder, s: Site) -> Gradients:
    mode = s.optional(2)
    is_fixed = mode is None or op.fact(mode).constant is not None
    if is_fixed and not (mode and op.array(mode).item()):
        return s.g
    scale = _dropout_scale(op, s)
    if not is_fixed:
        scale = op.Where(mode, scale, 1)
    return op.Mul(op.Mul(s.g, op.cast(s.node.outputs[1], s.dtype)), scale)


def _dropout_scale(op: Builder, s: Site) -> ir.Value:
    ratio = s.optional(1)
    if ratio is None or op.fact(ratio).constant is not None:
        dropped = op.array(ratio).item() if ratio else 0.5
        require(dropped < 1, "its ratio is not below 1")
        return op.constant(1 / (1 - dropped), like=s.x)
    return op.cast(op.Reciprocal(op.Sub(1, widen(op, ratio))), s.dtype)
