"""Shape arithmetic that has fallen off the host."""

import enum
import functools
from collections.abc import Iterator

import onnx_ir as ir
from onnx_ir import DataType

from surgery.rulekit import EXACT, MODEL, WARNING, Builder, bodies_of, made_by, reachable, require, rule, sources_of

from .host_values import LARGEST_HOST_CONSTANT, downloaded, in_pieces, pinned, without_gaps
from .measures import Measures
from .sides import Sides, graphs_with_copies, reroute, small_shape

_LARGEST_TABLE = 4096
_OLDEST_OPSET = 11
_INTEGERS = (DataType.INT32, DataType.INT64)
_NUMBERS = (*_INTEGERS, DataType.FLOAT, DataType.DOUBLE)


@rule("size-on-device", root=MODEL, effect=EXACT, severity=WARNING)
def size_on_device(model: ir.Model, op: Builder) -> Iterator[ir.Node]:
    """This node needs a size on the host, but the size is computed on the GPU and copied back on every run.

    It is computed on the host instead. A size that follows from tensors' shapes is read from those, also inside a
    subgraph. Inputs of the graph, long tables and omitted operands are put in a form that the provider leaves on the
    host. A size that depends on data is copied once, however many shapes are made of it. Nothing changes unless that
    saves a copy.
    """
    for sides in graphs_with_copies(op):
        if op.opset >= _OLDEST_OPSET:
            twins = _HostTwins(sides, op)
            reads = [read for value in twins.worth_making() for read in sides.host_reads(value)]
            yield from reroute(reads, twins.of, sides, op)


class _Transfer(enum.Enum):
    """How a value gets to the host."""

    THERE = enum.auto()
    MEASURED = enum.auto()
    TABLE = enum.auto()
    INPUT = enum.auto()
    REPEATED = enum.auto()
    DOWNLOADED = enum.auto()


class _HostTwins:
    """Makes the device's shape arithmetic once more, on the host."""

    def __init__(self, sides: Sides, op: Builder) -> None:
        self._sides, self._op, self._measures = sides, op, Measures(sides, op)
        self.of, self._transfer = functools.cache(self._draft), functools.cache(self._find_transfer)
        self._flag = functools.cache(self._measures.flag)

    def _find_transfer(self, value: ir.Value) -> _Transfer | None:
        sides, fact = self._sides, self._op.fact(value)
        if value in sides.sizes or (fact.constant is not None and fact.constant.size <= LARGEST_HOST_CONSTANT):
            return _Transfer.THERE
        if fact.constant is not None:
            is_table = fact.dtype in _NUMBERS and fact.constant.size <= _LARGEST_TABLE
            return _Transfer.TABLE if is_table and self._can_pin(value) else None
        if small_shape(value, self._op) is None or sides.is_from_host(value):
            return None
        if self._measures.knows(value):
            return _Transfer.MEASURED
        if sides.is_input(value):
            return _Transfer.INPUT if fact.dtype in _NUMBERS and self._can_pin(value) else None
        if (producer := value.producer()) and self._can_repeat(producer):
            return _Transfer.REPEATED
        return _Transfer.DOWNLOADED if fact.dtype in _INTEGERS and self._op.opset >= 12 else None

    def _can_pin(self, value: ir.Value) -> bool:
        positions = (self._sides.positions[node] for node, _ in self._sides.reads(value))
        return all(self._measures.flag_position < position for position in positions)

    def _can_repeat(self, node: ir.Node) -> bool:
        op, sides = self._op, self._sides
        is_plain = node in sides.positions and op.is_deterministic(node) and not bodies_of(node)
        if not is_plain or made_by(node) == size_on_device.id or op.fact(node.outputs[0]).fixed:
            return False
        if None in node.inputs and node.op_type not in ("Clip", "Slice"):
            return False
        host_slots = op.host_inputs(node)
        return all(
            op.fact(x).dtype in (*_NUMBERS, DataType.BOOL)
            and (op.fact(x).constant is not None if index in host_slots else self._transfer(x) is not None)
            for index, x in enumerate(node.inputs)
            if x
        )

    def _cone(self, value: ir.Value) -> set[ir.Value]:
        """The value and those from which its twin is made."""
        return set(reachable([value], self._repeated_from))

    def _repeated_from(self, value: ir.Value) -> list[ir.Value]:
        return sources_of(self._op.producer(value)) if self._transfer(value) is _Transfer.REPEATED else []

    def worth_making(self) -> list[ir.Value]:
        """The copied values to make on the host. Those that share a costly source are weighed together."""
        wanted = [
            value
            for value in self._sides.copied
            if not self._sides.is_input(value) and self._transfer(value) not in (None, _Transfer.THERE)
        ]
        cones = {value: self._cone(value) for value in wanted}
        costly = self._costly(cones)
        groups: list[tuple[set[ir.Value], list[ir.Value]]] = []
        for value, cone in cones.items():
            sources = cone & costly
            joined = [group for group in groups if group[0] & sources]
            groups = [group for group in groups if not group[0] & sources]
            members = [value, *(member for _, others in joined for member in others)]
            groups.append((sources.union(*(others for others, _ in joined)), members))
        return [value for sources, members in groups if len(members) > len(sources) for value in members]

    def _costly(self, cones: dict[ir.Value, set[ir.Value]]) -> set[ir.Value]:
        """The sources that take a copy each: data, and inputs that the device would go on reading."""
        values = set().union(*cones.values())
        repeated = {value.producer() for value in values if self._transfer(value) is _Transfer.REPEATED}
        kept = [value for value in values if self._is_kept(value, repeated)]
        shared = set().union(*map(self._cone, kept)).difference(self._sides.copied)
        inputs = {value for value in shared if self._transfer(value) is _Transfer.INPUT}
        return inputs | {value for value in values if self._transfer(value) is _Transfer.DOWNLOADED}

    def _is_kept(self, value: ir.Value, repeated: set[ir.Node | None]) -> bool:
        """Whether something still needs the value on the device when all the twins are made."""
        is_captured = len(self._sides.reads(value)) < len(value.uses())
        has_consumer = any(node not in repeated for node, _ in self._sides.device_reads(value))
        return has_consumer or is_captured or value.is_graph_output()

    def _draft(self, value: ir.Value) -> ir.Value:
        op = self._op
        match require(self._transfer(value), f"{value.name} cannot be made on the host"):
            case _Transfer.THERE:
                return value
            case _Transfer.MEASURED:
                return self._measures.contents(value)
            case _Transfer.TABLE:
                return in_pieces(value, self._flag(), op)
            case _Transfer.INPUT:
                return pinned(value, self._flag(), op)
            case _Transfer.DOWNLOADED:
                return downloaded(value, op)
            case _Transfer.REPEATED:
                node = op.producer(value)
                twin = without_gaps(node, [x and self.of(x) for x in node.inputs], op)
                return twin.outputs[node.outputs.index(value)]
