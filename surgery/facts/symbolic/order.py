"""Comparing sizes, and the functions of sizes that depend on their order."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Literal

from .sizes import Expr, Size, as_atom, bounds, compound, from_atom, from_terms, sort_key, terms_of

_PROOF_DEPTH = 3


def at_most(a: Size, b: Size) -> bool:
    """Whether `a <= b` is proved."""
    return bounds(a)[1] <= bounds(b)[0] or _is_natural(b - a, _PROOF_DEPTH)


def minimum(*sizes: Size) -> Size:
    return _extreme("min", sizes, at_most)


def maximum(*sizes: Size) -> Size:
    return _extreme("max", sizes, lambda a, b: at_most(b, a))


def first_nonzero(size: Size, fallback: Size) -> Size:
    """Python's `size or fallback`."""
    if size == 0:
        return fallback
    (low, high), (other_low, other_high) = bounds(size), bounds(fallback)
    if low > 0 or high < 0 or fallback in (0, size):
        return size
    return compound("or", (size, fallback), min(low or 1, other_low), max(high, other_high))


def ceil_divide(dividend: Size, divisor: int) -> Size:
    return -(-dividend // divisor)


def truncate_divide(dividend: Size, divisor: Size) -> Size | None:
    """ONNX's integer Div, which rounds toward zero. None if the divisor's sign is open."""
    if divisor == 0:
        return None
    if not at_most(0, divisor):
        return truncate_divide(-dividend, -divisor) if at_most(divisor, 0) else None
    floor = dividend // divisor
    if at_most(0, dividend) or floor * divisor == dividend:
        return floor
    return maximum(dividend, 0) // divisor - maximum(-dividend, 0) // divisor


@lru_cache(maxsize=4096)
def _is_natural(size: Size, depth: int) -> bool:
    """Whether `size >= 0`, by replacing one atom at a time with what its operands say about it."""
    low, high = bounds(size)
    if low >= 0 or high < 0 or not depth:
        return low >= 0
    for monomial, factor in terms_of(size):
        if len(monomial) != 1 or not monomial[0].operands:
            continue
        atom = monomial[0]
        rest = size - from_atom(atom) * factor
        if atom.kind in ("min", "max"):
            enough = any if (atom.kind == "max") == (factor > 0) else all
            if enough(_is_natural(rest + operand * factor, depth - 1) for operand in atom.operands):
                return True
        elif atom.kind == "//" and isinstance(divisor := atom.operands[1], int):
            # n*(a//n) lies between a-n+1 and a, and size >= 0 as soon as n*size > -n.
            worst = atom.operands[0] - (divisor - 1 if factor > 0 else 0)
            if _is_natural(rest * divisor + worst * factor + (divisor - 1), depth - 1):
                return True
    return False


def _extreme(kind: Literal["min", "max"], sizes: Iterable[Size], beats: Callable[[Size, Size], bool]) -> Size:
    kept: list[Size] = []
    for size in sorted({operand for given in sizes for operand in _flatten(kind, given)}, key=sort_key):
        if not any(beats(other, size) for other in kept):
            kept = [*(other for other in kept if not beats(size, other)), size]
    if len(kept) == 1:
        return kept[0]
    pick = min if kind == "min" else max
    lows, highs = zip(*map(bounds, kept), strict=True)
    return compound(kind, tuple(kept), pick(lows), pick(highs))


def _flatten(kind: str, size: Size) -> list[Size]:
    """The candidates within a size: max(a, b) + 1 gives a + 1 and b + 1."""
    if isinstance(size, Expr):
        offset = from_terms(term for term in size.terms if not term[0])
        atom = as_atom(size - offset)
        if atom and atom.kind == kind:
            return [operand + offset for operand in atom.operands]
    return [size]
