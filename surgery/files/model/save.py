"""Puts a model on disk so that, at every moment, the output path holds a whole model: the old one or the new."""

import re
from collections.abc import Mapping
from pathlib import Path

import onnx_ir as ir

from ..atomic import Action, Pair, Writer, holding, replace_files, write_draft
from ..links import is_same_entry
from ..locks import locked
from ..places import Places
from ..scratch import scratch_copy
from ..tensors import DataFile
from .layouts import Piece, TwoFiles, single_file
from .readers import data_of
from .sources import Sources


def save(
    model: ir.Model,
    target: Path,
    sources: Sources,
    places: Places,
    beside: Mapping[Path, bytes],
    data_name: str | None,
    is_staged: bool,
) -> None:
    """`target` and the files `beside` it are directory entries that have been checked."""
    files, pairs = {place: holding(contents) for place, contents in beside.items()}, []
    with locked([target, *beside]):
        if not (sources.data or sources.borrows_data) and (pieces := single_file(model)) is not None:
            # Waiting for the disk guards against a power cut, which can lose nothing unless a file is replaced.
            files[target] = _writer(pieces, sources, is_synced=target.exists() or is_staged)
        elif not (layout := TwoFiles(model)).data:
            files[target] = _writer(layout.model(""), sources)
        else:
            data = target.with_name(data_name) if data_name else _data_path(target, places)
            pair = Pair(target, data, lambda name: _writer(layout.model(name), sources), _writer(layout.data, sources))
            if target.exists() and data.exists():
                pairs = [pair]
            else:
                files |= {data: pair.write_data, target: pair.model_reading(data.name)}
        replace_files(files, pairs, any_name=True)


def _writer(pieces: list[Piece], sources: Sources, is_synced: bool = True) -> Writer:
    """Tensors that lay in the file that is replaced read from elsewhere afterwards."""

    def write(draft: Path, place: Path) -> Action:
        offsets = write_draft(draft, pieces, is_synced)
        displaced = [tensor for file in sources.files if is_same_entry(file.path, place) for tensor in file.tensors]
        for tensor in displaced:
            if tensor not in offsets:  # An undo, or a weight computed from it, may still need it.
                tensor.move(scratch_copy(tensor), 0)

        def follow() -> None:
            sources.files.append(DataFile(place))
            for tensor in filter(offsets.__contains__, displaced):
                tensor.move(sources.files[-1], offsets[tensor])

        return follow

    return write


def _data_path(target: Path, places: Places) -> Path:
    """Only a file named after the output is ever replaced, and first of all the one that the old model there reads."""
    named = re.compile(re.escape(str(target)) + r"(_|\.|\.\d+\.)data")
    own = [path for path in data_of(target) if named.fullmatch(str(path))]
    return places.data_place(target, [*own, target.with_name(f"{target.name}.data")], places.readers(), [target])
