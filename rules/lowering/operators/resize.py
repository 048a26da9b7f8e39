"""Resize, one axis at a time."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from surgery.rulekit import ROUNDING, Builder, require

from ...common.nodes import operand, optional
from ..gradient_parts import identity_matrix, times_matrix
from ..parts import DimLike, axis_positions, picked, unsqueezed, widened
from ..registry import GRADIENT, Outputs, decomposition
from .images.interpolation import TAPS, is_inside, nearest_inside, weight_at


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


@decomposition("Resize", effect=ROUNDING)
def _resize_by_gathers(node: ir.Node, op: Builder) -> Outputs:
    """Along each axis, an output is a weighted sum of the inputs near its place."""
    require(op.opset_of(node) >= 11, "it is older than opset 11")
    x, mode = operand(node), op.attr(node, "mode")
    require(mode in TAPS, f"its mode is {mode}")
    require(mode == "nearest" or op.dtype(x).is_floating_point(), "it interpolates integers")
    y, outside = x if mode == "nearest" else widened(op, x), []
    for axis in _changed_axes(node, op):
        places, trailing = _places(node, op, axis), range(1, op.rank(x) - axis.number)
        if mode == "nearest":
            pixels = nearest_inside(op, _rounded(node, op, places), axis.before)
            y = op.Gather(y, op.cast(pixels, ir.DataType.INT64), axis=axis.number)
        else:
            y = _interpolated(node, op, y, axis, places)
        if _crops(node, op):
            is_beyond = op.Or(op.Less(places, 0), op.Greater(places, op.Sub(axis.before, 1)))
            outside.append(unsqueezed(op, is_beyond, trailing))
    if outside:
        y = op.Where(functools.reduce(op.Or, outside), op.constant(op.attr(node, "extrapolation_value"), like=y), y)
    return op.cast(y, op.dtype(x))


class _Axis(NamedTuple):
    """One that is resized. `before`, `after` and `scale` are float32 scalars."""

    number: int
    slot: int
    length: DimLike
    before: ir.Value
    after: ir.Value
    scale: ir.Value


def _crops(node: ir.Node, op: Builder) -> bool:
    return bool(op.attr(node, "coordinate_transformation_mode") == "tf_crop_and_resize")


def _changed_axes(node: ir.Node, op: Builder) -> Iterator[_Axis]:
    x, given = operand(node), _scales(node, op)
    axes = [axis % op.rank(x) for axis in op.attr(node, "axes") or range(op.rank(x))]
    before = op.cast(op.dims(*(op.dim(x, axis) for axis in axes)), ir.DataType.FLOAT)
    policy = op.attr(node, "keep_aspect_ratio_policy", "stretch")
    if given:
        scales, after = given, op.Relu(op.Floor(op.Mul(before, given)))
        if not _crops(node, op):  # onnxruntime only copies when no size changes, whatever the scales
            scales = op.Where(op.Greater(op.ReduceMax(op.Abs(op.Sub(after, before))), 0), scales, 1)
        fixed = op.fact(given).constant is not None
        stays = [fixed and op.array(given)[slot] == 1 for slot in range(len(axes))]
    else:
        after = op.cast(operand(node, 3), ir.DataType.FLOAT)
        scales = op.Div(after, op.Max(before, 1))
        if policy != "stretch":
            common = op.ReduceMin(scales) if policy == "not_larger" else op.ReduceMax(scales)
            scales, after = op.Expand(common, [len(axes)]), op.Floor(op.Add(op.Mul(before, common), 0.5))
        items = op.fact(operand(node, 3)).items
        stays = [policy == "stretch" and items and items[slot] == op.shape(x)[axis] for slot, axis in enumerate(axes)]
    lengths = operand(node, 3) if not given and policy == "stretch" else op.cast(after, ir.DataType.INT64)
    for slot, axis in enumerate(axes):
        if _crops(node, op) or not stays[slot]:
            numbers = (picked(op, each, 0, slot) for each in (before, after, scales))
            yield _Axis(axis, slot, op.entry(lengths, slot), *numbers)


def _places(node: ir.Node, op: Builder, axis: _Axis) -> ir.Value:
    """Where each output lies among the inputs. The order of operations is onnxruntime's, as it decides ties."""
    mode = op.attr(node, "coordinate_transformation_mode")
    steps = op.cast(op.arange(axis.length), ir.DataType.FLOAT)
    last, gaps, has_gaps = op.Sub(axis.before, 1), op.Max(op.Sub(axis.after, 1), 1), op.Greater(axis.after, 1)
    centres = op.Div(op.Add(steps, 0.5), axis.scale)
    match mode:
        case "asymmetric":
            return op.Div(steps, axis.scale)
        case "align_corners":
            return op.Div(op.Mul(steps, last), gaps)
        case "tf_half_pixel_for_nn":
            return centres
        case "half_pixel":
            return op.Sub(centres, 0.5)
        case "pytorch_half_pixel":
            return op.Where(has_gaps, op.Sub(centres, 0.5), 0)
        case "half_pixel_symmetric":
            kept = op.Div(axis.after, op.Mul(axis.scale, axis.before))
            return op.Sub(op.Add(op.Mul(op.Mul(axis.before, 0.5), op.Sub(1, kept)), centres), 0.5)
    require(_crops(node, op), f"its coordinate_transformation_mode is {mode}")
    region = op.Reshape(op.cast(operand(node, 1), ir.DataType.FLOAT), [2, -1])
    start, end = (picked(op, picked(op, region, 1, axis.slot), 0, index) for index in (0, 1))
    spread = op.Add(op.Mul(start, last), op.Div(op.Mul(op.Mul(steps, op.Sub(end, start)), last), gaps))
    return op.Where(has_gaps, spread, op.Mul(op.Mul(op.Add(start, end), 0.5), last))


