"""The functions behind `surgery check` and `surgery fix` for several models."""

from __future__ import annotations

import inspect
import logging
import os
from collections.abc import Callable
from typing import Any

from .. import commands
from ..files import load
from ..pipeline.job import Progress
from ..pipeline.results import Report, Result
from .bundle import Bundle, R
from .layout import Layout, Paths, find_models, pages_for
from .sharing import about, share_out

logger = logging.getLogger(__name__)


def check_all(models: Paths, **options: Any) -> Bundle[Report]:
    """Check each model of an export folder, or of a list of paths. The keywords are those of `check`."""
    return run_on(find_models(models), commands.check, **options)


def fix_all(models: Paths, **options: Any) -> Bundle[Result]:
    """Fix each model of an export folder, or of a list of paths. The keywords are those of `fix`."""
    return run_on(find_models(models), commands.fix, **options)


def run_on(
    layout: Layout,
    command: Callable[..., R],
    report: str | os.PathLike[str] | None = None,
    progress: Progress = logger.debug,
    **options: Any,
) -> Bundle[R]:
    inspect.signature(command).bind(None, **options)
    progress("Reading the models")
    # All are read first, so that a damaged file or a misspelt name is known before any work is done.
    shares = share_out(options, {name: load(path).model for name, path in layout.models.items()})
    pages = {} if report is None else pages_for(report, layout.models)
    results = {}
    for number, (name, path) in enumerate(layout.models.items(), start=1):
        told = _prefixed(progress, f"{name} ({number} of {len(shares)})")
        with about(name):
            results[name] = command(path, **shares[name], report=pages.get(name), progress=told)
    return Bundle(results=results, _layout=layout)


def _prefixed(progress: Progress, prefix: str) -> Progress:
    return lambda message: progress(f"{prefix}: {message}")
