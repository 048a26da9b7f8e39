"""Attributes that onnxruntime's CPU kernels reject or get wrong. A test shows each fault on the runtime itself."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from ...facts import Fact, Facts, Size, attribute, bounds
from ...runtime.install import series
from ..objections import Cause


@dataclass(frozen=True)
class Use:
    """A node, with what a quirk needs to know about it."""

    node: ir.Node
    opset: int
    facts: Facts

    def attr(self, name: str) -> Any:
        return attribute(self.node, name, self.opset)

    def input(self, index: int) -> Fact:
        value = self.node.inputs[index] if index < len(self.node.inputs) else None
        return Fact() if value is None else self.facts[value]

    def size(self, index: int, axis: int) -> Size | None:
        shape = self.input(index).shape or ()
        return shape[axis] if -len(shape) <= axis < len(shape) else None


@dataclass(frozen=True)
class Quirk:
    operators: tuple[str, ...]
    cause: Cause
    what: str
    """Completes "onnxruntime rejects ..." or "onnxruntime miscomputes ..."."""
    applies: Callable[[Use], Any]
    mended_in: tuple[int, int] | None = None
    """The first release that was seen to be without it."""

    def is_in(self, release: str) -> bool:
        return self.mended_in is None or series(release) < self.mended_in


def _pads_automatically(use: Use) -> bool:
    return use.attr("auto_pad") in ("SAME_UPPER", "SAME_LOWER")


def _is_dilated_same(use: Use) -> bool:
    return _pads_automatically(use) and max(use.attr("dilations") or [1]) > 1


def _is_spread_same(use: Use) -> bool:
    """Dilation means nothing along an axis where the kernel has one element."""
    pairs = zip(use.attr("kernel_shape") or (), use.attr("dilations") or (), strict=False)
    return _pads_automatically(use) and any(min(pair) > 1 for pair in pairs)


def _shifts_windows(use: Use) -> bool:
    """onnxruntime takes what follows the last window for negative padding, and puts some of it before the first."""
    if not _pads_automatically(use):
        return False
    tolerated = 2 if use.attr("auto_pad") == "SAME_UPPER" else 3
    kernel = use.attr("kernel_shape") or (use.input(1).shape or ())[2:]
    for axis, (extent, stride) in enumerate(zip(kernel, use.attr("strides") or (), strict=False), 2):
        size = use.size(0, axis)
        room = (size - 1) % stride + 1 if isinstance(size, int) else stride
        if isinstance(extent, int) and room - extent > tolerated:
            return True
    return False


def _pads_beyond_kernel(use: Use) -> bool:
    sizes = [*(use.attr("kernel_shape") or ())] * 2
    return any(pad >= size for pad, size in zip(use.attr("pads") or (), sizes, strict=False))


def _reduces_no_booleans(use: Use) -> bool:
    x, axes = use.input(0), use.input(1).items
    if x.dtype != ir.DataType.BOOL or 0 not in (x.shape or ()):
        return False
    return not axes or any(not isinstance(axis, int) or use.size(0, axis) == 0 for axis in axes)


def _has_attention_kernel(use: Use) -> bool:
    """From opset 25, onnxruntime expands ONNX's function body instead."""
    return use.opset < 25


def _has_partial_mask(use: Use) -> bool:
    mask = use.input(3).shape
    if not mask or not _has_attention_kernel(use):
        return False
    keys, past = use.size(1, -2), use.size(4, 2) or 0
    is_short = keys is not None and bounds(keys + past - mask[-1])[0] > 0
    return is_short or len(mask) == 1 or (mask[-2] == 1 and use.size(0, -2) not in (1, None))


def _shows_masked_scores(use: Use) -> bool:
    is_masked = use.attr("is_causal") or use.input(3).dtype == ir.DataType.BOOL or use.input(6).dtype
    is_shown = use.attr("qk_matmul_output_mode") == 2 and any(each.name for each in use.node.outputs[3:])
    return bool(_has_attention_kernel(use) and is_masked and is_shown)


