"""Convolutions, and the spectra of signals and of their sliding frames."""

import numpy as np
import onnx_ir as ir

from surgery.rulekit import EXACT, ROUNDING, Builder, Refusal, downstream, require, traits

from ...common.nodes import operand, optional
from ..functions import reshaped
from ..gradient_parts import times_matrix
from ..parts import END, fixed_size, merge_axes, padded, picked, sizes_of, sliced, split_axis, widened
from ..registry import CUDA, GRADIENT, Outputs, decomposition
from ..windows import crops_of, spatially_padded, windows_of

_PER_AXIS = ("dilations", "kernel_shape", "strides")
_LONGEST_FRAME = 1024
_LONGEST_SIGNAL = 4096
_KEEPING_SIGNS = traits.MOVES_DATA | traits.CASTS | {"Add", "Div", "Mul", "Neg", "Pad", "Sub", "Where"}
_READING_SIGNS = {"Atan", "Reciprocal", "Sign", *traits.COMPARISONS}


@decomposition("ConvTranspose", effect=EXACT, serves=CUDA)
def _even_conv_transpose(node: ir.Node, op: Builder) -> Outputs:
    """Its pads crop the output. The kernel crops what both ends share, and a Slice the rest."""
    require(not op.attr(node, "output_shape"), "its pads follow from output_shape")
    pads = crops_of(node, op)
    begins, ends = np.split(np.array(pads), 2)
    shared = np.minimum(begins, ends)
    y = op.copy(node, *node.inputs, auto_pad=None, pads=shared.tolist() * 2).outputs[0]
    stops = [-extra or END for extra in (ends - shared).tolist()]
    return op.Slice(y, starts=(begins - shared).tolist(), ends=stops, axes=list(range(2, 2 + len(shared))))


@decomposition("ConvTranspose", effect=ROUNDING, serves=GRADIENT)
def _transposed_as_convolution(node: ir.Node, op: Builder) -> Outputs:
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
    whole = [each.span - 1 for each in windows]
    whole += [each.span - each.stride + extra for each, extra in zip(windows, extras, strict=True)]
    margins = [margin - crop for margin, crop in zip(whole, crops, strict=True)]
    if min(margins) < 0:
        x, margins = spatially_padded(op, x, margins, 0.0), [0] * len(margins)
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


@decomposition("STFT", effect=ROUNDING, serves=CUDA)
def _short_time_fourier(node: ir.Node, op: Builder) -> Outputs:
    """The product of each frame with the waves of each frequency.

    It is in float64, because a GPU would round float32 to TF32, and lose every bin that is 60 dB below the loudest.
    """
    signal, window = operand(node), optional(node, 2)
    rank = op.rank(signal)
    require(rank == 2 or op.shape(signal)[2:] == (1,), "its signal is not proved real")
    require(not _gives_phase(node), "its phase is taken, which jumps by a full turn where rounding flips a sign")
    frame = op.shape(window)[0] if window else op.array(optional(node, 3)).item()
    if not isinstance(frame, int) or frame > _LONGEST_FRAME:
        raise Refusal(f"a frame may have over {_LONGEST_FRAME} samples, and the product is quadratic in that")
    bins = frame // 2 + 1 if op.attr(node, "onesided") else frame
    waves, wide = _waves(frame, bins, op), ir.DataType.DOUBLE
    if window:
        waves = op.Mul(waves, op.Unsqueeze(op.cast(window, wide), axes=[1]))
    starts = op.Range(op.constant(0), op.scalar(op.dim(signal, 1) - (frame - 1)), op.array(operand(node, 1)).item())
    places = op.Add(op.Unsqueeze(starts, axes=[1]), op.arange(frame))
    frames = op.Gather(op.cast(signal if rank == 2 else op.Squeeze(signal, axes=[2]), wide), places, axis=1)
    return op.Reshape(op.cast(op.MatMul(frames, waves), op.dtype(signal)), shape=[0, 0, bins, 2])


def _gives_phase(node: ir.Node) -> bool:
    """Whether a part of the spectrum has its sign read, or is divided by another, as in an exported atan2."""
    consumers = list(downstream(node.outputs, through=_keeps_signs))
    parts = {*node.outputs, *(value for each in filter(_keeps_signs, consumers) for value in each.outputs)}
    return any(
        each.op_type in _READING_SIGNS or (each.op_type == "Div" and parts.issuperset(each.inputs))
        for each in consumers
    )


