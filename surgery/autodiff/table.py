"""How an entry of the table of derivatives is declared."""

from __future__ import annotations

import enum
import functools
import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import onnx_ir as ir

from ..engine.drafting.builder import Builder

if TYPE_CHECKING:
    from .site import Site


class Zero(enum.Enum):
    ZERO = enum.auto()


ZERO = Zero.ZERO
"""The gradient of an input that provably has no influence. `None` says instead that none can be computed."""

Gradient: TypeAlias = ir.Value | Zero | Callable[[], ir.Value] | None
"""A function is called only if the gradient is wanted."""
Gradients: TypeAlias = Gradient | Sequence[Gradient]
"""One for each input, in order. One alone is for the first input."""
Formula: TypeAlias = "Callable[[Builder, Site], Gradients]"
F = TypeVar("F", bound=Formula)


@dataclass(frozen=True)
class Entry:
    formula: Formula
    since: int
    outputs: int


_entries: dict[str, Entry] = {}


def derivative(*operators: str, since: int = 13, outputs: int = 1) -> Callable[[F], F]:
    """Declare an entry, right from opset `since`. The node is given `outputs` outputs, if it has fewer."""

    def declare(formula: F) -> F:
        for operator in operators:
            assert operator not in _entries, f"{operator} has two entries"
            _entries[operator] = Entry(formula, since, outputs)
        return formula

    return declare


@functools.cache
def table() -> Mapping[str, Entry]:
    """Imported on first use, since most commands differentiate nothing."""
    package = importlib.import_module(f"{__package__}.derivatives")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
    return _entries
