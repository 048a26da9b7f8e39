"""Pieces that the differentiable formulas share.

A gradient is not built for what reaches an output only through integers or booleans, so any operator may stand there.
Where passes a zero to the side that it does not select, and zero times an infinite slope is NaN. So each side gets an
input that is harmless to it.
"""

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Builder, bodies_of, bounds, require

from .parts import axis_positions, transposed
from .registry import Outputs, drafts_for

_LONGEST_DENSE_AXIS = 8192


def indicator(op: Builder, condition: ir.Value, like: ir.Value) -> ir.Value:
    return op.Cast(condition, to=op.dtype(like))


def is_finite(op: Builder, x: ir.Value) -> ir.Value:
    return op.Less(op.Abs(x), np.inf)


def sign(op: Builder, x: ir.Value) -> ir.Value:
    """It has no gradient, and is 0 for NaN."""
    return op.Sub(indicator(op, op.Greater(x, 0), x), indicator(op, op.Less(x, 0), x))


def non_finite_part(op: Builder, x: ir.Value) -> ir.Value:
    """The infinities and NaNs of `x`, and zero elsewhere. It has no gradient."""
    finite = is_finite(op, x)
    return op.Div(op.Where(finite, 0, sign(op, x)), indicator(op, finite, x))


def identity_matrix(op: Builder, x: ir.Value, axis: int) -> ir.Value:
    """In float32, with a row for each position on the axis."""
    too_long = f"its axis has over {_LONGEST_DENSE_AXIS} elements, and a matrix product is quadratic in that"
    require(bounds(op.shape(x)[axis])[0] <= _LONGEST_DENSE_AXIS, too_long)
    places = axis_positions(op, x, axis)
    return op.Cast(op.Equal(op.Unsqueeze(places, axes=[1]), places), to=ir.DataType.FLOAT)


def times_matrix(op: Builder, x: ir.Value, axis: int, matrix: ir.Value) -> ir.Value:
    """The product along one axis."""
    if (rank := op.rank(x)) == 1:
        return op.Squeeze(op.MatMul(op.Unsqueeze(x, axes=[0]), matrix), axes=[0])
    order = list(range(rank))
    order[axis], order[-1] = order[-1], order[axis]
    return transposed(op, op.MatMul(transposed(op, x, order), matrix), order)


def lowered(node: ir.Node, op: Builder) -> Outputs:
    """The node as the other rules would write it, unless that takes a subgraph, which has no gradient."""
    outputs = op.lower(node)
    require(not any(map(bodies_of, drafts_for(node, outputs))), "it is written with a loop or a branch")
    return outputs
