"""The formulas that give a number at the traced sizes, and what each such match is worth."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

from surgery.rulekit import Size, terms_of

from ..analysis.customs import digits_of, is_power_of, is_unit, is_whole
from ..analysis.formulas import (
    CORRECTIONS,
    EXTREMES,
    FLOAT_FORMS,
    ITSELF,
    LOGARITHM,
    OF_TWO_SIDES,
    RATIO,
    RECIPROCAL,
    SCALES,
    Formula,
)
from ..analysis.layouts import factors_of
from .site import Site, sides_of
from .suspicions import SMALLEST_TELLING

_NEAREST = 4
_SMALLEST_RARE = 8
_PARTS: tuple[Callable[[Any], Any], ...] = (
    lambda n: n + 1,
    lambda n: n // 2,
    lambda n: 2 * n,
    lambda n: n * (n + 1) // 2,
    lambda n: n * n,
    lambda n: n * (n - 1),
    lambda n: n * (n - 1) // 2,
    lambda n: n * (n * n - 1) // 12,  # the sum of the squares of centred positions
    lambda n: 2 * n - 1,
    lambda n: n - 2,
)


def exact_matches(site: Site) -> list[Formula]:
    """The simplest first."""
    signed = (each._replace(factor=math.copysign(1, site.number)) for each in _formulas(site))
    return [each for each in signed if math.isclose(each.at({}, site.dims), site.number, rel_tol=site.tolerance)]


def _traced(site: Site) -> list[Size]:
    return [size for size in site.near.sizes if site.dims.is_traced(size) and site.dims.number(size) > 1]


def _formulas(site: Site) -> Iterator[Formula]:
    sizes = _traced(site)
    for form in FLOAT_FORMS if site.is_float else [ITSELF]:
        yield from (Formula(size - less, form) for less in (0, 1) for size in sizes)
    yield from (Formula(part(size)) for part in _PARTS for size in sizes)
    lengths = [size for size in site.lengths if size in sizes]
    for a, b in itertools.permutations(dict.fromkeys([*lengths, *sizes[:_NEAREST]]), 2):
        yield from [Formula(a, RATIO, other=b)] * site.is_float
        yield from (Formula(each) for each in (a - b, a + b, a - b + 1) if a in lengths and b in lengths)
    yield from _of_two_sides(site)


def _of_two_sides(site: Site) -> Iterator[Formula]:
    sides = sides_of(site.dims)
    if len(sides) == 2 and all(map(site.dims.is_traced, sides)):
        yield from (Formula(sides[0], form, other=sides[1]) for form in (OF_TWO_SIDES if site.is_float else EXTREMES))


def fitted_matches(site: Site, suspects: list[Size]) -> list[Formula]:
    """Any number is some multiple of a size, or some way off it. The roundest multiples come first."""
    bare = [size for size in site.plausible(_traced(site), suspects) if math.gcd(*dict(terms_of(size)).values()) == 1]
    areas = [size for size in bare if len(factors_of(size)) > 1]
    sizes = list(dict.fromkeys([*bare[:_NEAREST], *(size for size in bare if size in site.lengths), *areas[:2]]))
    forms = [*SCALES, LOGARITHM] if site.is_float else [ITSELF]
    plain = [*(Formula(size, form) for form in forms for size in sizes), *_of_two_sides(site)]
    multiples = [each._replace(factor=site.number / each.at({}, site.dims)) for each in plain]
    if not site.is_float:
        multiples = [each for each in multiples if is_whole(each.factor)]
    multiples.sort(key=lambda each: _roughness(each.factor))
    offsets = (size - site.dims.number(size) + round(site.number) for size in sizes[:2] if is_whole(site.number))
    parts = [size // count for size in sizes[:2] for count in (3, 4) if site.dims.number(size // count) == site.number]
    return [*multiples[:_NEAREST], *map(Formula, parts), *map(Formula, offsets), *multiples[_NEAREST:]]


def _roughness(factor: float) -> int:
    return min(digits_of(factor), digits_of(1 / factor))


def is_resizing(formula: Formula, site: Site) -> bool:
    """Whether a fitted match is the gain `640 / width`, or its inverse, and the number is not a simpler one."""
    target = abs(formula.factor if formula.form is RECIPROCAL else 1 / formula.factor)
    is_side = formula.form in (ITSELF, RECIPROCAL) and formula.size in site.lengths
    is_plain = digits_of(site.number) == 1 or is_whole(4 * site.amount) or is_unit(site.number)
    return site.scales and is_side and not is_plain and is_whole(target / 32) and target <= 1280


def is_summed(formula: Formula, site: Site) -> bool:
    """Whether it is the number of terms of the sum that it scales, or one less."""
    return site.scales and any(formula.size - count in (0, -1) for count in site.near.summed)


def is_telling(formula: Formula, site: Site) -> bool:
    """Whether the match is rare enough to mention where nothing else is suspicious."""
    dims, number = site.dims, abs(site.number)
    if is_summed(formula, site):
        return True
    if formula.form in CORRECTIONS or dims.number(formula.size) < SMALLEST_TELLING or site.operator == "Pow":
        return False
    if site.amount == 2 or site.is_learned:
        return False
    is_length = formula.size in dims.dynamic() or (formula.size + 1 in site.lengths and site.amount > SMALLEST_TELLING)
    is_plain = (is_length and formula.form in SCALES) or (formula.form is RATIO and {*formula.sizes} <= {*site.lengths})
    is_hard_swish = number == 3 or math.isclose(site.amount, 6, rel_tol=1e-3)
    is_rare = number >= _SMALLEST_RARE or site.is_odd
    return (is_plain and not is_hard_swish) or is_rare or _deals_in_positions(site)


def _deals_in_positions(site: Site) -> bool:
    near = site.near
    return bool(near.counted or near.searched or near.are_lengths or site.is_for_a_grid or not site.is_float)


def is_likely(formula: Formula, site: Site, suspects: list[Size]) -> bool:
    """Whether the match is likelier than the number itself."""
    near, is_itself = site.near, formula.form is ITSELF
    is_term_count = site.shrinks and any(formula.size in (each, *factors_of(each)) for each in near.totals)
    if is_itself and formula.size in suspects[:1] and (near.indexed or site.operator == "Trilu"):
        return True
    counts = {*near.normalised, *near.averaged, *near.summed_later, *near.totals}
    if formula.form in (ITSELF, RECIPROCAL) and formula.size in counts.intersection(suspects):
        return True
    if site.follows_a_fixed_axis:
        return is_itself and (is_term_count or (is_summed(formula, site) and formula.size in near.summed))
    if is_summed(formula, site) or (is_itself and is_term_count) or (site.is_odd and formula.form not in CORRECTIONS):
        return True
    is_simple = is_itself and any(formula.size - size in (0, -1) for size in (*near.sizes, *suspects))
    is_unround = is_whole(site.amount) and site.amount > 12 and site.amount % 2 and site.amount % 5
    # An exporter that knew of the axis computes most positions from it.
    is_placed = site.is_for_a_grid or near.searched or near.indexed or site.dims.was_fixed(formula.size)
    is_offset = _deals_in_positions(site) and not near.are_distances and not near.are_ids
    is_stride = site.operator == "Mul" and bool(near.counted) and site.is_float and is_power_of(2, site.number)
    return is_simple and bool(
        (is_unround and not near.are_ids) or (is_placed and (suspects or is_offset) and not is_stride)
    )
