"""The files of a folder, and a set of files that takes its place all together or not at all."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from surgery.errors import ModelError, WriteError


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


@contextlib.contextmanager
def staged(folder: Path, obsolete: Collection[Path] = ()) -> Iterator[Path]:
    """Gives an empty folder to fill. Afterwards its files move into `folder`, and the `obsolete` ones there go."""
    exists = folder.exists()
    scratch = (folder if exists else folder.parent) / f".surgery-{secrets.token_hex(4)}"
    try:
        try:
            (new := scratch / "new").mkdir(parents=True)
            yield new
            if exists:
                _exchange(new, folder, obsolete, scratch / "old")
                shutil.rmtree(scratch / "old")
            else:
                new.rename(folder)
        finally:
            shutil.rmtree(scratch / "new", ignore_errors=True)
            for emptied in (scratch / "old", scratch):
                with contextlib.suppress(OSError):  # What could not be moved back stays there.
                    emptied.rmdir()
    except OSError as error:
        raise WriteError(f"cannot write {folder}: {error.strerror or error}") from error


def _exchange(new: Path, folder: Path, obsolete: Collection[Path], old: Path) -> None:
    """Old models leave first and new ones come last, so no model is ever there with another's data."""
    arrivals = sorted((path for path in new.rglob("*") if path.is_file()), key=is_model_name)
    places = {path: folder / path.relative_to(new) for path in arrivals}
    if taken := [place for place in places.values() if place.exists() and not place.is_file()]:
        raise WriteError(f"cannot write {taken[0]}: it is not a regular file")
    leaving = [path for path in dict.fromkeys([*places.values(), *obsolete]) if os.path.lexists(path)]
    leaving.sort(key=is_model_name, reverse=True)
    moves = [*((path, old / f"{index}-{path.name}") for index, path in enumerate(leaving)), *places.items()]
    for source, place in places.items():
        if place.is_file() and not place.is_symlink():
            shutil.copymode(place, source)
    old.mkdir()
    with contextlib.ExitStack() as undo:
        for source, goal in moves:
            goal.parent.mkdir(parents=True, exist_ok=True)
            source.rename(goal)
            undo.callback(goal.rename, source)
        undo.pop_all()
