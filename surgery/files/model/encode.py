"""From an `ir.Model` to a ModelProto, changing nothing in the model. The caller decides where weights go."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import onnx
import onnx_ir as ir
from onnx import AttributeProto

from ...errors import ModelError
from ...graph import IMPLIED
from ..tensors import is_large, write_inline
from . import shims

Place = Callable[[ir.TensorProtocol, onnx.TensorProto], None]
"""Fills in the proto of a large initializer or Constant, all but its name."""

_MODEL_FIELDS = ("producer_name", "producer_version", "domain", "model_version")


def encode(model: ir.Model, place: Place = write_inline) -> onnx.ModelProto:
    try:
        return _Encoder(place).model(model)
    except (UnicodeDecodeError, ir.serde.SerdeError) as error:  # Protobuf reads text that it does not write.
        cause: BaseException | None = error
        while isinstance(cause, ir.serde.SerdeError):
            cause = cause.__cause__
        if not isinstance(cause, UnicodeDecodeError):
            raise
        raise ModelError(f"the model holds the text {cause.object[:80]!r}, which is not valid UTF-8") from error


class _Encoder:
    def __init__(self, place: Place) -> None:
        self._place = place
        self._subgraph_has_constants = False

    def model(self, model: ir.Model) -> onnx.ModelProto:
        proto = onnx.ModelProto(ir_version=model.ir_version)
        for field in _MODEL_FIELDS:
            if content := getattr(model, field):
                setattr(proto, field, content)
        _document(model, proto)
        proto.opset_import.extend(shims.encode_opsets(model.graph))
        self._graph(model.graph, proto.graph)
        for function in model.functions.values():
            self._function(function, proto.functions.add())
        proto.configuration.extend(map(ir.serde.serialize_model_configuration, model.device_configurations))
        proto.training_info.extend(model.graph.meta.get(shims.TRAINING_INFO, ()))
        proto.graph.value_info.extend(model.graph.meta.get(shims.FUNCTION_VALUE_INFO, ()))
        if model.ir_version < shims.OVERRIDABLE_SINCE:
            if self._subgraph_has_constants:  # They cannot be listed: a subgraph's inputs go by position.
                proto.ir_version = shims.OVERRIDABLE_SINCE
            else:
                _list_initializers(model.graph, proto.graph)
        return proto

    def _graph(self, graph: ir.Graph, proto: onnx.GraphProto) -> None:
        proto.name = graph.name or "graph"  # ONNX requires one.
        _document(graph, proto)
        for value in graph.inputs:
            _value_info(value, proto.input.add())
        for value in graph.initializers.values():
            self._initializer(value, proto)
        implied = _outputs(graph, proto)
        for node in graph:
            if node not in implied:
                self._node(node, proto.node.add())
                _annotations((value for value in node.outputs if not value.is_graph_output()), proto)
        proto.quantization_annotation.extend(_quantization(graph))

    def _subgraph(self, graph: ir.Graph, proto: onnx.GraphProto) -> None:
        self._subgraph_has_constants |= not all(value.is_graph_input() for value in graph.initializers.values())
        self._graph(graph, proto)

    def _initializer(self, value: ir.Value, graph: onnx.GraphProto) -> None:
        if value.const_value is not None:
            self._tensor(value.const_value, graph.initializer.add(), value.name, movable=True)
        elif (sparse := value.meta.get(shims.SPARSE)) is not None:
            graph.sparse_initializer.append(sparse)
            graph.sparse_initializer[-1].values.name = value.name or ""
        declared = value.meta.get(shims.DECLARED) or value.doc_string or value.metadata_props
        if declared and not value.is_graph_input() and not value.is_graph_output():
            _value_info(value, graph.value_info.add())

    def _function(self, function: ir.Function, proto: onnx.FunctionProto) -> None:
        proto.name, proto.domain = function.name, function.domain
        if function.overload:
            proto.overload = function.overload
        _document(function, proto)
        proto.opset_import.extend(shims.encode_opsets(function.graph))
        proto.input.extend(_names(function.inputs))
        proto.output.extend(_names(function.outputs))
        for attribute in function.attributes.values():
            if attribute.value is None:
                proto.attribute.append(attribute.name)
            else:
                self._attribute(attribute, proto.attribute_proto.add(), movable=False)
        _annotations(function.inputs, proto)
        for name, value in function.graph.initializers.items():  # A FunctionProto has no place for these.
            constant = proto.node.add(op_type="Constant", output=[name])
            tensor = ir.Attr("value", ir.AttributeType.TENSOR, value.const_value)
            self._attribute(tensor, constant.attribute.add(), movable=True)
        for node in function:
            self._node(node, proto.node.add())
            _annotations(node.outputs, proto)

    def _node(self, node: ir.Node, proto: onnx.NodeProto) -> None:
        proto.op_type = node.op_type
        if node.domain:
            proto.domain = node.domain
        if node.name:
            proto.name = node.name
        if node.overload:
            proto.overload = node.overload
        _document(node, proto)
        proto.input.extend(_names(node.inputs))
        proto.output.extend(_names(node.outputs))
        for attribute in node.attributes.data.values():
            self._attribute(attribute, proto.attribute.add(), movable=node.op_type == "Constant")
        for placement in node.device_configurations:
            proto.device_configurations.append(ir.serde.serialize_node_device_configuration(placement))

    def _attribute(self, attribute: ir.Attr, proto: AttributeProto, movable: bool) -> None:
        if isinstance(attribute.value, AttributeProto):
            proto.CopyFrom(attribute.value)
        else:
            proto.type = attribute.type.value  # type: ignore[assignment]
            if attribute.ref_attr_name:
                proto.ref_attr_name = attribute.ref_attr_name
            elif attribute.value is not None:
                self._attribute_value(attribute.value, proto, movable)
        proto.name = attribute.name
        if attribute.doc_string:
            proto.doc_string = attribute.doc_string

    def _attribute_value(self, value: Any, proto: AttributeProto, movable: bool) -> None:
        match proto.type:
            case AttributeProto.INT:
                proto.i = value
            case AttributeProto.INTS:
                proto.ints.extend(value)
            case AttributeProto.TENSOR:
                self._tensor(value, proto.t, value.name, movable)
            case AttributeProto.FLOAT:
                proto.f = value
            case AttributeProto.FLOATS:
                proto.floats.extend(value)
            case AttributeProto.STRING:
                proto.s = _encoded(value)
            case AttributeProto.STRINGS:
                proto.strings.extend(map(_encoded, value))
            case AttributeProto.GRAPH:
                self._subgraph(value, proto.g)
            case AttributeProto.TYPE_PROTO:
                shims.encode_type(value, proto.tp)
            case AttributeProto.TENSORS:
                for tensor in value:
                    self._tensor(tensor, proto.tensors.add(), tensor.name, movable=False)
            case AttributeProto.GRAPHS:
                for graph in value:
                    self._subgraph(graph, proto.graphs.add())
            case AttributeProto.TYPE_PROTOS:
                for typed in value:
                    shims.encode_type(typed, proto.type_protos.add())

    def _tensor(self, tensor: ir.TensorProtocol, proto: onnx.TensorProto, name: str | None, movable: bool) -> None:
        (self._place if movable and is_large(tensor) else write_inline)(tensor, proto)
        if name:
            proto.name = name


def _outputs(graph: ir.Graph, proto: onnx.GraphProto) -> set[ir.Node | None]:
    """Writes a graph's outputs, and returns the nodes that only stood in for an outer value."""
    implied = set()
    for value in graph.outputs:
        _value_info(value, proto.output.add())
        if (outer := shims.forwarded_value(value)) is not None:
            proto.output[-1].name = outer.name or ""
            implied.add(value.producer())
    return implied


