"""Reshapes that run at other sizes thanks to a -1, while another entry holds a size that no constant gives away."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import onnx_ir as ir

from surgery.rulekit import Builder, Size, axes_in, product, require

from ..analysis.afterwards import is_fixed_by_weights, is_undone
from ..analysis.conditions import require_unguarded, target_of
from ..analysis.layouts import layout
from ..analysis.readings import question_about
from ..analysis.traced_dims import Shape, TracedDims, is_formula, is_from_the_trace, with_sizes
from ..declaration import dynamic_rule
from .reshapes import reshaped


class _Crossing(NamedTuple):
    """A constant entry that reaches into a dynamic size."""

    entry: int
    passed: int
    """What it covers of the fixed sizes on the way there."""
    size: Size
    following: Size
    """The next factor."""


@dynamic_rule("baked-entry", root="Reshape", last=True)
def baked_entry(node: ir.Node, op: Builder) -> ir.Value:
    """A number in this Reshape's target cuts across a dynamic axis, and a -1 hides that.

    `view(len(x), -1)` exports as `view(2, -1)`, which mixes the rows of any other batch. So a first entry is taken to
    follow the batch, and any other to be the number that it is. Both are guesses.
    """
    require(op.wants_dynamic and is_from_the_trace(node), "no axis was freed")
    require_unguarded(node, op)
    dims, x = TracedDims(op), node.inputs[0]
    source, target = dims.shape(x), target_of(node, dims)
    require(-1 in target and any(map(axes_in, source)), "its target has no -1, or its input no dynamic axis")
    is_an_operator = sum(size == 0 for size in op.fact(node.inputs[-1]).items or ()) > 1
    require(not is_an_operator, "the exporter wrote its target, as for `pixel_unshuffle`")
    factors = [factor.size for factor in layout(source, x, dims) if factor.size != 1]
    middle = target.index(-1)
    sides = (
        _crossing(factors, target, range(middle)),
        _crossing(factors[::-1], target, range(len(target) - 1, middle, -1)),
    )
    batched = _batch_of_one(factors, source, target, dims)
    for crossing in filter(None, (batched, *sides)):
        entry, size = crossing.entry, crossing.size
        is_open = is_formula(size) and not dims.is_traced(size)
        if is_open and not is_fixed_by_weights(node.outputs[0], entry, op) and not is_undone(node, dims):
            meanings = dict(_meanings(crossing, dims.number(target[entry])))
            readings = [with_sizes(target, {entry: meaning}) for meaning in meanings]
            is_batch = not entry and size == source[0] and len(source) > 1 and size in dims.dynamic()
            options = {dims.listed(each): each for each in ([*readings, target] if is_batch else [target, *readings])}
            reading = dims.guess(question_about(source, target, dims), options, along=[size])
            if reading != target:
                if size in dims.dynamic() and len(axes_in(size)) == 1:
                    op.set_right_at(min(axes_in(size)), meanings[reading[entry]])
                op.found(f"This Reshape's target is {dims.listed(target)}, and should be {dims.listed(reading)}.")
                return reshaped(x, reading, dims)
    return require(None, "its numbers cut across no dynamic axis, or are taken as they are")


def _crossing(factors: list[Size], target: Shape, entries: range) -> _Crossing | None:
    """Walk the entries and the factors from one end, for as long as they cover the same stretch of memory."""
    left = [*factors, 1]
    for entry in entries:
        wanted, passed = target[entry], 1
        if not isinstance(wanted, int):
            counts = [count for count in range(len(left)) if product(left[:count]) == wanted]
            if not counts:
                return None
            del left[: counts[0]]
            continue
        while wanted > 1 and len(left) > 1:
            if not isinstance(factor := left[0], int):
                is_computed = any(axes_in(factor) & axes_in(size) for size in target)
                return None if is_computed else _Crossing(entry, passed, factor, left[1])
            if (shared := math.gcd(wanted, factor)) == 1:
                left.pop(0)  # it cuts across this axis too
                continue
            wanted, passed = wanted // shared, passed * shared
            left[:1] = [factor // shared] * (factor > shared)
    return None


def _batch_of_one(factors: list[Size], source: Shape, target: Shape, dims: TracedDims) -> _Crossing | None:
    """`view(1, -1)` covers nothing, but is what `view(len(x), -1)` gives at batch 1."""
    is_batch = source[0] in dims.dynamic() and all(index == 0 for _, index in axes_in(source[0])) and len(factors) > 1
    is_lost = target[0] == 1 and not axes_in(source[0]) & axes_in(product(target))
    return _Crossing(0, 1, source[0], 1) if is_batch and is_lost else None


def _meanings(crossing: _Crossing, number: int) -> Iterator[tuple[Size, int]]:
    """What the entry may be, and what the size then was."""
    _, passed, size, following = crossing
    rest = number // passed
    if isinstance(following, int) and rest % following == 0 and rest > following:
        yield passed * size * following, rest // following
    yield passed * size, rest
    yield number * size, 1
