"""Tensors whose bytes stay in a file, and streamed access to the bytes of any tensor."""

from __future__ import annotations

import contextlib
import hashlib
import math
import os
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, cast, final

import numpy as np
import numpy.typing as npt
import onnx
import onnx_ir as ir
from onnx_ir._core import TensorBase

from ..errors import ModelError
from .model.frames import LARGE
from .model.protos import byte_size

_CHUNK = 1 << 20
_BUFFER = 4096  # without a size, each opening asks the system for one, and whether the file is a terminal
_USUAL_TYPES = {ir.DataType.INT64: "<i8", ir.DataType.FLOAT: "<f4"}
_LONGEST_SIZE_LIST = 8192


class DataFile:
    """A file that tensors read from. It is opened for each read, so that it can be replaced on any system."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        status = self.path.stat()
        self.size = status.st_size
        self.hard_linked = status.st_nlink > 1
        self.tensors: weakref.WeakSet[FileTensor] = weakref.WeakSet()
        self._stamp = _stamp(status)

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        try:
            file = self.path.open("rb", buffering=_BUFFER)
        except OSError as error:
            raise ModelError(f"cannot read the weights in {self.path}: {error.strerror}") from error
        with file:
            self._check(file)
            yield file
            self._check(file)

    def check(self) -> None:
        """Raises unless the file is as it was when first seen."""
        with self.open():
            pass

    def _check(self, file: BinaryIO) -> None:
        if _stamp(os.fstat(file.fileno())) != self._stamp:
            raise ModelError(f"{self.path} changed after the model was loaded; load it again")


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


@final
class InlineTensor(ir.serde.TensorProtoTensor):
    """Numbers that stay in their proto. onnx-ir would work out their type and size anew at each question."""

    dtype = shape = size = nbytes = cast(Any, None)

    def __init__(self, proto: onnx.TensorProto) -> None:
        super().__init__(proto)
        _measure(self, proto)

    def numpy(self) -> npt.NDArray[Any]:
        if self.dtype in _USUAL_TYPES and (data := self.raw.raw_data):
            return np.frombuffer(data, _USUAL_TYPES[self.dtype]).reshape(self.shape.numpy())
        return super().numpy()


def _measure(tensor: InlineTensor | FileTensor, proto: onnx.TensorProto) -> None:
    dims = proto.dims[:]
    tensor.dtype, tensor.shape = ir.DataType(proto.data_type), ir.Shape(dims, frozen=True)
    tensor.size = math.prod(dims)
    tensor.nbytes = byte_size(proto)


@final
class FileTensor(TensorBase):
    """A byte range of a file. Each read is a plain one, since mapped pages would count as memory."""

    dtype = shape = size = nbytes = cast(Any, None)
    _start = b""
    """Its first bytes, which many rules ask for."""

    def __init__(self, described: onnx.TensorProto, file: DataFile, offset: int) -> None:
        super().__init__(
            described.name, described.doc_string, ir.serde.deserialize_metadata_props(described.metadata_props)
        )
        _measure(self, described)
        self.raw = None
        self.file = file
        self.move(file, offset)

    def move(self, file: DataFile, offset: int) -> None:
        """Reads from another copy of the same bytes from now on."""
        self.file.tensors.discard(self)
        self.file, self.offset = file, offset
        file.tensors.add(self)

    def head(self, count: int) -> bytes:
        if count > len(self._start):
            with self.file.open() as file:
                file.seek(self.offset)
                read = file.read(min(max(count, LARGE), self.nbytes))
            self._start = read[:LARGE]
            return read[:count]
        return self._start[:count]

    def chunks(self) -> Iterator[bytes]:
        with self.file.open() as file:
            file.seek(self.offset)
            for left in range(self.nbytes, 0, -_CHUNK):
                yield file.read(min(left, _CHUNK))

    def tobytes(self) -> bytes:
        return self.head(self.nbytes)

    def numpy(self) -> npt.NDArray[Any]:
        if self.dtype.bitwidth < 8:
            return ir.serde.deserialize_tensor(ir.serde.serialize_tensor(self)).numpy()
        return np.frombuffer(self.tobytes(), self.dtype.numpy().newbyteorder("<")).reshape(self.shape.numpy())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> npt.NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, *, stream: Any = None) -> Any:
        return self.numpy().copy().__dlpack__(stream=stream)

    def __dlpack_device__(self) -> Any:
        return np.empty(0).__dlpack_device__()

    def __repr__(self) -> str:
        return f"{self._repr_base()}(name={self.name!r}, path={str(self.file.path)!r}, offset={self.offset})"


def is_large(tensor: ir.TensorProtocol) -> bool:
    """Whether a tensor may be external. Shape inference cannot read such data, so lists of sizes never are."""
    if tensor.dtype == ir.DataType.STRING or tensor.nbytes < LARGE:
        return False
    return not (tensor.dtype == ir.DataType.INT64 and len(tensor.shape) == 1 and tensor.size <= _LONGEST_SIZE_LIST)


def tensor_chunks(tensor: ir.TensorProtocol) -> Iterator[bytes]:
    """A tensor's contents in pieces: as in `raw_data`, or for strings each one after its length."""
    if type(tensor) is FileTensor:  # on onnx-ir's classes, `isinstance` is slow to say no
        yield from tensor.chunks()
    elif type(tensor) is InlineTensor:
        yield tensor.tobytes()
    elif tensor.dtype == ir.DataType.STRING:
        for string in _strings(tensor):
            yield len(string).to_bytes(8, "little") + string
    elif isinstance(tensor, ir.Tensor) and tensor.dtype.bitwidth >= 8:
        flat = tensor.numpy().reshape(-1)
        step = _CHUNK // flat.itemsize
        for start in range(0, flat.size, step):
            yield ir.Tensor(flat[start : start + step], tensor.dtype).tobytes()
    else:
        yield tensor.tobytes()


