"""Operators that select and place elements, or the tensors of a sequence."""

import numpy as np
import onnx_ir as ir

from surgery.rulekit import EXACT, ROUNDING, Builder, require

from ...common.nodes import operand, optional
from ..functions import reshaped_like
from ..gradient_parts import indicator
from ..parts import axis_positions, filled, filled_like, fixed_size, merge_run, picked, unsqueezed, widened
from ..registry import CUDA, TYPE, Outputs, decomposition


@decomposition("Trilu", effect=EXACT)
def _trilu(node: ir.Node, op: Builder) -> Outputs:
    x, k = operand(node), optional(node, 1) or 0
    require(op.dtype(x) != ir.DataType.STRING, "strings have no zero")
    rows = op.Unsqueeze(axis_positions(op, x, -2), axes=[1])
    diagonal = op.Sub(axis_positions(op, x, -1), rows)
    dropped = op.Less(diagonal, k) if op.attr(node, "upper", 1) else op.Greater(diagonal, k)
    # A product with the mask would keep NaN, and make it of infinity.
    return op.And(op.Not(dropped), x) if op.dtype(x) == ir.DataType.BOOL else op.Where(dropped, 0, x)


@decomposition("NonZero", effect=EXACT, serves=(TYPE, CUDA))
def _nonzero(node: ir.Node, op: Builder) -> ir.Value:
    require(op.dtype(node.inputs[0]) not in (ir.DataType.BOOL, ir.DataType.STRING), "its input is not a number")
    return op.NonZero(op.Cast(node.inputs[0], to=ir.DataType.BOOL))


@decomposition("TensorScatter", effect=EXACT)
def _tensor_scatter(node: ir.Node, op: Builder) -> Outputs:
    cache, update, starts = operand(node), operand(node, 1), optional(node, 2)
    rank = op.rank(cache)
    axis = op.attr(node, "axis") % rank
    places = unsqueezed(op, axis_positions(op, update, axis), range(1, rank - axis))
    if starts:
        places = op.Add(unsqueezed(op, starts, range(1, rank)), places)
    if op.attr(node, "mode") == "circular":
        places = op.Mod(places, op.dims(op.dim(cache, axis)))
    return op.ScatterElements(cache, op.Expand(places, op.Shape(update)), update, axis=axis)


@decomposition("ScatterElements", "ScatterND", effect=ROUNDING)
def _scatter_mean(node: ir.Node, op: Builder) -> Outputs:
    """Each term is divided before they are summed, because the sum can overflow where the mean does not."""
    require(op.attr(node, "reduction") == "mean", "it has no simpler form")
    dtype, indices = op.dtype(operand(node)), op.cast(operand(node, 1), ir.DataType.INT64)
    require(dtype.is_floating_point() or dtype.is_integer(), "it averages what are not numbers")
    require(dtype != ir.DataType.UINT64, "the sums need a signed type that holds UINT64")
    data, updates = (
        op.cast(each, ir.DataType.INT64) if dtype.is_integer() else widened(op, each)
        for each in (operand(node), operand(node, 2))
    )

    def summed(base: ir.Value, terms: ir.Value) -> ir.Value:
        return op.copy(node, base, indices, terms, reduction="add").outputs[0]

    counts = summed(filled_like(op, data, 1), filled(op, op.Shape(updates), 1, data))
    update_counts = _gathered(node, op, counts, indices)
    data_share, update_share = op.Div(data, counts), op.Div(updates, update_counts)
    mean = summed(data_share, update_share)
    if dtype.is_integer():  # add what the divisions left over, rounded down
        left = summed(op.Sub(data, op.Mul(data_share, counts)), op.Sub(updates, op.Mul(update_share, update_counts)))
        mean = op.Add(mean, op.Div(op.Sub(left, op.Mod(left, counts)), counts))
    return op.cast(mean, dtype)


def scatter_into_zeros(node: ir.Node, op: Builder) -> Outputs:
    """The builder is right about the updates of a sum. Where a maximum ties, the winners share the gradient evenly."""
    data, indices, updates = (operand(node, index) for index in range(3))
    reduction, zeros = op.attr(node, "reduction"), filled_like(op, data, 0)

    def summed(own: ir.Value, terms: ir.Value) -> ir.Value:
        return op.Add(own, op.copy(node, zeros, indices, terms, reduction="add").outputs[0])

    if reduction == "add":
        return summed(data, updates)
    require(reduction in ("max", "min"), f"its reduction is {reduction}")
    y = op.copy(node, *node.inputs).outputs[0]
    stays, wins = op.Equal(y, data), op.Equal(_gathered(node, op, y, indices), updates)
    count = summed(indicator(op, stays, data), indicator(op, wins, data))
    rivals = _gathered(node, op, count, indices)
    return summed(op.Div(op.Where(stays, data, 0), count), op.Div(op.Where(wins, updates, 0), rivals))


