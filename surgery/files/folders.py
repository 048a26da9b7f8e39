"""The files of a folder, and new ones that are made apart and then take their places together."""

import contextlib
import filecmp
import functools
import secrets
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import onnx

from ..errors import ModelError, PlaceError, WriteError
from .atomic import Pair, PathLike, Writer, holding, place_of, replace_files, write_whole, writing
from .links import entry
from .locks import LOCKS, locked
from .model import protos
from .model.readers import Readers, data_of
from .places import Places


def is_model_name(path: Path) -> bool:
    return path.suffix.lower() == ".onnx" and not path.name.startswith(".")


def files_in(folder: Path, apart: Collection[Path] = ()) -> Iterator[Path]:
    """At any depth, but not in hidden folders such as .git, nor in the resolved folders of `apart`."""
    apart = {*apart, folder.resolve()}  # Links may lead in a circle.
    try:
        children = sorted(path for path in folder.iterdir() if not path.match(LOCKS))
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


def write_folder(folder: PathLike, files: Mapping[str, bytes], places: Places | None = None) -> None:
    """Writes all in full before any takes its place. The folder is made if need be."""
    (places := places or Places()).require_folder(folder, files)
    with staged(Path(folder), places=places) as stage:
        for name, data in files.items():
            write_whole(stage / name, data)


@contextlib.contextmanager
def staged(folder: Path, obsolete: Collection[Path] = (), places: Places | None = None) -> Iterator[Path]:
    """Gives an empty folder to fill. Afterwards its files move into `folder`, and the `obsolete` ones there go.

    Data that another model reads stays, and the new data then gets another name.
    """
    goal = folder.resolve()
    new = (goal if goal.exists() else goal.parent) / f".surgery-{secrets.token_hex(4)}"
    try:
        with writing(folder):
            new.mkdir()
            yield new
            if not _became(new, goal):
                _exchange(new, goal, obsolete, places or Places())
    except WriteError as error:
        raise type(error)(str(error).replace(str(new), str(folder))) from error
    finally:
        shutil.rmtree(new, ignore_errors=True)


def _became(new: Path, goal: Path) -> bool:
    try:
        return not goal.exists() and bool(new.rename(goal))
    except OSError:
        if goal.is_dir():  # Another run was quicker.
            return False
        raise


def _exchange(new: Path, folder: Path, obsolete: Collection[Path], places: Places) -> None:
    sources = {entry(folder / path.relative_to(new)): path for path in sorted(new.rglob("*")) if path.is_file()}
    for place in sources:
        place.parent.mkdir(parents=True, exist_ok=True)
        place_of(place)
    models = list(filter(is_model_name, sources))
    with locked(models):
        readers, replaced = places.readers(), list(sources)
        files: dict[Path, Writer] = {}
        pairs = []
        for model in models:
            if not (own := data_of(source := sources.pop(model))):
                files[model] = _taking(source)
                continue
            wanted = model.with_name(own[0].name)
            replaced.append(data := places.data_place(model, [wanted], readers, models))
            pair = Pair(model, data, functools.partial(_reading, source, wanted.name), _taking(sources.pop(wanted)))
            if data.exists():
                pairs.append(pair)
            else:
                files |= {data: pair.write_data, model: pair.model_reading(data.name)}
        for place, path in sources.items():
            require_unread(place, path, readers, replaced)
        unread = [path for path in obsolete if path not in replaced and not readers.of(path, replaced)]
        replace_files({place: _taking(path) for place, path in sources.items()} | files, pairs, unread)


def require_unread(place: Path, new: Path, readers: Readers, replaced: Collection[Path]) -> None:
    """For a file that is no model's own data, and so cannot get another name."""
    if place.exists() and (model := readers.of(place, replaced)) and not filecmp.cmp(place, new, shallow=False):
        raise PlaceError(f"cannot write {place}: that would overwrite the weights of {model}")


def _taking(staged: Path) -> Writer:
    """Moves the file to a place of its own name, and copies it to any other."""

    def write(draft: Path, place: Path) -> None:
        (Path.rename if place.name == staged.name else shutil.copyfile)(staged, draft)

    return write


def _reading(model: Path, own_location: str, location: str) -> Writer:
    if location == own_location:
        return _taking(model)
    proto = onnx.ModelProto.FromString(model.read_bytes())
    for tensor in protos.external_tensors(proto):
        next(each for each in tensor.external_data if each.key == "location").value = location
    return holding(proto.SerializeToString())
