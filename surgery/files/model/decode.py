"""From a ModelProto to an `ir.Model`. The wiring is done here; onnx-ir's serde decodes the leaves."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import onnx
import onnx_ir as ir
from google.protobuf.message import Message
from onnx import AttributeProto

from ...errors import ModelError
from ...graph import IMPLIED
from ...words import some
from ..tensors import InlineTensor
from . import protos, shims
from .scope import Scope, check_acyclic, check_calls, label

Resolve = Callable[[onnx.TensorProto], ir.TensorProtocol]
"""Gives the tensor that a proto with external data stands for."""

_Infos = dict[str, onnx.ValueInfoProto]


def decode(proto: onnx.ModelProto, resolve: Resolve) -> ir.Model:
    """The model that `proto` describes. It takes the proto over: small tensors go on living in it."""
    model = _Decoder(proto, resolve).model()
    check_calls(model)
    return model


class _Decoder:
    def __init__(self, proto: onnx.ModelProto, resolve: Resolve) -> None:
        self._proto = proto
        self._resolve = resolve
        self._forwarded = 0

    def model(self) -> ir.Model:
        proto = self._proto
        graph = self._graph(proto.graph, None)
        _keep_opsets(graph, proto.opset_import)
        graph.meta[shims.TRAINING_INFO] = [self._verbatim(info) for info in proto.training_info]
        prefixes = tuple(f"{function.domain}::{function.name}/" for function in proto.functions)
        graph.meta[shims.FUNCTION_VALUE_INFO] = [
            i for i in proto.graph.value_info if _name(i.name).startswith(prefixes)
        ]
        return ir.Model(
            graph,
            ir_version=proto.ir_version,
            producer_name=_prose(proto.producer_name),
            producer_version=_prose(proto.producer_version),
            domain=_prose(proto.domain),
            model_version=proto.model_version or None,
            doc_string=_prose(proto.doc_string),
            functions=[self._function(function) for function in proto.functions],
            metadata_props=_metadata(proto),
            device_configurations=tuple(map(ir.serde.deserialize_model_configuration, proto.configuration)),
        )

    def _graph(self, proto: onnx.GraphProto, outer: Scope | None) -> ir.Graph:
        scope = Scope(outer)
        infos = {info.name: info for info in proto.value_info}
        inputs = [_value(info.name, info) for info in proto.input]
        scope.written.update((info.name, value) for info, value in zip(proto.input, inputs, strict=True))
        initializers = [self._dense(tensor, scope, infos) for tensor in proto.initializer]
        initializers += [self._sparse(tensor, scope, infos) for tensor in proto.sparse_initializer]
        nodes = self._nodes(proto.node, scope, infos)
        outputs = [self._output(info.name, scope, nodes) for info in proto.output]
        fed = set(inputs)
        for value, info in zip(outputs, proto.output, strict=True):
            if value not in fed:  # A value has one type, and what an input accepts matters more.
                _annotate(value, info)
        graph = ir.Graph(inputs, outputs, nodes=nodes, initializers=initializers, name=_prose(proto.name))
        _keep_annotations(graph, proto.quantization_annotation, scope)
        return _finish(graph, proto, scope)

    def _function(self, proto: onnx.FunctionProto) -> ir.Function:
        scope = Scope(None)
        infos = {info.name: info for info in proto.value_info}
        inputs = [_value(name, infos.get(name)) for name in proto.input]
        scope.written.update(zip(proto.input, inputs, strict=True))
        nodes = self._nodes(proto.node, scope, infos)
        outputs = [self._output(name, scope, nodes) for name in proto.output]
        graph = ir.Graph(inputs, outputs, nodes=nodes, name=proto.name)
        _keep_opsets(graph, proto.opset_import)
        attributes = [ir.Attr(_name(name), ir.AttributeType.UNDEFINED, None) for name in proto.attribute]
        attributes += [self._attribute(attribute, Scope(None)) for attribute in proto.attribute_proto]
        body = _finish(graph, proto, scope)
        return ir.Function(_name(proto.domain), _name(proto.name), proto.overload, graph=body, attributes=attributes)

    def _dense(self, proto: onnx.TensorProto, scope: Scope, infos: _Infos) -> ir.Value:
        value = _initializer(proto.name, scope, infos)
        value.const_value = tensor = self._tensor(proto)
        if value.type is None:
            value.type, value.shape = ir.TensorType(tensor.dtype), ir.Shape(proto.dims)
        return value

    def _sparse(self, proto: onnx.SparseTensorProto, scope: Scope, infos: _Infos) -> ir.Value:
        protos.check_tensor(proto.values)
        value = _initializer(proto.values.name, scope, infos)
        value.meta[shims.SPARSE] = self._verbatim(proto)
        if value.type is None:
            shims.type_as_dense(value, proto)
        return value

    def _nodes(self, nodes: Sequence[onnx.NodeProto], scope: Scope, infos: _Infos) -> list[ir.Node]:
        nodes = nodes[:]  # A slice is faster to go through, since protobuf ends each loop by raising IndexError.
        # All outputs come first, since in an unsorted graph a node reads what a later one writes.
        outputs = [[_value(name, infos.get(name)) for name in node.output[:]] for node in nodes]
        scope.upcoming = {value.name: value for values in reversed(outputs) for value in values if value.name}
        return [self._node(node, values, scope) for node, values in zip(nodes, outputs, strict=True)]

    def _node(self, proto: onnx.NodeProto, outputs: list[ir.Value], scope: Scope) -> ir.Node:
        attributes = proto.attribute
        node = ir.Node(
            _name(proto.domain),
            _name(proto.op_type),
            [_input(name, proto, scope) if name else None for name in proto.input[:]],
            [self._attribute(attribute, scope) for attribute in attributes[:]] if attributes else (),
            overload=proto.overload,
            outputs=outputs,
            name=_prose(proto.name) or "",
            doc_string=_prose(proto.doc_string),
            metadata_props=_metadata(proto),
        )
        for value in outputs:
            if name := value.name:
                scope.written[name] = value
        if proto.device_configurations:
            self._place_on_devices(node, proto)
        if node.op_type == "Constant" and "sparse_value" in node.attributes.data:
            _type_sparse_constant(node)
        return node

    def _output(self, name: str, scope: Scope, nodes: list[ir.Node]) -> ir.Value:
        if name in scope.written:
            return scope.written[name]
        if (outer := scope.find(name)) is None:
            unused = [value.name for node in nodes for value in node.outputs if value.name and not value.uses()]
            hint = f". If it was renamed, give that name also to the node output that nothing reads: {some(unused)}"
            raise ModelError(
                f"the output '{name}' is not defined by any node, input or initializer{hint * bool(unused)}"
            )
        self._forwarded += 1
        nodes.append(shims.forward_outer_value(outer, f"{name}/returned_{self._forwarded}"))
        return nodes[-1].outputs[0]

    def _attribute(self, proto: AttributeProto, scope: Scope) -> ir.Attr:
        value = None if proto.ref_attr_name else self._attribute_value(proto, scope)
        kind = ir.AttributeType(proto.type)
        return ir.Attr(_name(proto.name), kind, value, proto.ref_attr_name or None, doc_string=_prose(proto.doc_string))

    def _attribute_value(self, proto: AttributeProto, scope: Scope) -> Any:
        match proto.type:
            case AttributeProto.TENSOR:
                return self._tensor(proto.t)
            case AttributeProto.TENSORS:
                return [self._tensor(tensor) for tensor in proto.tensors]
            case AttributeProto.GRAPH:
                return self._graph(proto.g, scope)
            case AttributeProto.GRAPHS:
                return [self._graph(graph, scope) for graph in proto.graphs]
            case kind if kind in _PLAIN_ATTRIBUTES:
                return _PLAIN_ATTRIBUTES[kind](proto)
        return self._verbatim(proto)

    def _tensor(self, proto: onnx.TensorProto) -> ir.TensorProtocol:
        protos.check_tensor(proto)
        if proto.doc_string:
            proto.doc_string = _prose(proto.doc_string) or ""
        for entry in proto.metadata_props[:]:
            entry.key, entry.value = _prose(entry.key) or "", _prose(entry.value) or ""
        if protos.is_external(proto):
            return self._resolve(proto)
        is_text = proto.data_type == onnx.TensorProto.STRING
        return ir.serde.deserialize_tensor(proto) if is_text else InlineTensor(proto)

    def _verbatim(self, message: Message) -> Message:
        """Makes a message self-contained, so that it can be written back as it is."""
        for tensor in protos.external_tensors(message):
            protos.set_inline(tensor, self._tensor(tensor).tobytes())
        return message

    def _place_on_devices(self, node: ir.Node, proto: onnx.NodeProto) -> None:
        values = {value.name: value for value in (*node.inputs, *node.outputs) if value is not None and value.name}
        node.device_configurations = tuple(
            ir.serde.deserialize_node_device_configuration(placement, values)
            for placement in proto.device_configurations
        )


def _text(encoded: bytes) -> str | bytes:
    """Custom operators keep binary data in string attributes; that stays bytes."""
    try:
        return encoded.decode()
    except UnicodeDecodeError:
        return encoded


_PLAIN_ATTRIBUTES: dict[int, Callable[[AttributeProto], Any]] = {
    AttributeProto.INT: lambda proto: proto.i,
    AttributeProto.INTS: lambda proto: proto.ints[:],
    AttributeProto.FLOAT: lambda proto: proto.f,
    AttributeProto.FLOATS: lambda proto: proto.floats,
    AttributeProto.STRING: lambda proto: _text(proto.s),
    AttributeProto.STRINGS: lambda proto: map(_text, proto.strings),
    AttributeProto.TYPE_PROTO: lambda proto: shims.decode_type(proto.tp),
    AttributeProto.TYPE_PROTOS: lambda proto: map(shims.decode_type, proto.type_protos),
}


def _input(name: str, consumer: onnx.NodeProto, scope: Scope) -> ir.Value:
    if (value := scope.find(name)) is None:
        node = label(consumer.op_type, consumer.name, consumer.output)
        raise ModelError(f"{node} reads '{name}', which no node, input or initializer defines")
    return value


def _value(name: str, info: onnx.ValueInfoProto | None) -> ir.Value:
    value = ir.Value(name=_name(name))
    return value if info is None else _annotate(value, info)


def _annotate(value: ir.Value, info: onnx.ValueInfoProto) -> ir.Value:
    declared = shims.decode_type(info.type)
    if declared.type is not None:
        value.type, value.shape = declared.type, declared.shape
    value.doc_string = _prose(info.doc_string) or value.doc_string
    if info.metadata_props:
        value.metadata_props.update(_metadata(info) or {})
    return value


def _initializer(name: str, scope: Scope, infos: _Infos) -> ir.Value:
    if not name:
        raise ModelError("an initializer has no name")
    if name not in scope.written:
        scope.written[name] = _value(name, infos.get(name))
        if name in infos:
            scope.written[name].meta[shims.DECLARED] = True
    return scope.written[name]


def _type_sparse_constant(node: ir.Node) -> None:
    attribute = node.attributes.get("sparse_value")
    if attribute is None or not isinstance(attribute.value, AttributeProto):
        return
    protos.check_tensor(attribute.value.sparse_tensor.values)
    for value in node.outputs:
        if value.type is None:
            shims.type_as_dense(value, attribute.value.sparse_tensor)
            value.meta[IMPLIED] = True


def _keep_annotations(graph: ir.Graph, annotations: Iterable[onnx.TensorAnnotation], scope: Scope) -> None:
    graph.meta[shims.ANNOTATIONS] = list(annotations)
    for annotation in annotations:
        if (value := scope.written.get(annotation.tensor_name)) is not None:
            value.meta[shims.QUANTIZATION] = {e.key: e.value for e in annotation.quant_parameter_tensor_names}


def _finish(graph: ir.Graph, proto: onnx.GraphProto | onnx.FunctionProto, scope: Scope) -> ir.Graph:
    graph.doc_string = _prose(proto.doc_string)
    graph.metadata_props.update(_metadata(proto) or {})
    if scope.unsorted:
        check_acyclic(graph)
    return graph


def _keep_opsets(graph: ir.Graph, imports: Iterable[onnx.OperatorSetIdProto]) -> None:
    graph.meta[shims.OPSETS] = list(imports)
    graph.opset_imports.update(shims.decode_opsets(imports))


def _metadata(proto: Any) -> dict[str, str] | None:
    entries = proto.metadata_props
    return {_prose(entry.key) or "": _prose(entry.value) or "" for entry in entries} if entries else None


def _name(name: str | bytes) -> str:
    if isinstance(name, bytes):  # protobuf hands out bytes where it cannot decode.
        raise ModelError(f"the name {name!r} is not valid UTF-8")
    return name


def _prose(text: str | bytes) -> str | None:
    """Text that nothing depends on is no reason to refuse a model, though protobuf would not write it again."""
    return text.decode(errors="replace") if isinstance(text, bytes) else text or None
