"""Operators that rearrange, slice or pad a tensor."""

import numpy as np
import onnx_ir as ir

from surgery.rulekit import EXACT, Builder, require

from ...common.nodes import operand, optional
from ..functions import reshaped, reshaped_like
from ..parts import (
    WORD,
    DimLike,
    axis_positions,
    filled_like,
    fixed_size,
    int64_input,
    merge_axes,
    sizes_of,
    split_axis,
    split_off,
    unsqueezed,
    words_of,
)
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


@decomposition("Pad", effect=EXACT)
def _pad_by_places(node: ir.Node, op: Builder) -> Outputs:
    """Negative pads crop first, so what they remove is neither wrapped nor reflected."""
    require(op.opset_of(node) >= 11, "it is older than opset 11")
    y, axes, mode = operand(node), _pad_slots(node, op), op.attr(node, "mode")
    require(mode in ("constant", "edge", "reflect", "wrap"), f"its mode is {mode}")
    require(op.dtype(y) != ir.DataType.STRING, "it pads strings")
    for slot, axis in enumerate(axes):
        before, after = op.entry(operand(node, 1), slot), op.entry(operand(node, 1), slot + len(axes))
        if isinstance(before, int) and isinstance(after, int) and before == after == 0:
            continue
        size, first = op.dim(y, axis), op.max_dim(0 - before, 0)
        kept = size - first - op.max_dim(0 - after, 0)
        places = op.Sub(op.arange(size + before + after), op.max_dim(before, 0))
        if mode == "constant":  # the constant goes after the last element
            fill = op.Reshape(given, shape=[]) if (given := optional(node, 2)) else op.constant(0, like=y)
            shape = op.dims(*(1 if each == axis else op.dim(y, each) for each in range(op.rank(y))))
            y = op.Concat(y, op.Expand(fill, shape), axis=axis)
            places = op.Where(op.And(op.Greater(places, -1), op.Less(places, kept)), places, op.dims(size - first))
        else:
            places = _folded(op, places, kept, mode)
        y = op.Gather(y, op.Add(places, first), axis=axis)
    return y


def _folded(op: Builder, places: ir.Value, size: DimLike, mode: str) -> ir.Value:
    """The place on the axis that stands for each place, which may lie beyond it."""
    if mode == "edge":
        return op.Where(op.Less(places, 0), 0, op.Where(op.Less(places, size), places, op.dims(size - 1)))
    period = op.max_dim(size if mode == "wrap" else size * 2 - 2, 1)
    phases = op.Mod(places, period)
    return phases if mode == "wrap" else op.Where(op.Less(phases, size), phases, op.Sub(period, phases))


@decomposition("ReverseSequence", effect=EXACT)
def _reverse_sequence(node: ir.Node, op: Builder) -> Outputs:
    x, time = operand(node), op.attr(node, "time_axis")
    require({time, op.attr(node, "batch_axis")} == {0, 1}, "its axes are not the first two")
    steps, lengths = (
        op.Unsqueeze(axis_positions(op, x, time), axes=[1 - time]),
        op.Unsqueeze(operand(node, 1), axes=[time]),
    )
    sources = op.Where(op.Less(steps, lengths), op.Sub(op.Sub(lengths, 1), steps), steps)
    return op.GatherElements(x, op.Expand(unsqueezed(op, sources, range(2, op.rank(x))), op.Shape(x)), axis=time)


def run_time_axes(node: ir.Node, op: Builder) -> tuple[ir.Value, int]:
    """The node's second input, and its length."""
    axes = require(optional(node, 1), "it has no input of axes")
    require(op.fact(axes).constant is None, "its axes are constant")
    return axes, require(fixed_size(op, axes, 0) if op.rank(axes) else 1, "its list of axes is empty")


def marked_axes(op: Builder, axes: ir.Value, rank: int) -> ir.Value:
    """For each axis, 1 if it is listed and else 0."""
    listed = op.Reshape(op.Where(op.Less(axes, 0), op.Add(axes, rank), axes), [-1, 1])
    return op.ReduceMax(op.cast(op.Equal(listed, np.arange(rank)), ir.DataType.INT32), axes=[0], keepdims=0)


def _unmarked_so_far(op: Builder, marks: ir.Value) -> ir.Value:
    return op.CumSum(op.Sub(1, marks), op.constant(0))


def without_axes(op: Builder, x: ir.Value, marks: ir.Value, count: int) -> ir.Value:
    """Without the `count` marked axes, which have the size 1."""
    slots = np.arange(1, op.rank(x) - count + 1, dtype=np.int32)[:, None]
    if not slots.size:
        return op.Reshape(x, shape=[])
    passed = op.cast(op.Less(_unmarked_so_far(op, marks), slots), ir.DataType.INT32)
    return reshaped(op, x, op.Gather(op.Shape(x), op.ReduceSum(passed, axes=[1], keepdims=0)))


@decomposition("Squeeze", effect=EXACT)
def _squeeze(node: ir.Node, op: Builder) -> Outputs:
    x, (axes, count) = operand(node), run_time_axes(node, op)
    return without_axes(op, x, marked_axes(op, axes, op.rank(x)), count)


@decomposition("Unsqueeze", effect=EXACT)
def _unsqueeze(node: ir.Node, op: Builder) -> Outputs:
    x, (axes, count) = operand(node), run_time_axes(node, op)
    marks = marked_axes(op, axes, op.rank(x) + count)
    sources = op.Mul(_unmarked_so_far(op, marks), op.Sub(1, marks))
    return reshaped(op, x, op.Gather(op.dims(1, *sizes_of(op, x)), sources))
