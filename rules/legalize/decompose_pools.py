"""Pooling operators."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Builder, Refusal, require

from ..common.nodes import operand, optional
from .decompose_parts import Length, Outputs, cast, filled, length, padded, vector, widened

_LARGEST_WINDOW = 2**22


class Window(NamedTuple):
    """How a convolution or a pool slides along one axis."""

    kernel: int
    stride: int
    dilation: int

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1


def windows_of(node: ir.Node, op: Builder) -> list[Window]:
    kernel: Sequence[Any] = op.attr(node, "kernel_shape") or op.shape(op.input(node, "W") or op.input(node, "w"))[2:]
    require(all(isinstance(size, int) for size in kernel), "the size of its kernel is unknown")
    strides, dilations = (op.attr(node, name) or [1] * len(kernel) for name in ("strides", "dilations"))
    is_modest = max(math.prod(kernel), *strides) <= _LARGEST_WINDOW and min(*kernel, *strides, *dilations) > 0
    require(is_modest, "its window or stride is not positive, or is too large to write out")
    return [Window(*each) for each in zip(kernel, strides, dilations, strict=True)]


def pads_of(node: ir.Node, op: Builder) -> list[Length]:
    """The padding before each spatial axis, then after each, whether it is given or automatic."""
    windows, mode = windows_of(node, op), op.attr(node, "auto_pad")
    if mode not in ("SAME_UPPER", "SAME_LOWER"):
        return list(op.attr(node, "pads") or [0] * 2 * len(windows))
    halves = [_halves(op, operand(node), axis, window) for axis, window in enumerate(windows, 2)]
    smaller, larger = zip(*halves, strict=True)
    return [*smaller, *larger] if mode == "SAME_UPPER" else [*larger, *smaller]


def _halves(op: Builder, x: ir.Value, axis: int, window: Window) -> tuple[Length, Length]:
    """The padding depends on the size only through its remainder by the stride, so it is a small table."""
    totals = [max(window.extent - (remainder or window.stride), 0) for remainder in range(window.stride)]
    size = 0 if len(set(totals)) == 1 else length(op, x, axis)
    if isinstance(size, int):
        total = totals[size % window.stride]
        return total // 2, total - total // 2
    remainder, table = op.Mod(size, window.stride), np.array(totals)
    return op.Gather(table // 2, remainder), op.Gather(table - table // 2, remainder)


def spatially_padded(op: Builder, x: ir.Value, pads: list[Length], fill: float | ir.Value) -> ir.Value:
    half = len(pads) // 2
    return padded(op, x, [0, 0, *pads[:half], 0, 0, *pads[half:]], fill) if any(pads) else x


def ones_for_one_channel(op: Builder, x: ir.Value, axes: int) -> ir.Value:
    return filled(op, vector(op, 1, 1, *(length(op, x, 2 + axis) for axis in range(axes))), 1, x)


def average_pool(node: ir.Node, op: Builder) -> Outputs:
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

    return cast(op, op.Div(summed(spatially_padded(op, x, pads, 0.0)), summed(counted)), op.dtype(operand(node)))


def _overhangs(node: ir.Node, op: Builder, windows: list[Window], pads: list[Length]) -> list[int]:
    """How far `ceil_mode` lets the last window reach past the padding."""
    overhangs = [0] * len(windows)
    if not op.attr(node, "ceil_mode") or op.attr(node, "auto_pad") != "NOTSET":
        return overhangs
    for axis, window in enumerate(windows):
        if window.stride > 1:
            size, before, after = op.shape(operand(node))[2 + axis], pads[axis], pads[axis + len(windows)]
            if not (isinstance(size, int) and isinstance(before, int) and isinstance(after, int)):
                raise Refusal("it has ceil_mode and a stride on a dynamic axis")
            overhang = (window.extent - size - before - after) % window.stride
            starts_in_padding = after + overhang >= window.extent
            overhangs[axis] = 0 if starts_in_padding else overhang
    return overhangs


def global_lp_pool(node: ir.Node, op: Builder) -> Outputs:
    x, p = widened(op, operand(node)), op.attr(node, "p")
    require(op.rank(x) > 2, "its input has no spatial axis")
    total = op.ReduceSum(op.Pow(op.Abs(x), op.constant(p, like=x)), axes=list(range(2, op.rank(x))))
    return cast(op, op.Pow(total, op.constant(1 / p, like=x)), op.dtype(operand(node)))


def max_unpool(node: ir.Node, op: Builder) -> Outputs:
    x, indices = operand(node), operand(node, 1)
    zeros = filled(op, optional(node, 2) or _unpooled_shape(node, op), 0, x)
    flat = [op.Reshape(each, [-1]) for each in (zeros, indices, x)]
    return op.Reshape(op.ScatterElements(*flat) if op.opset >= 11 else op.Scatter(*flat), op.Shape(zeros))


def _unpooled_shape(node: ir.Node, op: Builder) -> ir.Value:
    windows = windows_of(node, op)
    pads = op.attr(node, "pads") or [0] * 2 * len(windows)
    margins = [each.kernel - each.stride - sum(pads[axis :: len(windows)]) for axis, each in enumerate(windows)]
    return op.Add(op.Mul(op.Shape(operand(node)), [1, 1, *(each.stride for each in windows)]), [0, 0, *margins])
