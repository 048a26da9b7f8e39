"""Resolves the names in a graph to values, and finds the wirings that make no sense."""

import graphlib
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

import onnx_ir as ir

from ...errors import ModelError

_Item = TypeVar("_Item")
_SHOWN = 6
_DEEPEST_CALLS = 50
_MOST_INLINED_NODES = 250_000


class Scope:
    """The names of one graph while its nodes are read in order."""

    def __init__(self, outer: "Scope | None") -> None:
        self._chain: list[Scope] = [self, *(outer._chain if outer else ())]
        self.written: dict[str, ir.Value] = {}  # the latest writer so far
        self.upcoming: dict[str, ir.Value] = {}  # the first writer among the nodes
        self.unsorted = False

    def find(self, name: str) -> ir.Value | None:
        for scope in self._chain:
            if (value := scope.written.get(name)) is not None:
                return value
        for scope in self._chain:
            if (value := scope.upcoming.get(name)) is not None:
                scope.unsorted = True
                return value
        return None


def label(op_type: str, name: str | None, outputs: Iterable[str | None]) -> str:
    """How a message names a node."""
    return f"{op_type} node '{name}'" if name else f"the {op_type} node that writes '{next(iter(outputs), '')}'"


def check_acyclic(graph: ir.Graph) -> None:
    if cycle := _find_cycle({node: list(_producers(node)) for node in graph}):
        steps = [label(node.op_type, node.name, (value.name for value in node.outputs)) for node in cycle]
        raise ModelError(f"the graph has a cycle: {_path(steps)}")


def check_calls(model: ir.Model) -> None:
    callers: dict[ir.OperatorIdentifier, list[ir.OperatorIdentifier]] = {key: [] for key in model.functions}
    for key, function in model.functions.items():
        for node in function.all_nodes():
            callers.get(node.op_identifier(), []).append(key)
    if cycle := _find_cycle(callers):
        raise ModelError(f"a function calls itself, which ONNX forbids: {_path([name for _, name, _ in cycle])}")
    if callers:
        _check_inlined_size(model, callers)


def _check_inlined_size(model: ir.Model, callers: Mapping[ir.OperatorIdentifier, list[ir.OperatorIdentifier]]) -> None:
    """Inference and the runtime both go through a function once for each call."""
    depths: dict[ir.OperatorIdentifier, int] = {}
    sizes: dict[ir.OperatorIdentifier, int] = {}
    for key in reversed(list(graphlib.TopologicalSorter(callers).static_order())):
        called = [node.op_identifier() for node in model.functions[key].all_nodes()]
        depths[key] = 1 + max((depths.get(each, 0) for each in called), default=0)
        sizes[key] = sum(1 + sizes.get(each, 0) for each in called)
        if depths[key] > _DEEPEST_CALLS:
            raise ModelError(f"calls are nested more than {_DEEPEST_CALLS} deep in the function '{key[1]}'")
    outermost = [node.op_identifier() for node in model.graph.all_nodes()]
    outermost += {key for key in callers if not callers[key]}.difference(outermost)
    if (count := sum(sizes.get(key, 0) for key in outermost)) > _MOST_INLINED_NODES:
        raise ModelError(f"its functions expand to {count:,} nodes, and the limit is {_MOST_INLINED_NODES:,}")


def _producers(node: ir.Node) -> Iterator[ir.Node]:
    """The nodes whose outputs a node reads, itself or in its subgraphs."""
    for value in node.inputs:
        if value is not None and (producer := value.producer()) is not None:
            yield producer
    for attribute in node.attributes.values():
        if not attribute.is_ref() and attribute.type in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS):
            for graph in [attribute.value] if attribute.type == ir.AttributeType.GRAPH else attribute.value:
                for inner in graph:
                    yield from _producers(inner)


def _find_cycle(predecessors: Mapping[_Item, Iterable[_Item]]) -> list[_Item]:
    try:
        graphlib.TopologicalSorter(predecessors).prepare()
    except graphlib.CycleError as error:
        return list(error.args[1])
    return []


def _path(steps: list[str]) -> str:
    return " -> ".join(steps if len(steps) <= _SHOWN else [*steps[: _SHOWN - 1], "...", steps[-1]])
