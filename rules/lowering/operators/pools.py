"""Pools, and the padding that they share with convolutions."""

import math

import numpy as np
import onnx_ir as ir

from surgery.rulekit import EXACT, ROUNDING, Builder, Refusal, is_used, require

from ...common.nodes import operand, optional
from ..functions import reshaped_like
from ..gradient_parts import identity_matrix, lowered, times_matrix
from ..parts import Pads, filled, widened
from ..registry import GRADIENT, TYPE, Outputs, decomposition, formula
from ..windows import Window, ones_for_one_channel, pads_of, spatially_padded, windows_of
from .reductions import first_extreme


@decomposition("AveragePool", effect=ROUNDING)
def _average_pool(node: ir.Node, op: Builder) -> Outputs:
    """The sum over each window, divided by the same sum over ones.

    What `ceil_mode` adds past the padding is never counted, as in onnxruntime and PyTorch. ONNX's evaluator counts it.
    """
    x, windows, pads = widened(op, operand(node)), windows_of(node, op), pads_of(node, op)
    require(op.dtype(x) == ir.DataType.FLOAT, "a convolution has no kernel for its type either")
    ones = ones_for_one_channel(op, x, len(windows))
    counted = spatially_padded(op, ones, pads, float(op.attr(node, "count_include_pad", 0)))
    overhangs = _overhangs(node, op, windows, pads)

    def summed(values: ir.Value) -> ir.Value:
        # The channels become a spatial axis, so that their number need not be known.
        sums = op.Conv(
            op.Unsqueeze(values, axes=[1]),
            np.ones([1, 1, 1, *(window.kernel for window in windows)], np.float32),
            strides=[1, *(window.stride for window in windows)],
            dilations=[1, *(window.dilation for window in windows)],
            pads=[*[0] * (len(windows) + 2), *overhangs],
        )
        return op.Squeeze(sums, axes=[1])

    return op.cast(op.Div(summed(spatially_padded(op, x, pads, 0.0)), summed(counted)), op.dtype(operand(node)))


def _overhangs(node: ir.Node, op: Builder, windows: list[Window], pads: Pads) -> list[int]:
    """How far `ceil_mode` lets the last window reach past the padding."""
    overhangs = [0] * len(windows)
    if not op.attr(node, "ceil_mode") or op.attr(node, "auto_pad") != "NOTSET":
        return overhangs
    for axis, window in enumerate(windows):
        if window.stride > 1:
            size, before, after = op.shape(operand(node))[2 + axis], pads[axis], pads[axis + len(windows)]
            if not (isinstance(size, int) and isinstance(before, int) and isinstance(after, int)):
                raise Refusal("it has ceil_mode and a stride on a dynamic axis")
            overhang = (window.span - size - before - after) % window.stride
            starts_in_padding = after + overhang >= window.span
            overhangs[axis] = 0 if starts_in_padding else overhang
    return overhangs


def differentiable_average(node: ir.Node, op: Builder) -> Outputs:
    """A Conv refuses an image that is smaller than its kernel. Pooling the unit vectors gives weights for any size."""
    if all(isinstance(size, int) for size in op.shape(operand(node))[2:]):
        return lowered(node, op)
    y, count = operand(node), len(op.attr(node, "kernel_shape"))
    listed = [name for name in ("dilations", "kernel_shape", "pads", "strides") if name in node.attributes]
    for slot in range(count):
        units = op.Unsqueeze(identity_matrix(op, y, slot + 2), axes=[0])
        pooled = op.copy(node, units, **{name: op.attr(node, name)[slot::count] for name in listed}).outputs[0]
        y = times_matrix(op, y, slot + 2, op.cast(op.Squeeze(pooled, axes=[0]), op.dtype(y)))
    return y


def max_pool_by_gather(node: ir.Node, op: Builder) -> Outputs:
    """The pool only finds the places. Its own indices, if they are used, stay in their order."""
    x = operand(node)
    places = op.with_outputs(op.copy(node, x, storage_order=None), 2).outputs[1]
    given = op.with_outputs(op.copy(node, x), 2).outputs[1] if op.attr(node, "storage_order") else places
    return [op.Gather(op.Reshape(x, [-1]), places), given][: len(node.outputs)]


