"""Put a Loop's results in place of the values that the rest of the graph took from the unrolled steps."""

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Builder, require

from .body import Ends, draft_loop
from .model import Stack, Unrolled
from .steps import Part, Role
from .terms import Term

_MAX_TAKES_INTEGERS = 12  # opset
_THROUGH_FIRST = np.iinfo(np.int64).min + 1


class Uses:
    """Sorts the parts by which of their steps are used outside the loop. Refuses a use that no length would keep."""

    def __init__(self, loop: Unrolled) -> None:
        self.at_ends: list[Term] = []
        """Computed again outside."""
        self.final: list[Part] = []
        self.everywhere: list[Part] = []
        """Read by another unrolled loop, which is rolled next."""
        self.shares_reads = False
        for part in loop.having(Role.READ, Role.COMPUTED):
            self._sort(part, loop)

    def _sort(self, part: Part, loop: Unrolled) -> None:
        first, *between, last = column = loop.column(part)
        used = [term for term in column if loop.escapes(term)]
        if part in loop.stateless and len(used) >= max(len(column) - bool(between[1:]), 2):
            self.shares_reads = True
        elif used == column and not loop.peeled:
            self.everywhere.append(part)
        else:
            for term in used:
                require(term in (first, last), f"{term}, from a step in the middle, is also used outside the loop")
                if term is first or part in loop.stateless:
                    self.at_ends.append(term)
                else:
                    self.final.append(part)


class Roller:
    def __init__(self, loop: Unrolled, uses: Uses, length: int, op: Builder) -> None:
        """`length` is that of the axis in the trace."""
        self._loop, self._uses, self._length, self._op = loop, uses, length, op
        self._ends = Ends(loop, length, op)
        updates = {part.update for part in loop.parts}
        self._last_of_all = [part for part in uses.final if part not in updates]
        # With its first step in front of it, the Loop has nothing to do at length 1.
        self._may_be_idle = bool(loop.peeled) and not self._last_of_all and all(map(self._has_sample, loop.stacks))

    def roll(self) -> None:
        loop, uses, op = self._loop, self._uses, self._op
        scanned = list(dict.fromkeys([*(stack.part for stack in loop.stacks), *self._last_of_all, *uses.everywhere]))
        trips = self._trips()
        finals, stacked = draft_loop(loop, trips, scanned, self._ends, op)
        new = {part.last: finals.get(part) or op.Gather(stacked[part], np.int64(-1)) for part in uses.final}
        for part in uses.everywhere:
            ordered = stacked[part] if loop.positions.step > 0 else _flipped(stacked[part], op)
            for term, position in zip(loop.column(part), loop.positions, strict=True):
                new[term] = op.Gather(ordered, np.int64(position - min(loop.positions)))
        for stack in loop.stacks:
            new[stack.concat] = self._stacked(stack, stacked[stack.part], trips)
        new |= {term: self._ends.value(term) for term in uses.at_ends}
        if not uses.shares_reads:  # else the other loop must find its reads as they are
            new = self._ends.drafted | new
        for term, value in new.items():
            for old in term.values:
                op.replace(old, value)

    def _trips(self) -> ir.Value:
        op, term = self._op, require(self._loop.having(Role.READ), "its steps read nothing")[0].last
        assert term.read is not None
        trips = op.scalar(op.dim(term.read.source, term.read.axis) - (self._length - len(self._loop.steps)))
        # Too short an axis then fails at its read. Only a Loop that is sure to run has results of a known shape.
        if self._may_be_idle:
            return trips
        return op.Max(trips, 1) if op.opset >= _MAX_TAKES_INTEGERS else op.Add(op.Size(op.Range(1, trips, 1)), 1)

    def _has_sample(self, stack: Stack) -> bool:
        """Whether a piece in front shows the shape of the pieces, for when the Loop gives none."""
        axis = self._op.attr(stack.concat.node, "axis")
        shapes = [self._op.fact(term.value).shape for term in (*stack.lead[-1:], stack.part.last)]
        return len(shapes) == 2 and all(shapes) and len({shape[axis] for shape in shapes if shape}) == 1

    def _stacked(self, stack: Stack, pieces: ir.Value, trips: ir.Value) -> ir.Value:
        op, rank = self._op, self._op.rank(stack.concat.value)
        axis = op.attr(stack.concat.node, "axis") % rank
        lead = [self._ends.value(term) for term in stack.lead]
        if self._may_be_idle:
            pieces = op.Reshape(pieces, shape=op.dims(-1, op.Shape(lead[-1])))
            pieces = op.Gather(pieces, op.Range(0, trips, 1))  # changes nothing, but lets the length be proved
        joined = _joined(_flipped(pieces, op) if stack.is_reversed else pieces, axis, rank, op)
        inputs = [*lead, joined, *(self._trailing(term) for term in stack.trail)]
        return op.Concat(*inputs[:: -1 if stack.is_reversed else 1], axis=axis) if inputs[1:] else joined

    def _trailing(self, term: Term) -> ir.Value:
        """What follows the loop is rewired with the rest of the graph."""
        return self._ends.value(term) if term in self._loop.steps[0].values() else term.value


def _flipped(pieces: ir.Value, op: Builder) -> ir.Value:
    return op.Slice(pieces, starts=[-1], ends=[_THROUGH_FIRST], axes=[0], steps=[-1])


def _joined(pieces: ir.Value, axis: int, rank: int, op: Builder) -> ir.Value:
    """The Concat along `axis` of the pieces that lie along the first axis."""
    if axis:
        pieces = op.Transpose(pieces, perm=[*range(1, axis + 1), 0, *range(axis + 1, rank + 1)])
    if (op.fact(pieces).shape or ())[axis + 1 : axis + 2] == (1,):
        return op.Squeeze(pieces, axes=[axis + 1])
    rest = op.Slice(op.Shape(pieces), starts=[axis + 2], ends=[rank + 1])
    return op.Reshape(pieces, shape=op.dims(*[0] * axis, -1, rest))
