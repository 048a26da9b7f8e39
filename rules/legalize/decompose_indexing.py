"""Operators that select and place elements."""

import onnx_ir as ir

from surgery.rulekit import Builder, require

from ..common.nodes import operand, optional
from .decompose_parts import Outputs, cast, filled, length, positions, unsqueezed, vector, widened


def trilu(node: ir.Node, op: Builder) -> Outputs:
    x, k = operand(node), optional(node, 1) or 0
    require(op.dtype(x) != ir.DataType.STRING, "strings have no zero")
    rows = op.Unsqueeze(positions(op, length(op, x, -2)), axes=[1])
    diagonal = op.Sub(positions(op, length(op, x, -1)), rows)
    dropped = op.Less(diagonal, k) if op.attr(node, "upper", 1) else op.Greater(diagonal, k)
    # A product with the mask would keep NaN, and make it of infinity.
    return op.And(op.Not(dropped), x) if op.dtype(x) == ir.DataType.BOOL else op.Where(dropped, 0, x)


def tensor_scatter(node: ir.Node, op: Builder) -> Outputs:
    cache, update, starts = operand(node), operand(node, 1), optional(node, 2)
    rank = op.rank(cache)
    axis = op.attr(node, "axis") % rank
    places = unsqueezed(op, positions(op, length(op, update, axis)), range(1, rank - axis))
    if starts:
        places = op.Add(unsqueezed(op, starts, range(1, rank)), places)
    if op.attr(node, "mode") == "circular":
        places = op.Mod(places, vector(op, length(op, cache, axis)))
    return op.ScatterElements(cache, op.Expand(places, op.Shape(update)), update, axis=axis)


def scatter_mean(node: ir.Node, op: Builder) -> Outputs:
    """Each term is divided before they are summed, because the sum can overflow where the mean does not."""
    require(op.attr(node, "reduction") == "mean", "it has no simpler form")
    dtype, indices = op.dtype(operand(node)), cast(op, operand(node, 1), ir.DataType.INT64)
    require(dtype.is_floating_point() or dtype.is_integer(), "it averages what are not numbers")
    require(dtype != ir.DataType.UINT64, "the sums need a signed type that holds UINT64")
    data, updates = (
        cast(op, each, ir.DataType.INT64) if dtype.is_integer() else widened(op, each)
        for each in (operand(node), operand(node, 2))
    )

    def summed(base: ir.Value, terms: ir.Value) -> ir.Value:
        return op.copy(node, base, indices, terms, reduction="add").outputs[0]

    counts = summed(filled(op, op.Shape(data), 1, data), filled(op, op.Shape(updates), 1, data))
    if node.op_type == "ScatterND":
        update_counts = op.GatherND(counts, indices)
    else:
        update_counts = op.GatherElements(counts, indices, axis=op.attr(node, "axis"))
    data_share, update_share = op.Div(data, counts), op.Div(updates, update_counts)
    mean = summed(data_share, update_share)
    if dtype.is_integer():  # add what the divisions left over, rounded down
        left = summed(op.Sub(data, op.Mul(data_share, counts)), op.Sub(updates, op.Mul(update_share, update_counts)))
        mean = op.Add(mean, op.Div(op.Sub(left, op.Mod(left, counts)), counts))
    return cast(op, mean, dtype)
