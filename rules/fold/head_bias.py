"""A bias that is added after a projection was cut into heads."""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from surgery.rulekit import ROUNDING, Builder, Refusal, operator_of, require, rule

from ..common.nodes import permutation, slice_ranges
from .layers import layer_of, reads_constant, rebuild, split_constant

# For each element of a tensor, the projection's channel that it holds. Batch and sequence axes have size 1.
Channels = NDArray[Any]
_MOVERS = ("Reshape", "Slice", "Split", "Transpose")
_MOST_MOVERS = 16


@rule("head-bias-into-projection", root="Add", effect=ROUNDING, screen=reads_constant)
def head_bias_into_projection(node: ir.Node, op: Builder) -> None:
    """This constant is added to a projection after a Reshape, Transpose, Split or Slice, as DeBERTa's q_bias is.

    It moves back into the projection's own bias, with zeros for the channels that go elsewhere.
    """
    x, constant = split_constant(node, op)
    source = op.producer(x, *_MOVERS, alone=True).inputs[0]
    for _ in range(_MOST_MOVERS):
        if operator_of(mover := op.producer(source)) in _MOVERS:
            source = mover.inputs[0]
    layer = layer_of(source, op, alone=False)
    require(layer.trailing_axes == 0 and layer.output.graph is op.graph, "it follows no projection in this graph")
    require(op.fact(layer.node.inputs[1]).constant, "the projection's weights are not constant")
    movers, layout, ends = _follow(layer.output, layer.channels, op)
    require(x in layout, "the channels are mixed with another axis on the way")
    mine, bias = layout[x], op.array(constant)
    fits = bias.ndim <= mine.ndim and all(a in (1, b) for a, b in zip(bias.shape[::-1], mine.shape[::-1], strict=False))
    require(fits, "the constant varies along another axis than channels")
    ends.remove(x)
    require(not any(np.isin(layout[end], mine).any() for end in ends), "these channels are also read without the bias")
    shift = np.zeros(layer.channels)
    shift[mine] = bias
    copies = {layer.output: rebuild(layer, op, shift=shift)}
    for mover in movers:
        twin = op.copy(mover, copies[require(mover.inputs[0], "an input is left out")], *mover.inputs[1:])
        copies.update(zip(mover.outputs, twin.outputs, strict=True))
    op.replace(node.outputs[0], copies[x])
    for end in ends:
        op.replace(end, copies[end])


def _follow(start: ir.Value, count: int, op: Builder) -> tuple[list[ir.Node], dict[ir.Value, Channels], list[ir.Value]]:
    """The nodes that only move the projection's elements, where each channel goes, and the values that others read."""
    layout = {start: np.arange(count).reshape(*[1] * (op.rank(start) - 1), count)}
    ends: dict[ir.Value, None] = {}
    movers, waiting = [], [start]
    while waiting:
        value = waiting.pop()
        if value.is_graph_output():
            ends[value] = None
        for consumer, index in value.uses():
            try:
                require(index == 0 and consumer.graph is op.graph, "it is read, not moved")
                layout.update(zip(consumer.outputs, _move(consumer, layout[value], op), strict=True))
            except Refusal:
                ends[value] = None
            else:
                movers.append(consumer)
                waiting += consumer.outputs
    return movers, layout, list(ends)


def _move(node: ir.Node, channels: Channels, op: Builder) -> list[Channels]:
    require(operator_of(node) in _MOVERS, "it computes")
    before, after = op.shape(node.inputs[0]), op.shape(node.outputs[0])
    if node.op_type == "Transpose":
        return [channels.transpose(permutation(node, op))]
    if node.op_type == "Reshape":
        first = next((axis for axis, size in enumerate(channels.shape) if size > 1), channels.ndim)
        require(before[first:] == channels.shape[first:], "the channels are not the last axes")
        for split in reversed(range(len(after) + 1)):
            tail = [size for size in after[split:] if isinstance(size, int)]
            if len(tail) == len(after) - split and np.prod(tail) == channels.size:
                return [channels.reshape([1] * split + tail)]
        raise Refusal("it merges the channels with another axis")
    if node.op_type == "Split":
        axis = op.attr(node, "axis")
        require(before[axis] == channels.shape[axis], "it splits another axis than channels")
        sizes = [op.shape(output)[axis] for output in node.outputs]
        require(all(isinstance(size, int) for size in sizes), "the sizes of the parts are unknown")
        return np.split(channels, np.cumsum(np.array(sizes))[:-1], axis)
    for axis, (start, end, step) in slice_ranges(node, op).items():
        require(step == 1, "it skips elements")
        require(before[axis] == channels.shape[axis], "it cuts another axis than channels")
        channels = channels.take(np.arange(channels.shape[axis])[start:end], axis)
    return [channels]
