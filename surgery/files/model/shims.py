"""How the parts of ONNX that onnx-ir has no form for ride inside an `ir.Model`."""

import functools
from collections.abc import Iterable

import onnx
import onnx_ir as ir

from ...graph import IMPLIED, is_implied

# Keys in `meta`. Those of the model sit on its main graph, since `Model.clone` keeps only a graph's.
OPSETS = "surgery.opsets"  # graph: its OperatorSetIdProtos, written again for as long as they mean the same
TRAINING_INFO = "surgery.training_info"  # graph: its TrainingInfoProtos
FUNCTION_VALUE_INFO = "surgery.function_value_info"  # graph: annotations of functions' values, before IR version 10
INPUT_ORDER = "surgery.input_order"  # graph: the inputs' names, initializers included, before IR version 4
ANNOTATIONS = "surgery.quantization_annotations"  # graph: its TensorAnnotations
SPARSE = "surgery.sparse"  # initializer without a const_value: its SparseTensorProto
DECLARED = "surgery.declared"  # initializer: it has a value_info of its own
QUANTIZATION = "quant_parameter_tensor_names"  # value: onnx-ir's own form of its annotation

OVERRIDABLE_SINCE = 4
"""The IR version from which an initializer need not be an input, and can be overridden if it is."""


class VerbatimType(ir.OpaqueType):
    """A type that onnx-ir cannot express, such as a map or a sequence of maps."""

    def __init__(self, proto: onnx.TypeProto) -> None:
        super().__init__("surgery", proto.SerializeToString().hex())
        self.proto = proto

    def __repr__(self) -> str:
        return onnx.helper.printable_type(self.proto)


def decode_opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    # onnx-ir spells the default domain "" on nodes.
    return {"" if opset.domain == "ai.onnx" else opset.domain: opset.version for opset in imports}


def encode_opsets(graph: ir.Graph) -> list[onnx.OperatorSetIdProto]:
    read: list[onnx.OperatorSetIdProto] = graph.meta.get(OPSETS, [])
    if decode_opsets(read) == graph.opset_imports:
        return read
    return [onnx.helper.make_opsetid(domain, version) for domain, version in graph.opset_imports.items()]


def decode_type(proto: onnx.TypeProto) -> ir.TypeAndShape:
    if proto.HasField("tensor_type") and not proto.denotation:
        known = _decoded(proto.SerializeToString())
        if type(known.type) is ir.TensorType:  # a type can be changed in place, but a frozen shape can be shared
            return ir.TypeAndShape(ir.TensorType(known.type.dtype), known.shape)
    return _decode_type(proto)


@functools.lru_cache(maxsize=1024)
def _decoded(text: bytes) -> ir.TypeAndShape:
    """Thousands of values are declared with a few dozen types."""
    return _decode_type(onnx.TypeProto.FromString(text))


def _decode_type(proto: onnx.TypeProto) -> ir.TypeAndShape:
    try:
        return ir.TypeAndShape(
            ir.serde.deserialize_type_proto_for_type(proto), ir.serde.deserialize_type_proto_for_shape(proto)
        )
    except ir.serde.SerdeError:
        return ir.TypeAndShape(VerbatimType(proto), None)


def encode_type(typed: ir.Value | ir.TypeAndShape, proto: onnx.TypeProto) -> None:
    if type(typed.type) is VerbatimType:
        proto.CopyFrom(typed.type.proto)
    elif typed.type is not None:
        ir.serde.serialize_type_into(proto, typed.type)
        if typed.shape is not None:
            ir.serde.serialize_shape_into(proto, typed.shape)


def type_as_dense(value: ir.Value, sparse: onnx.SparseTensorProto) -> None:
    """Gives a value the type and shape of the tensor that `sparse` stands for."""
    value.type = ir.TensorType(ir.DataType(sparse.values.data_type))
    value.shape = ir.Shape(sparse.dims)


def forward_outer_value(outer: ir.Value, name: str) -> ir.Node:
    """The Identity through which a subgraph returns an outer value: an `ir.Value` belongs to one graph only."""
    node = ir.Node("", "Identity", [outer], outputs=[ir.Value(name=name)], name="")
    node.meta[IMPLIED] = True
    return node


def forwarded_value(output: ir.Value) -> ir.Value | None:
    """The outer value that a subgraph's output stands for, as long as its Identity does nothing but that."""
    node = output.producer()
    if node is None or not is_implied(node) or output.uses():
        return None
    source = node.inputs[0]
    return source if source is not None and source.graph is not node.graph else None
