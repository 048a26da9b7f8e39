"""The files that one command reads and writes, and the check that an output ruins none of them, nor any other model.

A command checks each output before its work, and again when it writes. In the library the model's path comes last, with
`save`, so a `Document` keeps the `Places` of the command that made it.
"""

import contextlib
import itertools
import logging
import os
import re
import shlex
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import onnx_ir as ir

from ..errors import PlaceError, SampleError
from ..words import printable
from .atomic import PathLike, place_of, require_writable, writing
from .links import entry, is_same_file
from .model import protos
from .model.readers import Readers, data_of, is_model, is_text_name
from .samples.formats import sample_files

logger = logging.getLogger(__name__)

MODEL = "the model"
_CONVERTER = "python -m onnxruntime.tools.convert_onnx_models_to_ort"


class _Named(NamedTuple):
    role: str
    given: str
    path: Path


def _itself(text: str) -> list[str]:
    return [text]


def _before_function(text: str) -> list[str]:
    """`FILE.py:FUNCTION`. A loss may also be a model, or a word such as `mse`."""
    return [text.rpartition(":")[0]] if ".py:" in text else [text] * ("." in text)


def _after_name(text: str) -> list[str]:
    """`NAME=FILE`, where both sides may hold an equals sign."""
    ends = [text, *(text[sign.end() :] for sign in re.finditer("=", text))]
    return [end for end in ends if end.lower().endswith((".npy", ".npz"))]


# Every keyword that can name a file, with what messages call it and the files that its text names.
_KEYWORDS: dict[str, tuple[str, Callable[[str], list[str]]]] = {
    **dict.fromkeys(("model", "models", "traces", "first", "second"), (MODEL, _itself)),
    "weights": ("--weights", _itself),
    "loss": ("--loss", _before_function),
    "samples": ("--samples", _itself),
    "data": ("--data", _itself),
    "validation": ("--validation", _itself),
    "constants": ("--constant", _after_name),
    "rule_files": ("--rules", _itself),
    "reference": ("--reference", _before_function),
    "ops_libraries": ("--ops-library", _itself),
    "training_python": ("--training-python", _itself),
    "tokenizer": ("--tokenizer", _itself),
    "adapter": ("--adapter", _itself),
    "resume": ("--resume", _itself),
    "from_checkpoint": ("--from-checkpoint", _itself),
    "report": ("--report", _itself),
    "checkpoint": ("--checkpoint", _itself),
    "checkpoint_on_interrupt": ("--checkpoint", _itself),
}
_MODELS = (MODEL, "--weights", "--loss")
_SAMPLES = ("--samples", "--data", "--validation")


