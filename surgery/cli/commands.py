"""Each command: call the library, show the result, give the exit status."""

from __future__ import annotations

import argparse
import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import pipeline
from ..errors import SurgeryError, UsageError
from ..results import Result
from . import summary
from .terminal import Terminal


def run(arguments: argparse.Namespace) -> int:
    options = vars(arguments)
    command, terminal = _COMMANDS[options.pop("command")], Terminal()
    as_json = options.pop("json", False)
    try:
        document, lines = command(terminal, **options)
    except SurgeryError as error:
        terminal.complain(str(error))
        return 2
    except KeyboardInterrupt:
        terminal.complain("interrupted")
        return 130
    if as_json:
        terminal.write(json.dumps(document, indent=2))
    else:
        terminal.show(lines)
    return 0 if document.get("ok", True) else 1


Answer = tuple[dict[str, Any], summary.Lines]


def _check(terminal: Terminal, **options: Any) -> Answer:
    with terminal.progress() as progress:
        report = pipeline.check(**options, progress=progress)
    return report.to_json(), summary.of_check(report)


def _fix(terminal: Terminal, **options: Any) -> Answer:
    return _write(pipeline.fix, terminal, **options)


def _merge(terminal: Terminal, traces: list[str], **options: Any) -> Answer:
    from ..merging import merge  # the other commands need not pay for the import

    return _write(functools.partial(merge, *traces), terminal, **options)


def _write(make: Callable[..., Result], terminal: Terminal, output: str, force: bool = False, **options: Any) -> Answer:
    if Path(output).is_dir() or not Path(output).parent.is_dir():  # before the work, not after it
        raise UsageError(f"-o {output} must name a file in a folder that exists")
    with terminal.progress() as progress:
        result = make(**options, progress=progress)
        written = output if result.ok or force else None
        if written:
            progress("Writing")
            result.save(written, force=True)
    return result.to_json() | {"written": written}, summary.of_fix(result, written)


def _compare(terminal: Terminal, **options: Any) -> Answer:
    with terminal.progress() as progress:
        comparison = pipeline.compare(**options, progress=progress)
    return comparison.to_json(), summary.of_comparison(comparison)


def _rules(terminal: Terminal, **options: Any) -> Answer:
    rules = pipeline.rules(**options)
    fields = ("id", "group", "effect", "severity", "default", "roots", "doc")
    document = {"rules": [{field: getattr(rule, field) for field in fields} for rule in rules]}
    is_one = [rule.id for rule in rules] == [options.get("name")]
    return document, summary.of_rule(rules[0]) if is_one else summary.of_rules(rules)


_COMMANDS: dict[str, Any] = {"check": _check, "fix": _fix, "merge": _merge, "compare": _compare, "rules": _rules}
