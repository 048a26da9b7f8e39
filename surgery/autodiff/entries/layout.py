"""Operators that rearrange, repeat, join or part whole tensors."""

from ...engine.builder import Builder
from ..extents import extent, vector
from ..shapes import reshape_like
from ..site import Site
from ..table import Gradients, derivative


@derivative("Reshape", "Flatten", "Squeeze", "Unsqueeze", since=7)
def reshape(op: Builder, s: Site) -> Gradients:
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
    sizes = vector(op, [extent(op, s.input(index), axis) for index in range(count)])
    return op.node("Split", s.g, sizes, axis=axis, outputs=count).outputs


@derivative("Split")
def split(op: Builder, s: Site) -> Gradients:
    return op.Concat(*map(s.gradient, range(len(s.node.outputs))), axis=op.attr(s.node, "axis"))
