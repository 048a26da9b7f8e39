"""The primitive changes to a model. Each is recorded with its inverse, which is all that undo needs."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, MutableSequence, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from ..graph import bodies_of, nested, nodes_of, outer_reads

Rank = tuple[float, ...]


class Change(NamedTuple):
    """`action(*subject, after)` makes the change, and `action(*subject, before)` takes it back."""

    action: Callable[..., None]
    subject: tuple[Any, ...]
    before: Any
    after: Any


class Journal:
    def __init__(self, model: ir.Model) -> None:
        self.changes: list[Change] = []
        self.live: set[ir.Node] = set()
        self.owners: dict[ir.Graph, ir.Node] = {}
        # A rank orders the nodes of a graph. Ranks end in infinity, so there is always room just before one.
        self.ranks: dict[ir.Node, Rank] = {}
        self._serial = itertools.count()
        self._shuffled: set[ir.Graph] = set()
        self._keeps_order = True
        self._meet(nodes_of(model))

    def _meet(self, nodes: Iterable[ir.Node]) -> None:
        for node in nodes:
            self.live.add(node)
            if node not in self.ranks:
                self.ranks[node] = (next(self._serial), math.inf)
            self.owners.update(dict.fromkeys(bodies_of(node), node))

    def _make(self, action: Callable[..., None], subject: tuple[Any, ...], before: Any, after: Any) -> None:
        action(*subject, after)
        self.changes.append(Change(action, subject, before, after))

    def assign(self, target: object, name: str, value: object) -> None:
        self._make(setattr, (target, name), getattr(target, name), value)

    def set_entry(self, mapping: dict[Any, Any], key: object, value: object) -> None:
        """`None` removes the entry."""
        self._make(put, (mapping, key), mapping.get(key), value)

    def set_input(self, node: ir.Node, index: int, value: ir.Value | None) -> None:
        self._make(ir.Node.replace_input_with, (node, index), node.inputs[index], value)

    def set_output(self, graph: ir.Graph, index: int, value: ir.Value) -> None:
        self._make(graph.outputs.__setitem__, (index,), graph.outputs[index], value)

    def set_ports(self, ports: MutableSequence[ir.Value], values: list[ir.Value]) -> None:
        """All the inputs of a graph, or all its outputs."""
        if list(ports) != values:
            self._make(ports.__setitem__, (slice(None),), list(ports), values)

    def set_initializer(self, graph: ir.Graph, value: ir.Value, present: bool) -> None:
        self._make(store, (graph, value), not present, present)

    def insert(self, graph: ir.Graph, node: ir.Node, before: ir.Node | None) -> None:
        """Add a node whose inputs are already set. `before=None` puts it last."""
        prefix = self.ranks[before][:-1] if before else ()
        self.ranks[node] = (*prefix, next(self._serial), math.inf)
        if before:
            graph.insert_before(before, node)
        else:
            graph.append(node)
        self._meet(nested([node]))
        self.changes.append(Change(self._place, (graph, node), False, True))
        for consumer, index, value in outer_reads(node):
            self.changes.append(Change(ir.Node.replace_input_with, (consumer, index), None, value))

    def remove(self, node: ir.Node) -> None:
        """Take a node out, so that neither it nor its bodies count as the consumer of any value."""
        for consumer, index, _ in outer_reads(node):
            self.set_input(consumer, index, None)
        self._make(self._place, (node.graph, node), True, False)

    def reorder(self, graph: ir.Graph, nodes: Sequence[ir.Node]) -> None:
        before = {node: self.ranks[node] for node in nodes}
        self._make(self._rank, (graph,), before, {node: (next(self._serial), math.inf) for node in nodes})
        self._restore_order()

    def undo(self, changes: Sequence[Change]) -> None:
        for change in reversed(changes):
            change.action(*change.subject, change.before)
        self._restore_order()

    def redo(self, changes: Sequence[Change]) -> None:
        for change in changes:
            change.action(*change.subject, change.after)
        self._restore_order()

    @contextlib.contextmanager
    def unsorted(self) -> Iterator[None]:
        """Sort the graphs once at the end, and not after each undo and redo."""
        self._keeps_order = False
        try:
            yield
        finally:
            self._keeps_order = True
            self._restore_order()

    def _place(self, graph: ir.Graph, node: ir.Node, present: bool) -> None:
        if present:
            graph.append(node)
            self._shuffled.add(graph)
            self.live.update(nested([node]))
        else:
            graph.remove(node)
            self.live.difference_update(nested([node]))

    def _rank(self, graph: ir.Graph, ranks: dict[ir.Node, Rank]) -> None:
        self.ranks.update(ranks)
        self._shuffled.add(graph)

    def _restore_order(self) -> None:
        while self._keeps_order and self._shuffled:
            graph = self._shuffled.pop()
            graph.extend(sorted(graph, key=self.ranks.__getitem__))  # appending a node again moves it


def put(mapping: dict[Any, Any], key: object, value: object) -> None:
    if value is None:
        del mapping[key]
    else:
        mapping[key] = value


def store(graph: ir.Graph, value: ir.Value, present: bool) -> None:
    assert value.name
    if present:
        graph.initializers[value.name] = value
    else:
        del graph.initializers[value.name]
