"""The constants of a frozen body, however they are stored."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .tree import Body

_FEW = 8
_PLAIN = {"value_int": np.int64, "value_ints": np.int64, "value_float": np.float32, "value_floats": np.float32}


def constants_in(body: Body) -> Iterator[tuple[str, onnx.TensorProto]]:
    if isinstance(body, onnx.GraphProto):
        yield from ((tensor.name, tensor) for tensor in body.initializer)
    for node in body.node:
        if node.op_type == "Constant" and not node.domain and len(node.attribute) == len(node.output) == 1:
            (held,) = node.attribute
            if held.HasField("t"):
                yield node.output[0], held.t
            elif held.name in _PLAIN and not held.ref_attr_name:
                array = np.array(helper.get_attribute_value(held), _PLAIN[held.name])
                yield node.output[0], numpy_helper.from_array(array)


def numbers_of(tensor: onnx.TensorProto) -> list[float]:
    """Of a tensor that holds a few; else nothing."""
    if tensor.external_data or np.prod(tensor.dims) > _FEW:
        return []
    array = numpy_helper.to_array(tensor)
    return array.ravel().tolist() if array.dtype.kind in "biuf" else []


def content_of(tensor: onnx.TensorProto) -> tuple[object, ...]:
    """Equal only for equal tensors. A large one is known by its place in a file."""
    if tensor.external_data or tensor.data_type == onnx.TensorProto.STRING:
        return tensor.data_type, *tensor.dims, *tensor.string_data, *(each.value for each in tensor.external_data)
    return tensor.data_type, *tensor.dims, numpy_helper.to_array(tensor).tobytes()
