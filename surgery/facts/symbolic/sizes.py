"""Sizes: polynomials with integer coefficients over atoms, in one canonical form."""

from __future__ import annotations

import itertools
import math
import re
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import Literal
from weakref import WeakValueDictionary

Bounds = tuple[float, float]
Kind = Literal["axis", "symbol", "//", "min", "max", "broadcast", "or"]

MAX_WEIGHT = 64
"""A heavier size is not worth carrying along the graph, and becomes a symbol."""
_MAX_TERMS = 1024


@dataclass(frozen=True, eq=False)
class Atom:
    """A factor that polynomial arithmetic cannot look into. Equal atoms are one object."""

    kind: Kind
    text: str
    low: float
    high: float
    operands: tuple[Size, ...] = ()
    weight: int = 1
    depth: float = -1
    """The deepest nesting of graphs in which one of its opaque symbols was made; -1 if it has none."""
    source: tuple[str, int] | None = None
    """The input's name and the axis."""
    usual: Size | None = None
    """What an opaque symbol is except at the smallest inputs. It is no fact."""

    @cached_property
    def _sort_key(self) -> str:
        return _padded(self.text)


Monomial = tuple[Atom, ...]
Term = tuple[Monomial, int]

_atoms: WeakValueDictionary[object, Atom] = WeakValueDictionary()
_interning = threading.Lock()
_atom_key = attrgetter("_sort_key")


class Expr:
    """A size that is not a constant. `==` means provably equal, so `!=` does not mean different."""

    __slots__ = ("_hash", "depth", "high", "low", "terms", "weight")

    def __init__(self, terms: tuple[Term, ...]) -> None:
        self.terms = terms
        self._hash = hash(terms)
        self.low: float = 0
        self.high: float = 0
        self.depth: float = -1
        self.weight = 0
        for monomial, coefficient in terms:
            span: Bounds = (coefficient, coefficient)
            for atom in monomial:
                span = _multiply_bounds(span, (atom.low, atom.high))
                self.weight += atom.weight
                self.depth = max(self.depth, atom.depth)
            self.low += span[0]
            self.high += span[1]

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.terms == other.terms

    def __add__(self, other: Size) -> Size:
        return self if other == 0 else _add(self, other)

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: int) -> Size:
        return -self + other

    def __neg__(self) -> Expr:
        return Expr(tuple((monomial, -coefficient) for monomial, coefficient in self.terms))

    def __mul__(self, other: Size) -> Size:
        return self if other == 1 else _multiply(self, other)

    def __floordiv__(self, other: Size) -> Size:
        return _divide_by_size(self, other) if isinstance(other, Expr) else _divide_by_number(self, int(other))

    def __rfloordiv__(self, other: int) -> Size:
        return _divide_by_size(other, self)

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        alone = len(self.terms) == 1 and self.terms[0][1] == 1 and len(self.terms[0][0]) == 1
        if alone:
            return self.terms[0][0][0].text
        terms = sorted(self.terms, key=lambda term: (not term[0], term[1] < 0))
        return "".join(map(_term_text, terms)).removeprefix("+")


Size = int | Expr


def axis(name: str, index: int) -> Expr:
    """The size of one dynamic axis of an input of the main graph."""
    source = (name, index)
    return from_atom(_interned(source, Atom("axis", f"{name}[{index}]", 0, math.inf, source=source)))


def symbol(serial: int, low: float = 0, high: float = math.inf, depth: int = 0, usual: Size | None = None) -> Expr:
    """A new opaque number, equal only to itself. `serial` names it, and places it in the canonical order."""
    return from_atom(Atom("symbol", f"?{serial}", low, high, depth=depth, usual=usual))


def sort_key(size: Size) -> str:
    """Orders sizes by their text, and symbols by their number: ?9 comes before ?10."""
    return _padded(str(size))


def _padded(text: str) -> str:
    return re.sub(r"(?<=\?)\d+", lambda serial: serial[0].zfill(12), text) if "?" in text else text


def compound(kind: Kind, operands: tuple[Size, ...], low: float, high: float) -> Size:
    """The atom that applies `kind` to operands that are already simplified and in order."""
    if low == high:
        return int(low)
    atom = _atoms.get((kind, operands))
    if atom is None:
        text = "//".join(map(_operand_text, operands)) if kind == "//" else f"{kind}({', '.join(map(str, operands))})"
        depth = max(map(depth_of, operands))
        atom = _interned((kind, operands), Atom(kind, text, low, high, operands, 1 + sum(map(weight, operands)), depth))
    return from_atom(atom)


def _interned(key: object, atom: Atom) -> Atom:
    with _interning:  # a weak dictionary's setdefault is not atomic
        return _atoms.setdefault(key, atom)


def from_atom(atom: Atom) -> Expr:
    return Expr((((atom,), 1),))


def from_terms(terms: Iterable[Term]) -> Size:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    kept = [term for term in sums.items() if term[1]]
    if len(kept) > 1:
        kept.sort(key=lambda term: (-len(term[0]), [*map(_atom_key, term[0])]))
    elif not kept or not kept[0][0]:
        return sums.get((), 0)
    return Expr(tuple(kept))


def terms_of(size: Size) -> tuple[Term, ...]:
    """The terms by falling degree, so the constant comes last."""
    return size.terms if isinstance(size, Expr) else (((), int(size)),)


def as_atom(size: Size) -> Atom | None:
    (monomial, coefficient), *rest = terms_of(size)
    return monomial[0] if coefficient == 1 and len(monomial) == 1 and not rest else None


