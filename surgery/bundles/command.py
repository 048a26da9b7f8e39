"""The functions behind `surgery check` and `surgery fix` for several models."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import commands
from ..files import Places, load
from ..pipeline.options import Options, Progress
from ..pipeline.results import Report, Result
from ..processes import Crew
from .bundle import Bundle, R
from .layout import Layout, Paths, find_models, pages_for
from .output import external_data, require_output
from .sharing import about, share_out

_MOST_AT_ONCE = 4
_FEWEST_BYTES, _MOST_BYTES = 1 << 22, 1 << 31  # below, starting a worker costs more than it saves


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

    def run(number: int, name: str) -> R:
        told = _prefixed(options.progress, f"{name} ({number} of {len(shares)})")
        with about(name):
            return command(layout.models[name], replace(shares[name], report=pages.get(name), progress=told))

    jobs = {name: functools.partial(run, number, name) for number, name in enumerate(layout.models, start=1)}
    if not _may_overlap(layout, options):
        return Bundle(results={name: job() for name, job in jobs.items()}, _layout=layout)
    crew = Crew(min(os.cpu_count() or 1, _MOST_AT_ONCE))
    try:
        started = {name: crew.start(job) for name, job in jobs.items()}
        return Bundle(results={name: each.result() for name, each in started.items()}, _layout=layout)
    finally:
        crew.stop()


def _may_overlap(layout: Layout, options: Options) -> bool:
    """One model's rules then work while another runs. Timed runs and a user's code must be alone."""
    is_plain = options.target == "cpu" and not (
        options.fast or options.precision or options.rules or options.rule_files
    )
    size = sum(path.stat().st_size for path in {*layout.models.values(), *external_data(layout)} if path.is_file())
    return is_plain and options.verify and len(layout.models) > 1 and _FEWEST_BYTES <= size <= _MOST_BYTES


def _prefixed(progress: Progress, prefix: str) -> Progress:
    return lambda message: progress(f"{prefix}: {message}")
