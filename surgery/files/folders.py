"""The files of a folder, and a set of files that are all written in full before any takes its place."""

import contextlib
import secrets
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import onnx

from ..errors import ModelError, WriteError
from .model import protos
from .model.save import unused_name, write_whole

_INTERIM = ".surgery-interim"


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
        new.mkdir()
        yield new
        if exists:
            _exchange(new, folder.resolve(), obsolete)
        else:
            new.rename(folder)
    except OSError as error:
        raise WriteError(f"cannot write {folder}: {error.strerror or error}") from error
    except WriteError as error:
        raise WriteError(str(error).replace(str(new), str(folder))) from error
    finally:
        shutil.rmtree(new, ignore_errors=True)


def _exchange(new: Path, folder: Path, obsolete: Collection[Path]) -> None:
    moves = [(path, folder / place.relative_to(new)) for path, place in _order(new, folder)]
    places = {place for _, place in moves}
    if taken := [place for place in places if place.exists() and not place.is_file()]:
        raise WriteError(f"cannot write {min(taken)}: it is not a regular file")
    # Each file first goes beside its place. What can go wrong does so then, while nothing has changed.
    drafts = {unused_name(place, "tmp"): place for _, place in moves}
    try:
        for (path, place), draft in zip(moves, drafts, strict=True):
            place.parent.mkdir(parents=True, exist_ok=True)
            if place.is_file() and not place.is_symlink():
                shutil.copymode(place, path)
            path.rename(draft)
        interims = [place for place in places if place.suffix == _INTERIM]
        _commit(drafts, [*interims, *(set(obsolete) - places)])
    finally:
        for draft in drafts:
            with contextlib.suppress(OSError):
                draft.unlink()


def _order(new: Path, folder: Path) -> list[tuple[Path, Path]]:
    """Each file with its name, in an order after every step of which each model in `folder` is whole.

    An old model may need a data file until it is gone itself. So before any such file is replaced, every model is,
    by one that reads a copy of its new data.
    """
    files = sorted(path for path in new.rglob("*") if path.is_file())
    first = {path: path for path in files if not is_model_name(path)}
    models, last = [], []
    for model in filter(is_model_name, files):
        beside = (model.with_name(model.name + ending) for ending in (".data", "_data"))
        data = next((path for path in beside if path in first and (folder / path.relative_to(new)).exists()), None)
        if data is None:
            models.append((model, model))
        else:
            interim, stand_in = unused_name(data, _INTERIM[1:]), unused_name(model, "tmp")
            first[interim] = shutil.copyfile(data, interim)
            write_whole(stand_in, _reading_from(interim.name, model))
            models.append((stand_in, model))
            last += [(first.pop(data), data), (model, model)]
    return [*first.items(), *models, *last]


def _reading_from(location: str, model: Path) -> bytes:
    proto = onnx.ModelProto.FromString(model.read_bytes())
    for tensor in protos.external_tensors(proto):
        next(entry for entry in tensor.external_data if entry.key == "location").value = location
    return proto.SerializeToString()


def _commit(drafts: Mapping[Path, Path], leaving: Collection[Path]) -> None:
    try:
        for draft, place in drafts.items():
            if draft.exists():
                draft.replace(place)
        for path in leaving:
            path.unlink(missing_ok=True)
    except (KeyboardInterrupt, SystemExit):  # The rest takes no time, and the files belong together.
        _commit(drafts, leaving)
        raise
