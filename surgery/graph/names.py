"""What things are called, and new names."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

import onnx_ir as ir

if TYPE_CHECKING:
    from typing_extensions import TypeIs

_LONGEST_STEM = 200  # names derive from names, and must not grow with each step


class Names:
    """Gives names that no scope of the model has ever used."""

    def __init__(self, taken: Iterable[str | None]) -> None:
        self._taken = set(taken)
        self._tries: Counter[str] = Counter()

    def fresh(self, stem: str) -> str:
        name = stem = stem[:_LONGEST_STEM]
        while name in self._taken:
            self._tries[stem] += 1
            name = f"{stem}_{self._tries[stem]}"
        self._taken.add(name)
        return name


def by_name(values: Iterable[ir.Value]) -> dict[str, ir.Value]:
    return {value.name: value for value in values if value.name}


def operator_of(node: ir.Node) -> str:
    """`Add` for a standard operator, `com.microsoft::Gelu` for any other."""
    return f"{node.domain}::{node.op_type}" if node.domain else node.op_type


def is_node(subject: object) -> TypeIs[ir.Node]:
    """onnx-ir's classes are protocols, for which `isinstance` takes 10 µs to say no."""
    return ir.Node in type(subject).__mro__


def label_of(subject: ir.Node | ir.Value | ir.Graph | ir.Model) -> str:
    """The name by which a user finds it in a viewer."""
    if is_node(subject):
        return subject.name or next((value.name for value in subject.outputs if value.name), subject.op_type)
    return getattr(subject, "name", None) or ("" if isinstance(subject, ir.Model) else "graph")
