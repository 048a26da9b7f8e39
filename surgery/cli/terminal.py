"""The two output streams. Text from a model passes through `text`, so it is never markup or a control code."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from rich.console import Console, RenderableType
from rich.text import Text

from ..words import printable

if TYPE_CHECKING:
    from rich.live import Live

_PIPED_WIDTH = 100_000  # a pipe gets one line for each message, for grep


def text(words: str, style: str = "") -> Text:
    return Text.styled(printable(words), style)


class Terminal:
    def __init__(self) -> None:
        self._out, self._err = (Console(highlight=False, emoji=False, stderr=is_err) for is_err in (False, True))
        self._live: Live | None = None
        for console in (self._out, self._err):
            if not console.is_terminal:
                console.width = _PIPED_WIDTH

    def show(self, lines: Iterable[RenderableType]) -> None:
        with self._out.capture() as captured:
            for line in lines:
                self._out.print(line)
        self.write("\n".join(line.rstrip() for line in captured.get().splitlines()))

    def write(self, plain: str) -> None:
        encoding = self._out.encoding
        with contextlib.suppress(BrokenPipeError):  # `| head` has seen enough
            self._out.file.write(plain.encode(encoding, "backslashreplace").decode(encoding) + "\n")
            self._out.file.flush()

    def complain(self, message: str) -> None:
        self._err.print(text("surgery: ", "bold red") + text(message))

    @contextlib.contextmanager
    def progress(self) -> Iterator[Callable[[str], None]]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(contextlib.redirect_stdout(sys.stderr))  # a user's rule may print, and spoil the JSON
            if not self._err.is_terminal:
                yield lambda _: None
                return
            from rich.live import Live  # only a terminal pays for the imports
            from rich.spinner import Spinner

            self._live = stack.enter_context(Live(console=self._err, transient=True, refresh_per_second=8))
            spinner = Spinner("dots", "Starting")
            self.display(spinner)

            def say(message: str) -> None:
                spinner.update(text=text(message))
                self.display(spinner)

            yield say
        self._live = None

    def display(self, state: RenderableType) -> bool:
        """Put this in the place of the progress line. Returns whether there is one."""
        if self._live:
            self._live.update(state)
        return self._live is not None

    def note(self, lines: Iterable[RenderableType]) -> None:
        """Lines that stay, above the progress line."""
        for line in lines:
            self._err.print(line)
