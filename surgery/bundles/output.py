"""What goes into the output folder beside the models, and whether it all can."""

from __future__ import annotations

import os
import re
from pathlib import Path

from ..errors import PlaceError
from ..files import Places
from ..files.folders import is_model_name, require_unread
from ..files.links import entry, is_same_entry, leads_through
from ..files.model.readers import data_of
from ..files.places import MODEL
from .layout import Layout, files_of

_DATA_NAME = re.compile(r".*\.onnx[._](\d+\.)?data(_\d+)?", re.IGNORECASE)


def require_output(layout: Layout, folder: str | os.PathLike[str], places: Places) -> dict[str, Path]:
    """Returns the other files that are to be copied there, by their names in it."""
    places.require_folder(folder)
    if is_model_name(goal := Path(folder)) and not goal.is_dir():
        raise PlaceError(f"cannot write {folder}: it names a model, but several models are written to a folder")
    others = _other_files(layout, goal)
    places.require_folder(folder, [*layout.models, *others], [MODEL])
    written = [entry(goal / name) for name in (*layout.models, *others)]
    for name, model in layout.models.items():
        is_replaced = is_same_entry(entry(model), entry(goal / name))  # Only then may an input lose its file.
        if not is_replaced and (lost := [place for place in written if leads_through(model, place)]):
            raise PlaceError(f"cannot write {lost[0]}: the input {model} needs it")
    readers = places.readers()
    for name, path in others.items():
        require_unread(entry(goal / name), path, readers, written)
    return others


def external_data(layout: Layout) -> set[Path]:
    """A model may read its weights from a safetensors file, which other frameworks still need. That does not count."""
    return {path for model in layout.models.values() for path in data_of(model) if path.suffix != ".safetensors"}


def _other_files(layout: Layout, goal: Path) -> dict[str, Path]:
    """All but the models and external data, whether or not a model still uses it."""
    if layout.folder is None or layout.folder.resolve() == goal.resolve():
        return {}
    data = {path.resolve() for path in external_data(layout)}
    others = {
        name: path
        for name, path in files_of(layout.folder, goal).items()
        if not is_model_name(path) and path.resolve() not in data and not _DATA_NAME.fullmatch(path.name)
    }
    # Without its own data, the copy of a backup would read a fixed model's.
    copied = set(map(entry, others.values()))
    return {name: path for name, path in others.items() if copied.issuperset(data_of(path))}
