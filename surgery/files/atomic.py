"""Replaces a set of files. All are written in full before any takes its place, and no model is ever left broken."""

import contextlib
import os
import secrets
import shutil
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import WriteError
from .model.layouts import Offsets, Piece, write_pieces
from .model.sources import entry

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


@contextlib.contextmanager
def replacing(
    files: Mapping[Path, Writer], pairs: Sequence[Pair] = (), obsolete: Collection[Path] = (), any_name: bool = False
) -> Iterator[None]:
    """Drafts every file before the block. If that succeeds, they take their places in order, and `obsolete` ones go.

    Two files cannot be replaced at once, so a pair is written twice: its model first goes in with the data under
    another name. With `any_name` it stays so if the second time fails, as on a disk without room for a third copy.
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
        yield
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


def write_draft(draft: Path, pieces: Iterable[Piece], is_synced: bool = True) -> Offsets:
    with draft.open("xb") as file:
        offsets = write_pieces(pieces, file)
        file.flush()
        if is_synced:
            os.fsync(file.fileno())
    return offsets


def holding(data: bytes) -> Writer:
    def write(draft: Path, _: Path) -> None:
        write_draft(draft, [data])

    return write


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Words the system's errors."""
    try:
        yield
    except OSError as error:
        raise WriteError(f"cannot write {path}: {error.strerror or error}") from error


def place_of(path: Path) -> Path:
    """The directory entry, if a file can go there."""
    place = entry(path)
    if place.is_dir():
        raise WriteError(f"cannot write {path}: it is a folder; name a file")
    if place.exists() and not place.is_file():
        raise WriteError(f"cannot write {path}: it is not a regular file")
    if not place.parent.is_dir():
        raise WriteError(f"cannot write {path}: the folder {place.parent} does not exist")
    return place


@contextlib.contextmanager
def written_after(path: Path, data: bytes) -> Iterator[None]:
    """Writes a file in full before the block, and puts it in its place only if the block succeeds."""
    with writing(path), replacing({place_of(path): holding(data)}):
        yield


def write_whole(path: Path, data: bytes) -> None:
    with written_after(path, data):
        pass
