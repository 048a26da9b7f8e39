"""Replaces a set of files. All are written in full before any takes its place, and no model is ever left broken."""

import contextlib
import ctypes
import os
import re
import secrets
import shutil
import stat
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ..errors import PlaceError, WriteError
from .links import entries_to, entry
from .model.layouts import Offsets, Piece, write_pieces

_STREAMS = re.compile(r"/dev(/fd)?|/proc/\d+(/task/\d+)?/fd")  # folders; /dev/stdout is a link into the last
_KEEP_SIZE = 1  # a flag of fallocate
_FOLDER_ENDING = re.compile(r"/\.{0,2}\Z")

PathLike = str | os.PathLike[str]
Action = Callable[[], object]
Writer = Callable[[Path, Path], Action | None]
"""Makes a draft, given its path and its place. What it returns is called once the draft has taken the place."""


class Pair(NamedTuple):
    """A model and its data file, where an old model may still need the old data."""

    model: Path
    data: Path
    model_reading: Callable[[str], Writer]
    """Takes the name of the data file."""
    write_data: Writer


def replace_files(
    files: Mapping[Path, Writer], pairs: Sequence[Pair] = (), obsolete: Collection[Path] = (), any_name: bool = False
) -> None:
    """Drafts every file. If that succeeds, they take their places in order, and `obsolete` ones go.

    Two files cannot be replaced at once, so a pair is written twice: its model first goes in with the data under
    another name. With `any_name` it stays so if the second time fails, as on a disk without room for a third copy.
    The caller holds the lock of each model.
    """
    interims = [(pair, _unused_name(pair.data, "data")) for pair in pairs]
    tolerated = (OSError,) if any_name else ()
    with contextlib.ExitStack() as drafts:
        first = _drafted(drafts, [(interim, pair.write_data) for pair, interim in interims])
        first += _drafted(drafts, files.items())
        first += _drafted(drafts, [(pair.model, pair.model_reading(interim.name)) for pair, interim in interims])
        second: list[Action] = []
        with contextlib.suppress(*tolerated):
            data = _drafted(drafts, [(pair.data, pair.write_data) for pair in pairs])
            second = data + _drafted(drafts, [(pair.model, pair.model_reading(pair.data.name)) for pair in pairs])
            second += [_removal(path) for path in (*(interim for _, interim in interims), *obsolete)]
        _commit(deque(first), deque(second), tolerated)


def _drafted(drafts: contextlib.ExitStack, files: Iterable[tuple[Path, Writer]]) -> list[Action]:
    """Writes each file beside its place, where what can go wrong does so. Returns what puts them there."""
    actions = []
    for place, write in files:
        draft = _unused_name(place, "tmp")
        drafts.callback(_removal(draft))
        then = write(draft, place)
        if place.is_file() and not place.is_symlink():  # A link is replaced, and never written through.
            shutil.copymode(place, draft)
        actions += [_move(draft, place), *([then] if then else [])]
    return actions


def _move(draft: Path, place: Path) -> Action:
    return lambda: draft.exists() and draft.replace(place)


def _removal(path: Path) -> Action:
    return lambda: path.unlink(missing_ok=True)


def _commit(first: deque[Action], second: deque[Action], tolerated: tuple[type[Exception], ...]) -> None:
    """An action that was interrupted is done again, so each must bear that."""
    try:
        for actions, errors in ((first, ()), (second, tolerated)):
            with contextlib.suppress(*errors):
                while actions:
                    actions[0]()
                    actions.popleft()
    except (KeyboardInterrupt, SystemExit):  # The rest takes no time, and the files belong together.
        _commit(first, second, tolerated)
        raise


def _unused_name(beside: Path, ending: str) -> Path:
    return beside.with_name(f"{beside.stem[:40]}.{secrets.token_hex(4)}.{ending}")


def write_draft(draft: Path, pieces: Sequence[Piece], is_synced: bool = True) -> Offsets:
    with draft.open("xb") as file:
        # A mounted object store reserves no room, and may take a file only from its start to its end.
        is_local = _reserve(file, sum(map(len, pieces)))
        offsets = write_pieces(pieces, file, is_local and os.access(draft, os.R_OK | os.W_OK))  # a umask may forbid it
        file.flush()
        if is_synced:
            os.fsync(file.fileno())
    return offsets


def _reserve(file: BinaryIO, size: int) -> bool:
    """Reserves room, which makes writing a fifth faster, and returns whether it could.

    `os.posix_fallocate` would write the file twice on a network drive.
    """
    span = ctypes.c_int64(0), ctypes.c_int64(size)
    return sys.platform == "linux" and not ctypes.CDLL(None).fallocate(file.fileno(), _KEEP_SIZE, *span)


def holding(data: bytes) -> Writer:
    def write(draft: Path, _: Path) -> None:
        write_draft(draft, [data])

    return write


@contextlib.contextmanager
def writing(path: PathLike, kind: type[WriteError] = WriteError) -> Iterator[None]:
    """Words the system's errors."""
    try:
        yield
    except OSError as error:
        raise kind(f"cannot write {path}: {error.strerror or error}") from error


def place_of(path: PathLike, is_folder: bool = False) -> Path:
    """The directory entry, if a file can go there; or the folder. It takes the text, as `Path` drops a last slash."""
    text = os.fspath(path)
    if not text or "\0" in text:
        raise PlaceError(f"cannot write {text!r}: it is no path")
    place = Path(os.path.realpath(text)) if is_folder else entry(Path(text))
    faults = {
        "it stands for a device or an open stream; name a file": any(
            _STREAMS.fullmatch(each.parent.as_posix()) and not each.is_dir() for each in entries_to(Path(text))
        ),
        "it is a file; name a folder": is_folder and os.path.lexists(place) and not place.is_dir(),
        "it is a folder; name a file": not is_folder and place.is_dir(),
        "it names a folder; add the file's name": not is_folder and _FOLDER_ENDING.search(text.replace(os.sep, "/")),
        "it is not a regular file": not is_folder and place.exists() and not place.is_file(),
        f"the folder {place.parent} does not exist": not place.parent.is_dir(),
    }
    if fault := next((words for words, holds in faults.items() if holds), None):
        raise PlaceError(f"cannot write {text}: {fault}")
    return place


def require_writable(path: PathLike, place: Path) -> None:
    """Makes a file in the nearest folder that exists, since permissions do not tell of all that can forbid it."""
    folder = next(filter(os.path.lexists, place.parents))
    trial = _unused_name(folder / place.name, "tmp")
    try:
        trial.touch(exist_ok=False)
    except OSError as error:
        raise PlaceError(f"cannot write {path}: no file can be made in {folder}: {error.strerror}") from error
    finally:
        with contextlib.suppress(OSError):
            trial.unlink()
    if os.path.lexists(place) and not _may_replace(place):
        raise PlaceError(f"cannot write {path}: the file that is there may not be replaced")


def _may_replace(place: Path) -> bool:
    """A file's own permissions count only on Windows. Elsewhere it may be immutable, or in a folder like /tmp."""
    if sys.platform == "win32" or os.geteuid() == 0:
        return place.is_symlink() or os.access(place, os.W_OK)
    folder = place.parent.stat()
    return not folder.st_mode & stat.S_ISVTX or os.geteuid() in (folder.st_uid, place.lstat().st_uid)


def write_whole(path: PathLike, data: bytes) -> None:
    with writing(path):
        replace_files({place_of(path): holding(data)})
