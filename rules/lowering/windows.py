"""How convolutions and pools slide over their input, and how they pad it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Builder, require

from ..common.nodes import operand
from .parts import Pads, filled, padded

_LARGEST_WINDOW = 2**22


class Window(NamedTuple):
    """How a convolution or a pool slides along one axis."""

    kernel: int
    stride: int
    dilation: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1


def windows_of(node: ir.Node, op: Builder) -> list[Window]:
    kernel: Sequence[Any] = op.attr(node, "kernel_shape") or op.shape(op.input(node, "W") or op.input(node, "w"))[2:]
    require(all(isinstance(size, int) for size in kernel), "the size of its kernel is unknown")
    strides, dilations = (op.attr(node, name) or [1] * len(kernel) for name in ("strides", "dilations"))
    is_modest = max(math.prod(kernel), *strides) <= _LARGEST_WINDOW and min(*kernel, *strides, *dilations) > 0
    require(is_modest, "its window or stride is not positive, or is too large to write out")
    return [Window(*each) for each in zip(kernel, strides, dilations, strict=True)]


def pads_of(node: ir.Node, op: Builder) -> Pads:
    """The padding before each spatial axis, then after each, whether it is given or automatic."""
    windows, mode = windows_of(node, op), op.attr(node, "auto_pad")
    if mode not in ("SAME_UPPER", "SAME_LOWER"):
        return list(op.attr(node, "pads") or [0] * 2 * len(windows))
    halves = [_halves(op, operand(node), axis, window) for axis, window in enumerate(windows, 2)]
    smaller, larger = zip(*halves, strict=True)
    return [*smaller, *larger] if mode == "SAME_UPPER" else [*larger, *smaller]


def _halves(op: Builder, x: ir.Value, axis: int, window: Window) -> tuple[int | ir.Value, int | ir.Value]:
    """The padding depends on the size only through its remainder by the stride, so it is a small table."""
    totals = [max(window.span - (remainder or window.stride), 0) for remainder in range(window.stride)]
    size = 0 if len(set(totals)) == 1 else op.dim(x, axis)
    if isinstance(size, int):
        total = totals[size % window.stride]
        return total // 2, total - total // 2
    remainder, table = size % window.stride, np.array(totals)
    return op.Gather(table // 2, remainder), op.Gather(table - table // 2, remainder)


def crops_of(node: ir.Node, op: Builder) -> list[int]:
    windows, mode = windows_of(node, op), op.attr(node, "auto_pad")
    if mode not in ("SAME_UPPER", "SAME_LOWER"):
        return list(op.attr(node, "pads") or [0] * 2 * len(windows))
    require(op.opset >= 11, "before opset 11, runtimes disagree on which end is cropped more")
    require(not any(op.attr(node, "output_padding") or ()), "it has both automatic and output padding")
    totals = [window.span - window.stride for window in windows]
    require(min(totals) >= 0, "its stride is longer than its kernel")
    smaller, larger = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return smaller + larger if mode == "SAME_UPPER" else larger + smaller


def spatially_padded(op: Builder, x: ir.Value, pads: Pads, fill: float | ir.Value) -> ir.Value:
    half = len(pads) // 2
    return padded(op, x, [0, 0, *pads[:half], 0, 0, *pads[half:]], fill) if any(pads) else x


def ones_for_one_channel(op: Builder, x: ir.Value, axes: int) -> ir.Value:
    return filled(op, op.dims(1, 1, *(op.dim(x, 2 + axis) for axis in range(axes))), 1, x)
