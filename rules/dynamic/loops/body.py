"""Draft the Loop node for an unrolled loop, and what must be computed before it."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from surgery.rulekit import Builder, Size, operands_of, reachable, require

from ..analysis.traced_dims import TracedDims
from .model import Unrolled
from .states import fitted_state
from .steps import Part, Role
from .terms import Term


class Copier:
    """Drafts terms on other inputs, and a node with several outputs only once."""

    def __init__(self, op: Builder) -> None:
        self._op = op
        self._nodes: dict[Hashable, ir.Node] = {}

    def copy(self, term: Term, inputs: Sequence[ir.Value | None]) -> ir.Value:
        key = term.node, *inputs
        if key not in self._nodes:
            own = len(term.node.inputs)
            captured = zip(operands_of(term.node)[own:], inputs[own:], strict=True)
            node = self._nodes[key] = self._op.clone(term.node, {old: new for old, new in captured if old and new})
            for index, value in enumerate(inputs[:own]):  # one value may play two parts
                node.replace_input_with(index, value)
        return self._nodes[key].outputs[term.node.outputs.index(term.value)]

    def read(self, term: Term, source: ir.Value, position: ir.Value) -> ir.Value:
        assert term.read is not None
        index = self._op.Unsqueeze(position, axes=[0]) if term.read.keeps_axis else position
        return self._op.Gather(source, index, axis=term.read.axis)


class Ends:
    """Values outside the Loop. Each read is counted from the end of the axis to which it belongs."""

    def __init__(self, loop: Unrolled, length: int, op: Builder) -> None:
        self._loop, self.length, self._op, self._copier = loop, length, op, Copier(op)
        self.drafted: dict[Term, ir.Value] = {}

    def value(self, term: Term) -> ir.Value:
        self._loop.require_outside(term)
        sources = reachable([term], lambda each: filter(None, each.inputs) if self._is_due(each) else ())
        for each in sorted(filter(self._is_due, sources), key=lambda each: each.order):
            self.drafted[each] = self._draft(each)
        return self.drafted.get(term, term.value)

    def _is_due(self, term: Term) -> bool:
        return bool(term.positions) and term not in self.drafted

    def _draft(self, term: Term) -> ir.Value:
        inputs = [self.drafted.get(each, each.value) if each else None for each in term.inputs]
        if term.read is None or inputs[0] is None:
            return self._copier.copy(term, inputs)
        positions = self._loop.positions
        is_at_back = term.read.position >= max(positions[0], positions[-1])
        return self._copier.read(term, inputs[0], self._op.constant(term.read.position - is_at_back * self.length))


def draft_loop(
    loop: Unrolled, trips: ir.Value, scanned: Sequence[Part], ends: Ends, op: Builder
) -> tuple[dict[Part, ir.Value], dict[Part, ir.Value]]:
    """Gives the final value of each part that updates a state, and the values of `scanned` along a new first axis."""
    states = loop.having(Role.STATE)
    updates = [part.update for part in states if part.update]
    initial = [fitted_state(ends.value(loop.steps[0][part]), part, loop, ends.length, op) for part in states]
    outer = {part: ends.value(part.last) for part in loop.having(Role.INVARIANT)}
    outer |= {part: ends.value(require(part.last.inputs[0], "no source")) for part in loop.having(Role.READ)}
    last_trip = op.Sub(trips, 1)
    trip, proceed = ir.val("trip", ir.DataType.INT64, []), ir.val("proceed", ir.DataType.BOOL, [])
    carried = {part: ir.val("state", op.dtype(part.last.value)) for part in states}
    with op.subgraph("step", [trip, proceed, *carried.values()]) as body:
        values = _Body(loop, trip, last_trip, op).draft([*updates, *scanned], outer, carried)
        results = [(proceed, ir.DataType.BOOL), *((values[p], op.dtype(p.last.value)) for p in (*updates, *scanned))]
        for value, dtype in results:
            body.outputs.append(op.Identity(value))
            body.outputs[-1].dtype = dtype
    node = op.node("Loop", trips, np.array(True), *initial, body=body, outputs=len(states) + len(scanned))
    finals, stacked = node.outputs[: len(states)], node.outputs[len(states) :]
    return dict(zip(updates, finals, strict=True)), dict(zip(scanned, stacked, strict=True))


class _Body:
    def __init__(self, loop: Unrolled, trip: ir.Value, last_trip: ir.Value, op: Builder) -> None:
        self._loop, self._trip, self._last_trip, self._op, self._copier = loop, trip, last_trip, op, Copier(op)
        self._dims = TracedDims(op)

    def draft(
        self, results: Sequence[Part], outer: Mapping[Part, ir.Value], carried: Mapping[Part, ir.Value]
    ) -> dict[Part, ir.Value]:
        """`outer` has the invariants, and the tensor that each read reads."""
        needed = set(reachable(results, lambda part: filter(None, part.inputs)))
        values, position = {**outer, **carried}, self._position()
        for part in (part for part in self._loop.parts if part in needed):
            if part.role is Role.READ:
                values[part] = self._copier.read(part.last, outer[part], position)
            elif part.role is Role.COUNTER:
                values[part] = self._counter(part, self._loop.counters[part])
            elif part.role is Role.COMPUTED:
                values[part] = self._copier.copy(part.last, [values[each] if each else None for each in part.inputs])
        return values

    def _size(self) -> Size:
        read = require(self._loop.having(Role.READ)[0].last.read, "its steps read nothing")
        return self._op.shape(read.source)[read.axis]

    def _distance(self, from_last: bool) -> ir.Value:
        return self._op.Sub(self._last_trip, self._trip) if from_last else self._trip

    def _position(self) -> ir.Value:
        positions = self._loop.positions
        distance, lowest = self._distance(from_last=positions.step < 0), min(positions)
        return self._op.Add(distance, np.int64(lowest)) if lowest else distance

    def _counter(self, part: Part, values: NDArray[Any]) -> ir.Value:
        """A multiple of `t` and one of `length - t` look alike. Counting is taken to start at the smaller end."""
        op, exact = self._op, values.astype(np.float64)
        stride = (exact[-1] - exact[0]) / (len(exact) - 1)
        first, last = (np.abs(end[stride != 0]).max(initial=0) for end in (exact[0], exact[-1]))
        from_last, largest = bool(last < first), np.abs(stride).max()
        if not largest:  # equal constants that are stored apart
            return op.constant(values[0])
        steps = len(self._loop.peeled) + len(exact)
        is_share = largest < 1 and np.isclose(largest * np.array([steps - 1, steps]), 1).any()
        require(not is_share, f"the constant {part.last} seems to be the step divided by the length")
        ends = {"from the first step": False, "from the last step": True}
        from_last = self._dims.guess(
            f"From where does the loop count the constant {part.last}?",
            dict(sorted(ends.items(), key=lambda item: item[1] != from_last)),
            along=[size := self._size()],
            outcome=lambda is_from_last, at: is_from_last and self._dims.number(size, at) - steps,
            is_doubt=largest != 1 or min(first, last) > len(self._loop.peeled) + 1,
        )
        distance = op.Cast(self._distance(from_last), to=op.dtype(part.last.value))
        growth = np.asarray(-stride if from_last else stride).astype(values.dtype)
        return op.Add(op.Mul(distance, growth), np.asarray(values[-1 if from_last else 0]))
