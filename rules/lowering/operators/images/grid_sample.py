"""GridSample, as one gather of all the neighbours."""

import onnx_ir as ir

from surgery.rulekit import ROUNDING, Builder, require

from ....common.nodes import operand
from ...functions import reshaped
from ...parts import merge_run, picked, sizes_of, widened
from ...registry import Outputs, decomposition
from .interpolation import TAPS, sampled


@decomposition("GridSample", effect=ROUNDING)
def _grid_sample(node: ir.Node, op: Builder) -> Outputs:
    x, grid = widened(op, operand(node)), widened(op, operand(node, 1))
    mode, padding = op.attr(node, "mode"), op.attr(node, "padding_mode")
    require(mode and padding, "this opset has no GridSample, and so no default modes")
    mode = mode.removeprefix("bi")
    count, is_aligned = op.rank(x) - 2, bool(op.attr(node, "align_corners"))
    require(mode in TAPS and padding in ("zeros", "border", "reflection"), "its mode or its padding is unknown")
    require(op.dtype(x).is_floating_point() and count > 0, "its input is not an image of floats")
    points, places = merge_run(op, grid, 1, count), []
    for axis in range(count):  # the first coordinate goes with the last axis
        size = op.scalar(op.dim(x, 2 + axis), op.dtype(grid))
        shifted = op.Add(picked(op, points, 2, count - 1 - axis), 1)
        doubled = op.Mul(shifted, op.Sub(size, 1)) if is_aligned else op.Sub(op.Mul(shifted, size), 1)
        places.append(op.Mul(doubled, 0.5))
    y = sampled(op, x, places, mode, padding, is_aligned)
    return op.cast(reshaped(op, y, op.dims(*sizes_of(op, x)[:2], *sizes_of(op, grid)[1:-1])), op.dtype(operand(node)))
