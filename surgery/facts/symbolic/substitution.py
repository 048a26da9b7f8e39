"""Putting numbers into sizes: to evaluate them, and to reason about the values 0 and 1."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, reduce
from operator import floordiv

from .order import first_nonzero, maximum, minimum
from .sizes import Atom, Expr, Size, as_atom, atoms_in, bounds, compound, from_atom, product, sort_key, terms_of, weight


def evaluate(size: Size, input_shapes: Mapping[str, Sequence[int]]) -> int | None:
    """The size for these inputs. None if it holds an opaque symbol, or no run can have these shapes."""
    sources = {atom: atom.source for atom in atoms_in(size) if not atom.operands}
    known = {}
    for atom, source in sources.items():
        if source is None or source[1] >= len(input_shapes.get(source[0], ())):
            return None
        known[atom] = int(input_shapes[source[0]][source[1]])
    result = substitute(size, known)
    return result if isinstance(result, int) else None


def substitute(size: Size, known: Mapping[Atom, Size]) -> Size | None:
    """The size with some atoms replaced. None if that divides by zero or breaks a broadcast."""
    try:
        return _substitute(size, known)
    except (ZeroDivisionError, ValueError):
        return None


def broadcast(a: Size, b: Size) -> Size:
    """The size of an axis along which two tensors were broadcast: the one that is not 1."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int) and isinstance(b, int):
        raise ValueError(f"sizes {a} and {b} do not broadcast")
    return _broadcast_symbolic(a, b)


def is_zero_whenever(size: Size, cause: Size) -> bool:
    """Whether `cause == 0` is proved to make `size` zero."""
    (monomial, _), *others = terms_of(cause)
    if others or not monomial:
        return size in (0, cause)
    return all(atom.low > 0 or _is_zero_with_atom(size, atom) for atom in monomial)


def is_one_whenever(size: Size, cause: Size) -> bool:
    """Whether `cause == 1` is proved to make `size` one."""
    low, high = bounds(cause)
    return size == cause or not low <= 1 <= high or substitute(size, _implied_by_ones(_ones_with(cause))) == 1


def _ones_with(size: Size) -> list[Size]:
    """The size, and those inside it that are 1 if it is."""
    atom = as_atom(size)
    inside = [each for each in atom.operands if bounds(each)[0] <= 1] if atom else []
    is_passed_on = atom and (atom.kind == "broadcast" or (atom.kind == "min" and len(inside) == 1))
    return [size, *(one for each in inside if is_passed_on for one in _ones_with(each))]


def _is_zero_with_atom(size: Size, atom: Atom) -> bool:
    if substitute(size, {atom: 0}) == 0:
        return True
    # These atoms take the value of one of their operands.
    return atom.kind in ("broadcast", "min", "max") and all(
        bounds(operand)[0] > 0 or is_zero_whenever(size, operand) for operand in atom.operands
    )


@lru_cache(maxsize=4096)
def _broadcast_symbolic(a: Size, b: Size) -> Size:
    operands = sorted({*_broadcast_operands(a), *_broadcast_operands(b)}, key=lambda s: (weight(s), sort_key(s)))
    for operand in operands:
        low, high = bounds(operand)
        if low > 1 or high < 1:
            return operand
    # An operand matters only where all others are 1. Dropping those that are then 1 too is what keeps
    # a size from growing with each layer of a transformer.
    for operand in operands[::-1]:
        others = [other for other in operands if other != operand]
        if others and substitute(operand, _implied_by_ones(others)) == 1:
            operands = others
    if len(operands) == 1:
        return operands[0]
    lows, highs = zip(*map(bounds, operands), strict=True)
    return compound("broadcast", tuple(operands), max(min(lows), 0), max(highs))


def _broadcast_operands(size: Size) -> tuple[Size, ...]:
    atom = as_atom(size)
    return atom.operands if atom and atom.kind == "broadcast" else (size,)


def _implied_by_ones(sizes: Sequence[Size]) -> dict[Atom, int]:
    """Atoms that are 1 if all these sizes are."""
    ones: dict[Atom, int] = {}
    for size in sizes:
        for spelling in (size, substitute(size, ones)):
            if isinstance(spelling, Expr) and len(spelling.terms) == 1:
                monomial, coefficient = spelling.terms[0]
                if coefficient == 1 and (len(monomial) == 1 or all(atom.low >= 0 for atom in monomial)):
                    ones.update(dict.fromkeys(monomial, 1))
    return ones


def _substitute(size: Size, known: Mapping[Atom, Size]) -> Size:
    total: Size = 0
    for monomial, coefficient in terms_of(size):
        total = total + product(_substitute_atom(atom, known) for atom in monomial) * coefficient
    return total


def _substitute_atom(atom: Atom, known: Mapping[Atom, Size]) -> Size:
    if atom in known:
        return known[atom]
    operands = tuple(_substitute(operand, known) for operand in atom.operands)
    if operands == atom.operands:
        return from_atom(atom)
    result = reduce(_BUILDERS[atom.kind], operands)
    rebuilt = as_atom(result)
    return known.get(rebuilt, result) if rebuilt else result


_BUILDERS: dict[str, Callable[[Size, Size], Size]] = {
    "//": floordiv,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
    "or": first_nonzero,
}
