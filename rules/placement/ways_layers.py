"""Convolutions, spectra and splits in the forms that have a CUDA kernel."""

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Builder, Refusal, require

from ..common.nodes import operand, optional
from ..legalize.decompose_parts import END, Outputs, cast
from ..legalize.decompose_pools import windows_of

_LONGEST_FRAME = 1024
_SELECTING = ("Cast", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze")


def even_conv_transpose(node: ir.Node, op: Builder) -> Outputs:
    """Its pads crop the output. The kernel crops what both ends share, and a Slice the rest."""
    require(not op.attr(node, "output_shape"), "its pads follow from output_shape")
    pads = crops_of(node, op)
    begins, ends = np.split(np.array(pads), 2)
    shared = np.minimum(begins, ends)
    y = op.copy(node, *node.inputs, auto_pad=None, pads=shared.tolist() * 2).outputs[0]
    stops = [-extra or END for extra in (ends - shared).tolist()]
    return op.Slice(y, starts=(begins - shared).tolist(), ends=stops, axes=list(range(2, 2 + len(shared))))


def crops_of(node: ir.Node, op: Builder) -> list[int]:
    windows, mode = windows_of(node, op), op.attr(node, "auto_pad")
    if mode not in ("SAME_UPPER", "SAME_LOWER"):
        return list(op.attr(node, "pads") or [0] * 2 * len(windows))
    require(op.opset >= 11, "before opset 11, runtimes disagree on which end is cropped more")
    require(not any(op.attr(node, "output_padding") or ()), "it has both automatic and output padding")
    totals = [window.extent - window.stride for window in windows]
    require(min(totals) >= 0, "its stride is longer than its kernel")
    smaller, larger = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return smaller + larger if mode == "SAME_UPPER" else larger + smaller


def short_time_fourier(node: ir.Node, op: Builder) -> Outputs:
    """A strided convolution with the waves of each frequency."""
    signal, window = operand(node), optional(node, 2)
    rank = op.rank(signal)
    require(rank == 2 or op.shape(signal)[2:] == (1,), "its signal is not proved real")
    require(not _gives_phase(node), "its phase is taken, which jumps by a full turn where rounding flips a sign")
    frame = op.shape(window)[0] if window else op.array(optional(node, 3)).item()
    if not isinstance(frame, int) or frame > _LONGEST_FRAME:
        raise Refusal(f"a frame may have over {_LONGEST_FRAME} samples, and a convolution is quadratic in that")
    bins = frame // 2 + 1 if op.attr(node, "onesided") else frame
    waves = _waves(frame, bins, signal, op)
    rows = op.Unsqueeze(signal, axes=[1]) if rank == 2 else op.Transpose(signal, perm=[0, 2, 1])
    spectra = op.Conv(rows, op.Mul(waves, window) if window else waves, strides=[op.array(operand(node, 1)).item()])
    return op.Reshape(op.Transpose(spectra, perm=[0, 2, 1]), shape=[0, 0, bins, 2])


def _gives_phase(node: ir.Node) -> bool:
    """Whether one part of the spectrum is divided by another, as atan2 is exported."""
    parts, pending = set(node.outputs), list(node.outputs)
    while pending:
        for reader in pending.pop().consumers():
            if reader.op_type == "Div" and parts.issuperset(reader.inputs):
                return True
            if reader.op_type in _SELECTING:
                pending += (value for value in reader.outputs if value not in parts)
                parts.update(reader.outputs)
    return False


def _waves(frame: int, bins: int, like: ir.Value, op: Builder) -> ir.Value:
    """A cosine and a negated sine for each bin. They are looked up in one period, so that the file stays small."""
    angles = 2 * np.pi * np.arange(frame) / frame
    period = op.constant(np.stack([np.cos(angles), -np.sin(angles)], axis=1), like=like)
    frequencies, times = (op.Range(op.constant(0), count, 1) for count in (bins, frame))
    phases = op.Mod(op.Mul(op.Unsqueeze(frequencies, axes=[1]), times), frame)
    return op.Reshape(op.Transpose(op.Gather(period, phases), perm=[0, 2, 1]), shape=[2 * bins, 1, frame])


def piece_of_split(split: ir.Node, position: int, op: Builder) -> ir.Value:
    x, lengths, axis = operand(split), optional(split, 1), op.attr(split, "axis")
    if lengths is None:
        return op.Gather(x, op.constant([position] if op.attr(split, "keepdims") else position), axis=axis)
    require(position >= 0 or op.rank(lengths), "it counts from the end of a sequence whose length may vary")
    if op.fact(lengths).constant is not None:
        sizes = op.array(lengths) if op.rank(lengths) else np.full(position + 1, op.array(lengths), np.int64)
        first = int(sizes[:position].sum())
        return op.Slice(x, starts=[first], ends=[first + int(sizes[position])], axes=[axis])
    lengths = cast(op, lengths, ir.DataType.INT64)
    if op.rank(lengths):
        size, start = op.Gather(lengths, [position]), op.ReduceSum(op.Slice(lengths, [0], [position]))
    else:
        size = op.Unsqueeze(lengths, axes=[0])
        start = op.Mul(size, position)
    return op.Slice(x, start, op.Add(start, size), [axis])
