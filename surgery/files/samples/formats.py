"""Reads the files that samples come in. Nothing here unpickles."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError, Message

from ...errors import SampleError
from .. import sniff
from ..model import protos
from .arrays import read_npy, read_npz

_Message = TypeVar("_Message", bound=Message)


class RawSample(NamedTuple):
    """Arrays by name, not yet checked against the model."""

    label: str
    named: dict[str, Any]
    expected: dict[str, Any]  # those known to be outputs, which may share a name with an input


def read_path(path: Path, graph: ir.Graph) -> Iterator[RawSample]:
    for each in sample_paths(path):
        with _reading(each):
            yield _read_data_set(each, graph) if each.is_dir() else RawSample(str(each), read_npz(each), {})


def sample_paths(path: Path) -> list[Path]:
    """One path for each sample."""
    with _reading(path):
        if not path.is_dir() or _is_data_set(path):
            return [path]
        return [each for child in _samples_in(path) for each in sample_paths(child)]


def sample_files(path: Path) -> list[Path]:
    """Every file that the samples are read from."""
    files = []
    for each in sample_paths(path):
        with _reading(each):
            is_set = each.is_dir()
            files += [*_numbered(each, "input").values(), *_numbered(each, "output").values()] if is_set else [each]
    return files


def read_array(path: Path, name: str) -> Any:
    """The array in an .npy file; of an .npz file, the only one or the one of this name."""
    with _reading(path):
        if path.suffix.lower() == ".npy":
            return read_npy(path)
        arrays = read_npz(path)
    if name not in arrays and len(arrays) != 1:
        raise SampleError(f"{path} has no array named '{name}'; it has {', '.join(arrays) or 'none'}")
    return arrays.get(name, next(iter(arrays.values())))


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        if not path.exists():
            raise SampleError(f"{path} does not exist")
        yield
    except OSError as error:
        raise SampleError(f"cannot read {error.filename or path}: {error.strerror or error}") from error


def _samples_in(folder: Path) -> list[Path]:
    # Hidden files include the "._name.npz" that macOS leaves in archives.
    visible = (path for path in folder.iterdir() if not path.name.startswith("."))
    found = [path for path in visible if path.suffix.lower() == ".npz" or _is_data_set(path)]
    if not found:
        raise SampleError(f"{folder} holds no samples: no .npz file, test_data_set_N folder or input_N.pb file")
    return sorted(found, key=_natural_order)


def _natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name)


def _is_data_set(path: Path) -> bool:
    return path.is_dir() and bool(_numbered(path, "input") or _numbered(path, "output"))


def _numbered(folder: Path, role: str) -> dict[int, Path]:
    matches = ((re.fullmatch(rf"{role}_(\d+)\.pb", path.name), path) for path in folder.iterdir())
    return dict(sorted((int(match[1]), path) for match, path in matches if match))


def _read_data_set(folder: Path, graph: ir.Graph) -> RawSample:
    # Files without names count the required inputs first, as onnxruntime's test runner does.
    inputs = sorted(graph.inputs, key=lambda value: value.is_initializer())
    return RawSample(str(folder), _read_role(folder, "input", inputs), _read_role(folder, "output", graph.outputs))


def _read_role(folder: Path, role: str, values: Sequence[ir.Value]) -> dict[str, Any]:
    contents: dict[str, Any] = {}
    names = {value.name for value in values}
    for position, path in _numbered(folder, role).items():
        if position >= len(values):
            raise SampleError(f"{path} is one file too many: the model has {len(values)} {role}(s)")
        name, content = _read_message(path, values[position].type)
        if (name := name if name in names else values[position].name or "") in contents:
            raise SampleError(f"{path} and an earlier file both stand for the {role} '{name}'")
        contents[name] = content
    return contents


def _read_message(path: Path, expected: ir.TypeProtocol | None) -> tuple[str, Any]:
    """The name and the content of a .pb file. Only the model can say which kind of message it holds."""
    encoded = path.read_bytes()
    if sniff.is_lfs_pointer(encoded):
        raise SampleError(f"{path} is {sniff.LFS_ADVICE}")
    try:
        if isinstance(expected, ir.SequenceType):
            sequence = onnx.SequenceProto.FromString(encoded)
            return sequence.name, onnx.numpy_helper.to_list(_inline_only(sequence))
        if isinstance(expected, ir.OptionalType):
            optional = onnx.OptionalProto.FromString(encoded)
            return optional.name, onnx.numpy_helper.to_optional(_inline_only(optional))
        tensor = onnx.TensorProto.FromString(encoded)
        return tensor.name, onnx.numpy_helper.to_array(_inline_only(tensor))
    except (DecodeError, ValueError, TypeError, KeyError) as error:
        raise SampleError(f"{path} does not hold a value of type {expected or 'tensor'}: {error}") from error


def _inline_only(message: _Message) -> _Message:
    """onnx would look for a tensor's external data relative to the working directory."""
    if protos.external_tensors(message):
        raise ValueError("external data is not supported in samples")
    return message
