"""Stops the gradient where an activation is flat."""

import onnx_ir as ir

from ...engine.drafting.builder import Builder
from ...graph import operator_of
from ..site import Site
from ._precision import cast_like

_STEEP_AT_A_BOUND = {"Acos", "Acosh", "Asin", "Atanh", "Div", "Log", "Pow", "Reciprocal", "ReduceLogSum", "Sqrt"}
_HIDE_A_BOUND = {"Conv", "ConvTranspose", "Gemm", "MatMul", "Shape", "Size"}
_COMPARISONS = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}  # no gradient comes back through them


def masked(op: Builder, s: Site, passes: ir.Value) -> ir.Value:
    """On an irregular mask, onnxruntime multiplies five times as fast as it selects.

    But only selecting stops an infinite gradient, which `Sqrt(Relu(x))` has wherever x is negative.
    """
    return op.Where(passes, s.g, 0) if _meets_a_pole(s.y) else op.Mul(s.g, cast_like(op, passes, s.y))


def _meets_a_pole(value: ir.Value) -> bool:
    pending, seen = [value], set()
    while pending:
        for reader in pending.pop().consumers():
            operator = operator_of(reader)
            if operator in _STEEP_AT_A_BOUND:
                return True
            if operator not in _HIDE_A_BOUND | _COMPARISONS and reader not in seen:
                seen.add(reader)
                pending += reader.outputs
    return False
