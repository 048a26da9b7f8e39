"""When two tensors or nodes are the same, whatever their names."""

from __future__ import annotations

from collections.abc import Hashable

import onnx_ir as ir

from ..files import tensor_digest, tensor_head
from ..graph import defined_in, sources_of

_HEAD = 256  # bytes
Places = dict[ir.Value | None, int]


class Contents:
    """Gives equal tensors equal keys. A weight is read in full only if another begins like it."""

    def __init__(self) -> None:
        self._first: dict[Hashable, ir.TensorProtocol] = {}
        self._digests: dict[ir.TensorProtocol, bytes] = {}

    def key(self, tensor: ir.TensorProtocol) -> Hashable:
        start = tensor.dtype, tuple(tensor.shape.numpy()), tensor_head(tensor, _HEAD)
        first = self._first.setdefault(start, tensor)
        if first is tensor or len(start[2]) < _HEAD or self._digest(first) == self._digest(tensor):
            return start
        return start, self._digest(tensor)

    def _digest(self, tensor: ir.TensorProtocol) -> bytes:
        if tensor not in self._digests:
            self._digests[tensor] = tensor_digest(tensor)
        return self._digests[tensor]


def operands_of(node: ir.Node) -> list[ir.Value | None]:
    """The node's inputs, with `None` for one left out, and then the values of outer graphs that its bodies read."""
    return [*node.inputs, *sources_of(node)[sum(value is not None for value in node.inputs) :]]


def signature_of(node: ir.Node, contents: Contents) -> Hashable:
    """Equal for nodes that compute the same from the same `operands_of`."""
    return _signature(node, contents, {})


def _signature(node: ir.Node, contents: Contents, places: Places) -> Hashable:
    attributes = tuple((name, _setting(node.attributes[name], contents, places)) for name in sorted(node.attributes))
    return node.op_identifier(), attributes, tuple(value is None for value in node.inputs), len(node.outputs)


def _setting(attribute: ir.Attr, contents: Contents, places: Places) -> Hashable:
    if attribute.is_ref():
        return "@", attribute.ref_attr_name
    if attribute.type is ir.AttributeType.TENSOR:
        return contents.key(attribute.value)
    if attribute.type is ir.AttributeType.GRAPH:
        return _body(attribute.value, contents, places)
    if attribute.type.name.removesuffix("S") in ("INT", "FLOAT", "STRING"):
        return repr(attribute.value)  # unlike ==, this tells 0.0 from -0.0
    return id(attribute)


def _body(graph: ir.Graph, contents: Contents, places: Places) -> Hashable:
    """A value inside goes by its place. Those from outside are operands, and need no name here."""
    for value in defined_in(graph):
        places[value] = len(places)
    stored = (value.const_value for value in graph.initializers.values())
    nodes = ((_signature(n, contents, places), *(places.get(value) for value in n.inputs)) for n in graph)
    keys = tuple(contents.key(tensor) for tensor in stored if tensor is not None)
    return len(graph.inputs), keys, tuple(nodes), tuple(places.get(value) for value in graph.outputs)
