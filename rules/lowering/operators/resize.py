"""Resize, one axis at a time."""

import numpy as np
import onnx_ir as ir

from surgery.rulekit import ROUNDING, Builder, require

from ...common.nodes import operand, optional
from ..gradient_parts import identity_matrix, times_matrix
from ..parts import axis_positions
from ..registry import GRADIENT, Outputs, decomposition


@decomposition("Resize", effect=ROUNDING, serves=GRADIENT)
def _resize_by_axis(node: ir.Node, op: Builder) -> Outputs:
    """Resize is linear and treats each axis alone, so what it does to positions or to unit vectors says it all."""
    require(op.attr(node, "coordinate_transformation_mode") != "tf_crop_and_resize", "it crops a region")
    y, scales = operand(node), _scales(node, op)
    policy = op.attr(node, "keep_aspect_ratio_policy", "stretch")
    require(scales or policy == "stretch", f"its keep_aspect_ratio_policy is {policy}")
    before, after = op.shape(y), op.shape(node.outputs[0])
    axes = [axis % len(before) for axis in op.attr(node, "axes") or range(len(before))]
    fixed = op.array(scales) if scales and op.fact(scales).constant is not None else None
    for slot, axis in enumerate(axes):
        if (fixed is not None and fixed[slot] == 1) or (not scales and before[axis] == after[axis]):
            continue
        if op.attr(node, "mode") == "nearest":
            places = op.Unsqueeze(op.cast(axis_positions(op, y, axis), ir.DataType.FLOAT), axes=[0])
            sources = op.Cast(op.Squeeze(_resized_rows(node, op, places, axes, slot), axes=[0]), to=ir.DataType.INT64)
            y = op.Gather(y, sources, axis=axis)
        else:
            weights = _resized_rows(node, op, identity_matrix(op, y, axis), axes, slot)
            y = times_matrix(op, y, axis, op.cast(weights, op.dtype(y)))
    return y


def _scales(node: ir.Node, op: Builder) -> ir.Value | None:
    """`None` if the node is given sizes instead."""
    sizes = optional(node, 3)
    return operand(node, 2) if sizes is None or op.shape(sizes) == (0,) else None


def _resized_rows(node: ir.Node, op: Builder, rows: ir.Value, axes: list[int], slot: int) -> ir.Value:
    """Each row of a float32 matrix, resized as the node does one of its axes."""
    empty = op.constant(np.zeros(0, np.float32)) if op.opset < 13 else None
    settings: list[ir.Value | None]
    if scales := _scales(node, op):
        # onnxruntime only copies when no size changes, whatever the scales. A spare axis grows just if some size does.
        sizes = op.Cast(op.Gather(op.Shape(operand(node)), axes), to=ir.DataType.FLOAT)
        change = op.ReduceMax(op.Abs(op.Sub(op.Floor(op.Mul(sizes, scales)), sizes)))
        settings = [op.Concat([1, 1], op.Add(op.Min(change, 1), 1), op.Gather(scales, [slot]), axis=0)]
    else:
        settings = [empty, op.dims(1, op.dim(rows, 0), 1, op.Gather(operand(node, 3), [slot]))]
    resized = op.copy(node, op.Unsqueeze(rows, axes=[0, 2]), empty, *settings, axes=None).outputs[0]
    return op.Squeeze(op.Gather(resized, op.constant(0), axis=2), axes=[0])
