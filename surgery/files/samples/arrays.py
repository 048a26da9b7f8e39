"""Reads .npy and .npz files, and makes the latter. Nothing is unpickled, and no size is taken at its word."""

import contextlib
import io
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

import numpy as np

from ...errors import SampleError
from .. import sniff
from .casts import Array

_ADVICE = "write it with numpy.savez(path, input_name=array, ...)"
_NO_PICKLES = f"holds pickled Python objects, which are never loaded; {_ADVICE}, with strings as dtype=str"
_ALWAYS_UNPACKED, _MOST_GROWTH = 1 << 28, 200  # bytes, and beyond them a multiple of the file's size
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # numpy writes no others, and zipfile unpacks those unbounded


def read_npy(path: Path) -> Array:
    with path.open("rb") as file, _parsing(path):
        return _array(file, path)


def read_npz(path: Path) -> dict[str, Array]:
    with path.open("rb") as file:
        head = file.read(sniff.HEAD)
        if sniff.is_lfs_pointer(head):
            raise SampleError(f"{path} is {sniff.LFS_ADVICE}")
        if sniff.is_pickle(head):
            raise SampleError(f"{path} {_NO_PICKLES}")
        if not head.startswith(b"PK"):
            raise SampleError(f"{path} is not an .npz file; {_ADVICE}")
        with _parsing(path), zipfile.ZipFile(file) as archive:
            members = [each for each in archive.infolist() if not each.filename.startswith("__MACOSX/")]
            _check_members(members, path)
            return {each.filename.removesuffix(".npy"): _array(archive.open(each), path) for each in members}


def _check_members(members: list[zipfile.ZipInfo], path: Path) -> None:
    names = Counter(member.filename for member in members)
    if any(name.endswith(".pkl") for name in names):  # as torch.save writes
        raise SampleError(f"{path} {_NO_PICKLES}")
    if not all(member.filename.endswith(".npy") and member.compress_type in _METHODS for member in members):
        raise SampleError(f"{path} is a zip archive, but not one of arrays as numpy packs them; {_ADVICE}")
    if len(names) < len(members):
        raise SampleError(f"{path} holds two arrays named '{names.most_common(1)[0][0].removesuffix('.npy')}'")
    unpacked = sum(member.file_size for member in members)
    if unpacked > max(_ALWAYS_UNPACKED, _MOST_GROWTH * path.stat().st_size):
        raise SampleError(
            f"{path} would unpack to {unpacked:,} bytes, more than {_MOST_GROWTH} times its size; "
            "if that is meant, save it uncompressed, with numpy.savez"
        )


def _array(file: IO[bytes], path: Path) -> Array:
    with file:
        array: Array = np.lib.format.read_array(file, allow_pickle=False)
    if array.size and not array.itemsize:  # Any number of these fit in no bytes.
        raise SampleError(f"{path} holds an array of the empty type {array.dtype}")
    return array


@contextlib.contextmanager
def _parsing(path: Path) -> Iterator[None]:
    try:
        yield
    except SampleError:
        raise
    except MemoryError as error:
        raise SampleError(f"{path} declares more than fits in memory: {error}") from error
    except Exception as error:  # numpy parses headers as Python, so damage raises almost anything
        if "allow_pickle=False" in str(error):
            raise SampleError(f"{path} {_NO_PICKLES}") from error
        raise SampleError(f"{path} is damaged or cut off: {error}") from error


def npz_of(tensors: Mapping[str, Array]) -> bytes:
    """np.savez takes names as keywords, and a tensor may be called `file`."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, array in tensors.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(str) if array.dtype == object else array, allow_pickle=False)
    return buffer.getvalue()
