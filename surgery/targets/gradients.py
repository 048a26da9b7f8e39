"""What onnxruntime-training 1.19.2 can differentiate rightly."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import onnx_ir as ir

from ..facts import Facts


@dataclass(frozen=True)
class GradientFault:
    name: str
    """Its row in the table, by which a rule knows its own."""
    is_silent: bool
    """The gradient graph builds and runs, and is wrong."""
    message: str


class GradientPath:
    """The nodes between a trained weight and an output. It holds for one state of the model."""

    def __init__(self, model: ir.Model, facts: Facts, weights: Collection[ir.Value]) -> None:
        self._model, self._facts, self._weights = model, facts, weights

    def fault(self, node: ir.Node, opset: int) -> GradientFault | None:
        return None
