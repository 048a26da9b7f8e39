"""What the condition of an If depends on: which inputs, which sizes, and which numbers they are compared with.

These are only hints for a search, so scopes are ignored, and a name stands for all its namesakes.
"""

from __future__ import annotations

import enum
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import onnx

from ...graph import protos, reachable, traits
from .constants import constants_in, numbers_of
from .tree import Tree

_LOGIC = {"And", "Or", "Xor", "Not", "Identity", "Cast", "Squeeze", "Unsqueeze", "Reshape"}
_ORDERINGS = traits.COMPARISONS - {"Equal"}
# Their later operands say where or how, and are no part of the number that is compared.
_PICKERS = ("Gather", "Slice", "Squeeze", "Unsqueeze", "Reshape", "Expand", "Split", "Reduce")
_MOST_NUMBERS = 4


class _For(enum.Enum):
    VALUE = enum.auto()
    POSITION = enum.auto()
    SIZE = enum.auto()


@dataclass(frozen=True)
class Clause:
    """One comparison or flag of a condition."""

    numbers: list[float]
    """The constants in it, the nearest first."""
    read: list[str]
    measured: list[str]
    """The inputs whose values it reads, and those whose sizes it does."""
    is_ordering: bool
    is_direct: bool
    """It measures only inputs, so no stride lies between their sizes and its numbers."""


class Conditions:
    def __init__(self, tree: Tree) -> None:
        proto = tree.proto
        self._inputs = {value.name for value in proto.graph.input}
        self._makers: defaultdict[str, list[onnx.NodeProto]] = defaultdict(list)
        self._passed: defaultdict[str, list[str]] = defaultdict(list)
        self._constants: dict[str, onnx.TensorProto] = {}
        bodies: list[onnx.GraphProto | onnx.FunctionProto] = [*protos.all_of(onnx.GraphProto, proto), *proto.functions]
        for body in bodies:
            self._constants.update(constants_in(body))
            for node in body.node:
                self._meet(node, tree)

    def _meet(self, node: onnx.NodeProto, tree: Tree) -> None:
        hops = tree.hops(node)
        for name in filter(None, node.output):
            self._makers[name] += [] if hops and not hops[0].side else [node]
        for hop in hops:
            given, returned = (protos.names_of(ports) for ports in (hop.body.input, hop.body.output))
            returned = returned[node.op_type == "Loop" :]
            for name, source in (*zip(given, node.input, strict=False), *zip(node.output, returned, strict=False)):
                self._passed[name].append(source)

    def clauses(self, condition: str) -> list[Clause]:
        def joined(name: str) -> list[str]:
            nodes = [node for node in self._makers[name] if node.op_type in _LOGIC]
            operands = [node.input if node.op_type in ("And", "Or", "Xor") else node.input[:1] for node in nodes]
            return [*self._passed[name], *(operand for each in operands for operand in each)]

        ends = [name for name in reachable([condition], joined) if not joined(name) or name in self._inputs]
        return [clause for clause in map(self._clause, ends) if clause.read or clause.measured]

    def _clause(self, end: str) -> Clause:
        cone = list(reachable([(end, _For.VALUE)], self._operands))
        values = [name for name, use in cone if use is _For.VALUE]
        numbers = (n for name in values if name in self._constants for n in numbers_of(self._constants[name]))
        sized = [name for name, use in cone if use is _For.SIZE]
        return Clause(
            list(dict.fromkeys(filter(math.isfinite, numbers)))[:_MOST_NUMBERS],
            list(dict.fromkeys(name for name, use in cone if use is not _For.SIZE and name in self._inputs)),
            [name for name in sized if name in self._inputs],
            any(node.op_type in _ORDERINGS for name in values for node in self._makers[name]),
            not any(self._makers[name] for name in sized),
        )

    def _operands(self, state: tuple[str, _For]) -> Iterator[tuple[str, _For]]:
        name, use = state
        yield from ((source, use) for source in self._passed[name] if source)
        for node in self._makers[name]:
            for slot, operand in enumerate(node.input):
                is_position = slot and use is _For.VALUE and node.op_type.startswith(_PICKERS)
                if operand:
                    yield (
                        operand,
                        _For.SIZE if node.op_type in traits.MEASURES else _For.POSITION if is_position else use,
                    )
