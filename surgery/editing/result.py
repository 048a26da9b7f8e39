"""What `edit` returns."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import onnx_ir as ir

from ..pipeline.results import Product
from .weights import Transfer


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    name: str
    type: str
    shape: list[int | str | None] | None

    @classmethod
    def of(cls, value: ir.Value) -> Port:
        is_tensor = isinstance(value.type, ir.TensorType) and value.dtype not in (ir.DataType.STRING, 0)
        kind = value.dtype.numpy().name if is_tensor and value.dtype else str(value.type).lower()
        shape = None if value.shape is None else [dim if isinstance(dim, int) else dim.value for dim in value.shape]
        return cls(value.name or "", kind, shape)


@dataclass(kw_only=True)
class Edited(Product):
    """The outcome of `edit`."""

    edits: list[str]
    """What was done, in sentences."""
    inputs: list[Port]
    outputs: list[Port]
    weights: Transfer | None

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {
            "edits": self.edits,
            "inputs": list(map(asdict, self.inputs)),
            "outputs": list(map(asdict, self.outputs)),
            "weights": asdict(self.weights) if self.weights else None,
        }
