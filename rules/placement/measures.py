"""Draft a symbolic size from the shapes of tensors, which the host knows without a copy."""

import functools
import math
from collections.abc import Iterator

import onnx_ir as ir

from surgery.rulekit import Builder, Size, bounds, from_atom, reachable, require

from .sides import Sides, small_shape


class Measures:
    """For each dynamic size, the first axis on the device that has it."""

    def __init__(self, sides: Sides, op: Builder) -> None:
        self._sides, self._op = sides, op
        self._axes: dict[Size, tuple[ir.Value, int]] = {}
        self._optional: list[Size] = []
        for tensor in self._tensors():
            if not sides.is_from_host(tensor) and not sides.host_reads(tensor):
                for axis, size in enumerate(op.fact(tensor).shape or ()):
                    if not isinstance(size, int) and self._axes.setdefault(size, (tensor, axis))[0] is tensor:
                        self._optional += [size] * (bounds(size)[0] <= 0)

    def _tensors(self) -> Iterator[ir.Value]:
        """Those of outer graphs come first, with the ones whose sizes this graph is handed."""
        graph = self._sides.graph
        outer = (value for node in graph for value in node.inputs if value and value.graph is not graph)
        yield from reachable(outer, self._computed_from)
        yield from graph.inputs
        yield from (value for node in graph for value in node.outputs)

    def _computed_from(self, value: ir.Value) -> Iterator[ir.Value]:
        if (producer := value.producer()) and self._op.fact(value).items is not None:
            yield from filter(None, producer.inputs)

    def knows(self, value: ir.Value) -> bool:
        """Whether the contents follow from the shapes of tensors that exist before the value."""
        items, position = self._op.fact(value).items, max(self._sides.position(value), 0)
        is_listed = items is not None and small_shape(value, self._op) is not None
        return is_listed and all(self._knows(item, position) for item in items or ())

    def _axis(self, position: float, size: Size) -> tuple[ir.Value, int] | None:
        """A tensor from before this position, and its axis that has the size."""
        found = self._axes.get(size)
        return found if found and self._sides.position(found[0]) < position else None

    def _knows(self, size: Size, position: float) -> bool:
        if isinstance(size, int) or self._axis(position, size):
            return True
        return all(
            self._axis(position, from_atom(atom))
            or (atom.operands and all(self._knows(each, position) for each in atom.operands))
            for atoms, _ in size.terms
            for atom in atoms
        )

    def contents(self, value: ir.Value) -> ir.Value:
        """Draft a value that `knows` accepts."""
        op, find = self._op, functools.partial(self._axis, max(self._sides.position(value), 0))
        flat = op.dims(*(op.dim_of(item, find) for item in op.items(value)))
        return op.cast(op.Reshape(flat, shape=list(op.shape(value))), op.dtype(value))

    @property
    def flag_position(self) -> float:
        """The position of the node after which `flag` can be drafted."""
        return self._sides.position(self._axes[self._optional[0]][0]) if self._optional else math.inf

    def flag(self) -> ir.Value:
        """A boolean on the host that no optimizer can fold: whether some dynamic axis has any elements."""
        size = require(self._optional, "no tensor has a dynamic axis")[0]
        return self._op.scalar(self._op.dim(*self._axes[size]), ir.DataType.BOOL)
