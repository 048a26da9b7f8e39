"""Draft a symbolic size from the shapes of tensors, which the host knows without a copy."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import onnx_ir as ir

from surgery.rulekit import Builder, Size, bounds, require

from .sides import Sides, small_shape

_COMPOUNDS: dict[str, Callable[[Builder, ir.Value, ir.Value], ir.Value]] = {
    "//": lambda op, a, b: op.Div(op.Sub(a, op.Mod(a, b)), b),
    "broadcast": lambda op, a, b: op.Where(op.Equal(a, 1), b, a),
    "max": lambda op, a, b: op.Where(op.Less(a, b), b, a),
    "min": lambda op, a, b: op.Where(op.Less(a, b), a, b),
    "or": lambda op, a, b: op.Where(op.Equal(a, 0), b, a),
}


class Measures:
    """For each dynamic size, the first axis on the device that has it."""

    def __init__(self, sides: Sides, op: Builder) -> None:
        self._sides, self._op = sides, op
        self._axes: dict[str, tuple[ir.Value, int]] = {}
        self._optional: list[Size] = []
        for tensor in self._tensors():
            if not sides.is_from_host(tensor) and not sides.host_reads(tensor):
                for axis, size in enumerate(op.fact(tensor).shape or ()):
                    if not isinstance(size, int) and self._axes.setdefault(str(size), (tensor, axis))[0] is tensor:
                        self._optional += [size] * (bounds(size)[0] <= 0)

    def _tensors(self) -> Iterator[ir.Value]:
        """Those of outer graphs come first, with the ones whose sizes this graph is handed."""
        graph = self._sides.graph
        pending = [value for node in graph for value in node.inputs if value and value.graph is not graph]
        seen: set[ir.Value] = set()
        while pending:
            if (value := pending.pop()) not in seen:
                seen.add(value)
                yield value
                if (producer := value.producer()) and self._op.fact(value).items is not None:
                    pending += filter(None, producer.inputs)
        yield from graph.inputs
        yield from (value for node in graph for value in node.outputs)

    def knows(self, value: ir.Value) -> bool:
        """Whether the contents follow from the shapes of tensors that exist before the value."""
        items, position = self._op.fact(value).items, max(self._sides.position(value), 0)
        is_listed = items is not None and small_shape(value, self._op) is not None
        return is_listed and all(self._knows(item, position) for item in items or ())

    def _is_measured(self, name: str, position: float) -> bool:
        return name in self._axes and self._sides.position(self._axes[name][0]) < position

    def _knows(self, size: Size, position: float) -> bool:
        if isinstance(size, int) or self._is_measured(str(size), position):
            return True
        return all(
            self._is_measured(atom.text, position)
            or (atom.kind in _COMPOUNDS and all(self._knows(each, position) for each in atom.operands))
            for atoms, _ in size.terms
            for atom in atoms
        )

    def contents(self, value: ir.Value) -> ir.Value:
        """Draft a value that `knows` accepts."""
        op, position = self._op, max(self._sides.position(value), 0)
        parts = [self._draft(item, position) for item in op.items(value)]
        flat = op.Concat(*parts, axis=0) if parts else op.constant([])
        return op.Cast(op.Reshape(flat, shape=list(op.shape(value))), to=op.dtype(value))

    def _measure(self, name: str) -> ir.Value:
        tensor, axis = self._axes[name]
        return self._op.Gather(self._op.Shape(tensor), [axis])

    def _draft(self, size: Size, position: float) -> ir.Value:
        op = self._op
        if isinstance(size, int):
            return op.constant([size])
        if self._is_measured(str(size), position):
            return self._measure(str(size))
        terms = []
        for atoms, coefficient in size.terms:
            factors = [
                self._measure(atom.text)
                if self._is_measured(atom.text, position)
                else self._compound(atom.kind, atom.operands, position)
                for atom in atoms
            ]
            terms.append(functools.reduce(op.Mul, factors, op.constant([coefficient])))
        return functools.reduce(op.Add, terms)

    def _compound(self, kind: str, operands: Sequence[Size], position: float) -> ir.Value:
        combine = functools.partial(_COMPOUNDS[kind], self._op)
        return functools.reduce(combine, (self._draft(each, position) for each in operands))

    @property
    def flag_position(self) -> float:
        """The position of the node after which `flag` can be drafted."""
        return self._sides.position(self._axes[str(self._optional[0])][0]) if self._optional else math.inf

    def flag(self) -> ir.Value:
        """A boolean on the host that no optimizer can fold: whether some dynamic axis has any elements."""
        size = require(self._optional, "no tensor has a dynamic axis")[0]
        return self._op.Cast(self._op.Squeeze(self._measure(str(size)), axes=[0]), to=ir.DataType.BOOL)
