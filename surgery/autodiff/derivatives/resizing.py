"""Resize is linear and treats each axis alone, so resizing test signals reveals its weights, in every mode."""

import functools
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from ...engine.drafting.builder import Builder
from ...engine.drafting.dims import DimLike
from ...engine.rule import require
from ...facts import bounds
from ..scattering import scatter_slices
from ..shapes import dims_of, product, reshape, shape_of
from ..table import Gradients, Site, derivative

_FLOAT, _INT64 = ir.DataType.FLOAT, ir.DataType.INT64
_LONG = 1024
"""From this size on, a dense matrix of weights costs more than scattering."""
_RADII = {"nearest": 0, "linear": 1, "cubic": 2}

Probe = Callable[[ir.Value], ir.Value]
"""Resizes each row of a float32 matrix as the node does one axis."""


@derivative("Resize")
def resize(op: Builder, s: Site) -> Gradients:
    policy = op.attr(s.node, "keep_aspect_ratio_policy", "stretch")
    require(policy == "stretch" or _scales(op, s), f"its keep_aspect_ratio_policy is {policy}")
    shape, gradient = op.shape(s.x), s.g
    axes = [axis % len(shape) for axis in op.attr(s.node, "axes") or range(len(shape))]
    for slot, axis in enumerate(axes):
        if _is_kept(op, s, axis, slot, len(axes)):
            continue
        probe, size = functools.partial(_probe, op, s, axis, slot, len(axes)), op.dim(s.x, axis)
        low, high = bounds(shape[axis])
        is_long = low >= _LONG or (len(shape) <= 3 and high >= _LONG)  # a lone spatial axis is often audio
        if is_long and not op.attr(s.node, "antialias"):
            gradient = _by_scattering(op, gradient, axis, size, probe, _RADII[op.attr(s.node, "mode")])
        else:
            gradient = _by_matrix(op, gradient, axis, size, probe)
    return gradient


def _scales(op: Builder, s: Site) -> ir.Value | None:
    """`None` if the node is given sizes instead."""
    sizes = s.optional(3)
    return s.input(2) if sizes is None or op.shape(sizes) == (0,) else None


def _region(op: Builder, s: Site) -> ir.Value | None:
    return s.input(1) if op.attr(s.node, "coordinate_transformation_mode") == "tf_crop_and_resize" else None


def _is_kept(op: Builder, s: Site, axis: int, slot: int, slots: int) -> bool:
    region = _region(op, s)
    if region and not (op.fact(region).constant is not None and op.array(region)[slot::slots].tolist() == [0, 1]):
        return False
    if scales := _scales(op, s):
        return op.fact(scales).constant is not None and bool(op.array(scales)[slot] == 1)
    return op.shape(s.x)[axis] == op.shape(s.y)[axis]


def _probe(op: Builder, s: Site, axis: int, slot: int, slots: int, rows: ir.Value) -> ir.Value:
    # onnxruntime only copies when no size changes, whatever the scales. An extra axis changes just if some size does.
    changes = op.ReduceMax(op.Abs(op.Sub(shape_of(op, s.x), shape_of(op, s.y))), keepdims=1)
    height = op.Add(op.Min(changes, 1), 1)
    region = scales = sizes = None
    if given := _region(op, s):
        start, end = (op.Cast(op.Gather(given, op.constant([at])), to=_FLOAT) for at in (slot, slots + slot))
        region = op.Concat([0, 0, 0], start, [1, 1, 1], end, axis=0)
    if given := _scales(op, s):
        scales = op.Concat([1, 1], op.Cast(height, to=_FLOAT), op.Gather(given, op.constant([slot])), axis=0)
    else:
        sizes = op.dims(1, op.dim(rows, 0), height, op.dim(s.y, axis))
    image = op.Unsqueeze(rows, axes=[0, 2])
    resized = op.copy(s.node, image, region, scales, sizes, axes=None, extrapolation_value=None).outputs[0]
    return op.Squeeze(op.Gather(resized, op.constant(0), axis=2), axes=[0])


def _by_matrix(op: Builder, gradient: ir.Value, axis: int, size: DimLike, probe: Probe) -> ir.Value:
    places, sizes = op.arange(size), dims_of(op, gradient)
    weights = op.cast(probe(op.Cast(op.Equal(op.Unsqueeze(places, axes=[1]), places), to=_FLOAT)), op.dtype(gradient))
    outer, inner = sizes[:axis], sizes[axis + 1 :]
    if not inner:
        return op.MatMul(gradient, op.Transpose(weights))
    mixed = op.MatMul(weights, reshape(op, gradient, *outer, sizes[axis], product(inner)))
    return reshape(op, mixed, *outer, size, *inner)


def _by_scattering(op: Builder, gradient: ir.Value, axis: int, size: DimLike, probe: Probe, radius: int) -> ir.Value:
    """A ramp tells near where each output reads. Each of the few elements there is in a comb of its own."""
    places, width, sizes = op.arange(size), 2 * radius + 1, dims_of(op, gradient)
    teeth = op.constant(np.arange(width, dtype=np.int64)[:, None])
    weights = op.cast(probe(op.Cast(op.Equal(op.Mod(places, width), teeth), to=_FLOAT)), op.dtype(gradient))
    centres = op.Cast(op.Round(probe(op.Unsqueeze(op.Cast(places, to=_FLOAT), axes=[0]))), to=_INT64)
    first = op.Sub(centres, radius)
    # Those beyond an end weigh nothing, so they may land anywhere.
    sources = op.Mod(op.Add(first, op.Mod(op.Sub(teeth, first), width)), size)
    outer, inner = sizes[:axis], sizes[axis + 1 :]
    terms = op.Mul(op.Unsqueeze(gradient, axes=[axis]), reshape(op, weights, width, sizes[axis], *[1] * len(inner)))
    slices = reshape(op, terms, *outer, width * sizes[axis], *inner)
    return scatter_slices(op, slices, op.Reshape(sources, [-1]), axis, size)
