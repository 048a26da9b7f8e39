"""Tensors that lie in no file of the user's, kept in the temporary folder and out of memory."""

import os
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path

import onnx
import onnx_ir as ir

from ..errors import WriteError
from .tensors import DataFile, FileTensor, array_chunks, describe, is_large, tensor_chunks

_MOST_HELD = 1 << 20  # bytes


def off_memory(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    """The same tensor, on disk if it is large. Rules may compute every weight of a model anew."""
    if not is_large(tensor) or tensor.nbytes <= _MOST_HELD:
        return tensor
    describe(tensor, described := onnx.TensorProto(name=tensor.name))
    return FileTensor(described, scratch_copy(tensor), 0)


def converted(tensor: ir.TensorProtocol, dtype: ir.DataType) -> ir.TensorProtocol:
    """The tensor in another type, computed in pieces."""
    if tensor.nbytes <= _MOST_HELD:
        return ir.tensor(tensor.numpy().astype(dtype.numpy()))
    pieces = (piece.astype(dtype.numpy()).tobytes() for piece in array_chunks(tensor))
    return FileTensor(onnx.TensorProto(data_type=dtype.value, dims=tensor.shape.numpy()), _scratch_file(pieces), 0)


def scratch_copy(tensor: ir.TensorProtocol) -> DataFile:
    return _scratch_file(tensor_chunks(tensor))


def _scratch_file(pieces: Iterable[bytes]) -> DataFile:
    """It lasts for as long as something refers to it."""
    try:
        descriptor, name = tempfile.mkstemp(prefix="surgery-", suffix=".data")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.writelines(pieces)
        except BaseException:
            Path(name).unlink()
            raise
    except OSError as error:
        raise WriteError(f"cannot write to the temporary folder; TMPDIR names another: {error.strerror}") from error
    kept = DataFile(Path(name))
    weakref.finalize(kept, _remove, kept.path, os.getpid())
    return kept


def _remove(path: Path, owner: int) -> None:
    if owner == os.getpid():  # A forked child must leave it to its parent.
        path.unlink(missing_ok=True)
