"""Sizes that are used as data."""

import functools
from collections.abc import Iterator

import onnx_ir as ir
from onnx_ir import DataType

from surgery.rulekit import EXACT, MODEL, WARNING, Builder, is_derived, reachable, rule, traits

from .hazards import hazard_of
from .sides import Read, Sides, graphs_with_copies, reroute, small_shape

_MOST_RANGES = 8
_RANGE_SINCE = 11
_KEEPING_SIZES = ("Gather", "ReduceProd", "Reshape", "Slice", "Squeeze", "Unsqueeze")


@rule("size-as-data", root=MODEL, effect=EXACT, severity=WARNING, last=True)
def size_as_data(model: ir.Model, op: Builder) -> Iterator[ir.Node]:
    """This node computes with a dynamic size, which is on the host, so a tensor is copied to the GPU on every run.

    `Range(n, n + 1, 1)` takes the size `n` as an argument and writes it on the GPU. What follows from it, such as a
    float scale, is then computed there. Nodes that use the size as a shape keep the host's value.
    """
    for sides in graphs_with_copies(op):
        if _has_range(op):
            twins = _DeviceTwins(sides, op)
            yield from reroute([*twins.copied_reads(), *twins.reads_beside_inputs()], twins.of, sides, op)


def _has_range(op: Builder) -> bool:
    """Whether `written_by_range` has its kernels at this opset."""
    if op.opset < _RANGE_SINCE:
        return False
    with op.trial():
        line = op.node("Range", op.constant(0), 1, 1)
        others = op.node("Reshape", line.outputs[0], shape=[]), op.node("Concat", line.outputs[0], axis=0)
        return not any(op.off_device(node) or op.objection(node) for node in (line, *others))


class _DeviceTwins:
    """Makes the host's shape arithmetic once more, on the device."""

    def __init__(self, sides: Sides, op: Builder) -> None:
        self._sides, self._op, self._copied = sides, op, set(sides.copied)
        self.of = functools.cache(self._draft)
        self._movable: set[ir.Value] = set()
        for node in sides.graph:
            can_repeat = self._can_move(node) and all(self._is_at_hand(x) for x, _ in self._operands(node))
            self._movable.update(y for y in node.outputs if y in sides.sizes and (can_repeat or self._are_sizes(y)))

    def _can_move(self, node: ir.Node) -> bool:
        return self._sides.is_arithmetic(node) and not hazard_of(node, self._op)

    def _operands(self, node: ir.Node) -> list[tuple[ir.Value, int]]:
        """The inputs that the node would read on the device."""
        host_slots = self._op.host_inputs(node)
        return [(x, index) for index, x in enumerate(node.inputs) if x and index not in host_slots]

    def _is_at_hand(self, value: ir.Value) -> bool:
        """An input of the graph that only the host reads so far would cost a copy of its own."""
        if self._sides.is_input(value):
            return value in self._copied
        return value in self._movable or value not in self._sides.sizes

    def _are_sizes(self, value: ir.Value) -> bool:
        """Whether it holds a few integers, each so far from the type's limit that Range can count past it."""
        fact, producer = self._op.fact(value), value.producer()
        if fact.dtype not in (DataType.INT32, DataType.INT64) or not fact.items or not producer:
            return False
        if len(fact.items) > _MOST_RANGES or small_shape(value, self._op) is None:
            return False
        if producer.op_type in traits.MEASURES or all(map(is_derived, fact.items)):
            return True
        source = producer.inputs[0] if producer.op_type in _KEEPING_SIZES else None
        return source is not None and self._are_sizes(source)

    def copied_reads(self) -> list[Read]:
        sides = self._sides
        return [read for value in sides.copied if value in self._movable for read in sides.device_reads(value)]

    def reads_beside_inputs(self) -> Iterator[Read]:
        """A size drags a node to the CPU with an input of the graph, however large. These are the reads of sizes."""
        for value in filter(self._sides.is_input, self._sides.graph.inputs):
            nodes = [node for node, _ in self._sides.host_reads(value)]
            reached = self._arithmetic_after(value)
            if reached is None or self._copied.isdisjoint(reached):
                continue
            sizes = [(x, (node, index)) for node in nodes for x, index in self._operands(node) if x not in reached]
            sizes = [(x, read) for x, read in sizes if x in self._sides.sizes]
            if all(x in self._movable for x, _ in sizes):
                yield from (read for _, read in sizes)

    def _arithmetic_after(self, start: ir.Value) -> set[ir.Value] | None:
        """The value and what the host makes of it, or `None` if the host cannot do without one of them."""
        sides, reached = self._sides, set()

        def results(x: ir.Value) -> Iterator[ir.Value]:
            return (y for node, _ in sides.host_reads(x) if node.op_type not in traits.MEASURES for y in node.outputs)

        for value in reachable([start], results):
            for node, index in sides.host_reads(value):
                if not self._can_move(node) or index in self._op.host_inputs(node):
                    return None
            reached.add(value)
        return reached

    def _draft(self, value: ir.Value) -> ir.Value:
        producer = value.producer()
        if value not in self._sides.sizes or producer is None:
            return value
        if self._are_sizes(value):
            return written_by_range(value, self._op)
        inputs = list(producer.inputs)
        for x, index in self._operands(producer):
            inputs[index] = self.of(x)
        return self._op.copy(producer, *inputs).outputs[producer.outputs.index(value)]


def written_by_range(value: ir.Value, op: Builder, dtype: DataType | None = None) -> ir.Value:
    """With a `dtype`, the device counts in that, and the result has it."""
    counted = dtype or DataType.INT64
    flat, parts = op.Reshape(op.cast(value, DataType.INT64), shape=[-1]), []
    for index, item in enumerate(op.items(value)):
        if isinstance(item, int):
            parts.append(op.constant([item], dtype=counted))
        else:
            size = op.Gather(flat, op.constant(index)) if op.rank(value) else op.cast(value, DataType.INT64)
            parts.append(op.Range(op.cast(size, counted), op.cast(op.Add(size, 1), counted), 1))
    return op.cast(op.Reshape(op.Concat(*parts, axis=0), shape=list(op.shape(value))), dtype or op.dtype(value))
