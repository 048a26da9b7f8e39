"""Lays a model out as the pieces of one file, or of a model file and a data file, without reading its weights."""

import contextlib
import io
import itertools
import secrets
from collections import deque
from collections.abc import Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

import onnx
import onnx_ir as ir
from google.protobuf.message import EncodeError

from ...errors import WriteError
from ..tensors import FileTensor, describe, tensor_chunks, write_inline
from . import frames, protos
from .encode import encode

PROTOBUF_LIMIT = 2**31 - 1

_ALIGNMENT = 64
_PAGE = 4096  # Tensors from _MAPPED_FROM bytes start on one, as ONNX advises for runtimes that map them.
_MAPPED_FROM = 1 << 20
_WORTH_SHARING = 1 << 18  # bytes


@dataclass(frozen=True)
class Weight:
    """Stands for a tensor's bytes among the pieces of a file."""

    tensor: ir.TensorProtocol

    def __len__(self) -> int:
        return self.tensor.nbytes


Piece = bytes | Weight
Placed = tuple[int, Piece]
Offsets = dict[ir.TensorProtocol, int]


def write_pieces(pieces: Sequence[Piece], file: BinaryIO, in_any_order: bool) -> Offsets:
    """Streams pieces into a new file, and returns where each tensor went.

    With `in_any_order`, a second thread opens the file too and helps to copy weights, which takes a quarter less time.
    """
    placed = list(zip(itertools.accumulate(map(len, pieces), initial=0), pieces, strict=False))
    own, copies = deque[Placed](), deque[Placed]()
    for offset, piece in placed:
        (copies if in_any_order and _is_long_copy(piece) else own).append((offset, piece))

    def help_out() -> None:
        with Path(file.name).open("r+b") as second:
            _write_each(copies, second)

    helper = None
    with ThreadPoolExecutor(1) as pool:
        try:
            with contextlib.suppress(RuntimeError):  # no thread can start once the main one has ended
                helper = pool.submit(help_out) if len(copies) > 1 else None
            _write_each(own, file)
            _write_each(copies, file)
        finally:
            copies.clear()  # after an error or Ctrl-C, the helper stops too
    if helper:
        helper.result()
    return {piece.tensor: offset for offset, piece in placed if isinstance(piece, Weight)}


def _is_long_copy(piece: Piece) -> bool:
    return isinstance(piece, Weight) and type(piece.tensor) is FileTensor and len(piece) >= _WORTH_SHARING


def _write_each(queue: deque[Placed], file: BinaryIO) -> None:
    while True:
        try:
            offset, piece = queue.popleft()
        except IndexError:  # another thread may have taken the last one
            return
        if file.tell() != offset:
            file.seek(offset)
        if isinstance(piece, Weight):
            file.writelines(tensor_chunks(piece.tensor))
            if file.tell() - offset != len(piece):
                raise WriteError(f"the data of tensor '{piece.tensor.name}' does not fit its type and shape")
        else:
            file.write(piece)


def single_file(model: ir.Model) -> list[Piece] | None:
    """The pieces of a self-contained model, or None if protobuf could not read one so large."""
    # Protobuf encodes a marker in place of each weight, just long enough for the frame walker to stop at.
    weights: dict[bytes, Weight] = {}

    def mark(tensor: ir.TensorProtocol, proto: onnx.TensorProto) -> None:
        if _holds_varints(tensor):
            write_inline(tensor, proto)  # Varints are usually shorter than raw data.
        else:
            describe(tensor, proto)
            proto.raw_data = marker = secrets.token_bytes(frames.LARGE)
            weights[marker] = Weight(tensor)

    def unmark(payload: frames.Payload) -> list[Sized] | None:
        if (weight := weights.get(encoded[payload.offset : payload.offset + payload.length])) is None:
            return None
        return [payload.before, frames.header(frames.RAW_DATA, len(weight)), weight, payload.after]

    try:
        encoded = encode(model, mark).SerializeToString()
    except EncodeError:
        return None
    pieces = frames.replace_payloads(io.BytesIO(encoded), len(encoded), unmark)
    return cast(list[Piece], pieces) if sum(map(len, pieces)) <= PROTOBUF_LIMIT else None


def _holds_varints(tensor: ir.TensorProtocol) -> bool:
    proto = tensor.raw
    return isinstance(proto, onnx.TensorProto) and bool(proto.int32_data or proto.int64_data or proto.uint64_data)


class TwoFiles:
    """A model whose large tensors lie in one data file, which can have any name."""

    def __init__(self, model: ir.Model) -> None:
        self.data: list[Piece] = []
        self._size = 0
        self._placed: list[tuple[onnx.TensorProto, int, int]] = []
        self._proto = encode(model, self._place)

    def model(self, data_name: str) -> list[Piece]:
        if not protos.is_text(data_name):
            raise WriteError(f"a model cannot refer to the data file {data_name}, whose name is not UTF-8")
        for proto, offset, length in self._placed:
            proto.ClearField("external_data")
            protos.Reference(data_name, offset, length).write(proto)
        try:
            return [self._proto.SerializeToString()]
        except EncodeError as error:
            raise WriteError("the model is past protobuf's limit of 2 GB even without its weights") from error

    def _place(self, tensor: ir.TensorProtocol, proto: onnx.TensorProto) -> None:
        describe(tensor, proto)
        padding = -self._size % (_PAGE if tensor.nbytes >= _MAPPED_FROM else _ALIGNMENT)
        self.data += [bytes(padding), Weight(tensor)]
        self._placed.append((proto, self._size + padding, tensor.nbytes))
        self._size += padding + tensor.nbytes
