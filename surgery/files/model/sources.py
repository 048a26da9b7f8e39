"""Reads a model file, and finds its external data, leaving the weights where they lie."""

import secrets
from collections.abc import Sized
from pathlib import Path
from typing import cast

import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto

from ...errors import ModelError
from .. import sniff
from ..links import entry
from ..tensors import DataFile, FileTensor
from . import frames, protos

# The types for which a packed field holds the same bytes as raw_data would.
_PACKED_LIKE_RAW = {
    frames.FLOAT_DATA: (TensorProto.FLOAT, TensorProto.COMPLEX64),
    frames.DOUBLE_DATA: (TensorProto.DOUBLE, TensorProto.COMPLEX128),
}
_STORE_MARK = ".huggingface-shared-blobs"


class Sources:
    """The files that one model's weights lie in."""

    def __init__(self) -> None:
        self.model: Path | None = None
        self.files: list[DataFile] = []  # every file that a tensor may read from
        self.data: dict[Path, DataFile] = {}  # the external data, by directory entry
        self.borrows_data = False  # whether another input, which lent tensors, has external data
        self._own_location = secrets.token_hex(16)  # No file can name the model file this way by itself.
        self._found: dict[tuple[Path, str], DataFile] = {}

    def read(self, path: Path) -> onnx.ModelProto:
        """Parses a model file. Large tensors become references that `resolve` understands."""
        try:
            _check_is_file(path)
            self.model = entry(path)
            self._found[path.parent, self._own_location] = own = DataFile(path)
            self.files.append(own)
            with own.open() as file:
                head = file.read(sniff.HEAD)
                pieces = frames.replace_payloads(file, own.size, self._refer)
            proto = onnx.ModelProto.FromString(b"".join(cast(list[bytes], pieces)))
        except OSError as error:
            raise ModelError(f"cannot read {path}: {error.strerror}") from error
        except DecodeError as error:
            cut_off = isinstance(error, frames.CutOffError)
            raise ModelError(f"{path} is {sniff.why_not_a_model(head, cut_off)}") from error
        if not proto.HasField("graph"):
            raise ModelError(f"{path} is {sniff.why_not_a_model(head, cut_off=False)}")
        return proto

    def resolve(self, proto: TensorProto, folder: Path) -> FileTensor:
        """The tensor whose data `proto` locates relative to `folder`."""
        location, offset, length = protos.Reference.of(proto)
        size = protos.byte_size(proto)
        protos.check_amount(proto, length or size, size, "bytes")
        if (file := self._found.get((folder, location))) is None:
            file = self._found[folder, location] = self._open_data(folder, location)
        if offset + size > file.size:
            raise ModelError(
                f"the data file '{location}' is too short: it has {file.size} bytes, but tensor '{proto.name}' "
                f"ends at byte {offset + size}; copy or download it again"
            )
        return FileTensor(proto, file, offset)

    def _refer(self, payload: frames.Payload) -> list[Sized] | None:
        proto = TensorProto.FromString(payload.before + payload.after)
        like_raw = payload.field == frames.RAW_DATA or proto.data_type in _PACKED_LIKE_RAW.get(payload.field, ())
        if not like_raw or protos.is_external(proto):
            return None
        protos.Reference(self._own_location, payload.offset, payload.length).write(proto)
        return [proto.SerializeToString()]

    def _open_data(self, folder: Path, location: str) -> DataFile:
        if not isinstance(location, str) or not location or "\0" in location:
            raise ModelError("a tensor has external data, but no valid file name for it")
        path = folder / location
        try:
            if Path(location).is_absolute() or not self._is_inside(path, folder):
                raise ModelError(f"the external data '{location}' lies outside the model's folder, and is not read")
            if not path.is_file():
                raise ModelError(f"the data file '{location}' is missing; it holds the weights, and belongs at {path}")
            file = DataFile(path)
            with file.open() as opened:
                if sniff.is_lfs_pointer(opened.read(sniff.HEAD)):
                    raise ModelError(f"the data file {path} is {sniff.LFS_ADVICE}")
        except (OSError, RuntimeError) as error:  # RuntimeError is a loop of links.
            raise ModelError(f"cannot read the data file {path}: {error}") from error
        self.files.append(file)
        self.data[entry(path)] = file
        return file

    def _is_inside(self, path: Path, folder: Path) -> bool:
        folder = folder.resolve()
        if path.resolve().is_relative_to(folder):
            return True
        # In Hugging Face's cache, the model and its data are both links into one folder of blobs.
        if self.model is None or not self.model.is_symlink() or not path.is_symlink():
            return False
        return entry(path).is_relative_to(folder) and _is_blob(path.resolve(), _link_folder(self.model))


def _is_blob(file: Path, blobs: Path) -> bool:
    """A blob may be a link itself, into a store that all the repositories of the cache share."""
    store = blobs.parent.parent / "blobs"
    return file.parent == blobs or (file.parent.parent == store and (store / _STORE_MARK).is_file())


def _link_folder(link: Path) -> Path:
    return (link.parent / link.readlink()).parent.resolve()


def _check_is_file(path: Path) -> None:
    if path.is_dir():
        inside = min(path.glob("*.onnx"), default=None)
        raise ModelError(f"{path} is a folder; name the model file" + (f", such as {inside}" if inside else ""))
    if not path.exists():
        raise ModelError(f"{path} does not exist")
    if not path.is_file():
        raise ModelError(f"{path} is not a regular file; weights are read in place, so save the model first")
