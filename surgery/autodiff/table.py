"""The table of derivatives: how an entry is declared, what it is told about a node, and what it returns."""

from __future__ import annotations

import enum
import functools
import importlib
import pkgutil
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar

import onnx_ir as ir

from ..engine.drafting.builder import Builder
from ..engine.rule import require
from .shapes import unbroadcast, zeros_like


class Zero(enum.Enum):
    ZERO = enum.auto()


ZERO = Zero.ZERO
"""The gradient of an input that provably has no influence. `None` says instead that none can be computed."""

Gradient: TypeAlias = ir.Value | Zero | Callable[[], ir.Value] | None
"""A function is called only if the gradient is wanted."""
Gradients: TypeAlias = Gradient | Sequence[Gradient]
"""One for each input, in order. One alone is for the first input."""


@dataclass
class Site:
    op: Builder
    node: ir.Node
    gradients: Sequence[ir.Value | None]
    """Of the node's outputs. `None` is zero."""
    varying: Collection[ir.Value]
    """The values that depend on what is being trained."""
    sent: list[tuple[ir.Value, ir.Value]] = field(default_factory=list)

    def input(self, index: int) -> ir.Value:
        return require(self.optional(index), f"its input {index} is left out")

    def optional(self, index: int) -> ir.Value | None:
        return self.node.inputs[index] if index < len(self.node.inputs) else None

    @property
    def x(self) -> ir.Value:
        return self.input(0)

    @property
    def y(self) -> ir.Value:
        return self.node.outputs[0]

    @property
    def dtype(self) -> ir.DataType:
        """Of the first input."""
        return self.op.dtype(self.x)

    @functools.cached_property
    def g(self) -> ir.Value:
        """The gradient of the first output. Asking for it says that the other outputs must have none."""
        require(not any(self.gradients[1:]), "the loss depends on an output other than its first")
        return self.gradient(0)

    def gradient(self, index: int) -> ir.Value:
        return self.gradients[index] or zeros_like(self.op, self.node.outputs[index])

    def wants(self, value: ir.Value | None) -> bool:
        return value in self.varying

    def send(self, value: ir.Value, gradient: ir.Value) -> None:
        """Give a gradient to an earlier value that is not an input, such as one that a branch reads."""
        self.sent.append((value, gradient))

    def unbroadcast(self, gradient: ir.Value, value: ir.Value) -> ir.Value:
        """From the shape of the first output to that of an input."""
        return unbroadcast(self.op, gradient, value, self.op.fact(self.y).shape)

    def elementwise(self, *gradients: Gradient) -> list[Gradient]:
        """Gradients in the first output's shape, one for each input, summed to the inputs' shapes."""

        def summed(gradient: ir.Value | Callable[[], ir.Value], value: ir.Value) -> ir.Value:
            return self.unbroadcast(gradient() if callable(gradient) else gradient, value)

        return [
            functools.partial(summed, each, value) if value and (isinstance(each, ir.Value) or callable(each)) else each
            for each, value in zip(gradients, self.node.inputs, strict=False)
        ]


Formula: TypeAlias = Callable[[Builder, Site], Gradients]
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