class Places:
    def __init__(self, arguments: Mapping[str, Any] | None = None, **more: Any) -> None:
        """From the keywords of a command. Those that name no file are passed over."""
        self._named: list[_Named] = []
        self._checkpoints: set[Path] = set()
        self.add(arguments, **more)

    def add(self, arguments: Mapping[str, Any] | None = None, **more: Any) -> None:
        for keyword, argument in (*(arguments or {}).items(), *more.items()):
            if keyword in _KEYWORDS:
                role, read = _KEYWORDS[keyword]
                for item in _items(argument, within_mappings=keyword == "constants"):
                    self._named += _files_named(item, role, read)

    def adopt(self, other: "Places") -> None:
        self._named += [each for each in other._named if each not in self._named]

    def require_model(self, path: PathLike, in_place: bool = True, keeps_size: bool = False) -> Path:
        """With `in_place` it may replace the model that was read. One that `keeps_size` needs as much room as that."""
        place = self.require_file(path, *[MODEL] * in_place)
        _require_model_name(path)
        data = place.with_name(f"{place.name}.data")
        if self._named_like(data, lambda role: role == "--checkpoint"):
            raise PlaceError(f"cannot write {path}: its data would overwrite {data.name} (--checkpoint)")
        models = [each.path for each in self._named if each.role == MODEL]
        with writing(path, PlaceError):
            if not _can_name_data(data) and any(map(data_of, models)):
                raise PlaceError(f"cannot write {path}: the name of its data file would be too long, or is not UTF-8")
            if keeps_size:
                _require_room(path, [file for model in models for file in (model, *data_of(model))])
        return place

    def require_file(self, path: PathLike, *roles: str) -> Path:
        """Returns its directory entry. It may replace only the files that have these roles."""
        with writing(path, PlaceError):
            place, readers = place_of(path), self.readers()
            self._require_spared(path, place, roles, readers)
            require_writable(path, place)
            if place.exists() and not is_model(place) and (model := readers.of(place)):
                raise PlaceError(f"cannot write {path}: that would overwrite the weights of {model}")
        return place

    def claim_checkpoint(self, path: PathLike) -> None:
        """It may replace the one that the run resumed from. A loop saves often, so each is checked in full once."""
        with writing(path, PlaceError):
            if place_of(path) not in self._checkpoints:
                self._checkpoints.add(self.require_file(path, "--checkpoint", "--resume"))
                self.add(checkpoint=path)

    def require_folder(self, folder: PathLike, names: Iterable[str] = (), roles: Collection[str] = ()) -> None:
        """One that exists or can be made, and in which these files can be written."""
        with writing(folder, PlaceError):
            top, readers = place_of(folder, is_folder=True), self.readers()
            for path in (Path(folder, name) for name in names):
                place = place_of(path) if path.parent.is_dir() else entry(path)
                self._require_spared(path, place, roles, readers)
                require_writable(path, place)
            require_writable(folder, top / "file")

    def readers(self) -> Readers:
        return Readers(each.path for each in self._named if each.role in _MODELS)

    def data_place(self, model: Path, wanted: list[Path], readers: Readers, replaced: Collection[Path]) -> Path:
        """The first of the `wanted` entries, or of numbered ones, that nothing needs once the models are `replaced`."""
        numbered = (model.with_name(f"{model.name}.{number}.data") for number in itertools.count(1))

        def is_free(path: Path) -> bool:
            is_taken = (path.exists() and not path.is_file()) or self._named_like(path, lambda _: True)
            return not is_taken and not readers.of(path, replaced)

        place = next(filter(is_free, itertools.chain(wanted, numbered)))
        if place != wanted[0]:  # Whoever copies the model must take the right file along.
            reader = readers.of(wanted[0], replaced)
            why = f"{reader.name} reads {wanted[0].name}" if reader else f"{wanted[0].name} is another file"
            logger.warning("%s", printable(f"the weights of {model.name} go to {place.name}, since {why}"))
        return place

    def _require_spared(self, path: PathLike, place: Path, roles: Collection[str], readers: Readers) -> None:
        if other := self._named_like(place, lambda role: role not in roles):
            raise PlaceError(f"cannot write {path}: that would overwrite {other.given} ({other.role}); name another")
        for model in (each for each in self._named if each.role in _MODELS) if place.exists() else ():
            if any(is_same_file(place, data) for data in readers.data_of(model.path)):
                raise PlaceError(f"cannot write {path}: that would overwrite the weights of the input {model.given}")

    def _named_like(self, place: Path, counts: Callable[[str], bool]) -> _Named | None:
        for named in (each for each in self._named if counts(each.role)):
            if is_same_file(place, named.path):
                return named
            if named.role in _SAMPLES and place.exists():
                with contextlib.suppress(SampleError):  # which reading them will tell
                    if found := [path for path in sample_files(named.path) if is_same_file(place, path)]:
                        return named._replace(given=str(named.given / found[0].relative_to(named.path)))
        return None


def _items(argument: object, within_mappings: bool) -> Iterator[object]:
    """An iterator is left alone, since the command has yet to read it."""
    if isinstance(argument, Mapping):
        yield from argument.values() if within_mappings else ()
    elif isinstance(argument, list | tuple | set | frozenset):
        for each in argument:
            yield from _items(each, within_mappings)
    else:
        yield argument


def _files_named(item: object, role: str, read: Callable[[str], list[str]]) -> list[_Named]:
    if isinstance(item, ir.Model):
        tensors = (value.const_value for graph in item.graphs() for value in graph.initializers.values())
        names = [*dict.fromkeys(os.fspath(each.path) for each in tensors if isinstance(each, ir.ExternalTensor))]
        role = "the weights of the input"
    else:
        names = read(os.fspath(item)) if isinstance(item, str | os.PathLike) else []
    return [_Named(role, name, Path(name).absolute()) for name in names if name and "\0" not in name]


def _require_model_name(path: PathLike) -> None:
    """onnxruntime and onnx choose the format by the name."""
    plain = shlex.quote(str(Path(path).with_suffix(".onnx")))
    if Path(path).name.lower().endswith(".ort"):
        raise PlaceError(
            f"cannot write {path}: onnxruntime reads such a name as its own format, and surgery writes ONNX. "
            f"Write {plain}, and convert it with `{_CONVERTER} {plain}`"
        )
    if is_text_name(Path(path)):
        raise PlaceError(f"cannot write {path}: onnx reads such a name as text, and surgery writes binary; use {plain}")


def _can_name_data(data: Path) -> bool:
    try:
        data.lstat()
    except OSError as error:
        return isinstance(error, FileNotFoundError) and protos.is_text(data.name)
    return protos.is_text(data.name)


def _require_room(path: PathLike, like: Iterable[Path]) -> None:
    needed, disk = sum(file.stat().st_size for file in like if file.is_file()), shutil.disk_usage(Path(path).parent)
    if disk.total and disk.free < needed:  # Some network file systems tell no size.
        raise PlaceError(f"cannot write {path}: it needs about {needed:,} bytes, and the disk has {disk.free:,} free")