@formula("LpPool", serves=GRADIENT)
def _lp_pool(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    require(not op.attr(node, "ceil_mode"), "it has ceil_mode")
    p, settings = op.attr(node, "p"), {name: op.attr(node, name) for name in node.attributes if name != "p"}
    means = op.AveragePool(op.Pow(op.Abs(x), op.constant(p, like=x)), count_include_pad=1, **settings)
    is_zero = op.Equal(means, 0)
    sums = op.Where(is_zero, 1, op.Mul(means, math.prod(settings["kernel_shape"])))
    return op.Where(is_zero, 0, op.Pow(sums, op.constant(1 / p, like=x)))


@decomposition("GlobalLpPool", effect=ROUNDING)
def _global_lp_pool(node: ir.Node, op: Builder) -> Outputs:
    x, p = widened(op, operand(node)), op.attr(node, "p")
    require(op.rank(x) > 2, "its input has no spatial axis")
    total = op.ReduceSum(op.Pow(op.Abs(x), op.constant(p, like=x)), axes=list(range(2, op.rank(x))))
    return op.cast(op.Pow(total, op.constant(1 / p, like=x)), op.dtype(operand(node)))


@decomposition("GlobalAveragePool", "GlobalMaxPool", effect=EXACT, serves=TYPE)
def _global_pool(node: ir.Node, op: Builder) -> ir.Value:
    x = node.inputs[0]
    require(op.dtype(x) == ir.DataType.DOUBLE, "a wider type can stand in")
    reduction = "ReduceMax" if node.op_type == "GlobalMaxPool" else "ReduceMean"
    return op.node(reduction, x, axes=list(range(2, op.rank(x)))).outputs[0]


formula("GlobalMaxPool", serves=GRADIENT)(lambda node, op, x: first_extreme(op, x, list(range(2, op.rank(x)))))


@decomposition("MaxUnpool", effect=EXACT)
def max_unpool(node: ir.Node, op: Builder) -> Outputs:
    x, indices = operand(node), operand(node, 1)
    zeros = filled(op, optional(node, 2) or _unpooled_shape(node, op), 0, x)
    flat = [op.Reshape(each, [-1]) for each in (zeros, indices, x)]
    return reshaped_like(op, op.ScatterElements(*flat) if op.opset >= 11 else op.Scatter(*flat), zeros)


def _unpooled_shape(node: ir.Node, op: Builder) -> ir.Value:
    windows = windows_of(node, op)
    pads = op.attr(node, "pads") or [0] * 2 * len(windows)
    margins = [each.kernel - each.stride - sum(pads[axis :: len(windows)]) for axis, each in enumerate(windows)]
    return op.Add(op.Mul(op.Shape(operand(node)), [1, 1, *(each.stride for each in windows)]), [0, 0, *margins])


def explicit_pads(node: ir.Node, op: Builder) -> Outputs:
    pads = pads_of(node, op)
    if not all(isinstance(pad, int) for pad in pads):
        return _padded_in_front(node, op, pads)
    return op.copy(node, *node.inputs, auto_pad=None, ceil_mode=None, pads=pads).outputs


def pads_beyond_kernel(node: ir.Node, op: Builder) -> Outputs:
    rounds_up = op.attr(node, "ceil_mode") and any(window.stride > 1 for window in windows_of(node, op))
    require(not rounds_up, "with ceil_mode, a Pad in front would add windows")
    return _padded_in_front(node, op, pads_of(node, op))


def _padded_in_front(node: ir.Node, op: Builder, pads: Pads) -> Outputs:
    require(not any(map(is_used, node.outputs[1:])), "a Pad in front would shift its indices")

    def slid(x: ir.Value) -> ir.Value:
        # VALID also stops onnxruntime's optimizer from folding the Pad back in.
        inputs = spatially_padded(op, x, pads, _neutral(node, op)), *node.inputs[1:]
        return op.copy(node, *inputs, auto_pad="VALID", ceil_mode=None, pads=None).outputs[0]

    y = slid(operand(node))
    if node.op_type == "AveragePool" and not op.attr(node, "count_include_pad"):
        return op.Div(y, slid(ones_for_one_channel(op, operand(node), len(pads) // 2)))
    return y


def _neutral(node: ir.Node, op: Builder) -> float | ir.Value:
    """What the operator pads with."""
    if zero_point := op.input(node, "x_zero_point"):
        return zero_point
    if node.op_type != "MaxPool":
        return 0.0
    dtype = op.dtype(operand(node))
    return -math.inf if dtype.is_floating_point() else np.iinfo(dtype.numpy()).min
