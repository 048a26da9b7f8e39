"""Which side writes and reads each value of one graph, and how to hand some consumers another value."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import onnx_ir as ir

from surgery.rulekit import Builder, Copy, Why, traits

Read = tuple[ir.Node, int]
"""A node, and the index of one of its inputs."""


_MOST_ITEMS = 64


def small_shape(value: ir.Value, op: Builder) -> list[int] | None:
    """The shape of a tensor that is proved to be about as small as a list of sizes."""
    shape = op.fact(value).shape
    numbers = [size for size in shape or () if isinstance(size, int)]
    return numbers if shape is not None and len(numbers) == len(shape) and math.prod(numbers) <= _MOST_ITEMS else None


def is_expanded(node: ir.Node, op: Builder) -> bool:
    """Whether the runtime replaces the node by a function's body, for want of a kernel on either side."""
    if node.op_identifier() in op.model.functions:
        return True
    return op.off_device(node) is not None and not op.target.kernels.of(node)


def touches_copy(node: ir.Node, op: Builder) -> bool:
    return any(node in copy.cpu_nodes or node in copy.readers for copy in op.placement().copies)


def _graph_of(copy: Copy) -> ir.Graph | None:
    return copy.readers[0].graph


class Sides:
    """A snapshot of `op.graph`. Values that it captures from outer graphs have no side of their own."""

    def __init__(self, op: Builder) -> None:
        self._op, self.graph, placement = op, op.graph, op.placement()
        self.on_cpu = placement.on_cpu
        self.copied = list(dict.fromkeys(copy.value for copy in placement.copies if _graph_of(copy) is self.graph))
        self.positions = {node: position for position, node in enumerate(self.graph)}
        # The runtime places these node by node, so they have no side.
        self._calls = {node for node in self.graph if is_expanded(node, op)}
        self.sizes: set[ir.Value] = set()
        """What the provider tracks as shape arithmetic: a node that reads only these stays on the host."""
        for node in self.graph:
            follows_sizes = node in self.on_cpu and node not in self._calls and not self.sizes.isdisjoint(node.inputs)
            if follows_sizes or self._measures(node):
                self.sizes.update(node.outputs)

    def _measures(self, node: ir.Node) -> bool:
        return node.op_type in traits.MEASURES and not node.domain and node not in self.on_cpu

    def position(self, value: ir.Value) -> int:
        """That of the node that makes it, or -1 for what exists before the first node."""
        producer = value.producer()
        return self.positions.get(producer, -1) if producer else -1

    def is_from_host(self, value: ir.Value) -> bool:
        return value in self.sizes or (value.graph is self.graph and value.producer() in self.on_cpu)

    def is_input(self, value: ir.Value) -> bool:
        return value.graph is self.graph and value.is_graph_input() and self._op.fact(value).constant is None

    def is_arithmetic(self, node: ir.Node | None) -> bool:
        """Whether the node has a GPU kernel, and is on the CPU only for what it reads."""
        return node is not None and node not in self._calls and self.on_cpu.get(node) is Why.SHAPE_ARITHMETIC

    def reads(self, value: ir.Value) -> list[Read]:
        return [(node, index) for node, index in value.uses() if node in self.positions and node not in self._calls]

    def _is_on_host(self, read: Read) -> bool:
        return read[0] in self.on_cpu or read[1] in self._op.host_inputs(read[0])

    def host_reads(self, value: ir.Value) -> list[Read]:
        return [read for read in self.reads(value) if self._is_on_host(read)]

    def device_reads(self, value: ir.Value) -> list[Read]:
        return [read for read in self.reads(value) if not self._is_on_host(read)]


def graphs_with_copies(op: Builder) -> Iterator[Sides]:
    """Work in each graph that has copies. Under the cpu target there is none."""
    if op.target.device is not None:
        for graph in op.graphs():
            if any(_graph_of(copy) is graph for copy in op.placement().copies):
                yield Sides(op)


def reroute(
    reads: Iterable[Read], twin_of: Callable[[ir.Value], ir.Value], sides: Sides, op: Builder
) -> Iterator[ir.Node]:
    """Plan, node by node, that these reads get a value's twin. Its other consumers keep the value.

    The last node goes first, so that all that is still to be looked at is as the snapshot has it.
    """
    indices: dict[ir.Node, set[int]] = defaultdict(set)
    for node, index in reads:
        indices[node].add(index)
    for node in sorted(indices, key=sides.positions.__getitem__, reverse=True):
        inputs = [twin_of(x) if x and index in indices[node] else x for index, x in enumerate(node.inputs)]
        for old, new in zip(node.outputs, op.copy(node, *inputs).outputs, strict=True):
            op.replace(old, new)
        yield node
