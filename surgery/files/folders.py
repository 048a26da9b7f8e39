"""The files of a folder, and new ones that are made apart and then take their places together."""

import contextlib
import functools
import secrets
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import onnx

from ..errors import ModelError, WriteError
from .atomic import Pair, Writer, holding, replacing, write_whole, writing
from .model import protos


def is_model_name(path: Path) -> bool:
    return path.suffix.lower() == ".onnx" and not path.name.startswith(".")


def files_in(folder: Path, apart: Collection[Path] = ()) -> Iterator[Path]:
    """At any depth, but not in hidden folders such as .git, nor in the resolved folders of `apart`."""
    apart = {*apart, folder.resolve()}  # Links may lead in a circle.
    try:
        children = sorted(folder.iterdir())
    except OSError as error:
        raise ModelError(f"cannot read {folder}: {error.strerror}") from error
    for path in children:
        if path.is_dir():
            leads_up = folder.resolve().is_relative_to(path.resolve())
            if not (path.name.startswith(".") or leads_up or path.resolve() in apart):
                yield from files_in(path, apart)
        elif path.is_file():
            yield path
        else:
            raise ModelError(f"{path} is neither a file nor a folder; it may be a link whose target is gone")


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Writes all in full before any takes its place. The folder is made if need be."""
    with staged(folder) as stage:
        for name, data in files.items():
            write_whole(stage / name, data)


@contextlib.contextmanager
def staged(folder: Path, obsolete: Collection[Path] = ()) -> Iterator[Path]:
    """Gives an empty folder to fill. Afterwards its files move into `folder`, and the `obsolete` ones there go."""
    exists = folder.exists()
    new = (folder if exists else folder.parent).resolve() / f".surgery-{secrets.token_hex(4)}"
    try:
        with writing(folder):
            new.mkdir()
            yield new
            if exists:
                _exchange(new, folder.resolve(), obsolete)
            else:
                new.rename(folder)
    except WriteError as error:
        raise WriteError(str(error).replace(str(new), str(folder))) from error
    finally:
        shutil.rmtree(new, ignore_errors=True)


def _exchange(new: Path, folder: Path, obsolete: Collection[Path]) -> None:
    paths = sorted((path for path in new.rglob("*") if path.is_file()), key=lambda path: (is_model_name(path), path))
    sources = {folder / path.relative_to(new): path for path in paths}
    if taken := [place for place in sources if place.exists() and not place.is_file()]:
        raise WriteError(f"cannot write {min(taken)}: it is not a regular file")
    files, pairs = {place: _taking(path) for place, path in sources.items()}, []
    for model in filter(is_model_name, sources):
        beside = (model.with_name(model.name + ending) for ending in (".data", "_data"))
        if data := next((place for place in beside if place in files and place.exists()), None):
            del files[model]
            pairs.append(Pair(model, data, functools.partial(_reading, sources[model], data.name), files.pop(data)))
    with replacing(files, pairs, set(obsolete).difference(sources)):
        pass


def _taking(staged: Path) -> Writer:
    """Moves the file to a place of its own name, and copies it to any other."""

    def write(draft: Path, place: Path) -> None:
        place.parent.mkdir(parents=True, exist_ok=True)
        (Path.rename if place.name == staged.name else shutil.copyfile)(staged, draft)

    return write


def _reading(model: Path, own_location: str, location: str) -> Writer:
    if location == own_location:
        return _taking(model)
    proto = onnx.ModelProto.FromString(model.read_bytes())
    for tensor in protos.external_tensors(proto):
        next(entry for entry in tensor.external_data if entry.key == "location").value = location
    return holding(proto.SerializeToString())
