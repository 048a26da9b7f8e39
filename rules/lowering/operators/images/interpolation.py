"""The weights of neighbours, and reading an image between its pixels."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Builder

from ...parts import merge_axes, merge_run, polynomial, split_axis

# The neighbours of a place, counted from the pixel at or before it.
TAPS = {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}


def weight_at(op: Builder, offset: ir.Value, mode: str, a: float = -0.75) -> ir.Value:
    """Of a pixel that is this far away. `a` is the slope of the cubic curve at a distance of 1."""
    distance = op.Abs(offset)
    if mode == "linear":
        return op.Relu(op.Sub(1, distance))
    near, far = polynomial(op, distance, [1, 0, -a - 3, a + 2]), polynomial(op, distance, [-4 * a, 8 * a, -5 * a, a])
    return op.Where(
        op.Less(distance, 1), near, op.Where(op.Less(distance, 2), op.Where(op.Greater(distance, 1), far, 0), 0)
    )


def is_inside(op: Builder, pixels: ir.Value, size: ir.Value) -> ir.Value:
    """False of NaN too."""
    return op.And(op.Greater(pixels, -1), op.Less(pixels, size))


def nearest_inside(op: Builder, pixels: ir.Value, size: ir.Value) -> ir.Value:
    return op.Min(op.Max(pixels, 0), op.Sub(size, 1))


def _reflected(op: Builder, pixels: ir.Value, size: ir.Value, align_corners: bool) -> ir.Value:
    """The mirrors stand at the centres of the outer pixels, or else at their outer edges."""
    period = op.Max(op.Mul(op.Sub(size, int(align_corners)), 2), 1)
    phase = op.Sub(pixels, op.Mul(op.Floor(op.Div(pixels, period)), period))
    return op.Min(phase, op.Sub(op.Sub(period, int(not align_corners)), phase))


def sampled(
    op: Builder, x: ir.Value, places: Sequence[ir.Value], mode: str, padding: str = "zeros", align_corners: bool = False
) -> ir.Value:
    """[batch, channel, point], given the place of each point on each spatial axis as [batch, point], in pixels."""
    taps = TAPS[mode]
    corners = np.indices([len(taps)] * len(places)).reshape(len(places), -1)
    flat = inside = weights = None
    for axis, (place, chosen) in enumerate(zip(places, corners, strict=True), 2):
        place, size = op.Unsqueeze(place, axes=[1]), op.scalar(op.dim(x, axis), op.dtype(place))
        if mode == "nearest":
            pixels = op.Round(place)
        else:
            pixels = op.Add(op.Floor(place), op.constant(np.array(taps)[:, None], like=place))
            weight = op.Gather(weight_at(op, op.Sub(place, pixels), mode), chosen, axis=1)
            weights = op.Mul(weights, weight) if weights else weight
        if padding == "border":
            pixels = nearest_inside(op, pixels, size)
        elif padding == "reflection":
            pixels = _reflected(op, pixels, size, align_corners)
        pixels = op.Gather(pixels, chosen, axis=1)
        is_valid = is_inside(op, pixels, size)
        index = op.cast(op.Where(is_valid, pixels, 0), ir.DataType.INT64)
        flat = op.Add(op.Mul(flat, op.dim(x, axis)), index) if flat else index
        inside = op.And(inside, is_valid) if inside else is_valid
    assert flat is not None
    sources = op.Expand(op.Unsqueeze(merge_axes(op, flat, 1), axes=[1]), op.dims(1, op.dim(x, 1), 1))
    values = op.GatherElements(merge_run(op, x, 2, len(places)), sources, axis=2)
    values = split_axis(op, values, 2, corners.shape[1])
    if padding == "zeros":
        values = op.Where(op.Unsqueeze(inside, axes=[1]), values, 0)
    if not weights:
        return op.Squeeze(values, axes=[2])
    return op.ReduceSum(op.Mul(values, op.cast(op.Unsqueeze(weights, axes=[1]), op.dtype(x))), axes=[2], keepdims=0)
