"""Puts a model on disk so that, at every moment, the output path holds a whole model: the old one or the new."""

import contextlib
import itertools
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx_ir as ir

from ...errors import UsageError, WriteError
from ..scratch import scratch_copy
from ..tensors import DataFile, FileTensor
from .layouts import Offsets, Piece, TwoFiles, single_file, write_pieces
from .sources import Sources, entry, reader_of


def save(model: ir.Model, path: Path, sources: Sources, data_name: str | None = None, is_staged: bool = False) -> None:
    try:
        target = entry(path)
        if problem := _why_not(target, sources):
            raise WriteError(f"cannot write {path}: {problem}")
        if not any(each.data for each in _inputs(sources)) and (pieces := single_file(model)) is not None:
            # Waiting for the disk guards against a power cut, which can lose nothing unless a file is replaced.
            _replace(target, pieces, sources, is_synced=target.exists() or is_staged)
        else:
            data = target.with_name(data_name) if data_name else _data_path(target, sources)
            _save_two_files(TwoFiles(model), target, data, sources)
    except OSError as error:
        raise WriteError(f"cannot write {path}: {error.strerror or error}") from error


def write_whole(path: Path, data: bytes) -> None:
    """Any other file, with the same promise."""
    with written_after(path, data):
        pass


@contextlib.contextmanager
def written_after(path: Path, data: bytes) -> Iterator[None]:
    """Writes a file in full before the block, and puts it in its place only if the block succeeds."""
    try:
        if problem := _why_not(target := entry(path), Sources()):
            raise WriteError(f"cannot write {path}: {problem}")
        with _Draft(target, [data]) as draft:
            yield
            draft.commit(Sources())
    except OSError as error:
        raise WriteError(f"cannot write {path}: {error.strerror or error}") from error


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


def _why_not(target: Path, sources: Sources) -> str | None:
    if target.is_dir():
        return "it is a folder; name a file"
    if target.exists() and not target.is_file():
        return "it is not a regular file"
    if not target.parent.is_dir():
        return f"the folder {target.parent} does not exist"
    if any(_holds_input_data(target, each) for each in _inputs(sources)):
        return "it holds the weights of the input"
    return None


def _save_two_files(layout: TwoFiles, target: Path, data: Path, sources: Sources) -> None:
    if not layout.data:
        _replace(target, layout.model(data.name), sources)
    elif not (target.exists() and data.exists()):
        _replace_pair(layout, target, data, sources)
    else:
        # Two files cannot be replaced at once, and the old model may need the old data until it is gone itself.
        # So the new model first goes in with its data under another name.
        interim = unused_name(data, "data")
        _replace_pair(layout, target, interim, sources)
        with contextlib.suppress(OSError):  # The output is whole already; only the data's name is at stake.
            _replace(data, layout.data, sources)
            _replace(target, layout.model(data.name), sources)
            interim.unlink()


def _replace_pair(layout: TwoFiles, target: Path, data: Path, sources: Sources) -> None:
    """Writes both files in full before either takes its place."""
    with _Draft(data, layout.data) as data_draft, _Draft(target, layout.model(data.name)) as model_draft:
        data_draft.commit(sources)
        model_draft.commit(sources)


def _replace(target: Path, pieces: list[Piece], sources: Sources, is_synced: bool = True) -> None:
    with _Draft(target, pieces, is_synced) as draft:
        draft.commit(sources)


class _Draft:
    """A file written beside its target, and removed again unless it is committed."""

    def __init__(self, target: Path, pieces: list[Piece], is_synced: bool = True) -> None:
        self._target, self._is_synced = target, is_synced
        self._pieces = pieces
        self._path = unused_name(target, "tmp")

    def __enter__(self) -> "_Draft":
        try:
            with self._path.open("xb") as file:
                self._offsets = write_pieces(self._pieces, file)
                file.flush()
                if self._is_synced:
                    os.fsync(file.fileno())
            if self._target.exists() and not self._target.is_symlink():
                shutil.copymode(self._target, self._path)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._path.unlink(missing_ok=True)

    def commit(self, sources: Sources) -> None:
        """Replaces the target, or the link that it is. Tensors that lay in it read from elsewhere afterwards."""
        displaced = [tensor for file in sources.files if _same(file.path, self._target) for tensor in file.tensors]
        _set_aside([tensor for tensor in displaced if tensor not in self._offsets])
        self._path.replace(self._target)
        sources.files.append(DataFile(self._target))
        _move(displaced, sources.files[-1], self._offsets)


def _set_aside(tensors: list[FileTensor]) -> None:
    """Keeps readable the tensors that the new file lacks: an undo, or a weight computed from them, may need them."""
    for tensor in tensors:
        tensor.move(scratch_copy(tensor), 0)


def _move(tensors: Iterable[FileTensor], file: DataFile, offsets: Offsets) -> None:
    for tensor in tensors:
        if tensor in offsets:
            tensor.move(file, offsets[tensor])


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


def unused_name(beside: Path, ending: str) -> Path:
    return beside.with_name(f"{beside.stem[:40]}.{secrets.token_hex(4)}.{ending}")
