"""TfIdfVectorizer of integers, as comparisons with its whole pool."""

import functools
import itertools

import numpy as np
import onnx_ir as ir

from surgery.rulekit import ROUNDING, Builder, require

from ...common.nodes import operand
from ..parts import END
from ..registry import decomposition

_LARGEST_POOL = 1 << 16


@decomposition("TfIdfVectorizer", effect=ROUNDING)
def _tf_idf(node: ir.Node, op: Builder) -> ir.Value:
    pool = np.array(require(op.attr(node, "pool_int64s"), "it counts strings"))
    require(pool.size <= _LARGEST_POOL, "its pool is too large to compare each token with")
    x, places = op.cast(operand(node), ir.DataType.INT64), np.array(op.attr(node, "ngram_indexes"))
    require(len(set(places)) == len(places), "two n-grams share an entry")
    axis, starts = op.rank(x) - 1, [*op.attr(node, "ngram_counts"), pool.size]
    counts, order, first = [], np.full(places.max() + 1, -1), 0
    for length, (start, stop) in enumerate(itertools.pairwise(starts), start=1):
        grams = pool[start:stop].reshape(-1, length)
        if len(grams) and op.attr(node, "min_gram_length") <= length <= op.attr(node, "max_gram_length"):
            gaps = range(1, 2 + (op.attr(node, "max_skip_count") if length > 1 else 0))
            counts.append(functools.reduce(op.Add, (_occurrences(x, grams, gap, op) for gap in gaps)))
            order[places[first : first + len(grams)]] = order.max() + 1 + np.arange(len(grams))
        first += len(grams)
    joined = op.Concat(*require(counts, "it counts nothing"), axis=axis)
    y, mode = op.Gather(joined, order.clip(0), axis=axis), op.attr(node, "mode")
    weights = np.array(op.attr(node, "weights") if mode != "TF" and op.attr(node, "weights") else 1, np.float32)
    require(weights.size == 1 or (places == np.arange(len(order))).all(), "its weights are in another order")
    return op.Mul(op.Min(y, 1) if mode == "IDF" else y, (weights * (order >= 0)).astype(np.float32))


def _occurrences(x: ir.Value, grams: np.typing.NDArray[np.int64], gap: int, op: Builder) -> ir.Value:
    """How often each n-gram stands in the last axis, with its tokens this far apart."""
    axis, span = op.rank(x) - 1, (grams.shape[1] - 1) * gap
    if isinstance(size := op.dim(x, axis), int) and size <= span:
        return op.Expand(np.float32(0), op.dims(*[op.dim(x, 0)] * axis, len(grams)))
    tokens = (op.Slice(x, [at], [at - span or END], [axis]) for at in range(0, span + 1, gap))
    matches = (
        op.Equal(op.Unsqueeze(each, axes=[axis + 1]), wanted)
        for each, wanted in zip(tokens, grams.T.copy(), strict=True)
    )
    return op.ReduceSum(op.cast(functools.reduce(op.And, matches), ir.DataType.FLOAT), axes=[axis], keepdims=0)
