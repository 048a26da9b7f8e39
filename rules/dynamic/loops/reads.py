"""Where an unrolled loop shows: one dynamic axis is read at constant positions, one after the other."""

import bisect
import contextlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace

import onnx_ir as ir

from surgery.rulekit import Axis, Builder, Refusal, Size, axes_in, evaluate, is_derived, namesakes, require

FEWEST_STEPS = 2
_PROBES = (1009, 4096)  # sizes that agree at both are taken for one length
_LONGEST = 2**24


@dataclass(frozen=True)
class Read:
    """One position of an axis. With `keeps_axis` the axis stays, with size 1."""

    source: ir.Value
    axis: int
    position: int
    keeps_axis: bool


@dataclass(frozen=True)
class Run:
    """Reads at consecutive positions of axes that have one length."""

    reads: dict[ir.Value, Read]
    positions: range
    size: Size
    axis: Axis
    """The input axis from which that size follows."""
    traced: int | None
    """The size in the trace, if an earlier step has found it."""
    reads_end: bool
    """Whether position -1 is read too."""

    def input_size_for(self, length: int) -> int:
        """A size of the input axis that gives this length."""
        found = bisect.bisect_left(range(_LONGEST), length, 1, key=lambda n: _size_at(self.size, n) or 0)
        require(_size_at(self.size, found) == length, f"{self.size} is never {length}")
        return found


def find_runs(op: Builder) -> Iterator[Run]:
    families: dict[Hashable, dict[ir.Value, Read]] = defaultdict(dict)
    for node in op.nodes(*_READS_AT):
        with contextlib.suppress(Refusal):
            for value, read in _READS_AT[node.op_type](node, op):
                size = op.shape(read.source)[read.axis]
                families[_input_axis(size, op), *(_size_at(size, n) for n in _PROBES)][value] = read
    for reads in families.values():
        if repeated := _repeated(reads):
            yield from _runs_in(repeated, op)


def _repeated(reads: dict[ir.Value, Read]) -> dict[ir.Value, Read]:
    """The reads of tensors that are read at several positions. Each step may have computed that tensor anew."""

    def tensor(read: Read) -> Hashable:
        node = read.source.producer()
        return (node.op_type, *node.inputs[:1]) if node else read.source

    positions: dict[Hashable, set[int]] = defaultdict(set)
    for read in reads.values():
        positions[tensor(read)].add(read.position)
    return {value: read for value, read in reads.items() if len(positions[tensor(read)]) > 1}


def _runs_in(reads: dict[ir.Value, Read], op: Builder) -> Iterator[Run]:
    first = next(iter(reads.values()))
    size = op.shape(first.source)[first.axis]
    traced, taken = _traced(size, op), {read.position for read in reads.values()}
    from_front = {value: read for value, read in reads.items() if read.position >= 0}
    length = traced or -min(taken)
    from_end = {value: replace(r, position=r.position + length) for value, r in reads.items() if r.position < 0}
    for side in (from_front, from_end):
        seen = {read.position for read in side.values()}
        start = int(0 not in seen)
        positions = range(start, next(n for n in range(start, len(seen) + 2) if n not in seen))
        if len(positions) >= FEWEST_STEPS and positions.stop <= (traced or positions.stop):
            within = {value: read for value, read in side.items() if read.position in positions}
            yield Run(within, positions, size, _input_axis(size, op), traced, side is from_front and -1 in taken)


def _traced(size: Size, op: Builder) -> int | None:
    with contextlib.suppress(Refusal):
        return op.traced_size(size)
    return None


def _size_at(size: Size, number: int) -> int | None:
    rank = 1 + max(index for _, index in axes_in(size))
    return evaluate(size, {name: [number] * rank for name, _ in axes_in(size)})


def _input_axis(size: Size, op: Builder) -> Axis:
    axes = {namesakes(axis, op.model.graph)[0] for axis in axes_in(size)}
    require(is_derived(size) and len(axes) == 1, "the size does not follow from one input axis")
    return axes.pop()


def _dynamic_axis(node: ir.Node, axis: int, op: Builder) -> tuple[ir.Value, int]:
    source = require(node.inputs[0], "the data is left out")
    shape = op.shape(source)
    require(-len(shape) <= axis < len(shape) and not isinstance(shape[axis], int), "the axis is not dynamic")
    return source, axis % len(shape)


def _gathered(node: ir.Node, op: Builder) -> Iterator[tuple[ir.Value, Read]]:
    source, axis = _dynamic_axis(node, op.attr(node, "axis"), op)
    index = op.input(node, "indices")
    if op.shape(index) in ((), (1,)) and isinstance(position := op.items(index)[0], int):
        yield node.outputs[0], Read(source, axis, position, keeps_axis=op.rank(index) == 1)


def _sliced(node: ir.Node, op: Builder) -> Iterator[tuple[ir.Value, Read]]:
    starts, ends = op.attr(node, "starts", []), op.attr(node, "ends", [])
    if len(starts) == 1 and list(ends) == [starts[0] + 1] != [0] and list(op.attr(node, "steps") or [1]) == [1]:
        source, axis = _dynamic_axis(node, (op.attr(node, "axes") or [0])[0], op)
        yield node.outputs[0], Read(source, axis, starts[0], keeps_axis=True)


def _unbound(node: ir.Node, op: Builder) -> Iterator[tuple[ir.Value, Read]]:
    source, axis = _dynamic_axis(node, op.attr(node, "axis"), op)
    if sizes := op.attr(node, "split"):
        is_by_ones = set(sizes) == {1}
    else:
        consumers = {each.op_type for each in node.successors()}
        is_by_ones = consumers == {"Squeeze"} or _traced(op.shape(source)[axis], op) == len(node.outputs)
    for position, value in enumerate(node.outputs if is_by_ones else ()):
        yield value, Read(source, axis, position, keeps_axis=True)


_READS_AT: dict[str, Callable[[ir.Node, Builder], Iterator[tuple[ir.Value, Read]]]] = {
    "Gather": _gathered,
    "Slice": _sliced,
    "Split": _unbound,
}
