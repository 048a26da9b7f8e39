"""Attention and RotaryEmbedding. ONNX's bodies copy the keys for each query head, and round float16 at each step."""

import functools
import math

import onnx_ir as ir

from surgery.rulekit import ROUNDING, Builder, Dim, is_used, require

from ...common.nodes import operand, optional
from ..parts import END, DimLike, merge_axes, padded, split_axis, widened
from ..registry import Outputs, decomposition

_SWAP_HEADS_AND_TIME = [0, 2, 1, 3]


@decomposition("Attention", effect=ROUNDING)
def attention(node: ir.Node, op: Builder) -> Outputs:
    dtype = op.dtype(operand(node))
    q = widened(op, _by_head(node, op, 0, "q_num_heads"))
    k, v = (after_past(op, optional(node, 3 + index), _by_head(node, op, index, "kv_num_heads")) for index in (1, 2))
    raw = scores_of(op, q, k, op.attr(node, "scale"))
    capped = soft_capped(op, raw, op.attr(node, "softcap"))
    bias = _bias(node, op, q, op.dim(k, 2))
    biased = op.Add(capped, bias) if bias else capped
    weights = _weights(node, op, biased, bias)
    y = grouped_product(op, weights, op.cast(v, op.dtype(q)))
    if op.rank(operand(node)) == 3:
        y = join_heads(op, y)
    shown = (raw, capped, biased, weights)[op.attr(node, "qk_matmul_output_mode")]
    return [op.cast(y, dtype), k, v, op.cast(shown, dtype) if any(map(is_used, node.outputs[3:])) else None]


def _by_head(node: ir.Node, op: Builder, index: int, heads: str) -> ir.Value:
    """An input as [batch, head, time, feature]."""
    x = operand(node, index)
    if op.rank(x) == 4:
        return x
    return split_heads(op, x, require(op.attr(node, heads), f"it lacks {heads}"))


def split_heads(op: Builder, x: ir.Value, count: int) -> ir.Value:
    return op.Transpose(split_axis(op, x, 2, count), perm=_SWAP_HEADS_AND_TIME)


def join_heads(op: Builder, x: ir.Value) -> ir.Value:
    return merge_axes(op, op.Transpose(x, perm=_SWAP_HEADS_AND_TIME), 2)


def after_past(op: Builder, past: ir.Value | None, x: ir.Value) -> ir.Value:
    return op.Concat(past, x, axis=2) if past else x


def scores_of(op: Builder, q: ir.Value, k: ir.Value, scale: float | None) -> ir.Value:
    keys = op.Transpose(widened(op, k), perm=[0, 1, 3, 2])
    return grouped_product(op, op.Mul(q, _usual_scale(op, q) if scale is None else float(scale)), keys)


def soft_capped(op: Builder, scores: ir.Value, cap: float) -> ir.Value:
    return op.Mul(op.Tanh(op.Div(scores, cap)), cap) if cap > 0 else scores


def _usual_scale(op: Builder, q: ir.Value) -> float | ir.Value:
    size = op.dim(q, 3)
    return max(size, 1) ** -0.5 if isinstance(size, int) else op.Div(1, op.Sqrt(op.cast(size.value, op.dtype(q))))


def grouped_product(op: Builder, a: ir.Value, b: ir.Value) -> ir.Value:
    """MatMul, where each head of `b` serves a run of heads of `a`."""
    if op.shape(b)[1] in (op.shape(a)[1], 1):
        return op.MatMul(a, b)
    return merge_axes(op, op.MatMul(split_axis(op, a, 1, op.dim(b, 1)), op.Unsqueeze(b, axes=[2])), 1)


def _weights(node: ir.Node, op: Builder, scores: ir.Value, bias: ir.Value | None) -> ir.Value:
    precision = ir.DataType(op.attr(node, "softmax_precision") or op.dtype(scores))
    weights = op.cast(op.Softmax(op.cast(scores, precision), axis=3), op.dtype(scores))
    may_see_nothing = optional(node, 3) or optional(node, 6) or op.attr(node, "left_window_size", -1) >= 0
    if not bias or not may_see_nothing:
        return weights
    return op.Where(op.Equal(op.ReduceMax(bias, axes=[op.rank(bias) - 1]), -math.inf), 0, weights)


def _bias(node: ir.Node, op: Builder, q: ir.Value, total: DimLike) -> ir.Value | None:
    """What is added to the scores: the mask, and -inf for each key that a query may not see."""
    bias, never = None, op.constant(-math.inf, like=q)
    if mask := optional(node, 3):
        is_boolean = op.dtype(mask) == ir.DataType.BOOL
        bias = op.Where(mask, op.constant(0, like=q), never) if is_boolean else op.cast(mask, op.dtype(q))
        bias = _lengthened(op, bias, total, -math.inf)
    if hidden := _hidden_keys(node, op, op.dim(q, 2), total):
        bias = op.Where(functools.reduce(op.Or, hidden), never, bias or 0)
    return bias


