"""`check` and `fix` for several models, or for a folder."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import commands
from ..bundles.bundle import Bundle, R
from ..bundles.command import run_on
from ..bundles.layout import find_models
from ..pipeline.options import Options
from ..pipeline.results import Report, Result
from ..words import counted, some
from . import summary
from .lines import Indented, Lines, text
from .terminal import Terminal


def check(terminal: Terminal, models: list[str], lists_all: bool, **options: Any) -> tuple[dict[str, Any], Lines]:
    with terminal.progress() as progress:
        bundle = run_on(find_models(models), commands.run_check, Options(**options, progress=progress))
    return bundle.to_json(), _of_check(bundle, lists_all)


def fix(
    terminal: Terminal, models: list[str], output: str, force: bool = False, **options: Any
) -> tuple[dict[str, Any], Lines]:
    with terminal.progress() as progress:
        bundle = run_on(find_models(models, output), commands.run_fix, Options(**options, progress=progress), output)
        written, carried = output if bundle.ok or force else None, []
        if written:
            progress("Writing")
            carried = bundle.save(written, force=True)
    document = bundle.to_json()
    for name, entry in document["models"].items():
        entry["written"] = str(Path(written, name)) if written else None
    return document | {"written": written, "carried": carried}, _of_fix(bundle, written, carried)


def _of_each(bundle: Bundle[R], describe: Callable[[R], Lines]) -> Lines:
    for name, result in bundle.results.items():
        yield text(name, "bold underline")
        yield from map(Indented, describe(result))
    failed = [name for name, result in bundle.results.items() if not result.ok]
    total = counted(len(bundle.results), "model")
    yield text(f"{len(failed)} of {total} failed: {some(failed)}." if failed else f"{total}, all ok.", "bold")


def _of_check(bundle: Bundle[Report], lists_all: bool) -> Lines:
    yield summary.of_faults([finding for report in bundle.results.values() for finding in report.findings])
    yield from _of_each(bundle, lambda report: summary.of_check(report, lists_all))


def _of_fix(bundle: Bundle[Result], written: str | None, carried: list[str]) -> Lines:
    def describe(result: Result) -> Lines:
        yield from summary.of_steps(result)
        yield from summary.of_comparison(result, is_held_back=not written)

    yield from _of_each(bundle, describe)
    yield summary.of_writing(written)
    if carried:
        yield Indented(text(f"with {counted(len(carried), 'other file')}: {some(carried)}"))