def atoms_in(size: Size) -> Iterator[Atom]:
    """Every atom, nested ones too."""
    for monomial, _ in terms_of(size):
        for atom in monomial:
            yield atom
            for operand in atom.operands:
                yield from atoms_in(operand)


def axes_in(size: Size) -> set[tuple[str, int]]:
    """The inputs' axes on which a size depends, each as a name and an index."""
    return {atom.source for atom in atoms_in(size) if atom.source}


def bounds(size: Size) -> Bounds:
    """Limits that the size never passes. They may be infinite, and need not be tight."""
    return (size.low, size.high) if isinstance(size, Expr) else (size, size)


def weight(size: Size) -> int:
    return size.weight if isinstance(size, Expr) else 0


def depth_of(size: Size) -> float:
    return size.depth if isinstance(size, Expr) else -1


def is_derived(size: Size) -> bool:
    """Whether the size is a number, or an expression of input axes only."""
    return depth_of(size) < 0


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    """The polynomial that gives `dividend` when multiplied by `divisor`, if long division finds one."""
    lead, lead_coefficient = terms_of(divisor)[0]
    quotient: Size = 0
    for _ in range(MAX_WEIGHT):
        if dividend == 0:
            return quotient
        monomial, coefficient = terms_of(dividend)[0]
        rest = _without(monomial, lead)
        if len(rest) != len(monomial) - len(lead) or coefficient % lead_coefficient:
            break
        step = from_terms([(rest, coefficient // lead_coefficient)])
        quotient, dividend = quotient + step, dividend - step * divisor
    return None


# A model repeats the same few computations in each layer, hence the caches.
@lru_cache(maxsize=4096)
def _add(a: Expr, b: Size) -> Size:
    return from_terms(a.terms + terms_of(b))


@lru_cache(maxsize=4096)
def _multiply(a: Expr, b: Size) -> Size:
    if len(a.terms) * len(terms_of(b)) > _MAX_TERMS:
        return from_atom(Atom("symbol", "?", -math.inf, math.inf, (), MAX_WEIGHT + 1, math.inf))
    pairs = itertools.product(a.terms, terms_of(b))
    return from_terms((tuple(sorted(x + y, key=_atom_key)), m * n) for (x, m), (y, n) in pairs)


@lru_cache(maxsize=4096)
def _divide_by_number(dividend: Expr, divisor: int) -> Size:
    if divisor < 0:
        return -dividend // -divisor
    whole = from_terms((m, c // divisor) for m, c in dividend.terms if not m or c % divisor == 0)
    rest = dividend - whole * divisor
    if not isinstance(rest, Expr):
        return whole
    if rest.terms[0][1] < 0:  # Gives rounding up one spelling.
        return whole - (divisor - 1 - rest) // divisor
    common = math.gcd(divisor, *(c for m, c in rest.terms if m))
    if common > 1:
        return whole + from_terms((m, c // common) for m, c in rest.terms) // (divisor // common)
    for monomial, coefficient in rest.terms:
        if coefficient == 1 and len(monomial) == 1 and monomial[0].kind == "//":
            inner, inner_divisor = monomial[0].operands
            if isinstance(inner_divisor, int):  # (a//m + b)//n is (a + m*b)//(m*n).
                return whole + (inner + (rest - from_atom(monomial[0])) * inner_divisor) // (inner_divisor * divisor)
    low, high = (limit if abs(limit) == math.inf else limit // divisor for limit in bounds(rest))
    return whole + compound("//", (rest, divisor), low, high)


@lru_cache(maxsize=4096)
def _divide_by_size(dividend: Size, divisor: Expr) -> Size:
    """Factors cancel freely: a run that divides by zero does not succeed."""
    quotient = exact_quotient(dividend, divisor)
    if quotient is not None:
        return quotient
    terms = terms_of(dividend) + divisor.terms
    number = math.gcd(*(coefficient for _, coefficient in terms))
    shared = terms[0][0]
    for monomial, _ in terms:
        shared = _without(shared, _without(shared, monomial))
    if shared or number > 1:
        a, b = (from_terms((_without(m, shared), c // number) for m, c in terms_of(s)) for s in (dividend, divisor))
        return a // b
    low, high = bounds(dividend)
    if low >= 0 and divisor.low >= 0:
        return compound("//", (dividend, divisor), 0, high)
    return compound("//", (dividend, divisor), min(low, -high), max(high, -low))


def _without(monomial: Monomial, factors: Monomial) -> Monomial:
    rest = list(monomial)
    for factor in factors:
        if factor in rest:
            rest.remove(factor)
    return tuple(rest)


def _multiply_bounds(a: Bounds, b: Bounds) -> Bounds:
    if a[0] >= 0 and b[0] >= 0 and a[1] and b[1]:
        return a[0] * b[0], a[1] * b[1]
    corners = [x * y if x and y else 0 for x in a for y in b]  # Zero times infinity is zero here.
    return min(corners), max(corners)


def _term_text(term: Term) -> str:
    monomial, coefficient = term
    bare = coefficient == 1 and len(monomial) == 1
    factors = [f"({atom.text})" if atom.kind == "//" and not bare else atom.text for atom in monomial]
    if abs(coefficient) != 1 or not factors:
        factors.insert(0, str(abs(coefficient)))
    return ("-" if coefficient < 0 else "+") + "*".join(factors)


def _operand_text(size: Size) -> str:
    atom = as_atom(size)
    return str(size) if isinstance(size, int) or (atom and atom.kind != "//") else f"({size})"
