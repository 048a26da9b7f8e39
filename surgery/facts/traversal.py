"""Walking graphs that may be unsorted, or very long."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import onnx_ir as ir

_GRAPH, _GRAPHS = ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS


def subgraphs(attributes: Iterable[ir.Attr]) -> list[ir.Graph]:
    found: list[ir.Graph] = []
    for attribute in attributes:
        kind = attribute.type
        if (kind is _GRAPH or kind is _GRAPHS) and attribute.value is not None:
            found.extend([attribute.value] if kind is _GRAPH else attribute.value)
    return found


def dependency_order(nodes: Iterable[ir.Node], is_pending: Callable[[ir.Node], bool]) -> Iterator[ir.Node]:
    """The nodes and their pending ancestors, each once, and after its producers unless they form a cycle."""
    seen: set[ir.Node] = set()
    for root in nodes:
        if root in seen:
            continue
        seen.add(root)
        stack = [(root, _reads(root))]
        while stack:
            for value in stack[-1][1]:
                producer = value.producer() if value is not None else None
                if producer is not None and producer not in seen and is_pending(producer):
                    seen.add(producer)
                    stack.append((producer, _reads(producer)))
                    break
            else:
                yield stack.pop()[0]


def _reads(node: ir.Node) -> Iterator[ir.Value | None]:
    """The node's inputs, and the outer values that its subgraphs use."""
    yield from node.inputs
    for graph in subgraphs(node.attributes.data.values()):
        for value in (*(read for inner in graph for read in _reads(inner)), *graph.outputs):
            producer = value.producer() if value is not None else None
            if producer is not None and producer.graph is not graph:
                yield value
