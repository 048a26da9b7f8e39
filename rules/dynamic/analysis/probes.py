"""Symbolic sizes at chosen input sizes: to compare formulas that are spelled differently, and to solve them."""

import bisect
from collections.abc import Callable, Sequence

from surgery.rulekit import Axis, Builder, Refusal, Size, axes_in, evaluate, namesakes, require

_LONGEST = 2**24


def size_when(size: Size, size_of: Callable[[Axis], int]) -> int:
    # Sorted, so that each input gets a shape that reaches its last axis.
    shapes = {name: [size_of((name, axis)) for axis in range(last + 1)] for name, last in sorted(axes_in(size))}
    number = evaluate(size, shapes)
    if number is None:
        raise Refusal(f"the size {size} does not follow from the inputs' sizes")
    return number


def at_length(size: Size, length: int) -> int:
    """For a size that follows one length, which several inputs may share."""
    return size_when(size, lambda _: length)


def probed(op: Builder, sizes: Sequence[Size], unit: int = 2**16) -> list[int]:
    """The sizes for long inputs, whose axes are different multiples of `unit`."""

    def size_of(axis: Axis) -> int:
        return unit * (2 * namesakes(axis, op.model.graph)[0][1] + 3)

    return [size_when(size, size_of) for size in sizes]


def lengths_where(size: Size, wanted: int) -> range:
    """The input lengths at which a size that grows with the length is `wanted`."""
    lengths = range(1, _LONGEST)
    first = bisect.bisect_left(lengths, wanted, key=lambda length: at_length(size, length))
    return lengths[first : bisect.bisect_right(lengths, wanted, key=lambda length: at_length(size, length))]


def note_traced(op: Builder, size: Size, traced: int) -> None:
    """Record an input length at which `size` is what it was in the trace."""
    axes = axes_in(size)
    if len({namesakes(axis, op.model.graph)[0][1] for axis in axes}) != 1 or not axes.isdisjoint(op.right_at):
        return
    if lengths := lengths_where(size, traced):
        # Several lengths mean that the model pads, so it was traced at one that needs padding: not the last.
        for axis in axes:
            op.set_right_at(axis, lengths[max(len(lengths) - 2, 0)])


def require_dynamic(size: Size, what: str) -> None:
    require(axes_in(size), f"{what} does not follow the size of an input")
