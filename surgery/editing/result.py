"""What `edit` returns."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from ..pipeline.results import Port, Product
from .weights import Transfer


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
