"""Patterns of several nodes, written as the formula that they compute. `docs/guide/writing-rules.md` shows how."""

from __future__ import annotations

import functools
import inspect
from collections import namedtuple
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, eq=False)
class Term:
    """Stands for one value. A term that is used twice must be the same value both times."""

    def __add__(self, other: Operand) -> Term:
        return Call(("Add",), (self, other))

    def __radd__(self, other: Operand) -> Term:
        return Call(("Add",), (other, self))

    def __sub__(self, other: Operand) -> Term:
        return Call(("Sub",), (self, other))

    def __rsub__(self, other: Operand) -> Term:
        return Call(("Sub",), (other, self))

    def __mul__(self, other: Operand) -> Term:
        return Call(("Mul",), (self, other))

    def __rmul__(self, other: Operand) -> Term:
        return Call(("Mul",), (other, self))

    def __truediv__(self, other: Operand) -> Term:
        return Call(("Div",), (self, other))

    def __rtruediv__(self, other: Operand) -> Term:
        return Call(("Div",), (other, self))

    def __pow__(self, other: Operand) -> Term:
        return Call(("Pow",), (self, other))

    def __matmul__(self, other: Operand) -> Term:
        return Call(("MatMul",), (self, other))

    def __neg__(self) -> Term:
        return Call(("Neg",), (self,))

    def __or__(self, other: Operand) -> Term:
        return Either((self, other))

    def __and__(self, other: Operand) -> Term:
        return Both(self, other)

    def where(self, test: Callable[[Any, Any], object], reason: str) -> Term:
        """Only a value for which `test(value, op)` is true. `reason` follows the value's name in a refusal."""
        return Both(Condition(test, reason), self)


Operand = Term | float | list[int] | list[float] | None
"""A number or a list stands for a constant that holds exactly that, and `None` for an input that is left out."""


@dataclass(frozen=True, eq=False)
class Variable(Term):
    name: str


@dataclass(frozen=True, eq=False)
class Call(Term):
    operators: tuple[str, ...]
    inputs: tuple[Operand, ...]
    settings: Mapping[str, Any] = field(default_factory=dict)
    is_open: bool = False
    """The node may have inputs and attributes that the pattern does not mention."""
    output: int | None = 0


@dataclass(frozen=True, eq=False)
class Either(Term):
    choices: tuple[Operand, ...]


@dataclass(frozen=True, eq=False)
class OptionalPart(Either):
    pass


@dataclass(frozen=True, eq=False)
class Both(Term):
    first: Operand
    second: Operand


@dataclass(frozen=True, eq=False)
class Shared(Term):
    term: Term


@dataclass(frozen=True, eq=False)
class Condition(Term):
    test: Callable[[Any, Any], object]
    reason: str


class Terms:
    """The `p` that a pattern receives. `p.Sqrt(x)` is the output of such a node."""

    def __getattr__(self, op_type: str) -> Callable[..., Term]:
        if not op_type[0].isupper():
            raise AttributeError(f"p has no method {op_type}")
        return functools.partial(self.node, op_type)

    def node(self, operators: str | Iterable[str], /, *inputs: Any, output: int | None = 0, **settings: Any) -> Term:
        """An output of one of these operators, of any domain. With `output=None`, whichever output.

        Other inputs and attributes must be absent or at their defaults, unless the inputs end in `...`.
        """
        names = (operators,) if isinstance(operators, str) else tuple(sorted(operators))
        is_open = bool(inputs) and inputs[-1] is ...
        return Call(names, inputs[: len(inputs) - is_open], settings, is_open, output)

    def optional(self, node: Term) -> Term:
        """This node, or else only its first operand. The variables of a part that is missing are `None`."""
        if not isinstance(node, Call) or not node.inputs:
            raise TypeError("p.optional takes a node with an operand, such as p.Cast(x, ...) or x * scale")
        return OptionalPart((node, node.inputs[0]))

    def shared(self, term: Term) -> Term:
        """These nodes may have other consumers, or lie in an outer graph. They then stay after the rewrite."""
        return Shared(term)

    def constant(self, term: Term) -> Term:
        return term.where(lambda value, op: op.fact(value).constant is not None, "is not a constant")

    def scalar(self, term: Term) -> Term:
        """A constant of rank 0, which `op.number` reads."""
        return self.constant(term).where(lambda value, op: op.fact(value).shape == (), "is not a scalar")


class Pattern:
    def __init__(self, function: Callable[..., Term]) -> None:
        names = list(inspect.signature(function).parameters)[1:]
        self._variables = [Variable(name) for name in names]
        self._root = function(Terms(), *self._variables)
        self._match: Any = namedtuple("Match", names, rename=True)  # type: ignore[misc]
        if not isinstance(self._root, Term):
            raise TypeError(f"the pattern {function.__name__} must return its formula, not {self._root!r}")


def pattern(function: Callable[..., Term]) -> Pattern:
    """Declare a pattern: a function of `p` and of variables that returns a formula. `op.match` binds the variables."""
    return Pattern(function)
