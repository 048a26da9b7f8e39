"""GroupQueryAttention. Each sequence has a length of its own, and its cache may be longer than that."""

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Builder, require

from ...common.nodes import operand, optional
from ..operators.attention import grouped_product, join_heads, rotated, scores_of, soft_capped, split_heads
from ..parts import DimLike, axis_positions, filled, fixed_size, padded, plus, sliced, widened
from ..registry import Outputs
from .attention import pieces
from .rotary import angles_at
from .signatures import contrib, require_defaults

_ATTRIBUTES = """causal do_rotary k_quant_type kv_num_heads local_window_size num_heads qk_norm_epsilon qk_output
    rotary_interleaved scale sliding_window_cache smooth_softmax softcap v_quant_type"""


@contrib("GroupQueryAttention", 12, _ATTRIBUTES)
def _group_query_attention(node: ir.Node, op: Builder) -> Outputs:
    require_defaults(node, op, causal=1, sliding_window_cache=0, k_quant_type="NONE", v_quant_type="NONE")
    dtype, (q, k, v) = op.dtype(operand(node)), _by_head(node, op)
    total = op.Reshape(op.cast(operand(node, 6), ir.DataType.INT64), [1])
    lengths = op.Add(op.Reshape(op.cast(operand(node, 5), ir.DataType.INT64), [-1, 1]), 1)
    # A first prompt is padded on the right, and has no past whatever the cache holds.
    count = op.dims(op.dim(q, 2))
    is_prompt = op.Equal(total, count)
    before = op.Where(is_prompt, 0, op.Sub(lengths, count))
    places = op.Add(before, axis_positions(op, q, 2))
    if op.attr(node, "do_rotary"):
        q, k = _rotated(node, op, (q, k), places, is_prompt)
    k, v = op.cast(k, dtype), op.cast(v, dtype)
    if past := optional(node, 3):
        room = op.max_dim(op.entry(total, 0), op.dim(past, 2))
        k, v = _cached(op, past, k, before, room), _cached(op, operand(node, 4), v, before, room)
    scores = soft_capped(op, scores_of(op, q, k, op.attr(node, "scale") or None), op.attr(node, "softcap", 0.0))
    if bias := optional(node, 10):
        bias = padded(op, sliced(op, bias, 2, 0, op.dim(q, 2)), [*[0] * 7, op.dim(k, 2) - op.dim(bias, 3)], 0.0)
    hidden = _hidden_keys(node, op, axis_positions(op, k, 2), places, lengths)
    scores = op.Where(hidden, op.constant(np.finfo(np.float32).min, like=q), plus(op, scores, bias))
    y = grouped_product(op, _weights(node, op, scores), widened(op, v))
    return [op.cast(join_heads(op, y), dtype), k, v]


def _by_head(node: ir.Node, op: Builder) -> list[ir.Value]:
    heads, shared = (require(op.attr(node, name), f"it lacks {name}") for name in ("num_heads", "kv_num_heads"))
    counts = heads, shared, shared
    if optional(node, 1):
        return [split_heads(op, widened(op, operand(node, index)), count) for index, count in enumerate(counts)]
    return pieces(op, split_heads(op, widened(op, operand(node)), sum(counts)), 1, counts)


def _rotated(
    node: ir.Node, op: Builder, pair: tuple[ir.Value, ir.Value], places: ir.Value, is_prompt: ir.Value
) -> list[ir.Value]:
    if ids := optional(node, 9):  # a first prompt counts on from the very first of them
        first = sliced(op, op.Reshape(ids, [-1]), 0, 0, 1)
        places = op.Where(is_prompt, op.Add(places, first), ids)
    tables = operand(node, 7), operand(node, 8)
    cos, sin = angles_at(op, tables, places, head_axis=1)
    width = 2 * fixed_size(op, tables[0], 1)
    part = 0 if op.shape(pair[0])[3] == width else width
    return [rotated(op, x, cos, sin, part, op.attr(node, "rotary_interleaved")) for x in pair]


def _cached(op: Builder, past: ir.Value, new: ir.Value, before: ir.Value, room: DimLike) -> ir.Value:
    """For each sequence: what it has in the cache, then the new entries, then zeros."""
    batch, heads, width = (op.dim(new, axis) for axis in (0, 1, 3))
    entries = op.Concat(past, new, filled(op, op.dims(batch, heads, 1, width), 0, new), axis=2)
    slots, count = op.arange(room), op.dims(op.dim(new, 2))
    offsets = op.Sub(slots, before)
    later = op.Add(op.Where(op.Less(offsets, count), offsets, count), op.dim(past, 2))
    sources = op.Unsqueeze(op.Where(op.Less(slots, before), slots, later), axes=[1, 3])
    return op.GatherElements(entries, op.Expand(sources, op.dims(batch, heads, room, width)), axis=2)


def _hidden_keys(node: ir.Node, op: Builder, keys: ir.Value, places: ir.Value, lengths: ir.Value) -> ir.Value:
    queries = op.Unsqueeze(places, axes=[1, 3])
    hidden = op.Or(op.Greater(keys, queries), op.Not(op.Less(keys, op.Unsqueeze(lengths, axes=[1, 3]))))
    window = op.attr(node, "local_window_size", -1)
    require(window != 0, "its window is empty")
    return op.Or(hidden, op.Greater(op.Sub(queries, keys), window - 1)) if window > 0 else hidden


def _weights(node: ir.Node, op: Builder, scores: ir.Value) -> ir.Value:
    """A sink is a further score, whose weight goes to no value."""
    sinks = optional(node, 11)
    if not sinks and op.attr(node, "smooth_softmax") != 1:
        return op.Softmax(scores, axis=3)
    sinks = op.Unsqueeze(widened(op, sinks), axes=[1, 2]) if sinks else op.constant(0, like=scores)
    column = op.Expand(sinks, op.dims(*(op.dim(scores, axis) for axis in range(3)), 1))
    return sliced(op, op.Softmax(op.Concat(scores, column, axis=3), axis=3), 3, 0, -1)
