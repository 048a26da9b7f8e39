"""The kernel tables that ship with surgery. `fixtures/cuda/make_tables.py` writes them."""

from __future__ import annotations

import json
import re
from importlib import resources
from typing import Any

from ...runtime import series

_TABLES = resources.files(__package__) / "tables"


def shipped_releases(kind: str = "cuda") -> list[str]:
    """Oldest first."""
    names = (re.fullmatch(rf"{kind}-(.+)\.json", path.name) for path in _TABLES.iterdir())
    return sorted((name[1] for name in names if name), key=series)


def shipped_table(provider: str, release: str) -> dict[str, Any]:
    """The provider's table for the nearest release that has one."""
    kind, wanted = provider.removesuffix("ExecutionProvider").lower(), series(release)
    releases = shipped_releases(kind)
    nearest = min(releases, key=lambda each: [abs(a - b) for a, b in zip(series(each), wanted, strict=True)])
    table: dict[str, Any] = json.loads((_TABLES / f"{kind}-{nearest}.json").read_bytes())
    type_sets = [[_spelt(name) for name in names.split()] for names in table.pop("type_sets")]
    for row in table["kernels"]:
        row[4] = {variable: type_sets[index] for variable, index in row[4].items()}
    return table


def _spelt(short: str) -> str:
    return short if "(" in short else f"tensor({short})"
