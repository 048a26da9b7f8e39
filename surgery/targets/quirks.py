"""Attributes that onnxruntime's CPU kernels reject or get wrong. A test shows each fault on the runtime itself."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from ..facts import Fact, Facts, attribute
from .objections import Cause


@dataclass(frozen=True)
class Use:
    """A node, with what a quirk needs to know about it."""

    node: ir.Node
    opset: int
    facts: Facts

    def attr(self, name: str) -> Any:
        return attribute(self.node, name, self.opset)

    def input(self, index: int) -> Fact:
        value = self.node.inputs[index] if index < len(self.node.inputs) else None
        return Fact() if value is None else self.facts[value]


@dataclass(frozen=True)
class Quirk:
    operators: tuple[str, ...]
    cause: Cause
    what: str
    """Completes "onnxruntime rejects ..." or "onnxruntime miscomputes ..."."""
    applies: Callable[[Use], Any]


def _pads_dilated_automatically(use: Use) -> bool:
    return use.attr("auto_pad") in ("SAME_UPPER", "SAME_LOWER") and max(use.attr("dilations") or [1]) > 1


QUIRKS = {
    "conv-dilated-same": Quirk(
        ("Conv",), Cause.REJECTED, "dilation with automatic padding", _pads_dilated_automatically
    ),
    "batch-first": Quirk(
        ("GRU", "LSTM", "RNN"), Cause.REJECTED, "the batch-first layout", lambda use: use.attr("layout")
    ),
}
