"""Pools."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from ...engine.drafting.builder import Builder
from ...engine.rule import require
from ..scattering import scatter_add
from ..shapes import dims_of, product, reshape, reshape_like, shape_of, size_of, zeros
from ..table import Gradients, Site, derivative
from ..windows import Window, slide, spread, windows_of
from ._precision import wide_type, widen


@derivative("MaxPool", outputs=2)
def max_pool(op: Builder, s: Site) -> Gradients:
    pool = op.with_outputs(op.copy(s.node, s.x, storage_order=0), 2) if op.attr(s.node, "storage_order") else s.node
    indices, updates = op.Reshape(pool.outputs[1], [-1]), op.Reshape(s.g, [-1])
    return reshape_like(op, scatter_add(op, [size_of(op, s.x)], indices, updates, 0), s.x)


@derivative("AveragePool")
def average_pool(op: Builder, s: Site) -> Gradients:
    windows = _windows(op, s)
    is_unpadded = all(each.before == 0 and isinstance(each.after, int) and each.after <= 0 for each in windows)
    if is_unpadded:
        return _spread_evenly(op, s, s.g, windows, 1 / math.prod(each.kernel for each in windows))
    # The pool itself says what it divides by: its mean of ones is the count inside the image over that divisor.
    ones = op.Expand(op.constant(1, like=s.x), op.dims(1, 1, *(each.size for each in windows)))
    inside = slide(op, ones, _kernel(op, s, windows, 1), windows)
    shares = op.Div(op.copy(s.node, ones).outputs[0], op.Max(inside, 1))
    return _spread_evenly(op, s, op.Mul(s.g, shares), windows, 1)


@derivative("LpPool")
def lp_pool(op: Builder, s: Site) -> Gradients:
    return _of_norms(op, s, lambda values: _spread_evenly(op, s, values, _windows(op, s), 1))


@derivative("GlobalLpPool")
def global_lp_pool(op: Builder, s: Site) -> Gradients:
    return _of_norms(op, s, lambda values: values)


@derivative("GlobalAveragePool")
def global_average_pool(op: Builder, s: Site) -> Gradients:
    count = op.Cast(op.dims(product(dims_of(op, s.x)[2:])), to=wide_type(op, s.x))
    return op.Expand(op.cast(op.Div(widen(op, s.g), count), s.dtype), shape_of(op, s.x))


@derivative("GlobalMaxPool")
def global_max_pool(op: Builder, s: Site) -> Gradients:
    """The first of equal maxima takes it all, as in MaxPool."""
    rows = op.Flatten(s.x, axis=2)
    winners = op.ArgMax(rows, axis=1, keepdims=1)
    return reshape_like(
        op, op.ScatterElements(zeros(op, dims_of(op, rows), s.x), winners, op.Flatten(s.g, axis=2), axis=1), s.x
    )


def _windows(op: Builder, s: Site) -> list[Window]:
    windows = windows_of(op, s.node, op.attr(s.node, "kernel_shape"), s.x, s.y)
    if op.attr(s.node, "auto_pad") in ("SAME_UPPER", "SAME_LOWER"):
        # onnxruntime would then pad by less than nothing, and so shift the windows.
        is_sparse = any(each.stride > (each.kernel - 1) * each.dilation + 2 for each in windows)
        require(not is_sparse, "it pads automatically with a stride longer than its kernel, where runtimes disagree")
    return windows


def _kernel(op: Builder, s: Site, windows: Sequence[Window], weight: float) -> ir.Value:
    return op.constant(np.full([1, 1, *(each.kernel for each in windows)], weight), like=s.x)


def _spread_evenly(op: Builder, s: Site, values: ir.Value, windows: Sequence[Window], weight: float) -> ir.Value:
    # The channels join the batch, so that their number need not be known.
    planes = reshape(op, values, product(dims_of(op, s.x)[:2]), 1, *(each.stops for each in windows))
    return reshape_like(op, spread(op, planes, _kernel(op, s, windows, weight), windows), s.x)


def _of_norms(op: Builder, s: Site, to_image: Callable[[ir.Value], ir.Value]) -> ir.Value:
    """Where a norm is zero so are its elements, and their gradient is taken as zero."""
    power = op.constant(op.attr(s.node, "p") - 1, like=s.x)
    norms = op.Where(op.Equal(s.y, 0), op.constant(1, like=s.y), s.y)
    slopes = op.Mul(op.Sign(s.x), op.Pow(op.Abs(s.x), power))
    return op.Mul(slopes, to_image(op.Div(s.g, op.Pow(norms, power))))
