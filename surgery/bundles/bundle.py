"""The results for several models, and how they are written together."""

from __future__ import annotations

import os
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from ..errors import RejectedError, UsageError, WriteError
from ..files import Document, require_place
from ..files.folders import is_model_name, staged
from ..files.model.sources import entry, reader_of
from ..pipeline.results import Product, Report
from .layout import Layout, files_of

R = TypeVar("R", bound=Report)
_DATA_NAME = re.compile(r".*\.onnx[._](\d+\.)?data(_\d+)?", re.IGNORECASE)


@dataclass(kw_only=True)
class Bundle(Generic[R]):
    """The outcome of `check_all` or `fix_all`."""

    results: dict[str, R]
    """By each model's path in the folder, or by its file name."""
    _layout: Layout = field(repr=False)

    @property
    def ok(self) -> bool:
        """Whether every model is."""
        return all(result.ok for result in self.results.values())

    def to_json(self) -> dict[str, Any]:
        """The document that `--json` prints."""
        return {"ok": self.ok, "models": {name: result.to_json() for name, result in self.results.items()}}

    def save(self, folder: str | os.PathLike[str], *, force: bool = False) -> list[str]:
        """Write every model, with the export's other files, or nothing. Returns the names of those other files."""
        documents = {name: each._document for name, each in self.results.items() if isinstance(each, Product)}
        if not documents:
            raise UsageError("only the outcome of fix_all can be saved")
        if not self.ok and not force:
            name, result = next(pair for pair in self.results.items() if not pair[1].ok)
            raise RejectedError(f"{folder} was not written. {name}: {result._objections[0].message}")
        require_folder(goal := Path(folder))
        source = self._layout.folder
        # A model may read its weights from a safetensors file, which other frameworks still need.
        data = {path for each in documents.values() for path in each.data_files if path.suffix != ".safetensors"}
        is_in_place = source is not None and source.resolve() == goal.resolve()
        others = {} if source is None or is_in_place else _other_files(source, goal, data)
        obsolete = [path for path in data if is_in_place and path.is_relative_to(goal.resolve())]
        with staged(goal.resolve(), obsolete) as stage:
            for name in (*documents, *others):
                (stage / name).parent.mkdir(parents=True, exist_ok=True)
            for name, document in documents.items():
                document.save(stage / name, data_name=self._data_name(name, document), is_staged=True)
            for name, path in others.items():
                shutil.copyfile(path, stage / name)
            self._require_inputs_spared(documents, [goal / path.relative_to(stage) for path in stage.rglob("*")], goal)
        return list(others)

    def _data_name(self, name: str, document: Document) -> str | None:
        """Optimum and Transformers.js look for `MODEL.onnx_data`, so a model whose data has that name keeps it."""
        model = entry(self._layout.models[name])
        own = model.with_name(f"{model.name}_data")
        return own.name if own in document.data_files else None

    def _require_inputs_spared(self, documents: dict[str, Document], places: list[Path], goal: Path) -> None:
        """Only a model that is replaced itself may lose a file."""
        written = set(map(entry, places))
        for name, document in documents.items():
            own = entry(self._layout.models[name])
            if own != entry(goal / name) and (lost := written & {own, *document.data_files}):
                raise WriteError(f"cannot write {min(lost)}: the input {own} needs it")
        for place in written:
            if not is_model_name(place) and _DATA_NAME.fullmatch(place.name) and (other := reader_of(place, written)):
                raise WriteError(f"cannot write {place}: {other} needs it; fix that model in the same run")


def require_folder(path: str | os.PathLike[str]) -> None:
    if is_model_name(Path(path)) and not Path(path).is_dir():
        raise UsageError(f"-o {path} names a model, but several models are written to a folder")
    require_place(path, "-o", is_folder=True)


def _other_files(source: Path, goal: Path, data: set[Path]) -> dict[str, Path]:
    """All but the models and external data, whether or not a model still uses it."""
    data = {path.resolve() for path in data}
    return {
        name: path
        for name, path in files_of(source, goal).items()
        if not is_model_name(path) and path.resolve() not in data and not _DATA_NAME.fullmatch(path.name)
    }
