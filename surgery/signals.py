"""Ctrl-C and requests to end. Handlers are set only where Python's own are in place, and only for a while."""

import contextlib
import signal
import threading
from collections.abc import Iterator

_ENDINGS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]


class Stopped(SystemExit):
    """The process was told to end, which a `sys.exit` in a user's rule is not."""


def _stop(number: int, _: object) -> None:
    raise Stopped(128 + number)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C takes effect at the end, when the state is whole. A second one does not wait."""
    is_ours = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not is_ours or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, lambda *_: signal.signal(signal.SIGINT, signal.default_int_handler))
    try:
        yield
    finally:
        was_pressed = signal.signal(signal.SIGINT, signal.default_int_handler) is signal.default_int_handler
    if was_pressed:
        raise KeyboardInterrupt


@contextlib.contextmanager
def ending_tidily() -> Iterator[None]:
    """SIGTERM and SIGHUP unwind the stack, so that drafts and scratch files go. The exit status is the shell's."""
    is_main = threading.current_thread() is threading.main_thread()
    with contextlib.ExitStack() as stack:
        for each in _ENDINGS:
            if is_main and signal.getsignal(each) is signal.SIG_DFL:
                signal.signal(each, _stop)
                stack.callback(signal.signal, each, signal.SIG_DFL)
        yield