def _lengthened(op: Builder, mask: ir.Value, total: DimLike, fill: float) -> ir.Value:
    """A mask may stop short of the last keys, which it then hides. In opset 23, one of size 1 is broadcast instead."""
    given = op.dim(mask, -1)
    if op.opset < 24 and (isinstance(given, Dim) or given == 1):
        return mask
    missing = total - given
    is_whole = missing == 0 if isinstance(missing, int) else op.fact(missing.value).items == (0,)
    return mask if is_whole else padded(op, mask, [*[0] * (2 * op.rank(mask) - 1), missing], fill)


def whole_mask(node: ir.Node, op: Builder) -> Outputs:
    q, k, mask, past = operand(node), operand(node, 1), operand(node, 3), optional(node, 4)
    total = op.dim(k, -2) + (op.dim(past, 2) if past else 0)
    mask = _lengthened(op, mask, total, False if op.dtype(mask) == ir.DataType.BOOL else -math.inf)
    mask = op.Expand(mask, op.dims(op.dim(q, -2), total))
    return op.copy(node, *node.inputs[:3], mask, *node.inputs[4:]).outputs


def _hidden_keys(node: ir.Node, op: Builder, queries: DimLike, total: DimLike) -> list[ir.Value]:
    behind = op.attr(node, "left_window_size", -1)
    ahead = 0 if op.attr(node, "is_causal") else op.attr(node, "right_window_size", -1)
    past, counts = optional(node, 4), optional(node, 6)
    if behind < 0 and ahead < 0 and not counts:
        return []
    key, query, hidden = op.arange(total), op.Unsqueeze(op.arange(queries), axes=[1]), []
    if counts:
        counts = op.Unsqueeze(counts, axes=[1, 2, 3])
        hidden.append(op.Not(op.Less(key, counts)))
    if past or counts:
        query = op.Add(query, op.dim(past, 2) if past else op.Sub(counts, queries))
    if ahead >= 0:
        hidden.append(op.Greater(op.Sub(key, query), ahead))
    if behind >= 0:
        hidden.append(op.Greater(op.Sub(query, key), behind))
    return hidden


@decomposition("RotaryEmbedding", effect=ROUNDING)
def _rotary_embedding(node: ir.Node, op: Builder) -> Outputs:
    x = widened(op, operand(node))
    is_flat = op.rank(x) == 3
    if is_flat:
        x = split_axis(op, x, 2, require(op.attr(node, "num_heads"), "it lacks num_heads"))
    cos, sin = (_angles(node, op, operand(node, index), head_axis=2 if is_flat else 1) for index in (1, 2))
    y = rotated(op, x, cos, sin, op.attr(node, "rotary_embedding_dim"), op.attr(node, "interleaved"))
    return op.cast(merge_axes(op, y, 2) if is_flat else y, op.dtype(operand(node)))


def _angles(node: ir.Node, op: Builder, cache: ir.Value, head_axis: int) -> ir.Value:
    ids = optional(node, 3)
    return op.Unsqueeze(widened(op, op.Gather(cache, ids) if ids else cache), axes=[head_axis])


def rotated(op: Builder, x: ir.Value, cos: ir.Value, sin: ir.Value, part: int, interleaved: bool) -> ir.Value:
    """The first `part` features of each head are turned, or all if that is 0."""
    turned = _turned(op, x, cos, sin, part or op.dim(x, 3), interleaved)
    return op.Concat(turned, _features(op, x, part, END), axis=3) if part else turned


def _turned(op: Builder, x: ir.Value, cos: ir.Value, sin: ir.Value, width: DimLike, interleaved: bool) -> ir.Value:
    if interleaved:
        a, b = _features(op, x, 0, width, step=2), _features(op, x, 1, width, step=2)
    else:
        half = width // 2
        a, b = _features(op, x, 0, half), _features(op, x, half, width)
    pair = op.Sub(op.Mul(cos, a), op.Mul(sin, b)), op.Add(op.Mul(sin, a), op.Mul(cos, b))
    if interleaved:
        return merge_axes(op, op.Concat(*(op.Unsqueeze(each, axes=[4]) for each in pair), axis=4), 3)
    return op.Concat(*pair, axis=3)


def _features(op: Builder, x: ir.Value, start: DimLike, end: DimLike, step: int = 1) -> ir.Value:
    return op.Slice(x, op.dims(start), op.dims(end), [3], [step])
