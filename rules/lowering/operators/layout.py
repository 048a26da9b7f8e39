"""Operators that rearrange, slice or pad a tensor."""

import onnx_ir as ir

from surgery.rulekit import EXACT, Builder, require

from ...common.nodes import operand, optional
from ..functions import reshaped_like
from ..parts import WORD, axis_positions, filled_like, int64_input, merge_axes, split_axis, split_off, words_of
from ..registry import CUDA, GRADIENT, Outputs, decomposition


@decomposition("Compress", "ReverseSequence", effect=EXACT, serves=GRADIENT)
def _by_positions(node: ir.Node, op: Builder) -> Outputs:
    """These only copy elements. The node does that to their positions, and a Gather follows."""
    x = operand(node)
    flat, positions = op.Reshape(x, [-1]), reshaped_like(op, op.Range(0, op.Size(x), 1), x)
    return op.Gather(flat, op.copy(node, positions, *node.inputs[1:]).outputs[0])


@decomposition("DepthToSpace", effect=EXACT, serves=GRADIENT)
def _depth_to_space(node: ir.Node, op: Builder) -> Outputs:
    x, block = operand(node), op.attr(node, "blocksize")
    require(0 < block < 2**31, "its blocksize is impossible")
    if op.attr(node, "mode") == "CRD":
        parts, order = split_off(op, split_off(op, x, 1, block), 1, block), [0, 1, 4, 2, 5, 3]
    else:
        parts, order = split_axis(op, split_axis(op, x, 1, block), 2, block), [0, 3, 4, 1, 5, 2]
    return merge_axes(op, merge_axes(op, op.Transpose(parts, perm=order), 4), 2)


@decomposition("SpaceToDepth", effect=EXACT, serves=GRADIENT)
def _space_to_depth(node: ir.Node, op: Builder) -> Outputs:
    x, block = operand(node), op.attr(node, "blocksize")
    require(block > 0, "its blocksize is not positive")
    require(op.attr(node, "mode", "DCR") == "DCR", "its mode is not DCR")
    for axis in (3, 2):
        x = split_off(op, x, axis, block)
    return merge_axes(op, merge_axes(op, op.Transpose(x, perm=[0, 3, 5, 1, 2, 4]), 1), 1)


def slice_by_gather(node: ir.Node, op: Builder) -> Outputs:
    y, settings = operand(node), [operand(node, 1), operand(node, 2), optional(node, 4)]
    count = op.shape(settings[0])[0]
    axes = op.attr(node, "axes") or range(count if isinstance(count, int) else 0)
    for slot, axis in enumerate(require(axes, "its axes are unknown")):
        start, end, step = (each and op.Gather(each, [slot]) for each in settings)
        y = op.Gather(y, op.Slice(axis_positions(op, y, axis), start, end, [0], step), axis=axis)
    return y


@decomposition("Pad", effect=EXACT, serves=CUDA)
def _int64_pad(node: ir.Node, op: Builder) -> Outputs:
    """The upper and the lower 32 bits are padded apart, as float64 holds each."""
    x, fill = int64_input(node, op), optional(node, 2)
    high, low = words_of(op, x)
    high_fill, low_fill = divmod(op.array(fill).item() if fill else 0, WORD)

    def padded(half: ir.Value, number: int) -> ir.Value:
        inputs = half, node.inputs[1], op.constant(number, dtype=ir.DataType.DOUBLE)
        return op.cast(op.copy(node, *inputs, *node.inputs[3:]).outputs[0], ir.DataType.INT64)

    return op.Add(op.Mul(padded(high, high_fill), WORD), padded(low, low_fill))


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
    inside = op.Pad(filled_like(op, x, 1), pads)
    return op.Where(op.Equal(inside, 1), op.Pad(x, pads), op.Reshape(operand(node, 2), []))
