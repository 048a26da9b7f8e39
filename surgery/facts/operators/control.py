"""If, Loop and Scan: facts into their bodies, and out again."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace

import onnx_ir as ir

from ..fact import Fact, Shape
from ..integers import RANGES
from ..site import Site, attempt, need, position, replaced, require
from ..symbolic.order import at_most, maximum
from ..symbolic.sizes import Size, depth_of

RunBody = Callable[[ir.Graph, Sequence[Fact]], list[Fact]]
"""Infers a body from the facts of its inputs, and gives those of its outputs."""

# The rounds of nested loops multiply, so beyond these only the types of carried values are kept.
_MOST_ROUNDS, _DEEPEST_LOOPS = 8, 4
_enclosing_loops = ContextVar("enclosing_loops", default=0)


def exported(site: Site, fact: Fact) -> Fact:
    """The fact as seen from outside a body, whose symbols take another value each time that it runs."""

    def outside(sizes: Shape | None, low: float, high: float) -> Shape | None:
        return sizes and tuple(s if depth_of(s) <= site.depth else site.new_symbol(low, high) for s in sizes)

    shape = outside(fact.shape, 0, math.inf)
    items = outside(fact.items, *RANGES[fact.dtype]) if fact.dtype in RANGES else None
    return Fact(fact.dtype, shape, items, element_dtype=fact.element_dtype)


def _joined(site: Site, slot: int, a: Fact, b: Fact) -> Fact:
    """What two facts agree on. Other sizes become symbols of the body, the same ones each time."""
    dtype = a.dtype if a.dtype == b.dtype else None
    element_dtype = a.element_dtype if a.element_dtype == b.element_dtype else None
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return Fact(dtype, element_dtype=element_dtype)

    def common(part: str, left: Shape, right: Shape, *limits: float) -> Shape:
        pairs = enumerate(zip(left, right, strict=True))
        return tuple(
            x if x == y else site.named_symbol((part, slot, i), site.depth + 1, *limits) for i, (x, y) in pairs
        )

    items = None
    if dtype is not None and a.shape == b.shape and a.items is not None and b.items is not None:
        items = common("item", a.items, b.items, *RANGES[dtype])
    return Fact(dtype, common("size", a.shape, b.shape), items)


def _if(site: Site, run: RunBody) -> list[Fact]:
    then, otherwise = (run(site.attribute(name), ()) for name in ("then_branch", "else_branch"))
    condition = site.fact(0).items
    if condition in ((0,), (1,)):
        return [exported(site, fact) for fact in (then if condition == (1,) else otherwise)]
    pairs = enumerate(zip(then, otherwise, strict=True))
    return [exported(site, _joined(site, slot, a, b)) for slot, (a, b) in pairs]


def _settle(
    site: Site, run: RunBody, before: Sequence[Fact], initial: Sequence[Fact], after: Sequence[Fact] = ()
) -> tuple[list[Fact], list[Fact]]:
    """Widens the carried facts until they hold in every iteration. Gives them, and those of the other outputs."""
    carried = [replace(fact, constant=None, fixed=False) for fact in initial]
    loops = _enclosing_loops.get()
    for rounds in itertools.count():  # Each round but the last gives up a size, an item or a type for good.
        if rounds >= _MOST_ROUNDS or loops >= _DEEPEST_LOOPS:
            carried = [Fact(fact.dtype, element_dtype=fact.element_dtype) for fact in carried]
        token = _enclosing_loops.set(loops + 1)
        try:
            outputs = run(site.attribute("body"), [*before, *carried, *after])
        finally:
            _enclosing_loops.reset(token)
        widened = [_joined(site, slot, fact, outputs[slot]) for slot, fact in enumerate(carried)]
        if widened == carried:
            break
        carried = widened
    return carried, outputs[len(carried) :]


def _loop(site: Site, run: RunBody) -> list[Fact]:
    counter, condition, *_ = site.attribute("body").inputs
    iteration = site.named_symbol("iteration", site.depth + 1)
    start = site.fact(1).items if site.has(1) else (1,)
    initial = [_loop_scalar(condition, ir.DataType.BOOL, start), *site.inputs[2:]]
    carried, scanned = _settle(site, run, [_loop_scalar(counter, ir.DataType.INT64, (iteration,))], initial)
    limit = site.fact(0).items
    # Without an iteration, runtimes make up the shape of a scanned output.
    runs = start == (1,) and (not site.has(0) or (limit is not None and at_most(1, limit[0])))
    trips = maximum(limit[0], 0) if limit and carried[0].items == (1,) else site.new_symbol()
    stacked = [_stacked(fact, 0, trips) if runs else Fact(fact.dtype) for fact in scanned]
    return [exported(site, fact) for fact in (*carried[1:], *stacked)]


def _loop_scalar(value: ir.Value, dtype: ir.DataType, items: Shape | None) -> Fact:
    """onnxruntime passes the counter and the condition in the rank that the body declares."""
    return Fact(dtype) if value.shape is not None and value.shape.rank() else Fact(dtype, (), items)


def _scan(site: Site, run: RunBody) -> list[Fact]:
    require(site.opset >= 9)
    count = site.attribute("num_scan_inputs")
    states, sequences = site.inputs[:-count], site.inputs[-count:]
    axes = site.attribute("scan_input_axes") or (0,) * count
    steps = [attempt(_step, fact, axis) or Fact(fact.dtype) for fact, axis in zip(sequences, axes, strict=True)]
    trips = site.size_or_symbol(lambda: need(sequences[0].shape)[axes[0]])
    carried, scanned = _settle(site, run, (), states, steps)
    output_axes = site.attribute("scan_output_axes") or itertools.repeat(0)
    stacked = [_stacked(fact, axis, trips) for fact, axis in zip(scanned, output_axes, strict=False)]
    return [exported(site, fact) for fact in (*carried, *stacked)]


def _step(fact: Fact, axis: int) -> Fact:
    shape = need(fact.shape)
    return Fact(fact.dtype, replaced(shape, position(axis, len(shape))))


def _stacked(fact: Fact, axis: int, count: Size) -> Fact:
    if fact.shape is None:
        return Fact(fact.dtype)
    axis = position(axis, len(fact.shape) + 1)
    return Fact(fact.dtype, (*fact.shape[:axis], count, *fact.shape[axis:]))


CONTROL: dict[str, Callable[[Site, RunBody], list[Fact]]] = {"If": _if, "Loop": _loop, "Scan": _scan}
