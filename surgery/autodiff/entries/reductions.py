"""Reductions."""

from ...engine.builder import Builder
from ..shapes import shape_of
from ..site import Site
from ..table import Gradients, derivative


@derivative("ReduceSum", since=7)
def reduce_sum(op: Builder, s: Site) -> Gradients:
    axes = op.attr(s.node, "axes")
    if not axes and op.attr(s.node, "noop_with_empty_axes"):
        return s.g
    kept = op.Unsqueeze(s.g, axes=axes) if axes and not op.attr(s.node, "keepdims") else s.g
    return op.Expand(kept, shape_of(op, s.x))
