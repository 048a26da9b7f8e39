"""The outcome of `edit`, for a person."""

from __future__ import annotations

from ..editing import Edited
from .lines import Lines, text
from .summary import of_ports, of_product

_PORTS = 12


def of_edit(result: Edited, written: str | None) -> Lines:
    yield from map(text, result.edits)
    yield of_ports(result.inputs, result.outputs, _PORTS)
    yield from of_product(result, written)
