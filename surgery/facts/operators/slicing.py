"""Which positions Slice takes along each axis."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from ..fact import Shape
from ..integers import MAX_SIZE
from ..site import Site, attempt, number, numbers, positions, require
from ..symbolic.order import at_most, ceil_divide, maximum, minimum
from ..symbolic.sizes import Size


class Cut(NamedTuple):
    start: Size
    end: Size
    step: Size


def slice_shape(site: Site) -> Shape:
    shape, found = site.shape(), attempt(cuts, site)
    if found is None:
        return site.unknown_shape(len(shape))
    return tuple(
        site.size_or_symbol(lambda *given: span(*given)[1], found[axis], size) if axis in found else size
        for axis, size in enumerate(shape)
    )


def cuts(site: Site) -> dict[int, Cut]:
    starts, ends = site.sizes(1, "starts"), site.sizes(2, "ends")
    axes = site.numbers(3, "axes") if site.is_given(3, "axes") else range(len(starts))
    steps = site.sizes(4) if site.has(4) else (1,) * len(starts)
    return {
        axis: Cut(start, end, step)
        for axis, start, end, step in zip(positions(axes, len(site.shape())), starts, ends, steps, strict=True)
    }


def taken(cut: Cut, size: int) -> range:
    first, count, step = numbers((*span(cut, size), cut.step))
    return range(first, first + count * step, step)


@lru_cache(maxsize=4096)
def span(cut: Cut, size: Size) -> tuple[Size, Size]:
    """The first position, if any is taken, and how many are."""
    step = number(cut.step)
    start, end = _from_front(cut.start, size), _from_front(cut.end, size)
    if step > 0:
        first, stop = maximum(start, 0), minimum(end, size)
        distance = stop - first
    else:
        # onnxruntime reads the largest integers as "through the first element"; the specification does not.
        require(at_most(cut.end, MAX_SIZE - 1))
        if cut.start == -1 and end == -1:
            return size - 1, ceil_divide(size, -step)
        first = minimum(maximum(start, 0), size - 1)
        distance = first - maximum(end, -1)
    # The bounds of an expression need not show that it is a size, and so not negative.
    return first, ceil_divide(distance if distance == size else maximum(distance, 0), abs(step))


def _from_front(index: Size, size: Size) -> Size:
    if isinstance(index, int) and not isinstance(size, int) and abs(index) >= MAX_SIZE:
        return size if index > 0 else -1
    if index == size or at_most(0, index):
        return index
    if at_most(index, -1):
        return index + size
    is_negative = minimum(maximum(-index, 0), 1)
    return index + size * is_negative
