"""Initial states that have the traced sizes. Once inside a Loop, they would fix those sizes for every step."""

import contextlib
from collections.abc import Iterator

import onnx_ir as ir

from surgery.rulekit import Builder, Refusal, Size, axes_in, reachable, require

from ..analysis.ties import ties_of
from ..analysis.traced_dims import TracedDims
from ..constants.stretching import Stretcher
from .model import Unrolled
from .steps import Part, Role

Place = tuple[Part, int]
"""One axis of a part."""


def fitted_state(initial: ir.Value, state: Part, loop: Unrolled, length: int, op: Builder) -> ir.Value:
    """The initial value, with the dynamic sizes that the step combines it with."""
    dims, shape = TracedDims(op), op.fact(initial).shape or ()
    if len(shape) != len(op.fact(state.last.value).shape or ()):
        return initial
    fixed = {axis: size for axis, size in enumerate(shape) if isinstance(size, int)}
    wanted = {axis: size for axis in fixed if (size := _size_met((state, axis), fixed[axis], loop, dims))}
    is_buffer = state.update is not None and state.update.last.node.op_type.startswith("Scatter")
    if is_buffer and (slots := [axis for axis, size in fixed.items() if size == length and axis not in wanted]):
        # At its traced length it would hide a shorter input.
        require(len(slots) == 1, f"its steps write into a buffer with several axes of the fixed length {length}")
        read = require(loop.having(Role.READ)[0].last.read, "its steps read nothing")
        wanted[slots[0]] = dims.shape(read.source)[read.axis]
    return Stretcher(dims).stretch(initial, wanted) if wanted else initial


def _size_met(start: Place, number: int, loop: Unrolled, dims: TracedDims) -> Size | None:
    """Follow an axis through the step, to where it must agree with a size that was traced as `number`."""
    groups = list(_tied_places(loop, dims.op))

    def size_at(part: Part, axis: int) -> Size:
        return dims.plain((dims.op.fact(part.last.value).shape or ())[axis])

    def tied_to(place: Place) -> list[Place]:
        goes_on = size_at(*place) == number != 1  # an axis of 1 may be meant to broadcast
        return [other for group in groups if goes_on and place in group for other in group]

    for size in (size_at(*place) for place in reachable([start], tied_to)):
        if dims.was(size, number):
            return size
        if number != 1 and size in dims.dynamic() and not dims.is_traced(size):  # the clash shows its traced size
            dims.op.set_traced(axes_in(size).pop(), number)
            return size
    return None


def _tied_places(loop: Unrolled, op: Builder) -> Iterator[list[Place]]:
    for part in loop.having(Role.STATE):
        shape = op.fact(part.last.value).shape or ()
        if part.update and len(op.fact(part.update.last.value).shape or ()) == len(shape):
            yield from ([(part, axis), (part.update, axis)] for axis in range(len(shape)))
    for part in loop.having(Role.COMPUTED):
        with contextlib.suppress(Refusal):
            for tie in ties_of(part.last.node, op) if op.rank(part.last.value) else ():
                members = [(each, axis) for index, axis in tie.members if (each := part.inputs[index])]
                yield members if tie.result is None else [*members, (part, tie.result)]
