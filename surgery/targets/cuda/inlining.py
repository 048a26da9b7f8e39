"""Graphs as onnxruntime places them: constants are no nodes, and a function's call gives way to its body."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from ...facts import Facts
from ...graph import bodies_of, in_order, is_implied, nested

Expand = Callable[[ir.Model, Facts, ir.Node], ir.Model | None]
"""The body of the function that a node calls, as a model with the inputs and outputs that are not left out."""

_DEEPEST_CALLS = 32


@dataclass(frozen=True)
class Frame:
    """The model, or one expanded call in it."""

    model: ir.Model
    facts: Facts
    constants: ChainMap[ir.Value, int]
    """The number of elements of each initializer and Constant: the graph's own first, then those of outer graphs."""
    call: ir.Node | None = None
    """The model's own node that this frame is part of."""
    aliases: Mapping[ir.Value, ir.Value] = field(default_factory=dict)
    """The caller's values, by the body's inputs and outputs."""
    depth: int = 0

    def units(self, graph: ir.Graph) -> list[Unit]:
        """In the order of their dependencies."""
        for value in graph.initializers.values():
            self.constants[value] = value.const_value.size if value.const_value is not None else 0
        units = []
        for node in in_order(graph, allows_cycles=True):
            if node.op_type == "Constant" and not node.domain:
                tensor = self.facts[node.outputs[0]].constant
                self.constants[self.outer(node.outputs[0])] = 0 if tensor is None else tensor.size
            elif not is_implied(node):
                units.append(Unit(node, self))
        return units

    def for_subgraph(self) -> Frame:
        return replace(self, constants=self.constants.new_child())

    def outer(self, value: ir.Value) -> ir.Value:
        return self.aliases.get(value, value)


class Unit:
    """A node, with the values that it has once its function is inlined."""

    def __init__(self, node: ir.Node, frame: Frame) -> None:
        self.node, self.frame = node, frame
        self.origin = frame.call or node
        self.use = node, frame.model.opset_imports.get(node.domain, 1), frame.facts
        """What finding a kernel takes."""
        self.inputs = [value and frame.outer(value) for value in node.inputs]
        self.outputs = [frame.outer(value) for value in node.outputs]
        self.bodies = bodies_of(node)
        inner = (each for body in self.bodies for each in nested(body))
        self.captured = [frame.outer(value) for each in inner for value in each.inputs if value]
        """What the node's subgraphs read, from outside or inside."""

    @property
    def calls_local_function(self) -> bool:
        return self.node.op_identifier() in self.frame.model.functions

    def expanded(self, expand: Expand) -> list[Unit] | None:
        """The body of the node's function, if it has one."""
        outer = self.frame
        body = expand(outer.model, outer.facts, self.node) if outer.depth < _DEEPEST_CALLS else None
        if body is None:
            return None
        aliases = dict(zip(body.graph.inputs, filter(None, self.inputs), strict=False))
        aliases |= dict(zip(body.graph.outputs, (each for each in self.outputs if each.name != ""), strict=False))
        return Frame(body, Facts(body), outer.constants, self.origin, aliases, outer.depth + 1).units(body.graph)


def inlined(units: list[Unit], is_call: Callable[[Unit], bool], expand: Expand) -> Iterator[Unit]:
    """The units, with bodies in place of the calls among them and in those bodies."""
    pending = units[::-1]
    while pending:
        unit = pending.pop()
        body = unit.expanded(expand) if is_call(unit) else None
        if body is None:
            yield unit
        else:
            pending += body[::-1]
