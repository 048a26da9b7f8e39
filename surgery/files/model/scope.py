"""Resolves the names in a graph to values, and finds the wirings that make no sense."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import onnx_ir as ir

from ...errors import ModelError
from ...graph import dependency_order, nested, sources_of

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
    def producers(node: ir.Node) -> list[ir.Node]:
        return [each for value in sources_of(node) if (each := value.producer()) is not None and each.graph is graph]

    def complaint(cycle: list[ir.Node]) -> str:
        steps = [label(node.op_type, node.name, (value.name for value in node.outputs)) for node in reversed(cycle)]
        return f"the graph has a cycle: {_path(steps)}"

    _sorted({node: producers(node) for node in graph}, complaint)


def check_calls(model: ir.Model) -> None:
    """Inference and the runtime both go through a function once for each call."""
    if not model.functions:
        return
    functions = model.functions

    def calls_in(nodes: Iterable[ir.Node]) -> list[ir.OperatorIdentifier]:
        return [node.op_identifier() for node in nested(nodes) if node.op_identifier() in functions]

    def complaint(cycle: list[ir.OperatorIdentifier]) -> str:
        return f"a function calls itself, which ONNX forbids: {_path([name for _, name, _ in cycle])}"

    calls = {key: calls_in(function) for key, function in functions.items()}
    depths: dict[ir.OperatorIdentifier, int] = {}
    sizes: dict[ir.OperatorIdentifier, int] = {}
    for key in _sorted(calls, complaint):
        depths[key] = 1 + max((depths[each] for each in calls[key]), default=0)
        sizes[key] = len(list(nested(functions[key]))) + sum(sizes[each] for each in calls[key])
        if depths[key] > _DEEPEST_CALLS:
            raise ModelError(f"calls are nested more than {_DEEPEST_CALLS} deep in the function '{key[1]}'")
    outermost = calls_in(model.graph)
    outermost += set(calls).difference(outermost, *calls.values())
    if (count := sum(sizes[key] for key in outermost)) > _MOST_INLINED_NODES:
        raise ModelError(f"its functions expand to {count:,} nodes, and the limit is {_MOST_INLINED_NODES:,}")


def _sorted(needs: Mapping[_Item, list[_Item]], complaint: Callable[[list[_Item]], str]) -> list[_Item]:
    """Each after what it needs. `complaint` words a cycle, in which each item needs the next."""
    order, open_items = [], []

    def enter(item: _Item) -> list[_Item]:
        open_items.append(item)
        return needs[item]

    def refuse(item: _Item) -> None:
        raise ModelError(complaint([*open_items[open_items.index(item) :], item]))

    for item in dependency_order(needs, enter, refuse):
        open_items.pop()
        order.append(item)
    return order


def _path(steps: list[str]) -> str:
    return " -> ".join(steps if len(steps) <= _SHOWN else [*steps[: _SHOWN - 1], "...", steps[-1]])
