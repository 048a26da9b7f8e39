"""Operators that read or write at indices."""

import onnx_ir as ir

from ...engine.drafting.builder import Builder
from ...engine.rule import require
from ..scattering import moved_back, padded, scatter_add, scatter_slices
from ..shapes import dims_of, product, reshape, reshape_like, zeros_like
from ..table import ZERO, Gradients, Site, derivative


@derivative("Gather")
def gather(op: Builder, s: Site) -> Gradients:
    indices = s.input(1)
    if op.fact(s.x).shape is None:
        return moved_back(op, s.g, s.x, lambda positions: op.copy(s.node, positions, indices).outputs[0])
    sizes = dims_of(op, s.x)
    axis = op.attr(s.node, "axis") % len(sizes)
    size, positions = sizes[axis], op.Reshape(indices, [-1])
    sizes[axis] = count = op.dim(positions, 0)
    slices, items = reshape(op, s.g, *sizes), op.fact(indices).items
    if count == 1 and items and isinstance(index := items[0], int):
        margins = (index, size - (index + 1)) if index >= 0 else (size + index, -index - 1)
        return padded(op, slices, {axis: margins})
    return scatter_slices(op, slices, positions, axis, size, repeats=count != 1)


@derivative("GatherElements")
def gather_elements(op: Builder, s: Site) -> Gradients:
    return scatter_add(op, dims_of(op, s.x), s.input(1), s.g, op.attr(s.node, "axis"))


@derivative("GatherND")
def gather_nd(op: Builder, s: Site) -> Gradients:
    def move(positions: ir.Value) -> ir.Value:
        return op.copy(s.node, positions, s.input(1)).outputs[0]

    shape = op.fact(s.input(1)).shape
    if op.fact(s.x).shape is None or not shape or not isinstance(shape[-1], int):
        return moved_back(op, s.g, s.x, move)
    # Numbering the slices, and not each element, keeps the indices small.
    sizes, depth = dims_of(op, s.x), op.attr(s.node, "batch_dims") + shape[-1]
    count = product(sizes[:depth])
    rows = op.Reshape(move(reshape(op, op.arange(count), *sizes[:depth])), [-1])
    slices = reshape(op, s.g, op.dim(rows, 0), product(sizes[depth:]))
    return reshape_like(op, scatter_slices(op, slices, rows, 0, count), s.x)


@derivative("ScatterElements", "ScatterND")
def scatter(op: Builder, s: Site) -> Gradients:
    """Without a reduction, ONNX forbids indices that repeat."""
    indices, updates, reduction = s.input(1), s.input(2), op.attr(s.node, "reduction", "none")
    is_elementwise = s.node.op_type == "ScatterElements"
    if is_elementwise and reduction in ("max", "min"):
        return _scatter_extreme(op, s)
    require(reduction in ("none", "add"), f"its reduction is {reduction}")
    kept = s.g if reduction == "add" else op.copy(s.node, s.g, indices, zeros_like(op, updates)).outputs[0]
    if is_elementwise:
        return [kept, None, op.GatherElements(s.g, indices, axis=op.attr(s.node, "axis"))]
    return [kept, None, op.GatherND(s.g, indices)]


def _scatter_extreme(op: Builder, s: Site) -> Gradients:
    """Ties share the gradient evenly."""
    indices, axis, dtype = s.input(1), op.attr(s.node, "axis"), s.dtype
    stays = op.Cast(op.Equal(s.y, s.x), to=dtype)
    wins = op.Cast(op.Equal(op.GatherElements(s.y, indices, axis=axis), s.input(2)), to=dtype)
    share = op.Div(s.g, op.Add(stays, scatter_add(op, dims_of(op, s.x), indices, wins, axis)))
    return [op.Mul(share, stays), None, op.Mul(op.GatherElements(share, indices, axis=axis), wins)]


@derivative("TopK", outputs=2)
def top_k(op: Builder, s: Site) -> Gradients:
    return op.ScatterElements(zeros_like(op, s.x), s.node.outputs[1], s.g, axis=op.attr(s.node, "axis"))


@derivative("Compress")
def compress(op: Builder, s: Site) -> Gradients:
    given = op.attr(s.node, "axis")
    source = op.Reshape(s.x, [-1]) if given is None else s.x
    axis = (given or 0) % op.rank(source)
    size = op.dim(source, axis)
    kept = op.Compress(op.arange(size), s.input(1), axis=0)
    return reshape_like(op, scatter_slices(op, s.g, kept, axis, size, repeats=False), s.x)


@derivative("OneHot")
def one_hot(op: Builder, s: Site) -> Gradients:
    def of_values() -> ir.Value:
        masks = (op.copy(s.node, s.x, s.input(1), op.constant(pair, like=s.y)) for pair in ([1, 0], [0, 1]))
        return op.Concat(*(op.Reshape(op.ReduceSum(op.Mul(s.g, mask.outputs[0])), [1]) for mask in masks), axis=0)

    return [ZERO, ZERO, of_values]
