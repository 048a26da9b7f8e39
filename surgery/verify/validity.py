"""Inputs that a model is not meant for, but on which the runtime happens to give something."""

from __future__ import annotations

import copy
from collections.abc import Iterable

import numpy as np
import onnx

from ..engine import Limit
from ..files import Sample
from ..graph import protos
from .snapshot import Snapshot


def broken_limit(sample: Sample, limits: Iterable[Limit]) -> Limit | None:
    for limit in limits:
        name, index = limit.axis
        shape = getattr(sample.inputs.get(name), "shape", ())
        if index < len(shape) and not limit.admits(shape[index]):
            return limit
    return None


def leaves_gaps(snapshot: Snapshot, sample: Sample) -> str | None:
    """onnxruntime's Concat does not look at the shape of an empty operand, and leaves its share unwritten."""
    is_concat = "(op_type:Concat" in broken_shape_rule(snapshot, sample).partition("\n")[0]
    return "a Concat joins tensors whose sizes do not agree" if is_concat else None


def broken_shape_rule(snapshot: Snapshot, sample: Sample) -> str:
    """The objections of onnx, if it gives the model a meaning, but none at these sizes."""
    proto = copy.deepcopy(snapshot.proto)
    graph = proto.graph
    if any(map(protos.bodies_of, graph.node)):
        return ""  # inference would hold a branch that is not taken to these sizes too
    del graph.value_info[:]
    for output in graph.output:
        output.ClearField("type")
    if _objections(proto):
        return ""
    for value in graph.input:
        if isinstance(array := sample.inputs.get(value.name), np.ndarray):
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, array.shape))
    return _objections(proto)


def _objections(proto: onnx.ModelProto) -> str:
    try:
        onnx.shape_inference.infer_shapes(proto, strict_mode=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        return str(error)
    return ""
