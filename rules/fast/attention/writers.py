"""The ways to write an attention. Each takes and gives tensors as [batch, head, position, feature]."""

import functools
from collections.abc import Callable
from dataclasses import replace

import onnx_ir as ir

from surgery.rulekit import Builder, Refusal, Size, atoms_in, is_derived, product, require

from ...lowering.parts import DimLike, merge_axes, split_axis, unsqueezed
from ..declaration import source_of, taken
from .description import Attention
from .products import HEADS_AFTER_POSITIONS, swapped, transposed_once

Writer = Callable[[Attention, Builder], ir.Value]
FIRST_WITH_ATTENTION = 23
MULTI_HEAD = "com.microsoft::MultiHeadAttention"


def written(it: Attention, writer: Writer, op: Builder) -> ir.Value:
    """In the rank and the type of the original."""
    lead, dtype = it.scores[:-2], op.dtype(it.v)
    widest = max((op.dtype(x) for x in (it.q, it.k, it.v, it.bias) if x), key=lambda each: each.bitwidth)

    def fitted(x: ir.Value) -> ir.Value:
        return _with_heads(op.cast(x, widest), lead, op)

    scores = (product(lead[:-1]), lead[-1]) if len(lead) > 1 else (product(lead), 1)
    q, k, v, bias = fitted(it.q), fitted(it.k), fitted(it.v), it.bias and fitted(it.bias)
    y = op.cast(writer(replace(it, q=q, k=k, v=v, bias=bias, scores=(*scores, *it.scores[-2:])), op), dtype)
    if len(lead) < 2:
        y = op.Squeeze(y, axes=[1] if lead else [0, 1])
    for size in lead[:-2]:
        y = split_axis(op, y, op.rank(y) - 4, op.dim_of(size))
    if it.kept_rows and len(lead) == 2 and source_of(y, "Transpose"):  # which is to cancel against the next one
        rows = _by_position(_with_heads(it.kept_rows, lead, op), op)
        return op.Transpose(op.Mul(_by_position(y, op), rows), perm=HEADS_AFTER_POSITIONS)
    return op.Mul(y, it.kept_rows) if it.kept_rows else y


def _with_heads(x: ir.Value, lead: tuple[Size, ...], op: Builder) -> ir.Value:
    """One batch axis has one head. Of several, the last is taken for the heads."""
    x = unsqueezed(op, x, range(len(lead) + 2 - op.rank(x)))
    if len(lead) < 2:
        return op.Unsqueeze(x, axes=[1] if lead else [0, 1])
    if len(lead) > 2 and op.declared_shape(x)[:-3] not in (lead[:-1], (1,) * len(lead[:-1])):
        x = op.Expand(x, op.dims(*map(op.dim_of, lead[:-1]), 1, 1, 1))
    for _ in lead[:-2]:
        x = merge_axes(op, x, 0)
    return x


def as_multi_head(it: Attention, op: Builder) -> ir.Value:
    """onnxruntime's operator. It has no groups, so the queries of a group become further positions of one head."""
    require(not it.softcap, "MultiHeadAttention has no soft cap")
    it = _for_kernel(it, op, avoids_lowest=bool(op.target.device))
    (group, shared), k, v = _groups(it, op), it.k, it.v
    width, value_width = op.declared_shape(k)[3], op.declared_shape(v)[3]
    if not (shared and isinstance(width, int) and isinstance(value_width, int)):
        raise Refusal("the number or the size of its heads is not fixed")
    if width != value_width or all(source_of(x, "Transpose", "Unsqueeze") for x in (k, v)):  # A cache stays as it is.
        k, v = op.Reshape(_by_position(k, op), [0, 0, shared * width]), _by_position(v, op)
        v = op.Reshape(v, [0, 0, shared * value_width])
    q = _by_position(it.q, op)
    if group > 1:
        q = op.Transpose(op.Reshape(q, [0, 0, shared, group, width]), perm=[0, 3, 1, 2, 4])
    q = op.Reshape(q, [0, -1 if group > 1 else 0, shared * width])
    inputs = (q, k, v, None, None, _grouped_bias(it.bias, group, shared, op)) if it.bias else (q, k, v)
    y = taken(op.node(MULTI_HEAD, *inputs, num_heads=shared, scale=it.scale), op).outputs[0]
    if group > 1:
        y = op.Transpose(op.Reshape(y, [0, group, -1, shared, value_width]), perm=[0, 2, 3, 1, 4])
    return op.Transpose(op.Reshape(y, [0, 0, shared * group, value_width]), perm=HEADS_AFTER_POSITIONS)


