"""Attention and MultiHeadAttention. Their masks lower a score by a finite number, so no row is ever NaN."""

import itertools
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Builder, require

from ...common.nodes import operand, optional
from ..operators.attention import after_past, join_heads, scores_of, split_heads
from ..parts import END, DimLike, axis_positions, picked, plus, sliced, widened
from ..registry import Outputs
from .signatures import contrib, require_defaults

_SHARED = "mask_filter_value num_heads scale unidirectional"


@contrib("Attention", 6, f"{_SHARED} do_rotary past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim")
def _projecting_attention(node: ir.Node, op: Builder) -> Outputs:
    require_defaults(node, op, do_rotary=0, past_present_share_buffer=0)
    dtype, weights, past = op.dtype(operand(node)), operand(node, 1), optional(node, 4)
    heads = require(op.attr(node, "num_heads"), "it lacks num_heads")
    packed = plus(op, op.MatMul(widened(op, operand(node)), widened(op, weights)), optional(node, 2))
    widths = op.attr(node, "qkv_hidden_sizes") or [op.dim(weights, 1) // 3] * 3
    q, k, v = (split_heads(op, each, heads) for each in pieces(op, packed, 2, widths))
    if past:
        k, v = (after_past(op, widened(op, picked(op, past, 0, index)), new) for index, new in enumerate((k, v)))
    y = _attended(node, op, (q, k, v), optional(node, 3), optional(node, 5), op.dim(past, 3) if past else 0)
    if len(node.outputs) == 1:
        return op.cast(y, dtype)
    present = op.Concat(op.Unsqueeze(k, axes=[0]), op.Unsqueeze(v, axes=[0]), axis=0)
    return [op.cast(y, dtype), op.cast(present, dtype)]


@contrib("MultiHeadAttention", 8, _SHARED)
def _multi_head_attention(node: ir.Node, op: Builder) -> Outputs:
    require(optional(node, 1) and optional(node, 2), "its keys or values are packed")
    dtype, bias, past = op.dtype(operand(node)), optional(node, 3), optional(node, 6)
    heads = require(op.attr(node, "num_heads"), "it lacks num_heads")
    q, k, v = (widened(op, operand(node, index)) for index in range(3))
    width = op.dim(q, 2)
    q = split_heads(op, plus(op, q, bias and sliced(op, bias, 0, 0, width)), heads)
    if op.rank(k) == 3:
        k = split_heads(op, plus(op, k, bias and sliced(op, bias, 0, width, width * 2)), heads)
        v = split_heads(op, plus(op, v, bias and sliced(op, bias, 0, width * 2, END)), heads)
    else:  # keys and values that come by head have their bias already
        require(op.rank(k) == 4 and not past, "its keys come by head, and it has a cache too")
    if past:
        k, v = (after_past(op, widened(op, operand(node, index)), new) for index, new in ((6, k), (7, v)))
    y = _attended(node, op, (q, k, v), optional(node, 4), optional(node, 5), op.dim(past, 2) if past else 0)
    return [op.cast(each, dtype) for each in (y, k, v)]


def pieces(op: Builder, x: ir.Value, axis: int, widths: Sequence[DimLike]) -> list[ir.Value]:
    edges = itertools.accumulate([0, *widths])
    return [sliced(op, x, axis, start, end) for start, end in itertools.pairwise(edges)]


def _attended(
    node: ir.Node, op: Builder, qkv: Sequence[ir.Value], mask: ir.Value | None, bias: ir.Value | None, past: DimLike
) -> ir.Value:
    q, k, v = qkv
    keys, penalty = axis_positions(op, k, 2), None
    if mask:
        filtered = op.constant(op.attr(node, "mask_filter_value", -10000.0), like=q)
        penalty = op.Where(_kept_keys(op, mask, keys, op.dim(q, 0)), op.constant(0, like=q), filtered)
    if op.attr(node, "unidirectional"):
        queries = op.Unsqueeze(axis_positions(op, q, 2), axes=[1])
        # The kernel lets the last query see every key, even where there are more new keys than queries.
        is_ahead = op.And(op.Greater(keys, op.Add(queries, past)), op.Less(queries, op.dim(q, 2) - 1))
        penalty = op.Where(is_ahead, op.constant(np.finfo(np.float32).min, like=q), penalty or 0)
    added = plus(op, penalty, bias) if penalty else bias
    scores = plus(op, scores_of(op, q, k, op.attr(node, "scale") or None), added)
    return join_heads(op, op.MatMul(op.Softmax(scores, axis=3), v))


def _kept_keys(op: Builder, mask: ir.Value, keys: ir.Value, batch: DimLike) -> ir.Value:
    """As [batch, 1, 1 or query, key]."""
    rank = op.rank(mask)
    require(1 <= rank <= 3, f"its mask has rank {rank}")
    if rank > 1:
        return op.Unsqueeze(op.Greater(mask, 0), axes=[1, 2] if rank == 2 else [1])
    # The end of each sequence. Their starts follow if the vector has just two entries for each.
    limits = op.cast(mask, ir.DataType.INT64)
    ends = sliced(op, limits, 0, 0, batch)
    has_starts = op.cast(op.Equal(op.Shape(mask), op.dims(batch * 2)), ir.DataType.INT64)
    starts = op.Mul(sliced(op, limits, 0, op.dim(mask, 0) - batch, END), has_starts)
    starts, ends = (op.Unsqueeze(each, axes=[1, 2, 3]) for each in (starts, ends))
    return op.And(op.Less(keys, ends), op.Not(op.Less(keys, starts)))
