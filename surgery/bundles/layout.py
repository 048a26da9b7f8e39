"""Which files make up a bundle, and their names in it."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..errors import ModelError, UsageError
from ..files.folders import files_in, is_model_name
from ..files.links import entry
from ..pipeline.options import listed

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@dataclass(frozen=True)
class Layout:
    models: dict[str, Path]
    """By the path that each has in the output, with forward slashes."""
    folder: Path | None = None
    """The export folder, if one was given."""


def find_models(given: Paths, output: str | os.PathLike[str] | None = None) -> Layout:
    """An `output` inside the folder holds an earlier run's results, which are no input."""
    items = listed(given)
    if not items or not all(isinstance(item, str | os.PathLike) for item in items):
        raise UsageError("give the path of one folder, or the paths of model files")
    paths = list({entry(path): path for path in map(Path, items)}.values())
    folders = [path for path in paths if path.is_dir()]
    if not folders:
        return Layout(dict(zip(_names(paths), paths, strict=True)))
    if len(paths) > 1:
        raise UsageError(f"{folders[0]} is a folder; give one folder alone, or model files only")
    (folder,) = folders
    models = {name: path for name, path in files_of(folder, output).items() if is_model_name(path)}
    if not models:
        raise ModelError(f"{folder} holds no .onnx file")
    return Layout(models, folder)


def files_of(folder: Path, output: str | os.PathLike[str] | None) -> dict[str, Path]:
    found = files_in(folder, [] if output is None else [Path(output).resolve()])
    return {path.relative_to(folder).as_posix(): path for path in found}


def _names(paths: list[Path]) -> list[str]:
    """File names; with the folders that tell them apart, if two are alike."""
    if len({path.name.casefold() for path in paths}) == len(paths):
        return [path.name for path in paths]
    if len({entry(path).anchor for path in paths}) > 1:
        raise UsageError("two models have one name, and lie on different drives; give them in separate runs")
    top = os.path.commonpath([entry(path).parent for path in paths])
    return [entry(path).relative_to(top).as_posix() for path in paths]


def pages_for(report: str | os.PathLike[str], names: Iterable[str]) -> dict[str, Path]:
    """`OUT.html` becomes `OUT.STEM.html`. Where stems are alike, the models' folders are added too."""
    page, stems = Path(report), {name: Path(name).stem for name in names}
    if len(set(stems.values())) < len(stems):
        stems = {name: ".".join(Path(name).with_suffix("").parts) for name in stems}
    if len(set(stems.values())) < len(stems):
        raise UsageError("--report: two models would have one page; check them apart")
    return {name: page.parent / f"{page.stem}.{stem}{page.suffix}" for name, stem in stems.items()}
