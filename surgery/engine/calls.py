"""One call of an ONNX function, as a model of its own, so that rules can take it to another opset."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import onnx
import onnx_ir as ir

from ..facts import Fact
from ..files import load
from .extract import declared

_SMALL = 64  # elements; the body may need such a constant as an attribute


def call_as_model(
    function: onnx.FunctionProto, arguments: Sequence[Fact | None], attributes: Mapping[str, onnx.AttributeProto]
) -> ir.Model:
    """The model's inputs are the arguments that are given, in order."""
    graph = onnx.GraphProto(name=function.name, node=function.node)
    given = dict(zip(function.input, arguments, strict=False))
    absent = {name for name in function.input if given.get(name) is None}
    settled = set()
    for name, fact in given.items():
        if fact is None:
            continue
        if fact.constant is not None and fact.constant.size <= _SMALL:
            graph.initializer.append(onnx.numpy_helper.from_array(fact.constant.numpy(), name))
            settled.add(name)
        # A constant's place is kept by an input that nothing reads.
        graph.input.append(ir.serde.serialize_value(declared(f"{name} " if name in settled else name, fact)))
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in function.output)
    _bind(graph.node, {each.name: each for each in function.attribute_proto} | dict(attributes), absent)
    return load(onnx.ModelProto(ir_version=10, graph=graph, opset_import=function.opset_import)).model


def _bind(nodes: Iterable[onnx.NodeProto], attributes: Mapping[str, onnx.AttributeProto], absent: set[str]) -> None:
    for node in nodes:
        node.input[:] = ["" if name in absent else name for name in node.input]
        while node.input and not node.input[-1]:  # onnxruntime crashes on a LayerNormalization whose bias is ""
            node.input.pop()
        for attribute in list(node.attribute):
            if not attribute.ref_attr_name:
                for body in (attribute.g, *attribute.graphs):
                    _bind(body.node, attributes, absent)
            elif attribute.ref_attr_name in attributes:
                name = attribute.name
                attribute.CopyFrom(attributes[attribute.ref_attr_name])
                attribute.name = name
            else:
                node.attribute.remove(attribute)
