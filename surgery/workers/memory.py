"""The memory of a process. With a cap, a model which asks for all of it fails, and the machine goes on."""

import ctypes
import os
import sys

_LEAST_BYTES = 1 << 32
_COPIES = 4  # of the weights: mapped, cast, folded and packed

if sys.platform == "linux":
    import resource

    _INHERITED = resource.getrlimit(resource.RLIMIT_DATA)


def limit_memory(weight_bytes: int | None) -> None:
    """Allow half of the machine's memory beside the weights. `None` lifts the cap, and a user's own always stays."""
    if sys.platform == "linux":  # elsewhere the limit does not count mapped memory
        soft, hard = _INHERITED
        if weight_bytes is not None and soft == resource.RLIM_INFINITY:
            half = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
            soft = max(half, _LEAST_BYTES) + _COPIES * weight_bytes
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


def give_back_memory() -> None:
    """glibc keeps what a load has freed, which for a large graph is as much as the session itself."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
