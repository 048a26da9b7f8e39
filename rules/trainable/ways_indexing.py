"""Operators that move elements, in forms that onnxruntime-training differentiates."""

import onnx_ir as ir

from surgery.rulekit import Builder, require

from ..common.nodes import operand, optional
from ..legalize.decompose_parts import Outputs, Way, filled, length, merge_axes, over, split_axis
from ..placement.ways_layers import piece_of_split
from .ways_parts import axis_positions, indicator, moved


def _by_positions(node: ir.Node, op: Builder) -> Outputs:
    return moved(op, operand(node), lambda places: op.copy(node, places, *node.inputs[1:]).outputs[0])


def _depth_to_space(node: ir.Node, op: Builder) -> Outputs:
    x, block = operand(node), op.attr(node, "blocksize")
    require(0 < block < 2**31, "its blocksize is impossible")
    if op.attr(node, "mode") == "CRD":
        channels = over(op, length(op, x, 1), block * block)
        parts, order = split_axis(op, split_axis(op, x, 1, channels), 2, block), [0, 1, 4, 2, 5, 3]
    else:
        parts, order = split_axis(op, split_axis(op, x, 1, block), 2, block), [0, 3, 4, 1, 5, 2]
    return merge_axes(op, merge_axes(op, op.Transpose(parts, perm=order), 4), 2)


def _space_to_depth(node: ir.Node, op: Builder) -> Outputs:
    x, block = operand(node), op.attr(node, "blocksize")
    require(block > 0, "its blocksize is not positive")
    for axis in (3, 2):
        x = split_axis(op, x, axis, over(op, length(op, x, axis), block))
    return merge_axes(op, merge_axes(op, op.Transpose(x, perm=[0, 3, 5, 1, 2, 4]), 1), 1)


def slice_by_gather(node: ir.Node, op: Builder) -> Outputs:
    y, settings = operand(node), [operand(node, 1), operand(node, 2), optional(node, 4)]
    count = op.shape(settings[0])[0]
    axes = op.attr(node, "axes") or range(count if isinstance(count, int) else 0)
    for slot, axis in enumerate(require(axes, "its axes are unknown")):
        start, end, step = (each and op.Gather(each, [slot]) for each in settings)
        y = op.Gather(y, op.Slice(axis_positions(op, y, axis), start, end, [0], step), axis=axis)
    return y


def _pad_slots(node: ir.Node, op: Builder) -> list[int]:
    """The axes that `pads` speaks of."""
    rank = op.rank(operand(node))
    return [axis % rank for axis in op.attr(node, "axes") or range(rank)]


def pad_by_gather(node: ir.Node, op: Builder) -> Outputs:
    y, pads, axes = operand(node), operand(node, 1), _pad_slots(node, op)
    known = op.fact(pads).items
    for slot, axis in enumerate(axes):
        if known is None or known[slot :: len(axes)] != (0, 0):
            places = op.copy(node, axis_positions(op, y, axis), op.Gather(pads, [slot, slot + len(axes)]))
            y = op.Gather(y, places.outputs[0], axis=axis)
    return y


def pad_every_axis(node: ir.Node, op: Builder) -> Outputs:
    x, axes = operand(node), _pad_slots(node, op)
    places = [*axes, *(axis + op.rank(x) for axis in axes)]
    pads = op.ScatterElements(op.constant([0] * 2 * op.rank(x)), op.constant(places), operand(node, 1))
    return op.copy(node, x, pads, *filter(None, [optional(node, 2)])).outputs


def pad_by_selection(node: ir.Node, op: Builder) -> Outputs:
    x, pads = operand(node), operand(node, 1)
    inside = op.Pad(filled(op, op.Shape(x), 1, x), pads)
    return op.Where(op.Equal(inside, 1), op.Pad(x, pads), op.Reshape(operand(node, 2), []))


def scatter_into_zeros(node: ir.Node, op: Builder) -> Outputs:
    """The builder is right about the updates of a sum. Where a maximum ties, the winners share the gradient evenly."""
    data, indices, updates = (operand(node, index) for index in range(3))
    reduction, zeros = op.attr(node, "reduction"), filled(op, op.Shape(data), 0, data)

    def summed(own: ir.Value, terms: ir.Value) -> ir.Value:
        return op.Add(own, op.copy(node, zeros, indices, terms, reduction="add").outputs[0])

    def picked(values: ir.Value) -> ir.Value:
        if node.op_type == "ScatterND":
            return op.GatherND(values, indices)
        return op.GatherElements(values, indices, axis=op.attr(node, "axis"))

    if reduction == "add":
        return summed(data, updates)
    require(reduction in ("max", "min"), f"its reduction is {reduction}")
    y = op.copy(node, *node.inputs).outputs[0]
    stays, wins = op.Equal(y, data), op.Equal(picked(y), updates)
    count = summed(indicator(op, stays, data), indicator(op, wins, data))
    return summed(op.Div(op.Where(stays, data, 0), count), op.Div(op.Where(wins, updates, 0), picked(count)))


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


def max_pool_by_gather(node: ir.Node, op: Builder) -> Outputs:
    """The pool only finds the places. Its own indices, if they are used, stay in their order."""
    x = operand(node)
    places = op.with_outputs(op.copy(node, x, storage_order=None), 2).outputs[1]
    given = op.with_outputs(op.copy(node, x), 2).outputs[1] if op.attr(node, "storage_order") else places
    return [op.Gather(op.Reshape(x, [-1]), places), given][: len(node.outputs)]


INDEXING: dict[str, Way] = {
    "Compress": _by_positions,
    "DepthToSpace": _depth_to_space,
    "ReverseSequence": _by_positions,
    "SpaceToDepth": _space_to_depth,
}