def array_chunks(tensor: ir.TensorProtocol) -> Iterator[npt.NDArray[Any]]:
    """The flat contents of a tensor of numbers with at least 8 bits, in pieces."""
    return (np.frombuffer(chunk, tensor.dtype.numpy()) for chunk in tensor_chunks(tensor))


def matrix_part(tensor: ir.TensorProtocol, axis: int, start: int, stop: int) -> npt.NDArray[Any]:
    """Some rows or columns of a tensor whose axes after the first count as one. Only those are read from a file."""
    height = tensor.shape.numpy()[0]
    size = [height, tensor.size // height]
    width, stop = size[1], min(stop, size[axis])
    if not isinstance(tensor, FileTensor) or stop - start == size[axis]:
        whole = tensor.numpy().reshape(size)
        return whole[:, start:stop] if axis else whole[start:stop]
    size[axis] = stop - start
    part = np.empty(size, tensor.dtype.numpy())
    runs = {start + row * width: part[row] for row in range(height)} if axis else {start * width: part.reshape(-1)}
    with tensor.file.open() as file:
        for first, run in runs.items():
            file.seek(tensor.offset + first * part.itemsize)
            run[:] = np.frombuffer(file.read(run.nbytes), part.dtype)
    return part


def tensor_head(tensor: ir.TensorProtocol, count: int) -> bytes:
    """The first `count` bytes of a tensor's contents."""
    if type(tensor) is FileTensor:
        return tensor.head(count)
    if type(tensor) is InlineTensor:
        return tensor.tobytes()[:count]
    head = bytearray()
    for chunk in tensor_chunks(tensor):
        head += chunk[: count - len(head)]
        if len(head) == count:
            break
    return bytes(head)


def tensor_digest(tensor: ir.TensorProtocol) -> bytes:
    """A hash of a tensor's contents, however they are stored. Type and shape are no part of it."""
    digest = hashlib.sha256()
    for chunk in tensor_chunks(tensor):
        digest.update(chunk)
    return digest.digest()


def describe(tensor: ir.TensorProtocol, proto: onnx.TensorProto) -> None:
    """Fills in all of `proto` but the name and the data."""
    proto.data_type = tensor.dtype.value
    proto.dims.extend(tensor.shape.numpy())
    if tensor.doc_string:
        proto.doc_string = tensor.doc_string
    for key, value in tensor.metadata_props.items():
        proto.metadata_props.add(key=key, value=value)


def write_inline(tensor: ir.TensorProtocol, proto: onnx.TensorProto) -> None:
    """Fills in `proto`, data included. A tensor that came from a proto keeps its encoding, which may be shorter."""
    if isinstance(tensor, ir.serde.TensorProtoTensor):
        proto.CopyFrom(tensor.raw)
        return
    describe(tensor, proto)
    if tensor.dtype == ir.DataType.STRING:
        proto.string_data.extend(_strings(tensor))
    else:
        proto.raw_data = tensor.tobytes()


def _strings(tensor: ir.TensorProtocol) -> list[bytes]:
    return [string.encode() if isinstance(string, str) else bytes(string) for string in tensor.numpy().flat]
