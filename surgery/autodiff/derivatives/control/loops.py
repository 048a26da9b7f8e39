"""Loop and Scan. One pass records the carried values, and a second goes back through the iterations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ....engine.drafting.builder import Builder
from ....engine.rule import require
from ....facts import Size
from ....facts.symbolic.substitution import broadcast
from ....graph import bodies_of, in_order, outer_reads
from ...shapes import reshape, reshape_like, shape_of, zeros_like
from ...table import ZERO, Gradient, Gradients, Site, derivative
from ...tape import backward_from, varying_in
from .bodies import fitted, flipped, placeholder, require_repeatable, result, tidy

_INT64, _BOOL = ir.DataType.INT64, ir.DataType.BOOL
_DEEPEST_LOOPS = 4  # each level drafts the one inside it several times


@dataclass
class _Iterations:
    """A Loop or a Scan, with every stacked tensor in the order of the iterations along its first axis."""

    body: ir.Graph
    controls: Sequence[ir.Value | None]
    """The trip count and the condition."""
    initial: Sequence[ir.Value]
    sequences: Sequence[ir.Value]
    wants_sequence: Sequence[bool]
    stacked_gradients: Sequence[ir.Value | None]

    @property
    def leading(self) -> int:
        """How many inputs of the body precede the carried ones: a Loop's counter and condition."""
        return len(self.body.inputs) - len(self.initial) - len(self.sequences)

    def run(
        self, op: Builder, index: ir.Value, states: Sequence[ir.Value], steps: Sequence[ir.Value]
    ) -> list[ir.Value]:
        """Draft one iteration. Gives the condition, the carried values and those to stack."""
        going = op.constant(np.array(True))
        pairs = zip((index, going), self.body.inputs[: self.leading], strict=False)
        # onnxruntime passes these in the rank that the body declares.
        controls = [op.Reshape(value, [1]) if declared.shape else value for value, declared in pairs]
        outputs = op.inline(self.body, [*controls, *states, *steps])
        return outputs if self.leading else [going, *outputs]

    def steps(self, op: Builder, index: ir.Value) -> list[ir.Value]:
        return [op.Gather(sequence, index) for sequence in self.sequences]


@derivative("Loop")
def loop(op: Builder, s: Site) -> Gradients:
    initial = [s.input(index) for index in range(2, len(s.node.inputs))]
    body, controls = s.node.attributes["body"].as_graph(), [s.optional(0), s.optional(1)]
    return [ZERO, ZERO, *_back(op, s, _Iterations(body, controls, initial, [], [], s.gradients[len(initial) :]))]


@derivative("Scan")
def scan(op: Builder, s: Site) -> Gradients:
    inputs = [s.input(index) for index in range(len(s.node.inputs))]
    carried = len(inputs) - op.attr(s.node, "num_scan_inputs")
    read = _layouts(op, s.node, "input", inputs[carried:])
    written = _layouts(op, s.node, "output", s.node.outputs[carried:])
    sequences = [layout.ordered(op, x) for layout, x in zip(read, inputs[carried:], strict=True)]
    gradients = [g and layout.ordered(op, g) for layout, g in zip(written, s.gradients[carried:], strict=True)]
    body, length = s.node.attributes["body"].as_graph(), op.Gather(op.Shape(sequences[0]), 0)
    wants = [s.wants(x) for x in inputs[carried:]]
    found = _back(op, s, _Iterations(body, [length, None], inputs[:carried], sequences, wants, gradients))
    pairs = zip(read, found[carried:], strict=True)
    return [*found[:carried], *(layout.restored(op, g) if isinstance(g, ir.Value) else g for layout, g in pairs)]


@dataclass
class _Layout:
    """How a Scan walks through one tensor."""

    perm: list[int] | None
    is_reversed: bool

    def ordered(self, op: Builder, value: ir.Value) -> ir.Value:
        value = op.Transpose(value, perm=self.perm) if self.perm else value
        return flipped(op, value) if self.is_reversed else value

    def restored(self, op: Builder, value: ir.Value) -> ir.Value:
        value = flipped(op, value) if self.is_reversed else value
        return op.Transpose(value, perm=np.argsort(self.perm).tolist()) if self.perm else value


def _layouts(op: Builder, node: ir.Node, side: str, values: Sequence[ir.Value]) -> list[_Layout]:
    def to_front(value: ir.Value, axis: int) -> list[int]:
        axes = list(range(op.rank(value)))
        return [axes.pop(axis), *axes]

    axes, directions = (op.attr(node, f"scan_{side}_{what}") or [0] * len(values) for what in ("axes", "directions"))
    return [
        _Layout(to_front(value, axis) if axis else None, bool(direction))
        for value, axis, direction in zip(values, axes, directions, strict=True)
    ]


def _back(op: Builder, s: Site, loop: _Iterations) -> list[Gradient]:
    """The gradients of the initial values and the sequences. Those of outer values are summed on the way, and sent."""
    require(_depth(s.node) <= _DEEPEST_LOOPS, f"loops are nested more than {_DEEPEST_LOOPS} deep")
    require_repeatable(op, loop.body)
    for inner, start in zip(loop.body.inputs[loop.leading :], loop.initial, strict=False):
        require(op.fact(start).element_dtype is None, f"it carries {inner.name}, which is a sequence of tensors")
    outer = list(dict.fromkeys(value for consumer, _, value in outer_reads(s.node) if consumer is not s.node))
    shared = [value for value in outer if s.wants(value)]
    slots = _varying_slots(op, s, loop, shared)
    scanned = [slot for slot, wants in enumerate(loop.wants_sequence) if wants]
    trips, history = _record(op, loop)
    _require_fixed_shapes(op, loop, trips)
    starts = [s.gradient(slot) for slot in slots] + [zeros_like(op, value) for value in shared]
    body = _reversed_body(op, loop, op.Sub(trips, 1), history, slots, scanned, shared, outer)
    back = iter(op.node("Loop", trips, None, *starts, outputs=len(body.outputs) - 1, body=body).outputs)
    found: list[Gradient] = [ZERO] * (len(loop.initial) + len(loop.sequences))
    for slot in slots:
        found[slot] = fitted(op, next(back), loop.initial[slot])
    for value in shared:
        s.send(value, reshape_like(op, next(back), value))
    for slot in scanned:
        found[len(loop.initial) + slot] = reshape_like(op, flipped(op, next(back)), loop.sequences[slot])
    return found


