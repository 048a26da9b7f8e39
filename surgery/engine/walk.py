"""Ways through a model that cross into subgraphs and functions."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator

import onnx_ir as ir

from ..errors import Refusal
from ..facts import subgraphs
from ..files import is_implied

ORIGIN = "surgery.origin"


def operator_of(node: ir.Node) -> str:
    """`Add` for a standard operator, `com.microsoft::Gelu` for any other."""
    return f"{node.domain}::{node.op_type}" if node.domain else node.op_type


def label_of(subject: ir.Node | ir.Value | ir.Graph | ir.Model) -> str:
    """The name by which a user finds it in a viewer."""
    if isinstance(subject, ir.Node):
        return subject.name or next((value.name for value in subject.outputs if value.name), subject.op_type)
    return "" if isinstance(subject, ir.Model) else subject.name or "graph"


def origin_of(node: ir.Node) -> ir.Node:
    """The node of the original model from which this one descends."""
    origin: ir.Node = node.meta.get(ORIGIN, node)
    return origin


def bodies_of(node: ir.Node) -> list[ir.Graph]:
    attributes = node.attributes.data  # this runs for every node of every walk, and the mapping's own views are slow
    return subgraphs(attributes.values()) if attributes else []


def nested(nodes: Iterable[ir.Node]) -> Iterator[ir.Node]:
    """Each node, followed by the nodes inside it."""
    for node in nodes:
        yield node
        for body in bodies_of(node):
            yield from nested(body)


def roots_of(model: ir.Model) -> list[ir.Graph]:
    return [model.graph, *(function.graph for function in model.functions.values())]


def nodes_of(model: ir.Model) -> list[ir.Node]:
    return [node for graph in roots_of(model) for node in nested(graph)]


def graphs_of(model: ir.Model) -> list[ir.Graph]:
    """Every graph, each before those inside it."""
    return roots_of(model) + [body for node in nodes_of(model) for body in bodies_of(node)]


def defined_in(graph: ir.Graph) -> list[ir.Value]:
    """The graph's own inputs, initializers and node outputs, as the file has them."""
    made = (value for node in graph if not is_implied(node) for value in node.outputs)
    return list(dict.fromkeys((*graph.inputs, *graph.initializers.values(), *made)))


def is_used(value: ir.Value) -> bool:
    # `uses()` copies the list, which is quadratic where thousands of nodes read one value.
    return bool(value._uses) or value.is_graph_output()


def outer_reads(node: ir.Node) -> list[tuple[ir.Node, int, ir.Value]]:
    """Each reader, input index and value by which the node or its bodies read from outside it."""
    if not bodies_of(node):
        return [(node, index, value) for index, value in enumerate(node.inputs) if value is not None]
    inner = list(nested([node]))
    scopes = {body for each in inner for body in bodies_of(each)}
    return [
        (reader, index, value)
        for reader in inner
        for index, value in enumerate(reader.inputs)
        if value is not None and value.graph not in scopes
    ]


def sources_of(node: ir.Node) -> list[ir.Value]:
    """The node's inputs, and the values of outer graphs that its bodies read."""
    if not bodies_of(node):
        return [value for value in node.inputs if value is not None]
    return [value for _, _, value in outer_reads(node)]


def detach(draft: ir.Node) -> None:
    """Make a draft that is not used stop counting as a reader."""
    for reader, index, _ in outer_reads(draft):
        reader.replace_input_with(index, None)
    draft.graph = None


def in_order(graph: ir.Graph) -> list[ir.Node]:
    """The graph's nodes, each after those that it reads from. A sorted graph keeps its order."""

    def producers(node: ir.Node) -> Iterator[ir.Node | None]:
        return (each for value in sources_of(node) if (each := value.producer()) and each.graph is graph)

    seen: dict[ir.Node, None] = {}
    for node in graph:
        for value in sources_of(node):
            if (producer := value.producer()) is not None and producer not in seen and producer.graph is graph:
                return _sorted(graph, producers)
        seen[node] = None
    return list(seen)


def _sorted(nodes: Iterable[ir.Node], producers: Callable[[ir.Node], Iterable[ir.Node | None]]) -> list[ir.Node]:
    done: dict[ir.Node, None] = {}
    entered: set[ir.Node] = set()
    stack = [(node, False) for node in nodes][::-1]
    while stack:
        node, ready = stack.pop()
        if ready:
            done[node] = None
        elif node not in done:
            if node in entered:
                raise Refusal(f"the graph would have a cycle through {label_of(node)}")
            entered.add(node)
            stack.append((node, True))
            stack += [(each, False) for each in producers(node) if each is not None][::-1]
    return list(done)


def ancestors(values: Iterable[ir.Value], known: Collection[ir.Value] = ()) -> list[ir.Node]:
    """The nodes that compute these values from those that are `known`, each after those that it reads from."""

    def producers(read: Iterable[ir.Value]) -> Iterator[ir.Node | None]:
        return (value.producer() for value in read if value not in known)

    return _sorted(filter(None, producers(values)), lambda node: producers(sources_of(node)))
