"""Walks through a model, into its subgraphs and functions, and along its data."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

import onnx_ir as ir

T = TypeVar("T", bound=Hashable)

IMPLIED = "surgery.implied"
"""A key in the `meta` of a node or a value: it, or its type, is not in the file."""
_GRAPH, _GRAPHS = ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS


def bodies_of(node: ir.Node) -> list[ir.Graph]:
    """The node's subgraphs."""
    found: list[ir.Graph] = []
    for attribute in node._attributes.data.values():  # this runs for every node of every walk, and the views are slow
        kind = attribute._type
        if (kind is _GRAPH or kind is _GRAPHS) and attribute.value is not None:
            found.extend([attribute.value] if kind is _GRAPH else attribute.value)
    return found


def nested(nodes: Iterable[ir.Node]) -> Iterator[ir.Node]:
    """Each node, followed by the nodes inside it."""
    for node in nodes:
        yield node
        if node._attributes.data:
            for body in bodies_of(node):
                yield from nested(body)


def roots_of(model: ir.Model) -> list[ir.Graph]:
    return [model.graph, *(function.graph for function in model.functions.values())]


def nodes_of(model: ir.Model) -> list[ir.Node]:
    return [node for graph in roots_of(model) for node in nested(graph)]


def graphs_of(model: ir.Model) -> list[ir.Graph]:
    """Every graph, each before those inside it."""
    return roots_of(model) + [body for node in nodes_of(model) if node._attributes.data for body in bodies_of(node)]


def defined_in(graph: ir.Graph) -> list[ir.Value]:
    """The graph's own inputs, initializers and node outputs, as the file has them."""
    made = [value for node in graph if not is_implied(node) for value in node.outputs]
    return list(dict.fromkeys((*graph.inputs, *graph.initializers.values(), *made)))


def is_used(value: ir.Value) -> bool:
    # `uses()` copies the list, which is quadratic where thousands of nodes read one value.
    return bool(value._uses) or value.is_graph_output()


def outer_reads(node: ir.Node) -> list[tuple[ir.Node, int, ir.Value]]:
    """Each consumer, input index and value by which the node or its bodies read from outside it."""
    if not bodies_of(node):
        return [(node, index, value) for index, value in enumerate(node.inputs) if value is not None]
    inner = list(nested([node]))
    scopes = {body for each in inner for body in bodies_of(each)}
    return [
        (consumer, index, value)
        for consumer in inner
        for index, value in enumerate(consumer.inputs)
        if value is not None and value.graph not in scopes
    ]


def sources_of(node: ir.Node) -> list[ir.Value]:
    """The node's inputs, and the values of outer graphs that its bodies read."""
    if not bodies_of(node):
        return [value for value in node.inputs if value is not None]
    return [value for _, _, value in outer_reads(node)]


def is_implied(node: ir.Node) -> bool:
    """Whether this is an Identity that the file does not have: its subgraph returns an outer value directly."""
    return node.op_type == "Identity" and bool(node.meta.get(IMPLIED))


def reachable(starts: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """The starts and all that they lead to, each once, the nearest first. It goes only as far as it is asked to."""
    seen = dict.fromkeys(starts)
    queue = deque(seen)
    while queue:
        yield (item := queue.popleft())
        for neighbour in neighbours(item):
            if neighbour not in seen:
                seen[neighbour] = None
                queue.append(neighbour)


def functions_called(model: ir.Model, nodes: Iterable[ir.Node]) -> list[ir.Function]:
    """The local functions that the nodes call, at any depth, in the model's order."""

    def callees(callers: Iterable[ir.Node]) -> list[ir.Function]:
        return [model.functions[key] for node in nested(callers) if (key := node.op_identifier()) in model.functions]

    called = set(reachable(callees(nodes), callees))
    return [function for function in model.functions.values() if function in called]


def upstream(
    values: Iterable[ir.Value | None], through: Callable[[ir.Node], object] | None = None
) -> Iterator[ir.Node]:
    """The producers of the values, the nearest first, and theirs as far as `through` lets the walk pass a node."""

    def producers(read: Iterable[ir.Value | None]) -> Iterator[ir.Node]:
        return (node for value in read if value is not None and (node := value.producer()) is not None)

    return reachable(
        producers(values), lambda node: producers(sources_of(node) if not through or through(node) else ())
    )


def downstream(values: Iterable[ir.Value], through: Callable[[ir.Node], object] | None = None) -> Iterator[ir.Node]:
    """The consumers of the values, the nearest first, and theirs as far as `through` lets the walk pass a node.

    It enters a subgraph that reads a value, and does not come out of it again.
    """
    first = (node for value in values for node in value.consumers())
    return reachable(first, lambda node: node.successors() if not through or through(node) else ())
