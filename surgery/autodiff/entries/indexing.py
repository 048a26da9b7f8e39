"""Operators that read or write at indices."""

from ...engine.builder import Builder
from ..extents import extent, extents, minus, shaped
from ..scattering import moved_back, padded, scatter_slices
from ..site import Site
from ..table import Gradients, derivative


@derivative("Gather")
def gather(op: Builder, s: Site) -> Gradients:
    indices = s.input(1)
    if op.fact(s.x).shape is None:
        return moved_back(op, s.g, s.x, lambda positions: op.copy(s.node, positions, indices).outputs[0])
    sizes = extents(op, s.x)
    axis = op.attr(s.node, "axis") % len(sizes)
    size, positions = sizes[axis], op.Reshape(indices, [-1])
    sizes[axis] = count = extent(op, positions, 0)
    slices, items = shaped(op, s.g, sizes), op.fact(indices).items
    if count == 1 and items and isinstance(index := items[0], int):
        margins = (index, minus(op, size, index + 1)) if index >= 0 else (minus(op, size, -index), -index - 1)
        return padded(op, slices, {axis: margins})
    return scatter_slices(op, slices, positions, axis, size, repeats=count != 1)
