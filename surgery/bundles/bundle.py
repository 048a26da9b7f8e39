"""The results for several models, and how they are written together."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from ..errors import RejectedError, UsageError
from ..files import Document, Places
from ..files.folders import staged
from ..files.links import entry
from ..pipeline.results import Product, Report
from .layout import Layout
from .output import external_data, require_output

R = TypeVar("R", bound=Report)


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
        places = Places()
        for document in documents.values():
            places.adopt(document.places)
        others = require_output(self._layout, folder, places)
        goal = Path(folder).resolve()
        is_in_place = self._layout.folder is not None and self._layout.folder.resolve() == goal
        data = external_data(self._layout) if is_in_place else set()
        with staged(Path(folder), [path for path in data if path.is_relative_to(goal)], places) as stage:
            for name in (*documents, *others):
                (stage / name).parent.mkdir(parents=True, exist_ok=True)
            for name, document in documents.items():
                document.save(stage / name, data_name=self._data_name(name, document), is_staged=True)
            for name, path in others.items():
                shutil.copyfile(path, stage / name)
        for name, result in self.results.items():
            if isinstance(result, Product) and result._on_written:
                result._on_written(Path(folder, name))
        return list(others)

    def _data_name(self, name: str, document: Document) -> str | None:
        """Optimum and Transformers.js look for `MODEL.onnx_data`, so a model whose data has that name keeps it."""
        model = entry(self._layout.models[name])
        own = model.with_name(f"{model.name}_data")
        return own.name if own in document.data_files else None
