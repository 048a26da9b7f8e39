"""The formulas that a number may be where the traced sizes are unknown."""

import itertools
import math
from collections.abc import Iterator

from surgery.rulekit import Size, product

from ..analysis.customs import digits_of, is_whole, is_written
from ..analysis.formulas import (
    FLOAT_FORMS,
    ITSELF,
    LOGARITHM,
    OF_TWO_SIDES,
    RATIO,
    RECIPROCAL,
    ROOTS,
    SCALES,
    Form,
    Formula,
)
from ..analysis.layouts import factors_of
from .site import Site, sides_of
from .suspicions import SMALLEST_TELLING

_NEAREST = 4
_LONGEST_LIKELY = 1024
_USUAL_SHARES = (0.25, 0.1, 2)
_USUAL_LENGTHS = (8, 10, 16, 32, 64, 100, 128)


def candidates(site: Site, suspects: list[Size]) -> list[Formula]:
    """Those that some whole size would make equal to the number, the simplest first."""
    parts = (part for size in suspects for part in factors_of(size))
    found = dict.fromkeys([*suspects, *parts, *site.lengths[::-1], *(site.near.sizes if suspects else ())])
    sizes = [size for size in site.plausible(found, suspects) if not site.dims.is_traced(size)]
    forms = [form for form in FLOAT_FORMS if _length_for(form, site)]
    sign = math.copysign(1, site.number)
    simplest = [Formula(size + more, form, sign) for form in forms[:1] for more in (0, -1) for size in sizes[:_NEAREST]]
    others = [Formula(size + more, form, sign) for more in (0, -1) for form in forms[1:] for size in sizes[:2]]
    return [*simplest, *others[: 3 * _NEAREST], *(_further(site, sizes) if suspects and sizes else ())]


def _length_for(form: Form, site: Site) -> int | None:
    return form.size_for(abs(site.number), site.tolerance) if site.is_float or form is ITSELF else None


def _further(site: Site, sizes: list[Size]) -> Iterator[Formula]:
    sign, form = math.copysign(1, site.number), RECIPROCAL if abs(site.number) < 1 else ITSELF
    whole = form.compute(abs(site.number))
    if is_whole(whole):  # a count of elements, or of pairs
        widths = [width for width in sorted(site.near.fixed_sizes, reverse=True) if width > 1]
        areas = [size for size in sizes if len(factors_of(size)) > 1]
        wholes = dict.fromkeys([*sizes[:1], *areas[:2], product(sides_of(site.dims))])
        counts = [*areas[:2], *(size * width for width in widths if not round(whole) % width for size in wholes)]
        yield from (Formula(count, form, sign) for count in (*counts[: 3 * _NEAREST], sizes[0] + 1))
        yield from (Formula(sizes[0] // parts, form, sign) for parts in (2, 3, 4))
    if not site.is_float:
        return
    yield from (Formula(sizes[0], ITSELF, sign * share) for share in _USUAL_SHARES if is_whole(site.number / share))
    if len(sides := sides_of(site.dims)) == 2:
        fitting = (each for each in OF_TWO_SIDES if (each.compute(2, 3) < 1) == (abs(site.number) < 1))
        yield from (Formula(sides[0], each, sign, sides[1]) for each in fitting)
    if not is_whole(site.amount):
        yield from (Formula(a, RATIO, sign, b) for a, b in itertools.permutations(sizes[:2], 2))
    for each, length in itertools.product((RECIPROCAL, ITSELF), _USUAL_LENGTHS):
        if digits_of(factor := site.number / each.compute(length)) <= 2 and abs(factor) != 1:
            yield Formula(sizes[0], each, factor)


def likeliest(site: Site, suspects: list[Size], found: list[Formula]) -> Formula | None:
    """The candidate that is likelier than the number itself, where the graph holds a clue to one."""
    near = site.near
    found = [each for each in found if each.other is None and abs(each.factor) == 1]
    found = [each for each in found if (_length_for(each.form, site) or math.inf) <= _LONGEST_LIKELY]
    suspected = [each for each in found if each.size in suspects]
    if site.is_odd and not is_whole(site.amount):  # few such numbers are the root or the logarithm of a whole one
        rare = (each for each in suspected if each.form in (*SCALES, LOGARITHM))
        return next(rare, None) if len(site.lengths) == 1 or near.summed else None
    if (site.operator == "Sub" and not site.operand and near.totals) or (site.operator == "Where" and near.counted):
        return next(iter(suspected), None)  # what is left of the axis, or the position past its end
    if site.operator == "Trilu" or (near.searched and not near.totals and (site.shrinks or site.operator == "Mod")):
        return next(iter(suspected), None)
    if near.indexed and near.counted and site.operator in ("Clip", "Min", "Mod", "Mul") and suspects:
        wanted = suspects[0] - (site.operator in ("Clip", "Min"))
        return next((each for each in found if each.size == wanted), None)
    if site.scales and not site.shrinks and near.normalised:
        return next(iter(suspected), None)
    is_weight = site.operator == "Mul" and digits_of(site.number) == 1 and is_written(site.number)
    if site.shrinks and near.totals and site.amount >= SMALLEST_TELLING and not is_weight:
        is_norm = "ReduceL2" in near.factors
        if is_norm or {each.op_type for each in site.node.predecessors()} & {
            "ReduceL1",
            "ReduceSum",
            "ReduceSumSquare",
        }:
            return next((each for each in suspected if each.form in ROOTS or not is_norm), None)
    return None
