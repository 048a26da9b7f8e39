"""DeformConv, as a matrix product with the interpolated patches."""

import math

import numpy as np
import onnx_ir as ir

from surgery.rulekit import ROUNDING, Builder

from ....common.nodes import operand, optional
from ...functions import reshaped
from ...parts import axis_positions, merge_axes, merge_run, picked, plus, sizes_of, split_axis, unsqueezed, widened
from ...registry import Outputs, decomposition
from ...windows import pads_of, windows_of
from .interpolation import sampled


@decomposition("DeformConv", effect=ROUNDING)
def _deform_conv(node: ir.Node, op: Builder) -> Outputs:
    x, weights, offsets = (widened(op, operand(node, index)) for index in range(3))
    windows, pads, bias, mask = windows_of(node, op), pads_of(node, op), optional(node, 3), optional(node, 4)
    count, kernel, group = len(windows), [each.kernel for each in windows], op.attr(node, "group")

    def by_offset_group(values: ir.Value) -> ir.Value:
        """Each group of channels that share their offsets becomes an image of its own."""
        return merge_axes(op, split_axis(op, values, 1, op.attr(node, "offset_group")), 0)

    shifts, places = split_axis(op, by_offset_group(offsets), 1, math.prod(kernel)), []
    for axis, (window, taps) in enumerate(zip(windows, np.indices(kernel), strict=True)):
        starts = op.Sub(op.Mul(axis_positions(op, offsets, 2 + axis), window.stride), pads[axis])
        regular = op.Add(
            unsqueezed(op, starts, range(1, count - axis)), taps.reshape(-1, *[1] * count) * window.dilation
        )
        places.append(merge_run(op, plus(op, picked(op, shifts, 2, axis), regular), 1, count + 1))
    patches = sampled(op, by_offset_group(x), places, "linear")
    if mask:
        patches = op.Mul(
            patches, op.Unsqueeze(merge_run(op, by_offset_group(widened(op, mask)), 1, count + 1), axes=[1])
        )
    batch, _, *sizes = sizes_of(op, offsets)
    filters = split_axis(op, op.Flatten(weights), 0, group)
    y = op.MatMul(filters, reshaped(op, patches, op.dims(batch, group, op.dim(filters, 2), math.prod(sizes))))
    y = reshaped(op, y, op.dims(batch, op.dim(weights, 0), *sizes))
    return op.cast(plus(op, y, bias and unsqueezed(op, bias, range(1, count + 1))), op.dtype(operand(node)))
