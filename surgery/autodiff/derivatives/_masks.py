"""Stops the gradient where an activation is flat."""

import onnx_ir as ir

from ...engine.drafting.builder import Builder
from ...graph import downstream, operator_of, traits
from ..table import Site

_STEEP_AT_A_BOUND = {"Acos", "Acosh", "Asin", "Atanh", "Div", "Log", "Pow", "Reciprocal", "ReduceLogSum", "Sqrt"}
# No gradient comes back through the last two kinds. An Einsum may only move its input, and so hide nothing.
_HIDE_A_BOUND = (traits.PRODUCTS - {"Einsum"}) | traits.MEASURES | traits.COMPARISONS


def masked(op: Builder, s: Site, passes: ir.Value) -> ir.Value:
    """On an irregular mask, onnxruntime multiplies five times as fast as it selects.

    But only selecting stops an infinite gradient, which `Sqrt(Relu(x))` has wherever x is negative.
    """
    return op.Where(passes, s.g, 0) if _meets_a_pole(s.y) else op.Mul(s.g, op.cast(passes, s.dtype))


def _meets_a_pole(value: ir.Value) -> bool:
    consumers = downstream([value], through=lambda node: operator_of(node) not in _HIDE_A_BOUND)
    return any(operator_of(node) in _STEEP_AT_A_BOUND for node in consumers)
