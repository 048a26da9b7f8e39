"""One call of an ONNX function, as a model of its own, so that rules can take it to another opset."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx
import onnx_ir as ir

from ...errors import ModelError
from ...facts import PROVED, Fact, Facts, revision_of
from ...files import load
from ...graph import functions_called, protos
from ...targets import body_version
from .extract import declared

_SMALL = 64  # elements; the body may need such a constant as an attribute


def call_as_model(
    function: onnx.FunctionProto,
    arguments: Sequence[Fact | None],
    attributes: Mapping[str, onnx.AttributeProto],
    trim: bool = True,
) -> ir.Model:
    """The model's inputs are the arguments that are given, in order. `trim` drops a node's trailing absent inputs."""
    graph = onnx.GraphProto(name=function.name or "call", node=function.node)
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
    _bind(graph, {each.name: each for each in function.attribute_proto} | dict(attributes), absent, trim)
    model = load(onnx.ModelProto(ir_version=10, graph=graph, opset_import=function.opset_import)).model
    for value in model.graph.inputs:
        value.meta[PROVED] = True
    return model


def function_of(node: ir.Node, opsets: Mapping[str, int]) -> onnx.FunctionProto:
    """A function whose body is this one node."""
    inputs = [f"input {index}" for index in range(len(node.inputs))]
    outputs = ["" if value.name == "" else f"output {index}" for index, value in enumerate(node.outputs)]
    call = onnx.NodeProto(op_type=node.op_type, domain=node.domain, input=inputs, output=outputs)
    call.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
    imports = [onnx.helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    return onnx.FunctionProto(input=inputs, output=filter(None, outputs), node=[call], opset_import=imports)


def expansion(model: ir.Model, facts: Facts, node: ir.Node) -> ir.Model | None:
    """What onnxruntime puts in place of a call: the body of the local function, or of the operator in this opset."""
    arguments = [facts[value] if value else None for value in node.inputs]
    attributes = {name: ir.serde.serialize_attribute(each) for name, each in node.attributes.items()}
    local = model.functions.get(node.op_identifier())
    function = _defined(model, node, arguments, attributes) if local is None else ir.serde.serialize_function(local)
    if function is None:
        return None
    function.output[:] = [name for name, value in zip(function.output, node.outputs, strict=False) if value.name != ""]
    try:
        body = call_as_model(function, arguments, attributes, trim=False)
    except ModelError:  # a body that does not fit the call, which the runtime will refuse
        return None
    body.opset_imports.update(model.opset_imports)
    body.functions.update((function.identifier(), function) for function in functions_called(model, body.graph))
    return body


def _defined(
    model: ir.Model, node: ir.Node, arguments: Sequence[Fact | None], attributes: Mapping[str, onnx.AttributeProto]
) -> onnx.FunctionProto | None:
    opset = model.opset_imports.get(node.domain, 0)
    revision = revision_of(node.op_type, opset, node.domain)
    version = body_version(node.op_type, opset, node.domain)
    if revision is None or version is None:
        return None
    schema = revision.schema
    if version in schema.function_opset_versions:
        text = schema.get_function_with_opset_version(version)
    else:
        inputs, outputs = (
            ["given" if value and value.name != "" else "" for value in side] for side in (node.inputs, node.outputs)
        )
        call = onnx.NodeProto(op_type=node.op_type, input=inputs, output=outputs, attribute=attributes.values())
        types = [ir.serde.serialize_value(declared("", fact or Fact())).type.SerializeToString() for fact in arguments]
        try:
            text = schema.get_context_dependent_function_with_opset_version(version, call.SerializeToString(), types)
        except (RuntimeError, ValueError, onnx.shape_inference.InferenceError):
            return None
    function = onnx.FunctionProto.FromString(text)
    function.attribute_proto.extend(
        each.default_value for each in schema.attributes.values() if each.default_value.type
    )
    return function if function.node else None


def _bind(graph: onnx.GraphProto, attributes: Mapping[str, onnx.AttributeProto], absent: set[str], trim: bool) -> None:
    for node in protos.all_of(onnx.NodeProto, graph):
        node.input[:] = ["" if name in absent else name for name in node.input]
        while trim and node.input and not node.input[-1]:  # onnxruntime crashes on a LayerNormalization with bias ""
            node.input.pop()
        for attribute in [each for each in node.attribute if each.ref_attr_name]:
            if attribute.ref_attr_name in attributes:
                name = attribute.name
                attribute.CopyFrom(attributes[attribute.ref_attr_name])
                attribute.name = name
            else:
                node.attribute.remove(attribute)
