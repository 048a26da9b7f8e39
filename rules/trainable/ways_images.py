"""Resize, ConvTranspose and relatives of the pools, in operators that onnxruntime-training differentiates."""

import functools
import math

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Builder, Refusal, require

from ..common.nodes import operand, optional
from ..legalize.decompose_elementwise import of_floats
from ..legalize.decompose_parts import END, Outputs, Way, cast, length, merge_axes, padded, split_axis, vector
from ..legalize.decompose_pools import spatially_padded, windows_of
from ..placement.ways_layers import crops_of
from .ways_parts import axis_positions, identity_matrix, times_matrix

_MOST_NEIGHBOURS = 1024
_PER_AXIS = ("dilations", "kernel_shape", "strides")


def transposed_as_convolution(node: ir.Node, op: Builder) -> Outputs:
    """Zeros go between the elements, and the mirrored kernel slides over them."""
    require(not op.attr(node, "output_shape"), "its pads follow from output_shape")
    x, weights, group = operand(node), operand(node, 1), op.attr(node, "group")
    windows, crops = windows_of(node, op), crops_of(node, op)
    for axis, window in enumerate(windows, 2):
        x = _spread(op, x, axis, window.stride)
        weights = op.Gather(weights, np.arange(window.kernel)[::-1].copy(), axis=axis)
    order = [0, 2, 1, *range(3, len(windows) + 3)]
    weights = merge_axes(op, op.Transpose(split_axis(op, weights, 0, group), perm=order), 0)
    extras = op.attr(node, "output_padding") or [0] * len(windows)
    whole = [each.extent - 1 for each in windows]
    whole += [each.extent - each.stride + extra for each, extra in zip(windows, extras, strict=True)]
    margins = [margin - crop for margin, crop in zip(whole, crops, strict=True)]
    if min(margins) < 0:
        x, margins = spatially_padded(op, x, list(margins), 0.0), [0] * len(margins)
    dilations, bias = [each.dilation for each in windows], filter(None, [optional(node, 2)])
    return op.Conv(x, weights, *bias, group=group, pads=margins, dilations=dilations)


def _spread(op: Builder, x: ir.Value, axis: int, stride: int) -> ir.Value:
    """With `stride - 1` zeros after each element."""
    if stride == 1:
        return x
    rank = op.rank(x) + 1
    pads = [(stride - 1) * (place == rank + axis + 1) for place in range(2 * rank)]
    return merge_axes(op, padded(op, op.Unsqueeze(x, axes=[axis + 1]), pads, 0.0), axis)


def groups_safely(node: ir.Node, op: Builder) -> Outputs:
    """One axis gets a second of size 1. With more than two, each group gets a Conv of its own."""
    x, weights, bias, group = operand(node), operand(node, 1), optional(node, 2), op.attr(node, "group")
    if op.rank(weights) == 3:
        settings = {name: [*op.attr(node, name), 1] for name in _PER_AXIS if name in node.attributes}
        if "pads" in node.attributes:
            before, after = op.attr(node, "pads")
            settings["pads"] = [before, 0, after, 0]
        planes = (op.Unsqueeze(each, axes=[3]) for each in (x, weights))
        return op.Squeeze(op.copy(node, *planes, *filter(None, [bias]), **settings).outputs[0], axes=[3])
    filters, channels = op.shape(weights)[:2]
    if not (isinstance(filters, int) and isinstance(channels, int)):
        raise Refusal("the shape of its weights is not fixed")
    cuts = [(x, 1, channels), *((each, 0, filters // group) for each in (weights, bias) if each)]
    parts = (
        [op.Gather(whole, np.arange(size) + index * size, axis=axis) for whole, axis, size in cuts]
        for index in range(group)
    )
    return op.Concat(*(op.copy(node, *operands, group=1).outputs[0] for operands in parts), axis=1)


def resize_by_axis(node: ir.Node, op: Builder) -> Outputs:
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
            places = op.Unsqueeze(cast(op, axis_positions(op, y, axis), ir.DataType.FLOAT), axes=[0])
            sources = op.Cast(op.Squeeze(_resized_rows(node, op, places, axes, slot), axes=[0]), to=ir.DataType.INT64)
            y = op.Gather(y, sources, axis=axis)
        else:
            weights = _resized_rows(node, op, identity_matrix(op, y, axis), axes, slot)
            y = times_matrix(op, y, axis, cast(op, weights, op.dtype(y)))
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
        settings = [empty, vector(op, 1, length(op, rows, 0), 1, op.Gather(operand(node, 3), [slot]))]
    resized = op.copy(node, op.Unsqueeze(rows, axes=[0, 2]), empty, *settings, axes=None).outputs[0]
    return op.Squeeze(op.Gather(resized, op.constant(0), axis=2), axes=[0])


def average_by_axis(node: ir.Node, op: Builder) -> Outputs:
    """As for Resize, pooling the unit vectors gives the weights along each axis."""
    y, count = operand(node), len(op.attr(node, "kernel_shape"))
    listed = [name for name in ("dilations", "kernel_shape", "pads", "strides") if name in node.attributes]
    for slot in range(count):
        units = op.Unsqueeze(identity_matrix(op, y, slot + 2), axes=[0])
        pooled = op.copy(node, units, **{name: op.attr(node, name)[slot::count] for name in listed}).outputs[0]
        y = times_matrix(op, y, slot + 2, cast(op, op.Squeeze(pooled, axes=[0]), op.dtype(y)))
    return y


def _lp_pool(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    require(not op.attr(node, "ceil_mode"), "it has ceil_mode")
    p, settings = op.attr(node, "p"), {name: op.attr(node, name) for name in node.attributes if name != "p"}
    means = op.AveragePool(op.Pow(op.Abs(x), op.constant(p, like=x)), count_include_pad=1, **settings)
    is_zero = op.Equal(means, 0)
    sums = op.Where(is_zero, 1, op.Mul(means, math.prod(settings["kernel_shape"])))
    return op.Where(is_zero, 0, op.Pow(sums, op.constant(1 / p, like=x)))


def _local_response(node: ir.Node, op: Builder, x: ir.Value) -> ir.Value:
    size, others = op.attr(node, "size"), [0] * (op.rank(x) - 2)
    require(size <= _MOST_NEIGHBOURS, f"it sums more than {_MOST_NEIGHBOURS} channels")
    squares = padded(op, op.Mul(x, x), [0, (size - 1) // 2, *others, 0, size // 2, *others], 0.0)
    shifted = (op.Slice(squares, starts=[at], ends=[at + 1 - size or END], axes=[1]) for at in range(size))
    level = op.Add(op.Mul(functools.reduce(op.Add, shifted), op.attr(node, "alpha") / size), op.attr(node, "bias"))
    return op.Mul(x, op.Pow(level, op.constant(-op.attr(node, "beta"), like=x)))


IMAGES: dict[str, Way] = {"LRN": of_floats(_local_response), "LpPool": of_floats(_lp_pool)}
