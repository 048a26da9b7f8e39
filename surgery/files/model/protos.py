"""Small operations on tensors in protobuf form."""

import math
import re
from typing import NamedTuple

import onnx
import onnx_ir as ir
from google.protobuf.message import Message

from ...errors import ModelError
from ...graph.protos import all_of

_BYTE_COUNT = re.compile(r"[0-9]{1,20}")
MAX_RANK = 64  # numpy's
_KNOWN_TYPES = frozenset(ir.DataType) - {ir.DataType.UNDEFINED}
_PACKED_TYPES = frozenset(dtype for dtype in _KNOWN_TYPES - {ir.DataType.STRING} if dtype.bitwidth in (2, 4))
_COMPLEX_TYPES = frozenset({ir.DataType.COMPLEX64, ir.DataType.COMPLEX128})


class Reference(NamedTuple):
    """Where a tensor's external data lies."""

    location: str
    offset: int
    length: int | None

    @classmethod
    def of(cls, proto: onnx.TensorProto) -> "Reference":
        entries = {entry.key: entry.value for entry in proto.external_data}
        offset, length = entries.get("offset") or "0", entries.get("length")
        if not all(_BYTE_COUNT.fullmatch(str(number)) for number in (offset, length or "0")):
            raise ModelError(f"tensor '{proto.name}' has a bad offset or length for its external data")
        return cls(entries.get("location", ""), int(offset), int(length) if length else None)

    def write(self, proto: onnx.TensorProto) -> None:
        proto.data_location = onnx.TensorProto.EXTERNAL
        for key, value in zip(self._fields, self, strict=True):
            if value is not None:
                proto.external_data.add(key=key, value=str(value))


def is_text(name: str) -> bool:
    """Whether a proto can hold this file name. One that is not UTF-8 on disk has surrogates."""
    return not any("\ud800" <= character <= "\udfff" for character in name)


def is_external(proto: onnx.TensorProto) -> bool:
    return proto.data_location == onnx.TensorProto.EXTERNAL


def set_inline(proto: onnx.TensorProto, data: bytes) -> None:
    """Turns an external tensor into one that holds `data`."""
    proto.ClearField("data_location")
    proto.ClearField("external_data")
    proto.raw_data = data


def external_tensors(message: Message) -> list[onnx.TensorProto]:
    return list(filter(is_external, all_of(onnx.TensorProto, message)))


def byte_size(proto: onnx.TensorProto) -> int:
    """How long the tensor's `raw_data` has to be."""
    return (math.prod(proto.dims[:]) * ir.DataType(proto.data_type).bitwidth + 7) // 8


def check_tensor(proto: onnx.TensorProto) -> None:
    """Raises unless a tensor has a known type, and inline data that fills its shape exactly."""
    if proto.data_type not in _KNOWN_TYPES:
        raise ModelError(f"tensor '{proto.name}' has the unknown element type {proto.data_type}")
    dims = proto.dims[:]
    if len(dims) > MAX_RANK:
        raise ModelError(f"tensor '{proto.name}' has {len(dims)} axes, and the limit is {MAX_RANK}")
    smallest = min(dims, default=1)
    if smallest < 0 or (smallest == 0 and math.prod(filter(None, dims)) >= 2**59):  # too much for numpy
        raise ModelError(f"tensor '{proto.name}' has the impossible shape {dims}")
    if is_external(proto):
        if proto.data_type == onnx.TensorProto.STRING:
            raise ModelError(f"tensor '{proto.name}' holds strings, which cannot be external data")
    elif proto.HasField("raw_data") and proto.data_type != onnx.TensorProto.STRING:
        check_amount(proto, len(proto.raw_data), byte_size(proto), "bytes")
    else:
        stored = getattr(proto, onnx.helper.tensor_dtype_to_field(proto.data_type))
        check_amount(proto, len(stored), _entry_count(proto), "values")


def check_amount(proto: onnx.TensorProto, found: int, needed: int, unit: str) -> None:
    if found != needed:
        raise ModelError(f"tensor '{proto.name}' holds {found} {unit}, but its shape {list(proto.dims)} needs {needed}")


def _entry_count(proto: onnx.TensorProto) -> int:
    if proto.data_type in _PACKED_TYPES:
        return byte_size(proto)
    return math.prod(proto.dims) * (2 if proto.data_type in _COMPLEX_TYPES else 1)