def _has_keys_after_single_query(use: Use) -> bool:
    has_later_keys = use.size(0, -2) == 1 and bounds(use.size(1, -2) or 0)[0] > 1
    return bool(_has_attention_kernel(use) and use.attr("is_causal") and use.input(4).dtype and has_later_keys)


def _caps_masked_scores(use: Use) -> bool:
    is_masked = use.attr("is_causal") or use.input(3).dtype or use.input(6).dtype
    return bool(_has_attention_kernel(use) and use.attr("softcap") and is_masked)


def _shares_several_heads(use: Use) -> bool:
    """The kernel takes the keys' heads in turns, where ONNX gives each to neighbouring queries."""
    is_split = len(use.input(0).shape or ()) == 4
    queries, keys = (use.size(0, 1), use.size(1, 1)) if is_split else map(use.attr, ("q_num_heads", "kv_num_heads"))
    return _has_attention_kernel(use) and isinstance(keys, int) and keys not in (1, queries)


def _counts_uneven_pads(use: Use) -> bool:
    return bool(use.opset >= 19 and use.attr("count_include_pad") and len(set(use.attr("pads") or ())) > 1)


def _reduces_no_axis(use: Use) -> bool:
    return bool(use.attr("noop_with_empty_axes")) and (use.input(1).dtype is None or use.size(1, 0) == 0)


_REJECTED, _MISCOMPUTED = Cause.REJECTED, Cause.MISCOMPUTED
_POOLS = ("AveragePool", "LpPool", "MaxPool")
_CHANGE_EACH_ENTRY = ("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceSumSquare")

# The first entry that applies is the objection.
QUIRKS = {
    "conv-dilated-same": Quirk(
        ("Conv", "ConvInteger", "QLinearConv"), _REJECTED, "dilation with automatic padding", _is_dilated_same
    ),
    "conv-sparse-same": Quirk(
        ("Conv",), _MISCOMPUTED, "automatic padding with a stride longer than the kernel", _shifts_windows
    ),
    "per-channel-zero-points": Quirk(
        ("ConvInteger",), _REJECTED, "a zero point for each channel", lambda use: use.size(3, 0) not in (1, None)
    ),
    "pool-dilated-same": Quirk(_POOLS, _MISCOMPUTED, "dilation with automatic padding", _is_spread_same),
    "pool-wide-pads": Quirk(_POOLS, _REJECTED, "padding as wide as the kernel", _pads_beyond_kernel),
    "unpool-rank": Quirk(
        ("MaxUnpool",), _REJECTED, "more than three spatial axes", lambda use: len(use.attr("kernel_shape") or ()) > 3
    ),
    "batch-first": Quirk(("GRU", "LSTM", "RNN"), _REJECTED, "the batch-first layout", lambda use: use.attr("layout")),
    "empty-boolean-reduction": Quirk(
        ("ReduceMax", "ReduceMin"), _REJECTED, "an empty set of booleans", _reduces_no_booleans
    ),
    "attention-mask-shape": Quirk(
        ("Attention",), _REJECTED, "a mask that lacks some queries or keys", _has_partial_mask
    ),
    "attention-masked-scores": Quirk(
        ("Attention",), _MISCOMPUTED, "the masked scores of qk_matmul_output", _shows_masked_scores
    ),
    "attention-single-query": Quirk(
        ("Attention",), _MISCOMPUTED, "the causal mask of one query with several new keys", _has_keys_after_single_query
    ),
    "attention-capped-mask": Quirk(
        ("Attention",), _MISCOMPUTED, "a mask with a soft cap", _caps_masked_scores, mended_in=(1, 28)
    ),
    "attention-grouped-heads": Quirk(
        ("Attention",), _MISCOMPUTED, "queries that share several heads", _shares_several_heads, mended_in=(1, 24)
    ),
    "pool-uneven-pads": Quirk(
        ("AveragePool",), _MISCOMPUTED, "uneven padding that counts", _counts_uneven_pads, mended_in=(1, 26)
    ),
    "idle-reduction": Quirk(
        _CHANGE_EACH_ENTRY, _MISCOMPUTED, "an empty list of axes", _reduces_no_axis, mended_in=(1, 24)
    ),
}
