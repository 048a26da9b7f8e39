"""Finds the models that keep weights in a file. They are known by their contents, since a backup can have any name."""

import contextlib
import functools
import itertools
import os
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, cast

import onnx
from google.protobuf.message import DecodeError

from ..links import entry, leads_through
from . import frames, protos

_MOST_NEARBY = 2000  # directory entries
_LONGEST_TEXT = 1 << 26  # bytes
_LOCATION_IN_TEXT = re.compile(rb'"location"[\s,:]*(?:"?value"?\s*:\s*)?"([^"]+)"')


class Readers:
    """What the models around a file read. Each is looked at once, so make a new one after files have changed."""

    def __init__(self, known: Iterable[Path] = ()) -> None:
        """The `known` models count wherever they lie."""
        self._known = list(known)
        self._around = functools.cache(lambda folder: list(_files_around(folder)))
        self.data_of = functools.cache(data_of)

    def of(self, data: Path, replaced: Collection[Path] = ()) -> Path | None:
        """A model that reads this directory entry, other than the `replaced` ones and links to them.

        One that lacks its data counts too, if it lies beside the entry: it would take the new file for its own.
        """
        for model in (*self._known, *(self._around if data.exists() else _files_in)(data.parent)):
            with contextlib.suppress(OSError):
                reads = any(leads_through(path, data) for path in self.data_of(model))
                if reads and not any(leads_through(model, place) for place in replaced):
                    return model
        return None


def data_of(model: Path) -> list[Path]:
    """The directory entries that a file names as external data: none, if it is no model or cannot be read."""
    try:
        with _opened(model) as (file, size):
            locations = _locations(file, size) or (_locations_in_text(file, size) if is_text_name(model) else [])
    except (OSError, DecodeError, ValueError):
        return []
    named = (location for location in dict.fromkeys(locations) if location and "\0" not in location)
    return [entry(model.parent / location) for location in named]


def is_model(path: Path) -> bool:
    try:
        with _opened(path) as (file, size):
            return frames.has_graph(file, size)
    except (OSError, ValueError):
        return False


def is_text_name(path: Path) -> bool:
    """Whether `onnx.load` takes a file of this name for one of its text formats."""
    return onnx.serialization.registry.get_format_from_file_extension(path.suffix) not in (None, "protobuf")


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[BinaryIO, int]]:
    if not path.is_file() or not path.stat().st_size:  # A pipe would block, and so would some of the kernel's files.
        raise ValueError("it is no file with contents")
    with path.open("rb") as file:
        yield file, os.fstat(file.fileno()).st_size


def _locations(file: BinaryIO, size: int) -> list[str]:
    if not frames.has_graph(file, size):
        return []
    bare = b"".join(cast(list[bytes], frames.replace_payloads(file, size, lambda each: [each.before, each.after])))
    tensors = protos.external_tensors(onnx.ModelProto.FromString(bare)) if b"location" in bare else []
    return [os.fsdecode(each.value) for tensor in tensors for each in tensor.external_data if each.key == "location"]


def _locations_in_text(file: BinaryIO, size: int) -> list[str]:
    file.seek(0)
    return [*map(os.fsdecode, _LOCATION_IN_TEXT.findall(file.read()))] if size <= _LONGEST_TEXT else []


def _files_around(folder: Path) -> Iterator[Path]:
    """onnx and onnxruntime read only data that lies under the model's folder, so this one and those above it suffice.

    Older releases also follow `..` and links. For their sake the folders below and beside are searched, nearest first.
    """
    for above in (folder, *folder.parents):
        yield from _files_in(above)
    tops = [folder, folder.parent] if folder.parent.name else [folder]  # The root holds the system's own folders.
    waiting, left = deque(path for top in tops for path in _folders(_listed(top)) if path != folder), _MOST_NEARBY
    while waiting and left > 0:
        nearby = waiting.popleft()
        entries = [] if os.path.ismount(nearby) else _listed(nearby, min(left, _MOST_NEARBY // 4))
        yield from (Path(each) for each in entries if not each.is_dir(follow_symlinks=False))
        waiting += _folders(entries)
        left -= len(entries) + 1


def _files_in(folder: Path) -> list[Path]:
    return [Path(each) for each in _listed(folder) if not each.is_dir(follow_symlinks=False)]


def _listed(folder: Path, most: int | None = None) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(itertools.islice(entries, most), key=lambda each: each.name)
    except OSError:
        return []


def _folders(entries: Iterable[os.DirEntry[str]]) -> list[Path]:
    return [Path(each) for each in entries if each.is_dir(follow_symlinks=False)]
