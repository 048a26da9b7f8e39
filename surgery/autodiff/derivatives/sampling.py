"""GridSample, as a weighted sum of the pixels around each point."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import onnx_ir as ir

from ...engine.drafting.builder import Builder
from ...engine.drafting.dims import DimLike
from ...engine.rule import require
from ..scattering import scatter_add
from ..shapes import dims_of, product, reshape, reshape_like
from ..table import ZERO, Gradients, Site, derivative


class _Tap(NamedTuple):
    """One of the pixels that each point reads along one axis. All have the shape [batch, 1, points]."""

    offset: ir.Value
    """In the image with flat spatial axes."""
    weight: ir.Value
    slope: ir.Value
    """Of the weight, by the grid's coordinate."""


@derivative("GridSample", since=16)
def grid_sample(op: Builder, s: Site) -> Gradients:
    mode, padding, grid = op.attr(s.node, "mode"), op.attr(s.node, "padding_mode"), s.input(1)
    require("cubic" not in mode, f"its mode is {mode}")
    require(padding != "reflection", "its padding_mode is reflection")
    require(s.dtype == op.dtype(grid) and op.dtype(grid).itemsize >= 4, "it samples in 16 bits or in two types")
    batch, channels, *sizes = dims_of(op, s.x)
    count, flat = product(dims_of(op, s.y)[2:]), [batch, channels, product(sizes)]
    points, image = reshape(op, grid, batch, 1, count, len(sizes)), reshape(op, s.x, *flat)
    gradient = reshape(op, s.g, batch, channels, count)
    # The grid names the last axis first.
    by_axis = [
        _taps(op, s, op.Gather(points, op.constant(at), axis=3), sizes[-1 - at], product(sizes[len(sizes) - at :]))
        for at in range(len(sizes))
    ]
    corners = list(itertools.product(*by_axis))
    offsets = [functools.reduce(op.Add, (tap.offset for tap in corner)) for corner in corners]
    indices = [op.Expand(offset, op.dims(1, channels, 1)) for offset in offsets]

    def of_image() -> ir.Value:
        terms = [op.Mul(gradient, _product(op, [tap.weight for tap in corner])) for corner in corners]
        return reshape_like(op, scatter_add(op, flat, op.Concat(*indices, axis=2), op.Concat(*terms, axis=2), 2), s.x)

    def of_grid() -> ir.Value:
        terms = []
        for corner, places in zip(corners, indices, strict=True):
            effect = op.ReduceSum(op.Mul(gradient, op.GatherElements(image, places, axis=2)), axes=[1], keepdims=1)
            slopes = [_product(op, [tap.slope if tap is own else tap.weight for tap in corner]) for own in corner]
            terms.append(op.Mul(effect, op.Concat(*slopes, axis=1)))
        return reshape_like(op, op.Transpose(functools.reduce(op.Add, terms), perm=[0, 2, 1]), grid)

    return [of_image, ZERO if mode == "nearest" else of_grid]


def _product(op: Builder, factors: Sequence[ir.Value]) -> ir.Value:
    return functools.reduce(op.Mul, factors)


def _taps(op: Builder, s: Site, coordinates: ir.Value, size: DimLike, pitch: DimLike) -> list[_Tap]:
    dtype = op.dtype(coordinates)
    whole = op.Cast(op.dims(size), to=dtype)
    last = op.Sub(whole, 1)
    span = last if op.attr(s.node, "align_corners") else whole
    place = op.Div(op.Add(op.Mul(coordinates, span), last), 2)

    def tap(pixel: ir.Value, weight: float | ir.Value, slope: float | ir.Value) -> _Tap:
        nearest = op.Min(op.Max(pixel, 0), last)
        is_read = op.Equal(nearest, nearest if op.attr(s.node, "padding_mode") == "border" else pixel)
        counts = op.Cast(is_read, to=dtype)
        offset = op.Mul(op.Cast(nearest, to=ir.DataType.INT64), pitch)
        return _Tap(offset, op.Mul(counts, weight), op.Mul(counts, slope))

    if op.attr(s.node, "mode") == "nearest":
        return [tap(op.Round(place), 1, 0)]
    low, rate = op.Floor(place), op.Div(span, 2)
    fraction = op.Sub(place, low)
    return [tap(low, op.Sub(1, fraction), op.Neg(rate)), tap(op.Add(low, 1), fraction, rate)]
