"""Where the CUDA provider's kernels come from: the installed runtime, or a table that ships with surgery."""

from __future__ import annotations

import functools
import json
import re
from importlib import resources

from ..runtime import CUDA, Runner, has_cuda_build
from .device import Device
from .kernels import Kernels, installed_kernels

_TABLES = resources.files(__package__) / "tables"


def _number(release: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", release)[:2]))


def shipped_releases() -> list[str]:
    """Oldest first."""
    names = (re.fullmatch(r"cuda-(.+)\.json", path.name) for path in _TABLES.iterdir())
    return sorted((name[1] for name in names if name), key=_number)


@functools.cache
def shipped_kernels(release: str) -> Kernels:
    table = json.loads((_TABLES / f"cuda-{release}.json").read_bytes())
    type_sets = [names.split() for names in table["type_sets"]]
    for row in table["kernels"]:
        row[4] = {variable: type_sets[index] for variable, index in row[4].items()}
    return Kernels(table)


def device_of(release: str, runner: Runner) -> Device:
    """The provider of a release with a table. Without `release`: of the installed one, else of the newest table."""
    installed, shipped = _number(installed_kernels(runner).release), shipped_releases()
    if has_cuda_build() and (not release or _number(release) == installed):
        own = installed_kernels(runner, CUDA)
        if own.rows:  # none if the provider's libraries do not load
            nearest = min(shipped, key=lambda each: abs(_number(each)[1] - installed[1]))
            return Device(own.with_host_slots_of(shipped_kernels(nearest)), is_installed=True)
    release = release or next((each for each in shipped if _number(each) == installed), shipped[-1])
    return Device(shipped_kernels(release), is_installed=_number(release) == installed)
