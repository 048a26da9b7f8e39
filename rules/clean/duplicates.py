"""The same constant or computation, twice in one graph."""

import math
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
_LEAST_GAIN, _LEAST_SHARE = 1 << 20, 0.1
_HEAD = 64  # bytes


@rule("duplicate-constant", root=GRAPH, effect=EXACT)
def duplicate_constant(graph: ir.Graph, op: Builder) -> Iterator[ir.Value]:
    """This constant is stored more than once, bit for bit.

    Its consumers share one copy. Parameters of different layers would then learn as one, so they stay apart, unless
    merging saves a tenth of the graph's weights and a megabyte. Those that `--train` names always stay apart, and so do
    fresh ones, such as LoRA's zeros.
    """
    values = [*graph.initializers.values(), *(node.outputs[0] for node in graph if node.op_type == "Constant")]
    stored = [(value, tensor) for value in values if (tensor := op.fact(value).constant) is not None]
    groups = [[pair for pair in stored if not pair[0].is_graph_output() and pair[1].dtype != ir.DataType.STRING]]
    # From the cheapest test to the dearest, so that a weight is read only if its twin is all but certain.
    for key in (_layout, lambda tensor: tensor_head(tensor, _HEAD), _rest):
        groups = [alike for group in groups for alike in _alike(group, key)]
    gain = sum(group[0][1].nbytes * (len(group) - 1) for group in groups if not _is_fresh(group[0][1]))
    pays = gain >= _LEAST_GAIN and gain >= _LEAST_SHARE * sum(tensor.nbytes for _, tensor in stored)
    for group in groups:
        copies: defaultdict[str | None, list[ir.Value]] = defaultdict(list)
        merges_all = pays and not _is_fresh(group[0][1])
        for value, _ in group:
            copies[None if merges_all else op.parameter_of(value)].append(value)
        for first, *others in copies.values():
            for other in others:
                op.replace(other, first)
            if others:
                yield first


def _layout(tensor: ir.TensorProtocol) -> Hashable:
    return tensor.dtype, tensor.shape.dims


def _rest(tensor: ir.TensorProtocol) -> Hashable:
    return tensor.nbytes > _HEAD and tensor_digest(tensor)


def _is_fresh(tensor: ir.TensorProtocol) -> bool:
    """It starts with one number over and over."""
    head, width = tensor_head(tensor, 256), math.ceil(tensor.dtype.itemsize)
    return head[width:] == head[:-width]


def _alike(stored: Iterable[Stored], key: Callable[[ir.TensorProtocol], Hashable]) -> list[list[Stored]]:
    groups = defaultdict(list)
    for value, tensor in stored:
        groups[key(tensor)].append((value, tensor))
    return [group for group in groups.values() if len(group) > 1]


@rule("common-subexpression", root=GRAPH, effect=EXACT)
def common_subexpression(graph: ir.Graph, op: Builder) -> Iterator[ir.Node]:
    """An earlier node computes the same from the same inputs.

    The later one is removed. Random operators and those of unknown domains are never merged, nor are two
    parameters that the exporter stored as one.
    """
    alike: dict[Hashable, ir.Node] = {}
    seen: dict[Hashable, ir.Node] = {}
    contents = Contents()

    def first_of(node: ir.Node) -> ir.Node:
        return seen.setdefault((_signature(node, contents), *map(op.parameter_of, node.outputs)), node)

    for node in graph:
        # Few nodes share their operator and their inputs, and only those are looked at closely.
        earlier = alike.setdefault((node.op_type, frozenset(node.inputs)), node)
        if earlier is node or not node.inputs or bodies_of(node):
            continue
        first_of(earlier)
        first = first_of(node)
        if first is not node and op.is_deterministic(node):
            for old, new in zip(node.outputs, first.outputs, strict=True):
                op.replace(old, new)
            yield node


def _signature(node: ir.Node, contents: Contents) -> Hashable:
    commutes = operator_of(node) in traits.COMMUTATIVE and not node.attributes
    inputs = frozenset(node.inputs) if commutes else tuple(node.inputs)
    return signature_of(node, contents), inputs, tuple(bool(output.name) for output in node.outputs)
