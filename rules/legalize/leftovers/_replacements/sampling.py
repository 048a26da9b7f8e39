"""Replacements for toolboxes' operators that sample or pool images."""

import math
from typing import Any

import onnx_ir as ir
from onnx_ir import DataType

from surgery.rulekit import Builder, require

from ....lowering.parts import merge_axes
from .scripts import converted

MaybeValue = ir.Value | None

# By PyTorch's numbers for them.
_INTERPOLATIONS = dict(enumerate(("linear", "nearest", "cubic")))
_PADDINGS = dict(enumerate(("zeros", "border", "reflection")))
_CORNERS = {0: (0, True), 1: (0, False), 2: (1, True), 3: (1, False)}  # the axis, and whether it looks ahead


def _native(op: Builder, op_type: str, since: int, *inputs: MaybeValue, **settings: Any) -> ir.Value:
    """A kernel is much faster than a decomposition, so the model is raised to its opset if it may be."""
    may_rise = op.target.opset is None or op.target.is_interim or op.target.opset >= since
    require(op.opset >= since or not may_rise, f"{op_type} needs opset {since}")
    return converted(op_type)(op, *inputs, **settings)


def grid_sample(
    op: Builder, x: ir.Value, grid: ir.Value, *, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> ir.Value:
    mode = require(_INTERPOLATIONS.get(interpolation_mode), f"its interpolation_mode {interpolation_mode} is unknown")
    padding = require(_PADDINGS.get(padding_mode), f"its padding_mode {padding_mode} is unknown")
    since = 16 if op.rank(x) == 4 else 20
    return _native(op, "GridSample", since, x, grid, mode=mode, padding_mode=padding, align_corners=int(align_corners))


def modulated_deform_conv(
    op: Builder,
    x: ir.Value,
    offset: ir.Value,
    mask: MaybeValue,
    weight: ir.Value,
    bias: MaybeValue,
    *,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
    deform_groups: int,
) -> ir.Value:
    require(len(padding) in (1, 2, 4), "its padding is not that of an image")
    # mmdeploy writes each axis's padding twice in a row.
    pads = [*padding[::2], *padding[1::2]] if len(padding) == 4 else _pair(padding) * 2
    settings = {"strides": _pair(stride), "dilations": _pair(dilation), "group": groups, "offset_group": deform_groups}
    return _native(op, "DeformConv", 19, x, weight, offset, bias, mask, pads=pads, **settings)


def deform_conv(
    op: Builder, x: ir.Value, offset: ir.Value, weight: ir.Value, shift: MaybeValue, *, bias: bool, **settings: Any
) -> ir.Value:
    require(shift or not bias, "it claims a bias, and has none")
    return modulated_deform_conv(op, x, offset, None, weight, shift, **settings)


def _pair(sizes: list[int]) -> list[int]:
    return sizes * 2 if len(sizes) == 1 else sizes


def _average_regions(
    op: Builder, x: ir.Value, boxes: ir.Value, images: ir.Value, aligned: bool, **settings: Any
) -> ir.Value:
    mode = "half_pixel" if aligned else "output_half_pixel"
    return _native(
        op, "RoiAlign", 16 if aligned else 10, x, boxes, images, coordinate_transformation_mode=mode, **settings
    )


def _boxes_and_images(op: Builder, rois: ir.Value) -> tuple[ir.Value, ir.Value]:
    return op.Gather(rois, [1, 2, 3, 4], axis=1), op.Cast(op.Gather(rois, 0, axis=1), to=DataType.INT64)


def roi_align(op: Builder, x: ir.Value, rois: ir.Value, *, mode: str, aligned: bool, **settings: Any) -> ir.Value:
    require(mode == "avg", "ONNX's RoiAlign takes the maximum of other values")
    return _average_regions(op, x, *_boxes_and_images(op, rois), aligned, **settings)


def tensorrt_roi_align(
    op: Builder, *tensors: ir.Value, mode: int, coordinate_transformation_mode: bool, **settings: Any
) -> ir.Value:
    x, boxes, images = tensors
    pooling = "avg" if mode else "max"  # the plugin follows ONNX in both
    return _average_regions(op, x, boxes, images, coordinate_transformation_mode, mode=pooling, **settings)


def pyramid_roi_align(
    op: Builder,
    rois: ir.Value,
    *levels: MaybeValue,
    featmap_strides: list[float],
    finest_scale: int,
    roi_scale_factor: float,
    pool_mode: int,
    aligned: bool,
    **settings: Any,
) -> ir.Value:
    """Each region is pooled from the level that suits its size."""
    maps = [level for level in levels if level]
    require(len(maps) == len(featmap_strides), "it has not one stride for each level")
    require(pool_mode == 1, "ONNX's RoiAlign takes the maximum of other values")
    boxes, images = _boxes_and_images(op, rois)
    low, high = op.Gather(boxes, [0, 1], axis=1), op.Gather(boxes, [2, 3], axis=1)
    side = op.Sqrt(op.ReduceProd(op.Sub(high, low), axes=[1], keepdims=0))
    octave = op.Unsqueeze(op.Add(op.Div(side, finest_scale), 1e-6), axes=[1, 2, 3])
    if roi_scale_factor > 0:
        growth = op.Mul(op.Sub(high, low), (roi_scale_factor - 1) / 2)
        boxes = op.Concat(op.Sub(low, growth), op.Add(high, growth), axis=1)
    *finer, result = (
        _average_regions(op, x, boxes, images, aligned, spatial_scale=1 / stride, **settings)
        for x, stride in zip(maps, featmap_strides, strict=True)
    )
    for level, pooled in reversed(list(enumerate(finer, 1))):
        result = op.Where(op.Less(octave, 2**level), pooled, result)
    return result


def _pooled_size(op: Builder, x: ir.Value, axis: int) -> int:
    size = op.shape(x)[axis]
    return require(size if isinstance(size, int) else None, "a pooled axis is dynamic; pin it with --shape")


def corner_pool(op: Builder, x: ir.Value, *, mode: int) -> ir.Value:
    axis, looks_ahead = require(_CORNERS.get(mode), f"its mode {mode} is unknown")
    size = _pooled_size(op, x, 2 + axis)
    kernel, pads = [1, 1], [0, 0, 0, 0]
    kernel[axis], pads[axis + 2 * looks_ahead] = size, size - 1
    return op.MaxPool(x, kernel_shape=kernel, pads=pads)


def adaptive_average_pool(op: Builder, x: ir.Value, *, output_size: list[int]) -> ir.Value:
    if set(output_size) == {1}:
        return op.GlobalAveragePool(x)
    for axis, count in zip((2, 3), _pair(output_size), strict=True):
        size = _pooled_size(op, x, axis)
        require(count > 0, "its output size is not positive")
        windows = [range(at * size // count, -(-(at + 1) * size // count)) for at in range(count)]
        shares = [[(place in window) / len(window) for place in range(size)] for window in windows]
        matrix = op.constant(shares, like=x)
        x = op.MatMul(matrix, x) if axis == 2 else op.MatMul(x, op.Transpose(matrix))
    return x


def bicubic(op: Builder, x: ir.Value, *, scale_factor: list[float], align_corners: bool) -> ir.Value:
    # At other factors, runtimes differ on whether the factor or the rounded size sets the positions.
    require(all(each == math.floor(each) for each in scale_factor), "its scale_factor is no whole number")
    scales = op.constant([1.0, 1.0, *map(float, scale_factor * (2 // len(scale_factor)))])
    positions = "align_corners" if align_corners else "half_pixel"
    return _native(op, "Resize", 11, x, None, scales, mode="cubic", coordinate_transformation_mode=positions)


def deformable_attention(
    op: Builder, value: ir.Value, sizes: ir.Value, starts: ir.Value, places: ir.Value, weights: ir.Value
) -> ir.Value:
    """`value` is [batch, pixels, heads, width], and `places` [batch, queries, heads, levels, points, 2]."""
    require(op.rank(value) == 4 and op.rank(places) == 6, "its operands are not split into heads and levels")
    levels = next((each for each in (op.shape(sizes)[0], op.shape(places)[3]) if isinstance(each, int)), None)
    pixels = merge_axes(op, op.Transpose(value, perm=[0, 2, 3, 1]), 0)
    grids = merge_axes(op, op.Transpose(op.Sub(op.Mul(places, 2), 1), perm=[0, 2, 3, 1, 4, 5]), 0)
    shares = merge_axes(op, op.Transpose(weights, perm=[0, 2, 3, 1, 4]), 0)
    terms = []
    for level in range(require(levels, "the number of its levels is unknown")):
        size, start = op.Gather(sizes, level), op.Gather(starts, [level])
        flat = op.Slice(pixels, start, op.Add(start, op.ReduceProd(size)), [2])
        image = op.Reshape(flat, op.dims(0, 0, size))
        grid = op.Gather(grids, level, axis=1)
        sampled = _native(op, "GridSample", 16, image, grid)
        terms.append(op.ReduceSum(op.Mul(sampled, op.Gather(shares, [level], axis=1)), axes=[3], keepdims=0))
    by_head = op.Reshape(
        op.Sum(*terms), op.dims(op.dim(value, 0), op.dim(value, 2), op.dim(value, 3), op.dim(places, 1))
    )
    return op.Transpose(by_head, perm=[0, 3, 1, 2])
