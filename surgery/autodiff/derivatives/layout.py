"""Operators that rearrange, repeat, join or part whole tensors."""

from ...engine.drafting.builder import Builder
from ...engine.drafting.dims import DimLike
from ...graph import traits
from ..shapes import dims_of, entries, reshape, reshape_like
from ..table import Gradients, Site, derivative


@derivative(*traits.RESHAPES, since=7)
def reshaped(op: Builder, s: Site) -> Gradients:
    return reshape_like(op, s.g, s.x)


@derivative("Transpose", since=7)
def transpose(op: Builder, s: Site) -> Gradients:
    order = op.attr(s.node, "perm")
    return op.Transpose(s.g, perm=sorted(range(len(order)), key=order.__getitem__) if order else None)


@derivative("Expand")
def expand(op: Builder, s: Site) -> Gradients:
    return s.unbroadcast(s.g, s.x)


@derivative("Concat")
def concat(op: Builder, s: Site) -> Gradients:
    axis, count = op.attr(s.node, "axis"), len(s.node.inputs)
    sizes = op.dims(*(op.dim(each, axis) for each in s.node.inputs))
    return op.node("Split", s.g, sizes, axis=axis, outputs=count).outputs


@derivative("Split")
def split(op: Builder, s: Site) -> Gradients:
    return op.Concat(*map(s.gradient, range(len(s.node.outputs))), axis=op.attr(s.node, "axis"))


@derivative("Tile")
def tile(op: Builder, s: Site) -> Gradients:
    sizes: list[DimLike] = []
    axes = []
    for repeats, size in zip(entries(op, s.input(1), op.rank(s.x)), dims_of(op, s.x), strict=True):
        if repeats != 1:
            axes.append(len(sizes))
            sizes.append(repeats)
        sizes.append(size)
    return op.ReduceSum(reshape(op, s.g, *sizes), axes=axes, keepdims=0) if axes else s.g


@derivative("Trilu", "ReverseSequence")
def own_adjoint(op: Builder, s: Site) -> Gradients:
    return op.copy(s.node, s.g, *s.node.inputs[1:]).outputs[0]


@derivative("SpaceToDepth")
def space_to_depth(op: Builder, s: Site) -> Gradients:
    return op.DepthToSpace(s.g, blocksize=op.attr(s.node, "blocksize"), mode=op.attr(s.node, "mode"))


@derivative("DepthToSpace")
def depth_to_space(op: Builder, s: Site) -> Gradients:
    block = op.attr(s.node, "blocksize")
    if op.attr(s.node, "mode") == "DCR":
        return op.SpaceToDepth(s.g, blocksize=block)
    # With one channel the two modes agree.
    batch, channels, *sizes = dims_of(op, s.y)
    planes = reshape(op, s.g, batch * channels, 1, *sizes)
    return reshape_like(op, op.SpaceToDepth(planes, blocksize=block), s.x)
