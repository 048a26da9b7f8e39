"""The same constant or computation, twice in one graph."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

import onnx_ir as ir

from surgery.rulekit import (
    EXACT,
    GRAPH,
    Builder,
    Contents,
    bodies_of,
    operator_of,
    rule,
    signature_of,
    tensor_digest,
    tensor_head,
    traits,
)

Stored = tuple[ir.Value, ir.TensorProtocol]


@rule("duplicate-constant", root=GRAPH, effect=EXACT)
def duplicate_constant(graph: ir.Graph, op: Builder) -> Iterator[ir.Value]:
    """This constant is stored twice, bit for bit.

    Its consumers share one copy. Weights that `--train` names are never merged, since they would then learn as one.
    """
    values = [*graph.initializers.values(), *(node.outputs[0] for node in graph if node.op_type == "Constant")]
    stored = [(value, tensor) for value in values if (tensor := op.fact(value).constant) is not None]
    groups = [[pair for pair in stored if not pair[0].is_graph_output() and pair[1].dtype != ir.DataType.STRING]]
    # From the cheapest test to the dearest, so that a weight is read only if its twin is all but certain.
    for key in (lambda tensor: (tensor.dtype, *tensor.shape), lambda tensor: tensor_head(tensor, 64), tensor_digest):
        groups = [alike for group in groups for alike in _alike(group, key)]
    for (first, _), *rest in groups:
        for value, _ in rest:
            op.replace(value, first)
            yield value


def _alike(stored: Iterable[Stored], key: Callable[[ir.TensorProtocol], Hashable]) -> list[list[Stored]]:
    groups = defaultdict(list)
    for value, tensor in stored:
        groups[key(tensor)].append((value, tensor))
    return [group for group in groups.values() if len(group) > 1]


@rule("common-subexpression", root=GRAPH, effect=EXACT)
def common_subexpression(graph: ir.Graph, op: Builder) -> Iterator[ir.Node]:
    """An earlier node computes the same from the same inputs.

    The later one is removed. Random operators and those of unknown domains are never merged.
    """
    seen: dict[Hashable, ir.Node] = {}
    contents = Contents()
    for node in graph:
        if not node.inputs or bodies_of(node):
            continue
        first = seen.setdefault(_signature(node, contents), node)
        if first is not node and op.is_deterministic(node):
            for old, new in zip(node.outputs, first.outputs, strict=True):
                op.replace(old, new)
            yield node


def _signature(node: ir.Node, contents: Contents) -> Hashable:
    commutes = operator_of(node) in traits.COMMUTATIVE and not node.attributes
    inputs = frozenset(node.inputs) if commutes else tuple(node.inputs)
    return signature_of(node, contents), inputs, tuple(bool(output.name) for output in node.outputs)
