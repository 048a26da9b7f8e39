"""Conv and ConvTranspose, each of which is the other's adjoint."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from ...engine.drafting.builder import Builder
from ...engine.drafting.dims import DimLike
from ...engine.rule import require
from ..shapes import dims_of, entries, reshape, reshape_like
from ..table import Gradients, Site, derivative
from ..windows import Window, aligned, positions, slide, spread, windows_of

_FEW_CHANNELS = 8
"""Below this many in a group, copying the channels of one pixel at a time is slower than onnxruntime's own im2col."""


@derivative("Conv")
def conv(op: Builder, s: Site) -> Gradients:
    weights, group = s.input(1), op.attr(s.node, "group")
    windows = windows_of(op, s.node, op.attr(s.node, "kernel_shape") or op.shape(weights)[2:], s.x, s.y)
    return [
        lambda: spread(op, s.g, weights, windows, group),
        lambda: _of_weights(op, s.x, s.g, weights, windows, group),
        lambda: _of_bias(op, s.g, windows),
    ]


@derivative("ConvTranspose")
def conv_transpose(op: Builder, s: Site) -> Gradients:
    weights, group = s.input(1), op.attr(s.node, "group")
    windows = windows_of(op, s.node, op.attr(s.node, "kernel_shape") or op.shape(weights)[2:], s.y, s.x)
    return [
        lambda: slide(op, s.g, weights, windows, group),
        lambda: _of_weights(op, s.g, s.x, weights, windows, group),
        lambda: _of_bias(op, s.g, windows),
    ]


@derivative("Col2Im", since=18)
def columns_to_image(op: Builder, s: Site) -> Gradients:
    block = [size for size in op.items(s.input(2)) if isinstance(size, int)]
    rank = len(block)
    require(rank == len(op.items(s.input(2))), "the size of its blocks is unknown")
    strides, dilations = (op.attr(s.node, name) or [1] * rank for name in ("strides", "dilations"))
    pads, windows = op.attr(s.node, "pads") or [0] * 2 * rank, []
    for axis, size in enumerate(entries(op, s.input(1), rank)):
        kernel, stride, dilation = block[axis], strides[axis], dilations[axis]
        before, after = pads[axis::rank]
        span = size + (before + after - (kernel - 1) * dilation - 1 + stride)
        stops = op.entry(op.Div(op.dims(span), stride), 0)  # not negative, but `//` could not prove that
        windows.append(Window(kernel, stride, dilation, size, stops, before, after))
    starts, offsets = positions(op, windows)
    image = reshape(op, s.g, op.dim(s.y, 0), op.dim(s.y, 1), *(each.size for each in windows))
    flat = op.Flatten(aligned(op, image, windows), axis=2)
    return reshape_like(op, op.Gather(flat, op.Add(op.Unsqueeze(offsets, axes=[1]), starts), axis=1), s.x)


def _of_bias(op: Builder, gradient: ir.Value, windows: Sequence[Window]) -> ir.Value:
    return op.ReduceSum(gradient, axes=[0, *range(2, 2 + len(windows))], keepdims=0)


def _of_weights(
    op: Builder, image: ir.Value, values: ir.Value, weights: ir.Value, windows: Sequence[Window], group: int
) -> ir.Value:
    """The sum of all windows of the image, each weighted by its value, in the form that is fastest at these sizes."""
    filters, channels = dims_of(op, weights)[:2]
    stops = [each.stops for each in windows if isinstance(each.stops, int)]
    if not isinstance(filters, int) or not isinstance(channels, int):
        result = _by_convolution(op, image, values, windows, group, channels)
    elif (
        group == 1
        and _is_pointwise(windows)
        and len(stops) == len(windows)
        and math.prod(stops) >= min(filters, channels)
    ):
        result = _by_sample(op, image, values)
    elif channels < _FEW_CHANNELS:
        result = _by_convolution(op, image, values, windows, group, channels)
    else:
        result = _by_rows(op, image, values, windows, (group, filters // group, channels))
    return reshape_like(op, result, weights)


def _is_pointwise(windows: Sequence[Window]) -> bool:
    return all((each.kernel, each.stride, each.before, each.after) == (1, 1, 0, 0) for each in windows)


def _channels_first(op: Builder, value: ir.Value) -> ir.Value:
    return op.Transpose(value, perm=[1, 0, *range(2, op.rank(value))])


def _by_convolution(
    op: Builder, image: ir.Value, values: ir.Value, windows: Sequence[Window], group: int, channels: DimLike
) -> ir.Value:
    """The values are the kernel, the batch stands for the channels, and strides and dilations trade places."""
    batch, _, *sizes = dims_of(op, image)
    grouped = reshape(op, image, batch, group, channels, *sizes)
    swapped = op.Transpose(grouped, perm=[2, 1, 0, *range(3, 3 + len(windows))])
    result = op.Conv(
        aligned(op, reshape(op, swapped, channels, group * batch, *sizes), windows),
        _channels_first(op, values),
        group=group,
        strides=[each.dilation for each in windows],
        dilations=[each.stride for each in windows],
    )
    return _channels_first(op, result)


def _by_sample(op: Builder, image: ir.Value, values: ir.Value) -> ir.Value:
    """One product for each sample moves no large tensor, since onnxruntime fuses the Transpose."""
    left, right = (op.Reshape(each, [0, 0, -1]) for each in (values, image))
    return op.ReduceSum(op.MatMul(left, op.Transpose(right, perm=[0, 2, 1])), axes=[0], keepdims=0)


def _by_rows(
    op: Builder, image: ir.Value, values: ir.Value, windows: Sequence[Window], counts: tuple[int, int, int]
) -> ir.Value:
    """im2col with the channels last, so that it copies whole pixels, and one row of the kernel at a time for memory."""
    (group, filters, channels), (batch, _, *sizes) = counts, dims_of(op, image)
    # onnxruntime is fast where just one axis moves, and counts an axis of size 1 as moving too.
    leading, order = ([1, batch], [0, 1]) if group == 1 else ([batch, group], [1, 0])
    pixels = op.Transpose(reshape(op, image, *leading, channels, *sizes), perm=[*order, *range(3, 3 + len(windows)), 2])
    flat = op.Reshape(aligned(op, pixels, windows), [0, 0, -1, channels])
    left = op.Reshape(_channels_first(op, values), [group, filters, -1])
    starts, offsets = positions(op, windows)
    taps, products = math.prod(each.kernel for each in windows), []
    width = windows[-1].kernel
    for first in range(0, taps, width):
        indices = op.Add(op.Unsqueeze(starts, axes=[1]), op.Slice(offsets, [first], [first + width]))
        rows = flat if _is_pointwise(windows) else op.Gather(flat, indices, axis=2)
        products.append(op.MatMul(left, op.Reshape(rows, [group, -1, width * channels])))
    joined = op.Concat(*products, axis=2) if len(products) > 1 else products[0]
    return op.Transpose(op.Reshape(joined, [group * filters, taps, channels]), perm=[0, 2, 1])
