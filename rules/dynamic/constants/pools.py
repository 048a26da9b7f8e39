"""Pooling kernels that were computed from the traced size: global pools, and adaptive ones."""

import math

import onnx_ir as ir

from surgery.rulekit import Builder, downstream, product, require, traits

from ..analysis.traced_dims import InputSizes, Shape, TracedDims, is_from_the_trace
from ..declaration import dynamic_rule
from .regrowing import along

_MOST_BINS = 8
Bins = dict[int, int]
"""For some spatial axes, the size of the output."""


@dynamic_rule("baked-pool", root=("AveragePool", "MaxPool"))
def baked_pool(node: ir.Node, op: Builder) -> ir.Value:
    """This pool's kernel was computed from the traced size, as when a global or an adaptive pool is exported.

    Its output keeps the traced size. A kernel that merely happens to fit looks the same, so this is a guess.
    """
    require((op.traced or op.wants_dynamic) and is_from_the_trace(node), "no axis was freed")
    dims, kernel = TracedDims(op), list(op.attr(node, "kernel_shape"))
    spatial, strides = dims.shape(node.inputs[0])[2:], op.attr(node, "strides", [1] * len(kernel))
    is_plain = not any(op.attr(node, "pads", ())) and "SAME" not in op.attr(node, "auto_pad")
    require(is_plain and len(node.outputs) == 1, "it pads, or gives indices")
    require(not all(isinstance(size, int) for size in spatial), "it pools no dynamic axis")
    is_traced = all(isinstance(size, int) or dims.is_traced(size) for size in spatial)
    likely, others, is_doubt = (_readings if is_traced else _readings_at_any_size)(node, spatial, kernel, strides, dims)
    options = {_in_words(bins): bins for bins in (*likely, {}, *others)}

    def outcome(bins: Bins, at: InputSizes) -> object:
        lengths = [dims.number(size, at) for size in spatial]
        return tuple(lengths[axis] / bins[axis] if axis in bins else length for axis, length in enumerate(kernel))

    question = f"What is the kernel {kernel} of a pool over {dims.listed(spatial)}?"
    bins = require(dims.guess(question, options, outcome=outcome, is_doubt=is_doubt), "its kernel is taken as it is")
    x, is_mean = require(node.inputs[0], "it has no data"), node.op_type == "AveragePool"
    if list(bins.values()) == [1] * len(spatial):
        return (op.GlobalAveragePool if is_mean else op.GlobalMaxPool)(x)
    for axis, count in bins.items():
        x = _adaptive(x, axis + 2, count, is_mean, op)
    return x


def _in_words(bins: Bins) -> str:
    if not bins:
        return "that size"
    return "the whole input" if set(bins.values()) == {1} else f"an adaptive pool to {list(bins.values())}"


def _readings(
    node: ir.Node, spatial: Shape, kernel: list[int], strides: list[int], dims: TracedDims
) -> tuple[list[Bins], list[Bins], bool]:
    """The readings before and after the plain one, and whether that is in doubt."""
    lengths = [dims.number(size) for size in spatial]
    tiles = all(
        n % k == 0 and step in (k, step * (n == k)) for n, k, step in zip(lengths, kernel, strides, strict=True)
    )
    require(tiles, "its kernel does not tile the traced input")
    bins = {axis: length // size for axis, (length, size) in enumerate(zip(lengths, kernel, strict=True))}
    pooled = {axis: count for axis, count in bins.items() if kernel[axis] > 1}
    if pooled and set(pooled.values()) == {1}:
        require(not all(isinstance(spatial[axis], int) for axis in pooled), "it pools no dynamic axis")
        return [pooled], [bins], True
    # Nobody writes a kernel of 1, and TorchScript gives only an adaptive pool no `pads`.
    is_marked = not pooled or (dims.op.model.producer_name == "pytorch" and "pads" not in node.attributes)
    is_few = max(bins.values()) <= _MOST_BINS
    is_large = max(kernel) > 2 or (node.op_type == "AveragePool" and is_few)
    is_likely = dims.was_fixed(product(spatial)) and (not pooled or (is_few and (is_marked or max(kernel) > 4)))
    return [bins] * is_likely, [bins, pooled], is_likely or is_large or (is_marked and is_few)


def _readings_at_any_size(
    node: ir.Node, spatial: Shape, kernel: list[int], strides: list[int], dims: TracedDims
) -> tuple[list[Bins], list[Bins], bool]:
    whole = {axis: 1 for axis, size in enumerate(kernel) if size > 1}
    after = zip(downstream(node.outputs, lambda each: each.op_type in traits.ELEMENTWISE), range(8), strict=False)
    is_flattened = any(each.op_type in traits.RESHAPES for each, _ in after)
    is_large = max(kernel) > (4 if list(strides) == kernel else 8)
    is_strip = 1 in kernel and max(kernel) > 4
    adaptive = [dict.fromkeys(range(len(kernel)), count) for count in range(2, _MOST_BINS) if list(strides) == kernel]
    is_doubt = is_large or is_strip or (is_flattened and max(kernel) > 2)
    return [whole] * (is_strip or (is_large and is_flattened)), [whole, *adaptive], is_doubt


def _adaptive(x: ir.Value, axis: int, count: int, is_mean: bool, op: Builder) -> ir.Value:
    """As in PyTorch, bin i goes from floor(i * n / count) to ceil((i + 1) * n / count)."""
    if count == 1:
        return (op.ReduceMean if is_mean else op.ReduceMax)(x, axes=[axis])
    rank, length = op.rank(x) + 1, op.dim(x, axis)
    index, place = along(op.arange(count), axis, rank, op), along(op.arange(length), axis + 1, rank, op)
    start = op.Div(op.Mul(index, length), count)
    end = op.Div(op.Add(op.Mul(op.Add(index, 1), length), count - 1), count)
    inside = op.And(op.Not(op.Less(place, start)), op.Less(place, end))
    spread = op.Where(inside, op.Unsqueeze(x, axes=[axis]), 0 if is_mean else -math.inf)
    if not is_mean:
        return op.ReduceMax(spread, axes=[axis + 1], keepdims=0)
    shares = op.Div(spread, op.cast(op.Sub(end, start), op.dtype(x)))
    return op.ReduceSum(shares, axes=[axis + 1], keepdims=0)
