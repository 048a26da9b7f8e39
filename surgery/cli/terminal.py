"""The two output streams, each of which is a terminal or a pipe."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, TextIO

from .lines import Line, text

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.live import Live

_OVERRIDES = {"FORCE_COLOR", "TTY_COMPATIBLE"}  # With these variables, rich may take a pipe for a terminal.


class Terminal:
    def __init__(self) -> None:
        self._out, self._err = _console(sys.stdout), _console(sys.stderr)
        self._live: Live | None = None

    def show(self, lines: Iterable[Line]) -> None:
        self.write(_drawn(lines, self._out))

    def write(self, plain: str) -> None:
        _send(plain, sys.stdout)

    def complain(self, message: str) -> None:
        self.note([text("surgery: ", "bold red") + text(message)])

    @contextlib.contextmanager
    def progress(self) -> Iterator[Callable[[str], None]]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(contextlib.redirect_stdout(sys.stderr))  # a user's rule may print, and spoil the JSON
            if not self._err:
                yield lambda _: None
                return
            from rich.live import Live
            from rich.spinner import Spinner

            self._live = stack.enter_context(Live(console=self._err, transient=True, refresh_per_second=8))
            spinner = Spinner("dots", "Starting")
            self.display(spinner)

            def say(message: str) -> None:
                spinner.update(text=text(message).__rich__())
                self.display(spinner)

            yield say
        self._live = None

    def display(self, state: RenderableType) -> bool:
        """Put this in the place of the progress line. Returns whether there is one."""
        if self._live:
            self._live.update(state)
        return self._live is not None

    def note(self, lines: Iterable[Line]) -> None:
        """Lines that stay, above the progress line."""
        if self._err:
            for line in lines:
                self._err.print(line)
        else:
            _send(_drawn(lines, None), sys.stderr)


def _console(stream: TextIO | None) -> Console | None:
    if not stream or not (stream.isatty() or _OVERRIDES & os.environ.keys()):
        return None
    from rich.console import Console

    console = Console(highlight=False, emoji=False, file=stream)
    return console if console.is_terminal else None


def _drawn(lines: Iterable[Line], console: Console | None) -> str:
    if console:
        with console.capture() as captured:
            for line in lines:
                console.print(line)
        rows = captured.get().splitlines()
    else:
        rows = [row for line in lines for row in line.plain()]
    return "\n".join(map(str.rstrip, rows))


def _send(plain: str, stream: TextIO | None) -> None:
    if stream:
        encoding = stream.encoding or "utf-8"
        with contextlib.suppress(BrokenPipeError):  # `| head` has seen enough
            stream.write(plain.encode(encoding, "backslashreplace").decode(encoding) + "\n")
            stream.flush()
