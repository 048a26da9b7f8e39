"""Turns a model into a small proto that another process can run, with the weights left on disk."""

import copy
import os
import tempfile
import weakref
from pathlib import Path

import onnx
import onnx_ir as ir

from ...errors import WriteError
from ..tensors import DataFile, FileTensor, describe, tensor_chunks
from . import protos
from .decode import decode
from .encode import encode
from .protos import Reference


class Stage:
    """Freezes models into protos whose large tensors refer to files, by paths relative to `folder`.

    `folder` is the value for onnxruntime's `session.model_external_initializers_file_folder_path`.
    """

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch.resolve()
        self.folder: str = self._scratch.anchor
        self._spilled: weakref.WeakKeyDictionary[ir.TensorProtocol, Reference] = weakref.WeakKeyDictionary()
        self._referred: set[DataFile] = set()  # A scratch copy must not go while a proto names it.

    def freeze(self, model: ir.Model) -> onnx.ModelProto:
        """The model as it is now. The proto stays valid while the scratch folder and the source files do."""
        locations: dict[DataFile, str | None] = {}

        def refer(tensor: ir.TensorProtocol, proto: onnx.TensorProto) -> None:
            describe(tensor, proto)
            if isinstance(tensor, FileTensor):
                if tensor.file not in locations:
                    locations[tensor.file] = self._locate(tensor.file)
                if location := locations[tensor.file]:
                    return Reference(location, tensor.offset, tensor.nbytes).write(proto)
            if tensor not in self._spilled:
                self._spilled[tensor] = self._spill(tensor)
            return self._spilled[tensor].write(proto)

        return encode(model, refer)

    def thaw(self, proto: onnx.ModelProto) -> ir.Model:
        """A frozen proto as a model, for its structure. Its large tensors are `ir.ExternalTensor`s, not to be read."""
        return decode(proto, ir.serde.deserialize_tensor)

    def embed(self, proto: onnx.ModelProto) -> onnx.ModelProto:
        """A copy of a frozen proto with all data inline."""
        embedded = copy.deepcopy(proto)
        for tensor in protos.external_tensors(embedded):
            location, offset, length = Reference.of(tensor)
            with Path(self.folder, location).open("rb") as file:
                file.seek(offset)
                protos.set_inline(tensor, file.read(length))
        return embedded

    def _locate(self, file: DataFile) -> str | None:
        """How a proto names a file, or None for one that onnxruntime does not take as external data."""
        file.check()
        name = str(file.path)
        if file.hard_linked or file.path.anchor != self.folder or ".." in name or not protos.is_text(name):
            return None
        self._referred.add(file)
        return file.path.relative_to(self.folder).as_posix()

    def _spill(self, tensor: ir.TensorProtocol) -> Reference:
        try:
            descriptor, name = tempfile.mkstemp(suffix=".tensor", dir=self._scratch)
            with os.fdopen(descriptor, "wb") as file:
                file.writelines(tensor_chunks(tensor))
        except OSError as error:
            raise WriteError(f"cannot write to the scratch folder {self._scratch}: {error.strerror}") from error
        return Reference(Path(name).relative_to(self.folder).as_posix(), 0, tensor.nbytes)
