"""Puts a model on disk so that, at every moment, the output path holds a whole model: the old one or the new."""

import itertools
import os
from pathlib import Path

import onnx_ir as ir

from ...errors import UsageError, WriteError
from ..atomic import Action, Pair, Writer, place_of, replacing, write_draft, writing
from ..scratch import scratch_copy
from ..tensors import DataFile
from .layouts import Piece, TwoFiles, single_file
from .sources import Sources, reader_of


def save(model: ir.Model, path: Path, sources: Sources, data_name: str | None = None, is_staged: bool = False) -> None:
    with writing(path):
        target, pairs = place_of(path), []
        if any(_holds_input_data(target, each) for each in _inputs(sources)):
            raise WriteError(f"cannot write {path}: it holds the weights of the input")
        if not any(each.data for each in _inputs(sources)) and (pieces := single_file(model)) is not None:
            # Waiting for the disk guards against a power cut, which can lose nothing unless a file is replaced.
            files = {target: _writer(pieces, sources, is_synced=target.exists() or is_staged)}
        else:
            data, layout = target.with_name(data_name) if data_name else _data_path(target, sources), TwoFiles(model)
            pair = Pair(target, data, lambda name: _writer(layout.model(name), sources), _writer(layout.data, sources))
            if layout.data and target.exists() and data.exists():
                files, pairs = {}, [pair]
            else:
                files = {data: pair.write_data} if layout.data else {}
                files[target] = pair.model_reading(data.name)
        with replacing(files, pairs, any_name=True):
            pass


def _writer(pieces: list[Piece], sources: Sources, is_synced: bool = True) -> Writer:
    """Tensors that lay in the file that is replaced read from elsewhere afterwards."""

    def write(draft: Path, place: Path) -> Action:
        offsets = write_draft(draft, pieces, is_synced)
        displaced = [tensor for file in sources.files if _same(file.path, place) for tensor in file.tensors]
        for tensor in displaced:
            if tensor not in offsets:  # An undo, or a weight computed from it, may still need it.
                tensor.move(scratch_copy(tensor), 0)

        def follow() -> None:
            sources.files.append(DataFile(place))
            for tensor in filter(offsets.__contains__, displaced):
                tensor.move(sources.files[-1], offsets[tensor])

        return follow

    return write


def require_place(path: str | os.PathLike[str], option: str, is_folder: bool = False) -> None:
    """To be called before the work, not after it."""
    if (
        "\0" in str(path)
        or (Path(path).exists() and Path(path).is_dir() != is_folder)
        or not Path(path).parent.is_dir()
    ):
        raise UsageError(f"{option} {path} must name a {'folder' if is_folder else 'file'} in a folder that exists")


def is_same_place(path: str | os.PathLike[str], other: object) -> bool:
    """By any link, and also where the file system ignores case. `other` may be no path at all."""
    if not isinstance(other, str | os.PathLike):
        return False
    return os.path.realpath(path).casefold() == os.path.realpath(other).casefold()


def _data_path(target: Path, sources: Sources) -> Path:
    """Where the output's data goes. Only a file named after the output is ever replaced; others may be shared."""
    inputs = _inputs(sources)
    replaced = [each for each in inputs if _is_input_model(target, each)]
    named = [target.with_name(target.name + ending) for ending in ("_data", ".data")]
    own = [path for path in named if any(path in each.data for each in replaced)]
    numbered = (target.with_name(f"{target.name}.{number}.data") for number in itertools.count(1))

    def is_needed(path: Path) -> bool:
        kept = (each for each in inputs if each not in replaced)
        is_input = any(_holds_input_data(path, each) or _is_input_model(path, each) for each in kept)
        return is_input or reader_of(path, [target]) is not None

    return next(itertools.filterfalse(is_needed, itertools.chain(own, named[1:], numbered)))


def _inputs(sources: Sources) -> list[Sources]:
    return [sources, *sources.adopted]


def _is_input_model(path: Path, sources: Sources) -> bool:
    return sources.model is not None and (_same(path, sources.model) or _same(path, sources.model.resolve()))


def _holds_input_data(path: Path, sources: Sources) -> bool:
    return any(_same(path, named) or _same(path, file.path) for named, file in sources.data.items())


def _same(first: Path, second: Path) -> bool:
    """Whether two paths are one directory entry, also where the file system ignores case. Hard links are two."""
    if str(first).casefold() != str(second).casefold():
        return False
    return first == second or (first.exists() and second.exists() and os.path.samestat(first.lstat(), second.lstat()))