def _gathered(scatter: ir.Node, op: Builder, values: ir.Value, indices: ir.Value) -> ir.Value:
    """The element at the place of each update."""
    if scatter.op_type == "ScatterND":
        return op.GatherND(values, indices)
    return op.GatherElements(values, indices, axis=op.attr(scatter, "axis"))


def around_sequence(node: ir.Node, op: Builder) -> Outputs:
    if node.op_type == "ConcatFromSequence":
        parts, axis = op.producer(operand(node), "SequenceConstruct").inputs, op.attr(node, "axis")
        return op.Concat(*(op.Unsqueeze(x, axes=[axis]) if op.attr(node, "new_axis") else x for x in parts), axis=axis)
    source = op.producer(operand(node), "SequenceConstruct", "SplitToSequence")
    position = op.array(operand(node, 1)).item()
    if source.op_type == "SplitToSequence":
        return piece_of_split(source, position, op)
    require(-len(source.inputs) <= position < len(source.inputs), "its position is out of range")
    return [source.inputs[position]]


def piece_of_split(split: ir.Node, position: int, op: Builder) -> ir.Value:
    x, lengths, axis = operand(split), optional(split, 1), op.attr(split, "axis")
    if lengths is None:
        return op.Gather(x, op.constant([position] if op.attr(split, "keepdims") else position), axis=axis)
    require(position >= 0 or op.rank(lengths), "it counts from the end of a sequence whose length may vary")
    if op.fact(lengths).constant is not None:
        sizes = op.array(lengths) if op.rank(lengths) else np.full(position + 1, op.array(lengths), np.int64)
        first = int(sizes[:position].sum())
        return op.Slice(x, starts=[first], ends=[first + int(sizes[position])], axes=[axis])
    lengths = op.cast(lengths, ir.DataType.INT64)
    if op.rank(lengths):
        # On the GPU, ReduceSum may round integers, and fail where there are none.
        size, start = (
            op.Gather(each, [position]) for each in (lengths, op.CumSum(lengths, op.constant(0), exclusive=1))
        )
    else:
        size = op.Unsqueeze(lengths, axes=[0])
        start = op.Mul(size, position)
    return op.Slice(x, start, op.Add(start, size), [axis])


def _flat_places(op: Builder, data: ir.Value, indices: ir.Value, batch_axes: int) -> tuple[ir.Value, ir.Value]:
    """The data with the batch axes and the indexed axes as one, and the place on it of each tuple of indices."""
    count, last = fixed_size(op, indices, -1), op.rank(indices) - 1
    require(0 < count <= op.rank(data) - batch_axes, "its indices name no axis, or too many")
    indices = op.cast(indices, ir.DataType.INT64)
    columns = [unsqueezed(op, axis_positions(op, data, axis), range(1, last - axis)) for axis in range(batch_axes)]
    columns += [picked(op, indices, last, column) for column in range(count)]
    places = None
    for axis, column in enumerate(columns):
        size = op.scalar(op.dim(data, axis))
        if axis >= batch_axes:
            column = op.Where(op.Less(column, 0), op.Add(column, size), column)
        places = op.Add(op.Mul(places, size), column) if places else column
    assert places is not None
    return merge_run(op, data, 0, len(columns)), places


@decomposition("GatherND", effect=EXACT)
def _gather_nd(node: ir.Node, op: Builder) -> Outputs:
    return op.Gather(*_flat_places(op, operand(node), operand(node, 1), op.attr(node, "batch_dims", 0)), axis=0)


@decomposition("ScatterND", effect=EXACT)
def _scatter_nd(node: ir.Node, op: Builder) -> Outputs:
    reduction, updates = op.attr(node, "reduction", "none"), operand(node, 2)
    require(reduction in ("none", "add", "mul", "min", "max"), f"its reduction is {reduction}")
    rows, places = _flat_places(op, operand(node), operand(node, 1), 0)
    count = op.rank(places)
    updates = merge_run(op, updates, 0, count) if count else op.Unsqueeze(updates, axes=[0])
    places = op.Expand(op.Reshape(places, [-1, *[1] * (op.rank(rows) - 1)]), op.Shape(updates))
    settings = {} if reduction == "none" else {"reduction": reduction}
    return reshaped_like(op, op.ScatterElements(rows, places, updates, axis=0, **settings), operand(node))
