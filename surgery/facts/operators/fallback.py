"""onnx's own inference of one node, for the operators that have no entry in the tables."""

from __future__ import annotations

import onnx
import onnx_ir as ir

from ..fact import UNKNOWN, Fact
from ..site import Site, need
from ..symbolic.sizes import Size

# onnx's sizes are not always those of a run, so it sees shapes only for operators that were checked against ONNX's
# tests, and gives just the types of the rest.
_TRUSTED = """
    AffineGrid BlackmanWindow CausalConvWithState CenterCropPad Compress DFT Det GridSample GroupedMatMul
    HammingWindow HannWindow LinearAttention MaxRoiPool MelWeightMatrix Multinomial NegativeLogLikelihoodLoss
    NonMaxSuppression RoiAlign SoftmaxCrossEntropyLoss StringSplit Unique
"""
_TRUSTED_OPERATORS = frozenset(_TRUSTED.split())


def infer_with_onnx(site: Site) -> list[Fact]:
    node, schema = site.node, need(site.revision).schema
    is_trusted = node.op_type in _TRUSTED_OPERATORS
    inputs = [f"in{index}" if site.has(index) else "" for index in range(len(site.inputs))]
    outputs = [f"out{index}" for index in range(len(node.outputs))]
    proto = onnx.NodeProto(op_type=node.op_type, domain=node.domain, input=inputs, output=outputs)
    for name, attribute in site.attributes.items():
        proto.attribute.append(ir.serde.serialize_attribute(ir.Attr(name, attribute.type, need(attribute.value))))
    given = {name: fact for name, fact in zip(inputs, site.inputs, strict=True) if name}
    sizes: dict[str, Size] = {}
    types = {name: _to_type(fact, sizes, is_trusted) for name, fact in given.items()}
    data = {name: tensor for name, fact in given.items() if is_trusted and (tensor := _to_tensor(fact))}
    imports = [onnx.helper.make_opsetid(node.domain, site.opset)]
    try:
        inferred = onnx.shape_inference.infer_node_outputs(schema, proto, types, data, opset_imports=imports)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError):
        return []
    return [_from_type(site, inferred[name], sizes, is_trusted) if name in inferred else UNKNOWN for name in outputs]


def _to_type(fact: Fact, sizes: dict[str, Size], with_shape: bool) -> onnx.TypeProto:
    if fact.shape is None or not with_shape:
        return onnx.helper.make_tensor_type_proto(need(fact.dtype), None)
    sizes.update((str(size), size) for size in fact.shape)
    return onnx.helper.make_tensor_type_proto(
        need(fact.dtype), [s if isinstance(s, int) else str(s) for s in fact.shape]
    )


def _to_tensor(fact: Fact) -> onnx.TensorProto | None:
    if fact.items is None or not all(isinstance(item, int) for item in fact.items):
        return None
    shape = [size for size in need(fact.shape) if isinstance(size, int)]
    return onnx.helper.make_tensor("", need(fact.dtype), shape, [item for item in fact.items if isinstance(item, int)])


def _from_type(site: Site, proto: onnx.TypeProto, sizes: dict[str, Size], with_shape: bool) -> Fact:
    tensor = proto.tensor_type
    dtype = ir.DataType(tensor.elem_type) or None
    if not with_shape or not tensor.HasField("shape"):
        return Fact(dtype)
    found = [dim.dim_value if dim.HasField("dim_value") else sizes.get(dim.dim_param) for dim in tensor.shape.dim]
    return Fact(dtype, tuple(site.new_symbol() if size is None else size for size in found))
