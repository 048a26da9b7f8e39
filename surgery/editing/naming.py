"""The final names of inputs and outputs. Any other tensor that has one of them steps aside."""

from __future__ import annotations

from collections import Counter

from ..engine import Severity
from ..engine.editor import Editor
from ..errors import UsageError
from ..graph import by_name, defined_in
from .draft import Draft, Pairs, read_pairs

_OPTION = "--rename"


def rename(draft: Draft, given: Pairs) -> None:
    """All at once, so that two names can be swapped."""
    ports = draft.ports
    draft.renamed = read_pairs(_OPTION, given, ports)
    values = by_name(defined_in(draft.graph))
    for old, new in draft.renamed.items():
        draft.find(_OPTION, old, ports, "input or output")
        if not isinstance(new, str) or not new or not new.isprintable():
            raise UsageError(f"{_OPTION} {old}: the new name must be printable text, and not empty")
        draft.require_unpinned(_OPTION, old)
        draft.require_unpinned(_OPTION, new)
        draft.edits.append(f"Renamed {old} to {new}.")
    final = {port: draft.renamed.get(name, name) for name, port in ports.items()}
    if clashes := [name for name, count in Counter(final.values()).items() if count > 1]:
        raise UsageError(f"{_OPTION}: two inputs or outputs would be named '{clashes[0]}'")
    # A subgraph may define a name that the main graph defines after it, but not that of an input or an initializer.
    claims = {values[name]: name for name in (*draft.inner, *draft.constants)}
    claims |= {ports[old]: new for old, new in draft.renamed.items()}
    for index, value in enumerate(claims):
        value.name = f"\0{index}"
    Editor(draft.document.model, ()).claim(claims)
    for new in draft.renamed.values():
        if (other := values.get(new)) and other.name != new and other not in final:
            draft.remark(Severity.INFO, f"The inner tensor that had this name is now {other.name}.", new)