def _list_initializers(graph: ir.Graph, proto: onnx.GraphProto) -> None:
    """Lists every initializer as an input, as old IR versions require, each in the place that it had."""
    places = {name: place for place, name in enumerate(graph.meta.get(shims.INPUT_ORDER, ()))}
    for name in sorted(graph.initializers, key=lambda name: places.get(name, len(places))):
        value = graph.initializers[name]
        if not value.is_graph_input() and (tensor := value.const_value) is not None:
            info = onnx.helper.make_tensor_value_info(name, tensor.dtype.value, tensor.shape.numpy())
            _document(value, info)
            proto.input.insert(places.get(name, len(proto.input)), info)


def _quantization(graph: ir.Graph) -> Iterator[onnx.TensorAnnotation]:
    if shims.ANNOTATIONS in graph.meta:
        yield from graph.meta[shims.ANNOTATIONS]
        return
    values = [*graph.inputs, *graph.initializers.values(), *(value for node in graph for value in node.outputs)]
    for value in dict.fromkeys(values):
        if parameters := value.meta.get(shims.QUANTIZATION):
            entries = [onnx.StringStringEntryProto(key=key, value=name) for key, name in parameters.items()]
            yield onnx.TensorAnnotation(tensor_name=value.name, quant_parameter_tensor_names=entries)


def _annotations(values: Iterable[ir.Value], proto: onnx.GraphProto | onnx.FunctionProto) -> None:
    for value in values:
        typed = value.type is not None and not value.meta.get(IMPLIED)
        if value.name and (typed or value.doc_string or value.metadata_props):
            _value_info(value, proto.value_info.add())


def _value_info(value: ir.Value, proto: onnx.ValueInfoProto) -> None:
    proto.name = value.name or ""
    shims.encode_type(value, proto.type)
    _document(value, proto)


def _document(source: ir.Model | ir.Graph | ir.Function | ir.Node | ir.Value, proto: Any) -> None:
    if source.doc_string:
        proto.doc_string = source.doc_string
    for key, value in source.metadata_props.items():
        proto.metadata_props.add(key=key, value=value)


def _names(values: Iterable[ir.Value | None]) -> list[str]:
    return ["" if value is None else value.name or "" for value in values]


def _encoded(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else text
