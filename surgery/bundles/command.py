"""The functions behind `surgery check` and `surgery fix` for several models."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import commands
from ..files import Places, load
from ..pipeline.options import Options, Progress
from ..pipeline.results import Report, Result
from .bundle import Bundle, R
from .layout import Layout, Paths, find_models, pages_for
from .output import require_output
from .sharing import about, share_out


def check_all(models: Paths, **options: Any) -> Bundle[Report]:
    """Check each model of an export folder, or of a list of paths. The keywords are those of `check`."""
    inspect.signature(commands.check).bind(None, **options)
    return run_on(find_models(models), commands.run_check, Options(**options))


def fix_all(models: Paths, **options: Any) -> Bundle[Result]:
    """Fix each model of an export folder, or of a list of paths. The keywords are those of `fix`."""
    return run_on(find_models(models), commands.run_fix, Options(**options))


def run_on(
    layout: Layout, command: Callable[[Path, Options], R], options: Options, output: str | None = None
) -> Bundle[R]:
    """`output` is the folder that the results will be saved to, if that is known."""
    pages = {} if options.report is None else pages_for(options.report, layout.models)
    places = Places(vars(options) | {"report": [*pages.values()]}, models=[*layout.models.values()])
    for page in pages.values():
        commands.page_at(page, [], options.progress, places)
    if output is not None:
        require_output(layout, output, places)
    options.progress("Reading the models")
    # All are read first, so that a damaged file or a misspelt name is known before any work is done.
    folders = {name: path.parent for name, path in layout.models.items()}
    shares = share_out(options, {name: load(path).model for name, path in layout.models.items()}, folders)
    results = {}
    for number, (name, path) in enumerate(layout.models.items(), start=1):
        told = _prefixed(options.progress, f"{name} ({number} of {len(shares)})")
        with about(name):
            results[name] = command(path, replace(shares[name], report=pages.get(name), progress=told))
    return Bundle(results=results, _layout=layout)


def _prefixed(progress: Progress, prefix: str) -> Progress:
    return lambda message: progress(f"{prefix}: {message}")
