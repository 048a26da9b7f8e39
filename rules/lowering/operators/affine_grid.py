"""AffineGrid, as a sum of products that broadcast, so that no size needs a Reshape."""

import onnx_ir as ir

from surgery.rulekit import ROUNDING, Builder, Refusal

from ...common.nodes import operand
from ..parts import DimLike, unsqueezed, widened
from ..registry import Outputs, decomposition


@decomposition("AffineGrid", effect=ROUNDING)
def _affine_grid(node: ir.Node, op: Builder) -> Outputs:
    theta, size = widened(op, operand(node)), operand(node, 1)
    count = _spatial_axes(op, theta, size)

    def column(index: int) -> ir.Value:
        return unsqueezed(op, op.Gather(theta, op.constant(index), axis=2), range(1, count + 1))

    grid = column(count)
    for axis in range(count):  # the first column goes with the last axis
        places = _coordinates(op, op.entry(size, 2 + axis), op.dtype(theta), op.attr(node, "align_corners"))
        grid = op.Add(grid, op.Mul(unsqueezed(op, places, range(1, count - axis + 1)), column(count - 1 - axis)))
    return op.cast(grid, op.dtype(operand(node)))


def _spatial_axes(op: Builder, theta: ir.Value, size: ir.Value) -> int:
    for count in (2, 3):
        if op.fact(size).shape == (count + 2,) or (op.fact(theta).shape or ())[1:2] == (count,):
            return count
    raise Refusal("it is not proved to have 2 or 3 spatial axes")


def _coordinates(op: Builder, length: DimLike, dtype: ir.DataType, align_corners: bool) -> ir.Value:
    """From -1 to 1. A lone aligned point is at 1, as in onnxruntime. ONNX's evaluator has -1, and PyTorch 0."""
    twice, last = op.Mul(op.cast(op.arange(length), dtype), 2), op.Sub(op.scalar(length, dtype), 1)
    if align_corners:
        return op.Sub(1, op.Div(op.Sub(op.Add(last, last), twice), op.Max(last, 1)))
    return op.Div(op.Sub(twice, last), op.Add(last, 1))
