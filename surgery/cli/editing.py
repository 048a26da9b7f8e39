"""The outcome of `edit`, for a person."""

from __future__ import annotations

from ..editing import Edited
from .summary import Lines, of_product, table
from .terminal import text

_PORTS = 12


def of_edit(result: Edited, written: str | None) -> Lines:
    yield from map(text, result.edits)
    rows = []
    for role, ports in (("input", result.inputs), ("output", result.outputs)):
        for port in ports[:_PORTS]:
            sizes = "" if port.shape is None else f"[{', '.join('?' if n is None else str(n) for n in port.shape)}]"
            rows.append((text(role, "dim"), text(port.name, "cyan"), text(port.type + sizes)))
        if len(ports) > _PORTS:
            rows.append((text(role, "dim"), text(f"and {len(ports) - _PORTS} more", "dim"), text("")))
    yield table(rows)
    yield from of_product(result, written)