def _keeps_signs(node: ir.Node) -> bool:
    is_square = node.op_type == "Mul" and node.inputs[0] is node.inputs[1]
    return node.op_type in _KEEPING_SIGNS and not is_square


def _waves(frame: int, bins: int, op: Builder) -> ir.Value:
    """A cosine and a negated sine for each bin. They are looked up in one period, so that the file stays small."""
    angles = 2 * np.pi * np.arange(frame) / frame
    period = op.constant(np.stack([np.cos(angles), -np.sin(angles)], axis=1), dtype=ir.DataType.DOUBLE)
    times, frequencies = (op.Range(op.constant(0), count, 1) for count in (frame, bins))
    phases = op.Mod(op.Mul(op.Unsqueeze(times, axes=[1]), frequencies), frame)
    return op.Reshape(op.Gather(period, phases), shape=[frame, 2 * bins])


@decomposition("DFT", effect=ROUNDING)
def _fourier(node: ir.Node, op: Builder) -> Outputs:
    require(not op.target.device, "a GPU would round the products to TF32")
    x, given = widened(op, operand(node)), op.input(node, "axis")
    rank = op.rank(x)
    if not given or op.fact(given).constant is not None:
        axis = op.attr(node, "axis", -2) % rank
        require(axis < rank - 1, "its axis is that of the real and imaginary parts")
        return op.cast(_transformed(node, op, x, axis), op.dtype(operand(node)))
    # The axes before the one that is given become one, and so do those after it.
    shape, axes, chosen = (
        op.dims(*sizes_of(op, x)[:-1]),
        np.arange(rank - 1),
        op.Mod(op.cast(given, ir.DataType.INT64), rank),
    )
    sizes = (op.ReduceProd(op.Where(test(axes, chosen), shape, 1)) for test in (op.Less, op.Equal, op.Greater))
    y = _transformed(node, op, reshaped(op, x, op.dims(*sizes, fixed_size(op, x, -1))), 1)
    shape = op.Where(op.Equal(axes, chosen), op.dims(op.dim(y, 1)), shape)
    return op.cast(reshaped(op, y, op.dims(shape, op.dim(y, 3))), op.dtype(operand(node)))


def _transformed(node: ir.Node, op: Builder, x: ir.Value, axis: int) -> ir.Value:
    """The real and the imaginary parts, each times a matrix of cosines and one of sines."""
    is_inverse, is_onesided, last = op.attr(node, "inverse"), op.attr(node, "onesided"), op.rank(x) - 1
    is_from_half, size, given = is_inverse and is_onesided, op.dim(x, axis), optional(node, 1)
    length = op.entry(op.Reshape(given, [1]), 0) if given else (size - 1) * 2 if is_from_half else size
    is_modest = not isinstance(length, int) or 0 < length <= _LONGEST_SIGNAL
    require(
        is_modest, f"its signal is empty or has over {_LONGEST_SIGNAL} samples, and the product is quadratic in that"
    )
    count = op.min_dim(size, length // 2 + 1 if is_from_half else length)
    sources = op.Unsqueeze(op.arange(count), axes=[1])
    phases = op.Mod(op.Mul(sources, op.arange(length // 2 + 1 if is_onesided and not is_inverse else length)), length)
    turn = op.scalar(length, op.dtype(x))
    angles = op.Mul(op.Div(op.cast(phases, op.dtype(x)), turn), 2 * np.pi if is_inverse else -2 * np.pi)
    cos, sin = op.Cos(angles), op.Sin(angles)
    if is_inverse:
        share = op.Div(1, turn)
        if is_from_half:  # a bin stands for its mirror image too, unless it is its own
            share = op.Where(op.Equal(op.Mod(op.Mul(sources, 2), length), 0), share, op.Mul(share, 2))
        cos, sin = op.Mul(cos, share), op.Mul(sin, share)

    def times(part: int, waves: ir.Value) -> ir.Value:
        return times_matrix(op, picked(op, sliced(op, x, axis, 0, count), last, part), axis, waves)

    real, imaginary = times(0, cos), times(0, sin)
    if fixed_size(op, x, last) == 2:
        real, imaginary = op.Sub(real, times(1, sin)), op.Add(imaginary, times(1, cos))
    parts = [op.Unsqueeze(each, axes=[last]) for each in (real, imaginary)]
    return parts[0] if is_from_half else op.Concat(*parts, axis=last)