def _depth(node: ir.Node) -> int:
    inside = max((_depth(inner) for body in bodies_of(node) for inner in body), default=0)
    return inside + (node.op_type in ("Loop", "Scan"))


def _require_fixed_shapes(op: Builder, loop: _Iterations, index: ir.Value) -> None:
    """A dynamic size may meet another input's in a broadcast. On a run where that stretches it, the record fails."""

    def is_kept(before: Size, after: Size) -> bool:
        if isinstance(before, int) or isinstance(after, int):
            return before == after
        return broadcast(before, after) == after

    _, *outputs = loop.run(op, index, loop.initial, loop.steps(op, index))
    for inner, start, end in zip(loop.body.inputs[loop.leading :], loop.initial, outputs, strict=False):
        before, after = op.shape(start), op.fact(end).shape
        is_fixed = after is not None and len(before) == len(after) and all(map(is_kept, before, after))
        require(is_fixed, f"{inner.name} is not proved to keep its shape in the loop")


def _varying_slots(op: Builder, s: Site, loop: _Iterations, shared: Sequence[ir.Value]) -> list[int]:
    """The carried values that depend on what is trained, in some iteration."""
    count, inputs = len(loop.initial), loop.body.inputs[loop.leading :]
    outputs = loop.body.outputs[bool(loop.leading) :][:count]
    steps = [value for value, wants in zip(inputs[count:], loop.wants_sequence, strict=True) if wants]
    slots, nodes = {slot for slot, value in enumerate(loop.initial) if s.wants(value)}, in_order(loop.body)
    while True:
        varying = varying_in(op, nodes, [*shared, *steps, *(inputs[slot] for slot in slots)])
        more = {slot for slot, value in enumerate(outputs) if value in varying}
        if more <= slots:
            return sorted(slots)
        slots |= more


def _arguments(op: Builder, likes: Sequence[ir.Value]) -> list[ir.Value]:
    return [placeholder(_INT64, 0), placeholder(_BOOL, 0), *(placeholder(op.dtype(like)) for like in likes)]


def _known(op: Builder, value: ir.Value, like: ir.Value) -> ir.Value:
    """Entries ask for facts, and a drafted body's inputs have none. Later rules remove these nodes."""
    return reshape(op, op.Cast(value, to=op.dtype(like)), shape_of(op, like))


def _record(op: Builder, loop: _Iterations) -> tuple[ir.Value, list[ir.Value]]:
    """The number of iterations, and each carried value as every iteration received it."""
    counter, _, *states = arguments = _arguments(op, loop.initial)
    dtypes = [op.dtype(value) for value in loop.initial]
    with op.subgraph("record", arguments) as body:
        outputs = loop.run(op, counter, states, loop.steps(op, counter))[: 1 + len(states)]
        pairs = zip([*outputs, counter, *states], [_BOOL, *dtypes, _INT64, *dtypes], strict=True)
        results = [result(op, value, dtype) for value, dtype in pairs]
    body.outputs.extend(results)
    node = op.node("Loop", *loop.controls, *loop.initial, outputs=len(results) - 1, body=tidy(body))
    counters, *history = node.outputs[len(states) :]
    return op.Size(counters), history


def _reversed_body(
    op: Builder,
    loop: _Iterations,
    last: ir.Value,
    history: Sequence[ir.Value],
    slots: Sequence[int],
    scanned: Sequence[int],
    shared: Sequence[ir.Value],
    outer: Sequence[ir.Value],
) -> ir.Graph:
    """It carries the gradients of the carried `slots` and of `shared`, and stacks those of the `scanned` steps."""
    counter, going, *carried = arguments = _arguments(op, [*(loop.initial[slot] for slot in slots), *shared])
    with op.subgraph("loop_gradient", arguments) as body:
        index = op.Sub(last, _known(op, counter, last))
        states = [_known(op, op.Gather(x, index), like) for x, like in zip(history, loop.initial, strict=True)]
        steps = loop.steps(op, index)
        _, *outputs = loop.run(op, index, states, steps)
        seeds = [(outputs[slot], _known(op, g, loop.initial[slot])) for slot, g in zip(slots, carried, strict=False)]
        stacked = zip(outputs[len(states) :], loop.stacked_gradients, strict=False)
        seeds += [(y, reshape_like(op, op.Gather(g, index), y)) for y, g in stacked if g]
        own = [*(states[slot] for slot in slots), *(steps[slot] for slot in scanned)]
        found = backward_from(op, seeds, [*own, *shared], [*states, *steps, *outer])
        gradients = [found.get(value) or zeros_like(op, value) for value in own]
        totals = zip(shared, carried[len(slots) :], strict=True)
        gradients[len(slots) : len(slots)] = [op.Add(total, found[x]) if x in found else total for x, total in totals]
        likes = [*own[: len(slots)], *shared, *own[len(slots) :]]
        results = [result(op, g, op.dtype(like)) for g, like in zip(gradients, likes, strict=True)]
        results.insert(0, result(op, going, _BOOL, 0))
    body.outputs.extend(results)
    return tidy(body)
