"""Walks through a model in protobuf form, in which values are only names."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeVar

import onnx
from google.protobuf.message import Message

M = TypeVar("M", bound=Message)

# For each message, the fields through which it can hold a tensor.
_HOLDERS: dict[type, tuple[str, ...]] = {
    onnx.ModelProto: ("graph", "functions", "training_info"),
    onnx.TrainingInfoProto: ("initialization", "algorithm"),
    onnx.FunctionProto: ("node", "attribute_proto"),
    onnx.GraphProto: ("node", "initializer", "sparse_initializer"),
    onnx.NodeProto: ("attribute",),
    onnx.AttributeProto: ("t", "tensors", "g", "graphs", "sparse_tensor", "sparse_tensors"),
    onnx.SparseTensorProto: ("values", "indices"),
    onnx.SequenceProto: ("tensor_values", "sequence_values", "optional_values"),
    onnx.OptionalProto: ("tensor_value", "sequence_value", "optional_value"),
}


def walk(message: Message) -> Iterator[Message]:
    """A message, and every graph, node, attribute and tensor under it, each before those that it holds."""
    yield message
    if isinstance(message, onnx.TensorProto):  # Listing its fields would copy its data.
        return
    for field, content in message.ListFields():
        if field.name in _HOLDERS[type(message)]:
            for child in [content] if isinstance(content, Message) else content:
                yield from walk(child)


def all_of(kind: type[M], message: Message) -> list[M]:
    """The graphs, nodes or tensors in a message, itself included."""
    return [part for part in walk(message) if isinstance(part, kind)]


def bodies_of(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    """The node's subgraphs."""
    return [body for each in node.attribute for body in ([each.g] if each.HasField("g") else each.graphs)]


def sources_of(node: onnx.NodeProto) -> Iterator[str]:
    """Every name that the node or its subgraphs read, as often as they read it."""
    yield from filter(None, node.input)
    for body in bodies_of(node):
        yield from (output.name for output in body.output)
        for inner in body.node:
            yield from sources_of(inner)


def producers_in(nodes: Iterable[onnx.NodeProto]) -> dict[str, int]:
    """For each output, the position of its node."""
    return {name: index for index, node in enumerate(nodes) for name in node.output if name}


def names_of(ports: Iterable[onnx.ValueInfoProto | str]) -> list[str]:
    """Of the inputs or outputs of a graph, or of a function."""
    return [port if isinstance(port, str) else port.name for port in ports]


def label_of(node: onnx.NodeProto) -> str:
    return node.name or next(filter(None, node.output), node.op_type)
