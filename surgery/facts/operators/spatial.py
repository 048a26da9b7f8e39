"""Shapes of operators that slide over or resample spatial and time axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..fact import Shape
from ..site import Site, attempt, numbers, positions, require
from ..symbolic.order import at_most, ceil_divide
from ..symbolic.sizes import Size
from .arithmetic import ShapeRule

_FINEST_SCALE = 16
"""Multiples of 1/16 are exact in float32 up to 2**20."""


class Window(NamedTuple):
    """The geometry along one spatial axis."""

    axis: int
    size: Size
    span: Size
    """The kernel's size with its dilation."""
    stride: int
    dilation: int
    padding: int
    is_same: bool


def _windows(site: Site, kernel: Sequence[Size]) -> list[Window]:
    sizes = site.shape()[2:]
    rank, mode = len(sizes), site.attribute("auto_pad", "NOTSET") or "NOTSET"
    strides, dilations = (site.attribute(name) or (1,) * rank for name in ("strides", "dilations"))
    pads = site.attribute("pads") or (0,) * (2 * rank)
    require(rank > 0 and len(pads) == 2 * rank and (mode == "NOTSET" or not any(pads)))
    return [
        Window(i, size, (taps - 1) * dilation + 1, stride, dilation, pads[i] + pads[i + rank], "SAME" in mode)
        for i, (size, taps, stride, dilation) in enumerate(zip(sizes, kernel, strides, dilations, strict=True))
    ]


def _slide(site: Site, channels: Size, kernel: Sequence[Size], dim: Callable[[Site, Window], Size]) -> Shape:
    return site.shape()[0], channels, *(site.size_or_symbol(dim, site, w) for w in _windows(site, kernel))


def _conv(site: Site) -> Shape:
    weight = site.shape(3 if site.node.op_type == "QLinearConv" else 1)
    return _slide(site, weight[0], weight[2:], _conv_dim)


def _conv_dim(site: Site, window: Window) -> Size:
    if window.is_same:
        return ceil_divide(window.size, window.stride)
    return (window.size + window.padding - window.span) // window.stride + 1


def _conv_transpose(site: Site) -> Shape:
    weight = site.shape(1)
    return _slide(site, weight[1] * site.attribute("group"), weight[2:], _conv_transpose_dim)


def _conv_transpose_dim(site: Site, window: Window) -> Size:
    if wanted := site.attribute("output_shape"):
        return int(wanted[window.axis - len(site.shape()) + 2])
    extra: int = (site.attribute("output_padding") or {window.axis: 0})[window.axis]
    if window.is_same:
        require(not extra and at_most(window.stride, window.span))  # onnxruntime does not pad by less than 0.
        return window.size * window.stride
    return (window.size - 1) * window.stride + extra + window.span - window.padding


def _pool(site: Site) -> list[Shape | None]:
    return [_slide(site, site.shape()[1], site.attribute("kernel_shape"), _pool_dim)] * 2


def _pool_dim(site: Site, window: Window) -> Size:
    if window.is_same:
        require(window.dilation == 1 and not site.attribute("ceil_mode"))  # onnxruntime pads as if undilated.
        return ceil_divide(window.size, window.stride)
    room = window.size + window.padding - window.span
    # If the window is larger than the input, onnxruntime rounds toward zero and the specification down.
    # onnxruntime refuses an empty spatial axis, so an axis of unknown size has room for one more.
    is_agreed = window.stride == 1 or at_most(0, room) or at_most(window.span - window.padding, 1)
    if not site.attribute("ceil_mode"):
        dim = room // window.stride + 1
        return dim if is_agreed else site.usually(dim)
    # Versions differ on whether a last window that starts in the padding counts, so there must be none.
    pads = site.attribute("pads")
    before = pads[window.axis] if pads else 0
    steps = ceil_divide(room, window.stride)
    require(site.attribute("auto_pad") == "NOTSET")
    if is_agreed and at_most(steps * window.stride + 1, window.size + before):
        return steps + 1
    require(at_most(window.stride + window.padding - before, window.span))
    return site.usually(steps + 1)


def _global_pool(site: Site) -> Shape:
    return site.shape()[:2] + (1,) * len(site.shape()[2:])


def _resize(site: Site) -> Shape:
    shape = list(site.shape())
    axes = positions(site.attribute("axes") or range(len(shape)), len(shape))
    sizes = attempt(_resized, site, [shape[axis] for axis in axes]) or site.unknown_shape(len(axes))
    for axis, size in zip(axes, sizes, strict=True):
        shape[axis] = size
    return tuple(shape)


def _resized(site: Site, sizes: list[Size]) -> Shape:
    if site.has(3) and site.shape(3) != (0,):
        require(site.attribute("keep_aspect_ratio_policy", "stretch") == "stretch")
        return site.sizes(3)
    # The specification scales the region of interest; onnxruntime scales the whole axis.
    require(site.attribute("coordinate_transformation_mode") != "tf_crop_and_resize")
    scales = site.attribute("scales") or site.stored(2 if site.opset >= 11 else 1)
    return tuple(site.size_or_symbol(_scaled, size, scale) for size, scale in zip(sizes, scales, strict=True))


def _scaled(size: Size, scale: float) -> Size:
    """The scaled size, where multiplying in float32, as runtimes do, gives the exact result."""
    top, bottom = float(scale).as_integer_ratio()
    exact = size * top // bottom
    if isinstance(size, int):
        require(exact == math.floor(np.float32(size) * np.float32(scale)))
    else:
        require(top == 1 or bottom <= _FINEST_SCALE)
    return exact


def _recurrent(site: Site) -> list[Shape | None]:
    first, second, _ = site.fact(0).shape or site.unknown_shape(3)
    directions = 2 if site.attribute("direction") == "bidirectional" else 1
    hidden = site.attribute("hidden_size") or site.shape(2)[2]
    if site.attribute("layout"):
        return [(first, second, directions, hidden), *[(first, directions, hidden)] * 2]
    return [(first, directions, second, hidden), *[(directions, second, hidden)] * 2]


def _col2im(site: Site) -> Shape:
    batch, channels, _ = site.shape()
    return batch, channels // math.prod(site.numbers(2)), *site.sizes(1)


def _stft(site: Site) -> Shape:
    batch, length, *_ = site.shape()
    (step,) = site.numbers(1)
    (frame,) = site.numbers(3) if site.has(3) else numbers(site.shape(2))
    # onnxruntime rounds toward zero for a signal shorter than one frame.
    frames = (length - frame) // step + 1 if at_most(frame, length) else site.usually((length - frame) // step + 1)
    return batch, frames, frame // 2 + 1 if site.attribute("onesided") else frame, 2


SPATIAL_SHAPES: dict[str, ShapeRule] = {
    **dict.fromkeys(("Conv", "ConvInteger", "DeformConv", "QLinearConv"), _conv),
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _pool),
    **dict.fromkeys(("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool"), _global_pool),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _recurrent),
    "Col2Im": _col2im,
    "ConvTranspose": _conv_transpose,
    "STFT": _stft,
}
