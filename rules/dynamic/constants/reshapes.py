"""Reshape targets and squeezed axes that hold traced sizes."""

from collections.abc import Sequence

import onnx_ir as ir

from surgery.rulekit import Builder, Size, axes_in, exact_quotient, product, require

from ..analysis.afterwards import is_fixed_by_weights, is_undone, reshapes_after
from ..analysis.conditions import Condition, is_open_to_any_size, require_unguarded, reshape_condition, target_of
from ..analysis.layouts import layout
from ..analysis.readings import choose, read_target
from ..analysis.traced_dims import Shape, TracedDims, is_from_the_trace
from ..declaration import dynamic_rule


@dynamic_rule("baked-reshape", root="Reshape")
def baked_reshape(node: ir.Node, op: Builder) -> ir.Value:
    """This Reshape's target holds the traced size of a dynamic axis.

    Each dynamic size goes to the entry that covers the same stretch of memory, also where it is merged with heads or
    split into windows. Where several entries fit, as they may for a size of 1, that is a guess.
    """
    require_unguarded(node, op)
    require(op.traced or not is_open_to_any_size(node, op), "its target follows the input's sizes")
    x, dims = node.inputs[0], TracedDims(op)
    source = dims.shape(x)
    require(any(map(axes_in, source)), "its input has no dynamic axis")
    target = target_of(node, dims)
    if condition := reshape_condition(source, target, dims):
        op.found(f"This Reshape turns {dims.listed(source)} into {dims.listed(target)}, {condition.in_words(dims)}.")
        condition.require_traced(dims)
    else:
        is_open = -1 in target or product(source) != product(target)
        require(is_open and op.traced and is_from_the_trace(node), "its target follows the input's sizes")
    readings = read_target(layout(source, x, dims), target, dims, _makes_windows(node, source, target))
    reading = choose(source, target, _not_ruled_out(readings, node, dims), dims)
    require(reading != target, "its target follows the input's sizes")
    op.found(f"This Reshape's target is {dims.listed(target)}, and should be {dims.listed(reading)}.")
    return reshaped(x, reading, dims)


def _not_ruled_out(readings: list[Shape], node: ir.Node, dims: TracedDims) -> list[Shape]:
    for axis in range(len(readings[0])):
        fixed = [reading for reading in readings if isinstance(reading[axis], int)]
        if 0 < len(fixed) < len(readings) and is_fixed_by_weights(node.outputs[0], axis, dims.op):
            readings = fixed
    return readings[:1] if readings[1:] and is_undone(node, dims) else readings


def _makes_windows(node: ir.Node, source: Shape, target: Shape) -> bool:
    """Both axes of an image are split and then regrouped, even if there is just one window."""
    consumers = node.outputs[0].consumers()
    return len(target) == len(source) + 2 > 5 and all(consumer.op_type == "Transpose" for consumer in consumers)


def reshaped(x: ir.Value | None, target: Sequence[Size], dims: TracedDims) -> ir.Value:
    """Draft a Reshape, with a constant target where 0 and -1 can say it."""
    op, source = dims.op, dims.shape(x)
    entries = [
        size if isinstance(size, int) else 0 if size in source[axis : axis + 1] else -1
        for axis, size in enumerate(target)
    ]
    is_whole = exact_quotient(product(source), product(size for size in target if size != -1)) is not None
    if entries.count(-1) <= 1 and is_whole:
        return op.Reshape(x, shape=entries)
    # With `allowzero` the facts need not allow for an entry that is 0 and so copies another size.
    return op.Reshape(x, shape=dims.vector(target), allowzero=1 if op.opset >= 14 and -1 not in target else None)


@dynamic_rule("baked-squeeze", root="Squeeze")
def baked_squeeze(node: ir.Node, op: Builder) -> ir.Value | None:
    """This Squeeze removes a dynamic axis that was traced at size 1.

    The axis is kept if a Reshape follows before anything depends on the shape. Otherwise there is no repair, since the
    rest of the graph was recorded without the axis: export at a larger size.
    """
    require(op.traced and node.graph is op.model.graph, "no axis was freed, or a condition may guard it")
    dims = TracedDims(op)
    shape = dims.shape(node.inputs[0])
    axes = op.attr(node, "axes") or range(len(shape))
    lost = [shape[axis] for axis in axes if dims.was(shape[axis], 1)]
    require(lost, "it removes only fixed axes")
    op.found(f"This Squeeze removes an axis, {Condition(lost[0], 1).in_words(dims)}.")
    require(reshapes_after(node, op), "the rest of the graph lacks that axis, so export the model with a size above 1")
    fixed = [axis for axis in axes if shape[axis] == 1]
    return op.Squeeze(node.inputs[0], axes=fixed) if fixed else node.inputs[0]
