"""Col2Im. Each pixel gathers its terms, since a scatter that adds needs opset 16."""

import math

import onnx_ir as ir

from surgery.rulekit import ROUNDING, Builder, require

from ....common.nodes import operand
from ...functions import reshaped
from ...parts import DimLike, fixed_size, widened
from ...registry import Outputs, decomposition


@decomposition("Col2Im", effect=ROUNDING)
def _col2im(node: ir.Node, op: Builder) -> Outputs:
    x, count = widened(op, operand(node)), fixed_size(op, operand(node, 1), 0)
    require(op.dtype(x).is_floating_point(), "its input is not a float")
    image, block = ([op.entry(operand(node, index), axis) for axis in range(count)] for index in (1, 2))
    strides, dilations = (op.attr(node, name) or [1] * count for name in ("strides", "dilations"))
    pads, area = op.attr(node, "pads") or [0] * 2 * count, math.prod(block)
    taps, pixels = op.Unsqueeze(op.arange(area), axes=[1]), op.arange(math.prod(image))

    def coordinate(flat: ir.Value, sizes: list[DimLike], axis: int) -> ir.Value:
        return op.Mod(op.Div(flat, math.prod(sizes[axis + 1 :])), sizes[axis])

    # For each tap and pixel, the window that lays the one on the other, if there is such a window.
    sources, exists = taps, op.constant(True)
    for axis, (stride, dilation) in enumerate(zip(strides, dilations, strict=True)):
        windows = (image[axis] + (pads[axis] + pads[axis + count] - 1) - (block[axis] - 1) * dilation) // stride + 1
        start = op.Sub(
            op.Add(coordinate(pixels, image, axis), pads[axis]), op.Mul(coordinate(taps, block, axis), dilation)
        )
        window = op.Div(start, stride)
        is_on_grid = op.And(op.Equal(op.Mul(window, stride), start), op.Greater(start, -1))
        exists = op.And(exists, op.And(is_on_grid, op.Less(window, windows)))
        sources = op.Add(op.Mul(sources, windows), window)
    batch, channels = op.dim(x, 0), op.dim(x, 1) // area
    columns = reshaped(op, x, op.dims(batch, channels, area * op.dim(x, 2)))
    terms = op.Where(exists, op.Gather(columns, op.Where(exists, sources, 0), axis=2), 0)
    y = reshaped(op, op.ReduceSum(terms, axes=[2], keepdims=0), op.dims(batch, channels, *image))
    return op.cast(y, op.dtype(operand(node)))
