"""What a loss is given, and what it gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from ...autodiff.graph_builder import GraphBuilder
from ...errors import UsageError
from ...facts import Fact, evaluate
from ...rulekit import Builder

TARGET = "target"
_DISTINCT = 23  # small enough for any table of positions


@dataclass(frozen=True)
class Loss:
    draft: Callable[[Builder], ir.Value]
    inputs: Sequence[ir.Value] = ()
    """The data that it reads, besides the model's inputs."""
    check: Callable[[Any], None] = lambda target: None
    """Raises for a target that the graph would silently misread."""
    replaced: Sequence[str] = ()
    """The model's inputs that it does without."""
    ignored: int | None = None
    """For a mean over labels: the one that does not count."""
    shifts: bool = False
    """Each position is held to the next one's label, and the labels are by default the tokens."""

    def count(self, target: Any) -> int | None:
        """Of the terms in its mean, where those are not simply the rows."""
        return None if self.ignored is None else int((target[..., int(self.shifts) :] != self.ignored).sum())


@dataclass(frozen=True)
class Prediction:
    """One output of the model."""

    builder: GraphBuilder
    name: str
    fact: Fact

    def require_floats(self) -> None:
        if not (self.fact.dtype and self.fact.dtype.is_floating_point()):
            raise UsageError(f"the output '{self.name}' is not a tensor of floats; choose another with --prediction")

    @property
    def wide_dtype(self) -> ir.DataType:
        """A loss is never summed in 16 bits."""
        return ir.DataType.DOUBLE if self.fact.dtype == ir.DataType.DOUBLE else ir.DataType.FLOAT

    @property
    def dims(self) -> list[int | str | None] | None:
        """The sizes that are proved, and for one that follows an input's axis, the name of that."""
        if self.fact.shape is None:
            return None
        # With a distinct size for each name, a size that has a name's value is that axis.
        declared = {name: list(value.shape or ()) for name, value in self.builder.inputs.items()}
        names = dict.fromkeys(str(each) for sizes in declared.values() for each in sizes if is_named(each))
        trial = {name: _DISTINCT + 2 * index for index, name in enumerate(names)}
        shapes = {
            name: [each if isinstance(each, int) else trial.get(str(each), 1) for each in sizes]
            for name, sizes in declared.items()
        }
        by_size = {size: name for name, size in trial.items()}
        return [size if isinstance(size, int) else by_size.get(evaluate(size, shapes) or 0) for size in self.fact.shape]

    def value(self, op: Builder) -> ir.Value:
        return op.cast(self.builder.outputs[self.name], self.wide_dtype)


def is_named(size: int | ir.SymbolicDim) -> bool:
    return not isinstance(size, int) and size.value is not None


def mean(op: Builder, value: ir.Value) -> ir.Value:
    return value if op.fact(value).shape == () else op.ReduceMean(value, keepdims=0)
