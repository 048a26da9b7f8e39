"""The order of nodes, and nodes and weights that lead nowhere."""

from collections.abc import Iterator

import onnx_ir as ir

from surgery.rulekit import EXACT, GRAPH, WARNING, Builder, in_order, is_used, require, rule


@rule("topological-order", root=GRAPH, effect=EXACT, severity=WARNING)
def topological_order(graph: ir.Graph, op: Builder) -> Iterator[ir.Graph]:
    """A node is listed before one that it reads from.

    ONNX requires sorted nodes. onnxruntime forgives this, but the checker and most converters do not. The fix moves
    only the nodes that are out of place.
    """
    order = in_order(graph)
    require(order != list(graph), "the nodes are in order")
    op.reorder(order)
    yield graph


@rule("dead-node", root=GRAPH, effect=EXACT)
def dead_node(graph: ir.Graph, op: Builder) -> Iterator[ir.Node]:
    """No output depends on this node.

    It is removed, with all that only it used. A node with no outputs at all exists for its side effect, and stays.
    """
    for node in reversed(graph):
        if node.outputs and not any(map(is_used, node.outputs)):
            op.remove(node)
            yield node


@rule("dead-weight", root=GRAPH, effect=EXACT)
def dead_weight(graph: ir.Graph, op: Builder) -> Iterator[ir.Value]:
    """No node reads this initializer.

    It is removed, unless it is also an input, which callers may still feed.
    """
    for value in list(graph.initializers.values()):
        if not is_used(value) and not value.is_graph_input():
            op.remove(value)
            yield value