def as_onnx(it: Attention, op: Builder) -> ir.Value:
    require(op.opset >= FIRST_WITH_ATTENTION, f"ONNX's Attention needs opset {FIRST_WITH_ATTENTION}")
    it = _for_kernel(it, op, avoids_lowest=True)
    inputs = filter(None, (it.q, it.k, it.v, it.bias))
    return taken(op.node("Attention", *inputs, scale=it.scale, softcap=it.softcap or None), op).outputs[0]


def as_products(it: Attention, op: Builder) -> ir.Value:
    """Standard operators, which copy no keys and pass over the scores only for the bias and the cap."""
    group, shared = _groups(it, op)
    q, bias = op.Mul(it.q, it.scale / (it.softcap or 1)), it.bias
    if group > 1:
        q, bias = _grouped(q, shared, op), bias and _grouped_bias(_whole(bias, it, op), group, shared, op)
    scores = op.MatMul(q, swapped(it.k, op))
    scores = op.Mul(op.Tanh(scores), it.softcap) if it.softcap else scores
    y = op.MatMul(op.Softmax(op.Add(scores, bias) if bias else scores, axis=3), it.v)
    return merge_axes(op, split_axis(op, y, 2, group), 1) if group > 1 else y


def _groups(it: Attention, op: Builder) -> tuple[int, int]:
    """How many heads of queries share one of keys and values, and how many of those there are. Else 1 and 0."""
    heads, keys, values = (op.declared_shape(x)[1] for x in (it.q, it.k, it.v))
    if isinstance(heads, int) and isinstance(keys, int) and heads >= keys > 0 and keys == values:
        return heads // keys, keys
    return 1, 0


def _for_kernel(it: Attention, op: Builder, avoids_lowest: bool) -> Attention:
    """Kernels broadcast only the batch and the heads of the bias.

    Some go wrong in a row of the lowest float: ONNX's Attention takes it for -inf, and on CUDA it overflows when it is
    multiplied by log2(e). Half of it hides as much.
    """
    batch, heads = it.scores[:2]
    shared = (op.declared_shape(it.q)[1] == heads and _groups(it, op)[1]) or heads

    def spread(x: ir.Value, count: Size) -> ir.Value:
        if op.declared_shape(x)[:2] == (batch, count):
            return x
        return op.Expand(x, op.dims(_dim(batch, it, 0, op), _dim(count, it, 1, op), 1, 1))

    it = replace(it, q=spread(it.q, heads), k=spread(it.k, shared), v=spread(it.v, shared))
    rows = op.declared_shape(it.bias)[2] if it.bias else 1
    # One query may serve all the rows of a mask that has an axis of its own. A cut of a table is never the longer.
    if rows not in (1, op.declared_shape(it.q)[2]) and all(atom.source for atom in atoms_in(rows)):
        it.q = op.Expand(it.q, op.dims(op.dim_of(rows), 1))
    if it.bias and avoids_lowest and it.lowest < (low := float(op.dtype(it.bias).min) / 2):
        it.bias = op.Where(op.Less(it.bias, low), op.Mul(it.bias, 0.5), it.bias)
    return replace(it, bias=it.bias and _whole(it.bias, it, op))


def _dim(size: Size, it: Attention, axis: int, op: Builder) -> DimLike:
    """From the model's inputs, so that the layers share it. Failing that, from the operands that are broadcast."""
    if is_derived(size):
        return op.dim_of(size)
    return functools.reduce(op.max_dim, (op.dim(x, axis) for x in (it.q, it.k, it.v, it.bias) if x))


def _whole(bias: ir.Value, it: Attention, op: Builder) -> ir.Value:
    """With an entry for each query and each key, and for one head or all."""
    _, heads, rows, columns = op.declared_shape(bias)
    places = ((it.scores[1] if heads == 1 else heads, it.q, 1), (rows, it.q, 2), (columns, it.k, 2))
    lacking = [1 if size == op.declared_shape(x)[axis] else op.dim(x, axis) for size, x, axis in places]
    return bias if lacking == [1, 1, 1] else op.Expand(bias, op.dims(*lacking))


def _grouped(x: ir.Value, shared: int, op: Builder) -> ir.Value:
    return x if op.declared_shape(x)[1] == shared else merge_axes(op, split_axis(op, x, 1, shared), 2)


def _grouped_bias(bias: ir.Value, group: int, shared: int, op: Builder) -> ir.Value:
    if group > 1 and op.declared_shape(bias)[1] == 1:
        return op.Tile(bias, [1, 1, group, 1])
    return _grouped(bias, shared, op) if group > 1 else bias


def _by_position(x: ir.Value, op: Builder) -> ir.Value:
    """[batch, position, head, feature], which is mostly what a projection gave."""
    return transposed_once(x, HEADS_AFTER_POSITIONS, op)
