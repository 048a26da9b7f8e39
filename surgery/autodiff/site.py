"""What an entry of the table is told about one node."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from ..engine.drafting.builder import Builder
from ..engine.rule import require
from .shapes import unbroadcast, zeros_like
from .table import Gradient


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
