"""Sizes as operands: numbers where the facts prove them, and drafted arithmetic on shapes where they do not."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import onnx_ir as ir

from ...errors import Refusal
from ...facts import Atom, Size, bounds, from_atom, terms_of
from ..rule import require

if TYPE_CHECKING:
    from .nodes import Drafter

DimLike: TypeAlias = "int | Dim"
FindAxis: TypeAlias = Callable[[Size], tuple[ir.Value, int] | None]
"""Gives a tensor and an axis of it that has this size, if there is one."""


@dataclass(frozen=True, eq=False)
class Dim:
    """A size that is known only at run time. `+`, `-`, `*`, `//` and `%` draft what they mean in Python."""

    _op: Drafter
    value: ir.Value
    """An int64 tensor of shape [1]."""
    _is_natural: bool = False

    def __add__(self, other: DimLike) -> Dim:
        return self if other == 0 else self._apply("Add", self, other, is_natural(self) and is_natural(other))

    def __mul__(self, other: DimLike) -> Dim:
        return self if other == 1 else self._apply("Mul", self, other, is_natural(self) and is_natural(other))

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: DimLike) -> Dim:
        return self if other == 0 else self._apply("Sub", self, other)

    def __rsub__(self, other: int) -> Dim:
        return self._apply("Sub", other, self)

    def __neg__(self) -> Dim:
        return 0 - self

    def __floordiv__(self, other: DimLike) -> Dim:
        return self if other == 1 else self._floor_divide(self, other)

    def __rfloordiv__(self, other: int) -> Dim:
        return self._floor_divide(other, self)

    def __mod__(self, other: DimLike) -> Dim:
        return self._remainder(self, other)

    def __rmod__(self, other: int) -> Dim:
        return self._remainder(other, self)

    def _remainder(self, dividend: DimLike, divisor: DimLike) -> Dim:
        """It has the divisor's sign. Mod came with opset 10, and what Div leaves has the dividend's sign."""
        if self._op.opset >= 10:
            return self._apply("Mod", dividend, divisor, is_natural(divisor))
        left = dividend - self._apply("Div", dividend, divisor) * divisor
        if not (is_natural(dividend) and is_natural(divisor)):
            left += divisor
            left -= self._apply("Div", left, divisor) * divisor
        return Dim(self._op, left.value, is_natural(divisor))

    def _floor_divide(self, dividend: DimLike, divisor: DimLike) -> Dim:
        """ONNX's Div rounds toward zero, so a dividend that may be negative first loses its remainder."""
        if is_natural(dividend) and is_natural(divisor):
            return self._apply("Div", dividend, divisor, True)
        return self._apply("Div", dividend - dividend % divisor, divisor)

    def _apply(self, op_type: str, a: DimLike, b: DimLike, is_natural: bool = False) -> Dim:
        operands = (each if isinstance(each, Dim) else operator.index(each) for each in (a, b))  # 0.5 would become 0
        return Dim(self._op, self._op.node(op_type, *operands).outputs[0], is_natural)


def is_natural(dim: DimLike) -> bool:
    """Whether it is proved not to be negative."""
    if not isinstance(dim, Dim):
        return dim >= 0
    return dim._is_natural or bounds((dim._op.fact(dim.value).items or (-1,))[0])[0] >= 0


def extreme(op: Drafter, kind: str, a: DimLike, b: DimLike) -> DimLike:
    """The `min` or the `max`."""
    if not isinstance(a, Dim) and not isinstance(b, Dim):
        return min(a, b) if kind == "min" else max(a, b)
    natural = (all if kind == "min" else any)(map(is_natural, (a, b)))
    if op.opset >= 12:  # before that, Min and Max take only floats
        return Dim(op, op.node(kind.title(), a, b).outputs[0], natural)
    return Dim(op, op.Where(op.Less(a, b), *((a, b) if kind == "min" else (b, a))), natural)


def vector(op: Drafter, entries: tuple[DimLike | ir.Value, ...]) -> ir.Value:
    parts: list[ir.Value] = []
    operands = (entry.value if isinstance(entry, Dim) else entry for entry in entries)
    for is_drafted, group in itertools.groupby(operands, lambda each: isinstance(each, ir.Value)):
        run: list[Any] = list(group)
        parts += run if is_drafted else [op.constant(run, dtype=ir.DataType.INT64)]
    return op.Concat(*parts, axis=0) if len(parts) > 1 else parts[0] if parts else op.constant([])


def computed(op: Drafter, wanted: Size, find: FindAxis) -> DimLike:
    """A symbolic size, from the axes that `find` knows."""

    @functools.cache
    def draft(size: Size) -> DimLike:
        if isinstance(size, int):
            return size
        if found := find(size):
            return op.dim(*found)
        (atoms, count), *others = terms_of(size)
        if count == 1 and len(atoms) == 1 and not others:
            result = draft_atom(atoms[0])
        else:
            result = 0
            for atoms, count in sorted(terms_of(size), key=lambda term: term[1] < 0):
                term = functools.reduce(operator.mul, (draft(from_atom(atom)) for atom in atoms), abs(count))
                result = result + term if count > 0 else result - term
        return Dim(op, result.value, bounds(size)[0] >= 0) if isinstance(result, Dim) else result

    def draft_atom(atom: Atom) -> DimLike:
        if not atom.operands:
            raise Refusal("one of its sizes depends on the data")
        return functools.reduce(functools.partial(combine, atom.kind), map(draft, atom.operands))

    def combine(kind: str, a: DimLike, b: DimLike) -> DimLike:
        if kind == "//":
            return a // b
        if kind in ("min", "max"):
            return extreme(op, kind, a, b)
        passed_over = require({"broadcast": [1], "or": [0]}.get(kind), f"no operator computes {kind}")
        return Dim(op, op.Where(op.Equal(op.dims(a), passed_over), op.dims(b), op.dims(a)))

    return draft(wanted)
