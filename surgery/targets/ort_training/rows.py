"""The form in which a fault of onnxruntime-training's gradient builders is written down."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Final

from ..onnxruntime.quirks import Use

if TYPE_CHECKING:
    from .path import GradientPath

FAILS: Final = False
SILENT: Final = True


@dataclass(frozen=True)
class TrainedUse(Use):
    """A node, with what the gradient asks of it."""

    path: GradientPath

    def has_input(self, index: int) -> bool:
        return index < len(self.node.inputs) and self.node.inputs[index] is not None

    def has_output(self, index: int) -> bool:
        return index < len(self.node.outputs) and self.node.outputs[index].name != ""

    def varies(self, index: int) -> bool:
        """Whether this input wants a gradient."""
        return index < len(self.node.inputs) and self.path.varies(self.node.inputs[index])

    def receives(self, index: int) -> bool:
        """Whether a gradient arrives at this output."""
        return self.has_output(index) and self.path.reaches_output(self.node.outputs[index])


@dataclass(frozen=True)
class Row:
    operators: tuple[str, ...]
    """Empty for every operator."""
    is_silent: bool
    """The gradient graph builds and runs, and is wrong."""
    words: str
    """Completes "Will not build: " or "Builds, and is silently wrong: ", with no full stop. `{op}` is the operator."""
    applies: Callable[[TrainedUse], Any]
    """Asked only of a node with an input that varies, unless `is_everywhere`."""
    is_everywhere: bool = False
    """The runtime swaps in a training kernel even where no gradient passes."""
