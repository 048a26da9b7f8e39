"""Resize targets and pooling kernels that hold the traced size of an image or a signal."""

from fractions import Fraction

import onnx_ir as ir

from surgery.rulekit import Builder, Size, axes_in, require

from ..analysis.conditions import resize_conditions, resized_axes
from ..analysis.traced_dims import TracedDims, is_from_the_trace
from ..analysis.walks import nearest
from ..declaration import dynamic_rule

_FINEST_RATIO = 16


@dynamic_rule("baked-resize", root="Resize")
def baked_resize(node: ir.Node, op: Builder) -> ir.Node:
    """This Resize gives a dynamic axis its traced size.

    The batch and the channels keep their sizes. The other axes follow an earlier tensor that had those sizes, as in a
    U-Net, or keep their ratio to the input, or stay fixed; that is a guess.
    """
    dims = TracedDims(op)
    for condition in resize_conditions(node, dims):
        op.found(f"This Resize has a constant batch size, {condition.in_words(dims)}.")
        condition.require_traced(dims)
    require(op.traced and is_from_the_trace(node), "no axis was freed")
    source, target = dims.shape(node.inputs[0]), resized_axes(node, dims)
    # A map that was pooled to one pixel has lost its size, but may be spread to that of an earlier tensor.
    varying = [axis for axis in target if dims.is_traced(source[axis]) or (axis >= 2 and source[axis] == 1)]
    baked = {axis: size for axis, size in target.items() if isinstance(size, int) and axis in varying}
    kept = {axis: source[axis] for axis, size in baked.items() if axis < 2 and dims.was(source[axis], size)}
    spatial = {axis: size for axis, size in baked.items() if axis not in kept}
    question = (
        f"What does Resize mean by {dims.listed(spatial.values())} for {dims.listed(source[a] for a in spatial)}?"
    )
    readings = _readings(node.inputs[0], spatial, dims)
    read = target | kept | op.guess(question, {dims.listed(each.values()): each for each in readings})
    require(read != target, "its sizes do not follow from a dynamic size")
    return op.copy(node, *node.inputs[:3], dims.vector(read.values()))


def _readings(x: ir.Value | None, target: dict[int, int], dims: TracedDims) -> list[dict[int, Size]]:
    source, readings = dims.shape(x), []
    for value in filter(None, dict.fromkeys([x, *(each for node in nearest(x) for each in node.inputs)])):
        if len(dims.op.fact(value).shape or ()) == len(source):
            shape = dims.shape(value)
            is_akin = all(source[axis] == 1 or axes_in(shape[axis]) == axes_in(source[axis]) for axis in target)
            if is_akin and all(dims.was(shape[axis], number) for axis, number in target.items()):
                readings.append({axis: shape[axis] for axis in target})
    ratios = {axis: Fraction(number, dims.number(source[axis])) for axis, number in target.items()}
    scaled = {axis: source[axis] * ratio.numerator // ratio.denominator for axis, ratio in ratios.items()}
    is_round = all(ratio.denominator <= _FINEST_RATIO and 1 in ratio.as_integer_ratio() for ratio in ratios.values())
    literal: dict[int, Size] = dict(target.items())
    # The earliest tensor is the skip connection, and the later ones may be the decoder's own.
    return [*reversed(readings), *([scaled, literal] if is_round else [literal, scaled])]


@dynamic_rule("baked-pool", root=("AveragePool", "MaxPool"))
def baked_pool(node: ir.Node, op: Builder) -> ir.Value:
    """This pool's kernel is the traced size of its input, as when a global pool is exported.

    It becomes a global pool. A kernel that merely happens to fit looks the same, so this is a guess.
    """
    require(op.traced and is_from_the_trace(node), "no axis was freed")
    dims, kernel = TracedDims(op), op.attr(node, "kernel_shape")
    spatial = dims.shape(node.inputs[0])[2:]
    whole = [axis for axis, size in enumerate(spatial) if dims.number(size) == kernel[axis]]
    is_plain = not any(op.attr(node, "pads", ())) and "SAME" not in op.attr(node, "auto_pad")
    strides = op.attr(node, "strides", kernel)
    covers = all(axis in whole or length == 1 == strides[axis] for axis, length in enumerate(kernel))
    require(is_plain and covers and len(node.outputs) == 1, "its kernel does not cover the traced input")
    require(any(dims.is_traced(spatial[axis]) and kernel[axis] > 1 for axis in whole), "it pools no dynamic axis")
    question = f"What is the kernel {list(kernel)} of a pool over {dims.listed(spatial)}?"
    require(op.guess(question, {"the whole input": True, "that size": False}), "its kernel is taken as it is")
    is_mean = node.op_type == "AveragePool"
    if len(whole) == len(spatial):
        return (op.GlobalAveragePool if is_mean else op.GlobalMaxPool)(node.inputs[0])
    return (op.ReduceMean if is_mean else op.ReduceMax)(node.inputs[0], axes=[axis + 2 for axis in whole])
