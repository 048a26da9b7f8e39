"""The debugger's prompt: lines in, from a terminal, a pipe or `-c`."""

from __future__ import annotations

import inspect
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import platformdirs
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory

from ...errors import RejectedError, SurgeryError, UsageError
from ...words import printable
from ..lines import text
from ..terminal import Terminal
from .commands import Commands, command_named, parameters_of, usage_of

_MOST_COMPLETIONS = 200


def converse(terminal: Terminal, script: Sequence[str] | None = None, **options: Any) -> int:
    """Returns the exit status. That of a script is the worst of its commands'."""
    with Commands(terminal, **options) as commands:
        if script is not None or not sys.stdin.isatty():
            for line in script or sys.stdin:
                _obey(line, commands, terminal, echo=True)
                if commands.is_done:
                    break
            return commands.status
        terminal.show(commands.greeting())
        history = platformdirs.user_state_path("onnx-surgery", ensure_exists=True) / "history"
        session = PromptSession[str](
            history=FileHistory(history), completer=_Words(commands), complete_while_typing=False
        )
        while not commands.is_done:
            try:
                _obey(session.prompt(commands.prompt), commands, terminal, echo=False)
            except KeyboardInterrupt:
                terminal.complain("interrupted; `quit` or Ctrl-D leaves")
            except EOFError:
                break
    return 0


def _obey(line: str, commands: Commands, terminal: Terminal, echo: bool) -> None:
    """An error ends its command, and the next one runs."""
    try:
        statements = _statements(line)
    except ValueError as error:
        terminal.complain(f"{line.strip()}: {str(error).lower()}")
        statements, commands.status = [], 2
    for words in filter(None, statements):
        if commands.is_done:
            return
        if echo:
            terminal.show([text(commands.prompt + shlex.join(words), "dim")])
        try:
            with commands.working():
                lines = list(_call(commands, *words))
            if lines:
                terminal.show(lines)
        except SurgeryError as error:
            terminal.complain(str(error))
            commands.status = max(commands.status, 1 if isinstance(error, RejectedError) else 2)


def _statements(line: str) -> list[list[str]]:
    """Words are quoted as in a shell, but a backslash is part of a path."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=";\n")
    lexer.whitespace, lexer.whitespace_split, lexer.escape, lexer.commenters = " \t\r", True, "", ""
    statements: list[list[str]] = [[]]
    for word in lexer:
        if word and not word.strip(";\n"):
            statements.append([])
        else:
            statements[-1].append(word)
    return statements


def _call(commands: Commands, name: str, *words: str) -> Iterable[Any]:
    method = command_named(name)
    parameters = parameters_of(method)
    needed = sum(parameter.default is inspect.Parameter.empty for parameter in parameters)
    pairs = [(word, parameter.annotation == "int") for word, parameter in zip(words, parameters, strict=False)]
    if not needed <= len(words) <= len(parameters) or any(is_int and not _is_count(word) for word, is_int in pairs):
        raise UsageError(f"write it as `{usage_of(method)}`")
    return method(commands, *(int(word) if is_int else word for word, is_int in pairs))


def _is_count(word: str) -> bool:
    return word.isascii() and word.isdigit() and len(word) < 12


class _Words(Completer):
    """Commands by their start; rules and nodes by any part, since a node's name is a long path."""

    def __init__(self, commands: Commands) -> None:
        self._commands = commands

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        typed = document.get_word_before_cursor(WORD=True).rpartition(";")[2]
        try:
            before = _statements(document.text_before_cursor.removesuffix(typed))[-1]
            choices = self._commands.choices(before)
        except (ValueError, UsageError):
            return
        part = typed.lstrip("'\"")
        found = [each for each in choices if each.startswith(part)] or [
            each for each in choices if before and part in each
        ]
        for each in found[:_MOST_COMPLETIONS]:
            yield Completion(shlex.quote(each), -len(typed), printable(each))