def _rounded(node: ir.Node, op: Builder, places: ir.Value) -> ir.Value:
    mode = op.attr(node, "nearest_mode")
    require(mode in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"), f"its nearest_mode is {mode}")
    if mode.startswith("round"):
        return op.Ceil(op.Sub(places, 0.5)) if mode.endswith("floor") else op.Floor(op.Add(places, 0.5))
    return op.Floor(places) if mode == "floor" else op.Ceil(places)


def _interpolated(node: ir.Node, op: Builder, x: ir.Value, axis: _Axis, places: ir.Value) -> ir.Value:
    mode, smooths, excludes = op.attr(node, "mode"), op.attr(node, "antialias"), op.attr(node, "exclude_outside")
    places, taps, narrowing = op.Unsqueeze(places, axes=[1]), op.constant(TAPS[mode], like=places), None
    if smooths:  # the filter widens by as much as the axis shrinks
        narrowing = op.Where(op.Greater(axis.after, 0), op.Min(axis.scale, 1), 1)
        reach = op.cast(op.Ceil(op.Div(TAPS[mode][-1], narrowing)), ir.DataType.INT64)
        taps = op.cast(op.Range(op.Sub(1, reach), op.Add(reach, 1), 1), ir.DataType.FLOAT)
    pixels = op.Add(op.Floor(places), taps)
    offsets = op.Sub(pixels, places)
    weights = weight_at(op, op.Mul(offsets, narrowing) if narrowing else offsets, mode, op.attr(node, "cubic_coeff_a"))
    if excludes:
        weights = op.Where(is_inside(op, pixels, axis.before), weights, 0)
    if smooths or excludes:
        weights = op.Div(weights, op.ReduceSum(weights, axes=[1]))
    # A neighbour without weight is not read, or its NaN would spread along an axis that keeps its size.
    pixels = nearest_inside(op, op.Where(op.Equal(weights, 0), op.Floor(places), pixels), axis.before)
    near = op.Gather(x, op.cast(pixels, ir.DataType.INT64), axis=axis.number)
    weights = unsqueezed(op, op.cast(weights, op.dtype(x)), range(2, op.rank(x) - axis.number + 1))
    return op.ReduceSum(op.Mul(near, weights), axes=[axis.number + 1], keepdims=0)
