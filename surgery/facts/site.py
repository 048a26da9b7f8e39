"""One node with the facts of its inputs: all that the tables of operators get to see."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import onnx_ir as ir

from .fact import UNKNOWN, Fact, Shape
from .schemas import Revision
from .symbolic.sizes import Expr, Size, symbol

T = TypeVar("T")
Symbols = dict[Hashable, Expr]

_MAX_READ = 4096


class UnprovedError(Exception):
    """Something that an operator's entry needs is unknown."""


NO_PROOF = (UnprovedError, ArithmeticError, AttributeError, LookupError, OSError, TypeError, ValueError)
"""Entries are written for well-formed nodes. What a malformed one makes them raise means "unknown" too."""


@dataclass(slots=True)
class Site:
    node: ir.Node
    inputs: Sequence[Fact]
    opset: int
    revision: Revision | None
    attributes: Mapping[str, ir.Attr]
    depth: int
    symbols: Symbols
    """The node's symbols from earlier inferences, so that inferring it again gives equal facts."""
    serials: Iterator[int]
    _drawn: int = field(default=0, init=False)

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.node.inputs[index] is not None

    def fact(self, index: int) -> Fact:
        return self.inputs[index] if index < len(self.inputs) else UNKNOWN

    def shape(self, index: int = 0) -> Shape:
        return need(self.fact(index).shape)

    def attribute(self, name: str, default: Any = None) -> Any:
        given = self.attributes.get(name)
        if given is not None:
            return need(given.value)
        return self.revision._defaults.get(name, default) if self.revision else default

    def axis(self, rank: int, default: int = 0) -> int:
        return position(self.attribute("axis", default), rank)

    def is_given(self, index: int, name: str) -> bool:
        return self.has(index) or name in self.attributes

    def items(self, index: int, name: str = "") -> tuple[Size, ...]:
        """The contents of an integer input, or of the attribute `name` that held them in older opsets."""
        if not self.has(index):
            value = need(self.attribute(name))
            return (value,) if isinstance(value, int) else tuple(value)
        items = self.inputs[index].items
        return items if items is not None else tuple(map(_whole, self.stored(index)))

    def numbers(self, index: int, name: str = "") -> tuple[int, ...]:
        return numbers(self.items(index, name))

    def stored(self, index: int) -> list[Any]:
        """The contents of a small constant input of any type."""
        tensor = need(self.fact(index).constant)
        require(tensor.size <= _MAX_READ)
        return list(tensor.numpy().ravel().tolist())

    def sizes(self, index: int, name: str = "") -> Shape:
        """The contents of an input that lists sizes, with symbols if only their number is known."""
        if not self.has(index) or self.inputs[index].items is not None:
            return self.items(index, name)
        (count,) = numbers(self.shape(index))
        require(count <= _MAX_READ)
        if self.inputs[index].constant is not None:
            return self.items(index)
        return tuple(self.new_symbol(-(2**63), 2**63 - 1) for _ in range(count))

    def new_symbol(self, low: float = 0, high: float = math.inf) -> Expr:
        self._drawn += 1
        return self.named_symbol(self._drawn, self.depth, low, high)

    def named_symbol(self, name: Hashable, depth: int, low: float = 0, high: float = math.inf) -> Expr:
        key = (name, depth, low, high)
        if key not in self.symbols:
            self.symbols[key] = symbol(next(self.serials), low, high, depth)
        return self.symbols[key]

    def usually(self, size: Size) -> Expr:
        """A symbol for what is `size` unless the input is too small for it."""
        self._drawn += 1
        key = (self._drawn, size)
        if key not in self.symbols:
            self.symbols[key] = symbol(next(self.serials), depth=self.depth, usual=size)
        return self.symbols[key]

    def unknown_shape(self, rank: int) -> Shape:
        return tuple(self.new_symbol() for _ in range(rank))

    def size_or_symbol(self, compute: Callable[..., Size], *arguments: Any) -> Size:
        size = attempt(compute, *arguments)
        return self.new_symbol() if size is None else size


def attempt(compute: Callable[..., T], *arguments: Any) -> T | None:
    try:
        return compute(*arguments)
    except NO_PROOF:
        return None


def need(value: T | None) -> T:
    if value is None:
        raise UnprovedError
    return value


def require(condition: bool) -> None:
    if not condition:
        raise UnprovedError


def number(size: Size) -> int:
    if not isinstance(size, int):
        raise UnprovedError
    return size


def numbers(sizes: Iterable[Size]) -> tuple[int, ...]:
    return tuple(map(number, sizes))


def position(axis: int, rank: int) -> int:
    require(-rank <= axis < rank)
    return axis % rank


def positions(axes: Iterable[int], rank: int) -> list[int]:
    found = [position(axis, rank) for axis in axes]
    require(len(set(found)) == len(found))
    return found


def replaced(shape: Shape, axis: int, *sizes: Size) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _whole(value: float) -> int:
    require(value == int(value))
    return int(value)
