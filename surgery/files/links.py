"""Which names stand for one file."""

import os
from pathlib import Path


def entry(path: Path) -> Path:
    """The one spelling of a directory entry: links are followed up to it, but not through it."""
    return Path(os.path.realpath(path.parent), path.name)


def entries_to(path: Path) -> list[Path]:
    """The path's own entry, and each that its links lead to. To replace any of them changes what the path reads."""
    entries = [entry(path)]
    while entries[-1].is_symlink() and (target := entry(entries[-1].parent / entries[-1].readlink())) not in entries:
        entries.append(target)
    return entries


def is_same_entry(first: Path, second: Path) -> bool:
    """Also where the file system ignores case, or has one folder mounted twice. Hard links are two entries."""
    if first.name.casefold() != second.name.casefold():
        return False
    try:
        return first == second or (
            first.parent.samefile(second.parent) and os.path.samestat(first.lstat(), second.lstat())
        )
    except OSError:
        return False


def leads_through(path: Path, place: Path) -> bool:
    return any(is_same_entry(each, place) for each in entries_to(path))


def is_same_file(first: Path, second: Path) -> bool:
    """By any link. Names that differ only in case count as one, since neither file may exist yet."""
    if os.path.realpath(first).casefold() == os.path.realpath(second).casefold():
        return True
    try:
        return first.samefile(second)
    except OSError:
        return False
