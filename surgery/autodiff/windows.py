"""The geometry of operators that slide a window, and drafts that move values between windows and images."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from ..engine.drafting.builder import Builder
from ..engine.drafting.dims import DimLike
from ..engine.rule import require
from ..facts import Size
from .scattering import padded


class Window(NamedTuple):
    """Along one spatial axis."""

    kernel: int
    stride: int
    dilation: int
    size: DimLike
    """Of the image."""
    stops: DimLike
    """How many places the window takes."""
    before: DimLike
    """How far the first window starts before the image."""
    after: DimLike
    """How far the last one reaches past it. Negative if a stride leaves some of the image unread."""


def windows_of(op: Builder, node: ir.Node, kernel: Sequence[Size], image: ir.Value, result: ir.Value) -> list[Window]:
    """`result` has one element for each window over `image`. For a ConvTranspose, the image is the output."""
    widths = [size for size in kernel if isinstance(size, int)]
    require(len(widths) == len(kernel), "the size of its kernel is unknown")
    strides, dilations = (op.attr(node, name) or [1] * len(kernel) for name in ("strides", "dilations"))
    windows = []
    for axis, (width, stride, dilation) in enumerate(zip(widths, strides, dilations, strict=True)):
        size, stops = op.dim(image, 2 + axis), op.dim(result, 2 + axis)
        reach = (width - 1) * dilation + 1 - stride
        proved = op.shape(result)[2 + axis] * stride + reach - op.shape(image)[2 + axis]
        excess = proved if isinstance(proved, int) else stops * stride + reach - size
        before = _before(op, node, axis, excess)
        windows.append(Window(width, stride, dilation, size, stops, before, excess - before))
    return windows


def _before(op: Builder, node: ir.Node, axis: int, excess: DimLike) -> DimLike:
    """`excess` is by how much all the windows together are longer than the image."""
    mode = op.attr(node, "auto_pad")
    if mode not in ("SAME_UPPER", "SAME_LOWER") and not op.attr(node, "output_shape"):
        return int(pads[axis]) if (pads := op.attr(node, "pads")) else 0
    extra = given[axis] if (given := op.attr(node, "output_padding")) else 0
    return op.max_dim(excess + (extra + int(mode != "SAME_UPPER")), 0) // 2


def aligned(op: Builder, image: ir.Value, windows: Sequence[Window], first_axis: int = 2) -> ir.Value:
    """Padded or cropped to just what the windows cover."""
    return padded(op, image, {axis: (each.before, each.after) for axis, each in enumerate(windows, first_axis)})


def slide(op: Builder, image: ir.Value, weights: ir.Value, windows: Sequence[Window], group: int = 1) -> ir.Value:
    """A convolution with just these windows."""
    margins = _proved_margins(windows)
    if margins is None:
        return op.Conv(aligned(op, image, windows), weights, group=group, **_steps(windows))
    return op.Conv(image, weights, group=group, pads=[max(each, 0) for each in margins], **_steps(windows))


def spread(op: Builder, values: ir.Value, weights: ir.Value, windows: Sequence[Window], group: int = 1) -> ir.Value:
    """The adjoint of `slide`: each value is weighted over its window, and the windows are added into an image."""
    transposed = functools.partial(op.ConvTranspose, values, weights, group=group, **_steps(windows))
    if (margins := _proved_margins(windows)) is not None:
        unread = [max(-each, 0) for each in margins[len(windows) :]]
        return transposed(pads=[max(each, 0) for each in margins], output_padding=unread)
    longest = transposed(output_padding=[each.stride - 1 for each in windows])
    starts, ends = [each.before for each in windows], [each.before + each.size for each in windows]
    return op.Slice(longest, op.dims(*starts), op.dims(*ends), list(range(2, 2 + len(windows))))


def _proved_margins(windows: Sequence[Window]) -> list[int] | None:
    """In the order of `pads`, if attributes can say them."""
    before = [each.before for each in windows if isinstance(each.before, int)]
    after = [each.after for each in windows if isinstance(each.after, int) and each.after > -each.stride]
    return before + after if len(before) == len(after) == len(windows) else None


def _steps(windows: Sequence[Window]) -> dict[str, Any]:
    return {"strides": [each.stride for each in windows], "dilations": [each.dilation for each in windows]}


def positions(op: Builder, windows: Sequence[Window]) -> tuple[ir.Value, ir.Value]:
    """Where each window starts, and each tap's offset from there, in the aligned image with flat spatial axes."""
    starts = offsets = op.constant([0])
    for each in windows:
        pitch = each.before + each.after + each.size
        starts, offsets = (
            op.Reshape(op.Add(op.Unsqueeze(op.Mul(outer, pitch), axes=[1]), op.Mul(op.arange(count), step)), [-1])
            for outer, count, step in ((starts, each.stops, each.stride), (offsets, each.kernel, each.dilation))
        )
    return starts, offsets
