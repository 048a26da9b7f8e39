"""Patterns of several nodes, written as the formula that they compute. `docs/guide/writing-rules.md` shows how."""

from __future__ import annotations

import functools
import inspect
import itertools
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

    def __rpow__(self, other: Operand) -> Term:
        return Call(("Pow",), (other, self))

    def __matmul__(self, other: Operand) -> Term:
        return Call(("MatMul",), (self, other))

    def __neg__(self) -> Term:
        return Call(("Neg",), (self,))

    def __or__(self, other: Operand) -> Term:
        return Either((self, other))

    def __ror__(self, other: Operand) -> Term:
        return Either((other, self))

    def __and__(self, other: Operand) -> Term:
        return Both(self, other)

    def __bool__(self) -> bool:
        raise TypeError("a term has no truth value; join terms with | and &, or add a condition with .where")

    def where(self, test: Callable[[Any, Any], object], reason: str) -> Term:
        """Only a value for which `test(value, op)` is true. `reason` follows the value's name in a refusal."""
        return Both(self, Condition(test, reason))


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

    def __post_init__(self) -> None:
        for operand in self.inputs:
            if not isinstance(operand, Term | int | float | list | None):
                raise TypeError(f"an operand of {self.operators[0]} must be a term, a number or a list: {operand!r}")
        for name, setting in self.settings.items():
            if not _is_setting(setting):
                raise TypeError(f"{name} of {self.operators[0]} must be a plain value, a variable or a choice of those")


@dataclass(frozen=True, eq=False)
class Output(Term):
    call: Call
    index: int
    count: int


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


def _is_setting(setting: object) -> bool:
    if type(setting) is Either:
        return all(map(_is_setting, setting.choices))
    return isinstance(setting, Variable) or not isinstance(setting, Term)


class Terms:
    """The `p` that a pattern receives. `p.Sqrt(x)` is the output of such a node."""

    def __getattr__(self, op_type: str) -> Callable[..., Term]:
        if not op_type[0].isupper():
            raise AttributeError(f"p has no method {op_type}")
        return functools.partial(self.node, op_type)

    def node(self, operators: str | Iterable[str], /, *inputs: Any, output: int | None = 0, **settings: Any) -> Term:
        """An output of one of these operators, of any domain. With `output=None`, whichever output.

        A setting is an attribute or a constant input, whichever this opset has. A variable there gets its value.
        Other inputs must be absent, and other attributes at their defaults, unless the inputs end in `...`.
        """
        names = (operators,) if isinstance(operators, str) else tuple(sorted(operators))
        is_open = bool(inputs) and inputs[-1] is ...
        return Call(names, inputs[: len(inputs) - is_open], settings, is_open, output)

    def outputs(self, node: Term, count: int) -> list[Term]:
        """The outputs of one node that has exactly so many, as in `low, high = p.outputs(p.Split(x, axis=-1), 2)`."""
        if not isinstance(node, Call) or node.output != 0:
            raise TypeError("p.outputs takes a node, such as p.Split(x, ...)")
        return [Output(node, index, count) for index in range(count)]

    def either(self, *choices: Any) -> Term:
        """Like `|`, and also for choices that are no terms, as in `steps=p.either([1], None)`."""
        return Either(choices)

    def product(self, first: Operand, *others: Operand) -> Term:
        """These factors, multiplied in any order. The orders differ in their rounding."""

        def of(factors: list[Operand]) -> Operand:
            return factors[0] if len(factors) == 1 else self.product(*factors)

        groupings = []
        for sides in itertools.product((True, False), repeat=len(others)):
            if right := [factor for factor, is_left in zip(others, sides, strict=True) if not is_left]:
                groupings.append(Call(("Mul",), (of([first, *itertools.compress(others, sides)]), of(right))))
        return Either(tuple(groupings) or (first,))

    def optional(self, node: Term) -> Term:
        """This node, or else only its first operand. The variables of a part that is missing are `None`.

        Where a pattern ends in optional nodes, it matches only at the last of them that is there.
        """
        if not isinstance(node, Call) or not node.inputs or not isinstance(node.inputs[0], Term):
            raise TypeError("p.optional takes a node whose first operand is a term: p.Cast(x, ...) or x * scale")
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
        self._tuple: Any = namedtuple("Match", names, rename=True)  # type: ignore[misc]
        if not isinstance(self._root, Term):
            raise TypeError(f"the pattern {function.__name__} must return its formula, not {self._root!r}")

    def _match(self, bound: Mapping[Term, Any]) -> Any:
        return self._tuple(*map(bound.get, self._variables))


def pattern(function: Callable[..., Term]) -> Pattern:
    """Declare a pattern: a function of `p` and of variables that returns a formula. `op.match` binds the variables."""
    return Pattern(function)
