"""Makes threads and processes take turns at a model, which with its data is more than one rename."""

import contextlib
import errno
import os
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

LOCKS = ".surgery-*.lock"


@contextlib.contextmanager
def locked(places: Iterable[Path]) -> Iterator[None]:
    """Waits for each place, in an order that all agree on. The system frees the locks of a killed process."""
    locks = {}
    for place in places:
        folder, number = place.parent.stat(), zlib.crc32(os.fsencode(place.name.casefold()))
        locks[folder.st_ino or str(place.parent), number] = place.with_name(LOCKS.replace("*", f"{number:08x}"))
    with contextlib.ExitStack() as held:
        for key in sorted(locks, key=str):
            held.enter_context(_holding(locks[key]))
        yield


if sys.platform == "win32":
    import msvcrt

    @contextlib.contextmanager
    def _holding(lock: Path) -> Iterator[None]:
        try:
            with lock.open("ab") as file:
                while not _acquired(file.fileno()):
                    pass
                try:
                    yield
                finally:
                    msvcrt.locking(file.fileno(), msvcrt.LK_UNLCK, 1)
        finally:
            with contextlib.suppress(OSError):  # It fails while another has the file open, who then removes it.
                lock.unlink()

    def _acquired(descriptor: int) -> bool:
        try:
            msvcrt.locking(descriptor, msvcrt.LK_LOCK, 1)
        except OSError as error:
            if error.errno != errno.EDEADLOCK:  # which it says after ten seconds
                raise
            return False
        return True

else:
    import fcntl

    _NO_LOCKS_HERE = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)

    @contextlib.contextmanager
    def _holding(lock: Path) -> Iterator[None]:
        while True:
            with contextlib.ExitStack() as stack:
                stack.callback(os.close, descriptor := _opened(lock))
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
                    stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # A forked child has the file open too.
                except OSError as error:
                    if error.errno not in _NO_LOCKS_HERE:
                        raise
                if _is_at(lock, descriptor):  # Else the one before us removed it, and a later one may hold a new file.
                    stack.callback(_remove, lock)
                    yield
                    return

    def _opened(lock: Path) -> int:
        try:
            return os.open(lock, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        except PermissionError:
            if not lock.exists():
                raise
            return os.open(lock, os.O_RDONLY | os.O_NOFOLLOW)  # another user's

    def _is_at(lock: Path, descriptor: int) -> bool:
        try:
            return os.path.samestat(lock.lstat(), os.fstat(descriptor))
        except FileNotFoundError:
            return False

    def _remove(lock: Path) -> None:
        with contextlib.suppress(OSError):
            lock.unlink()
