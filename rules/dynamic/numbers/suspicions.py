"""Why a number may have come from a size, whether or not a formula gives it.

Each test gives the sizes that the number may then follow. One that passes them all is taken to be the author's own.
"""

import math
from collections.abc import Callable

from surgery.rulekit import Size, traits

from ..analysis.customs import is_power_of, is_round, is_unit, is_whole, is_written
from ..analysis.formulas import CORRECTIONS
from ..analysis.layouts import factors_of
from .site import Site, sides_of

SMALLEST_TELLING = 3
"""Smaller sizes are in every formula."""
_SMALLEST_ALONE = 7
"""Without any other clue."""
_LARGEST_BLOCK = 4
_CUTS = {"Clip", "Max", "Min", *traits.COMPARISONS}
_SQUASHES = {"Exp", "Sigmoid", "Tanh", *traits.SOFTMAXES}


def suspected_sizes(site: Site) -> list[Size]:
    if _is_a_bucket(site) or (site.near.are_ids and not site.near.counted and not site.near.totals):
        return []
    return next(filter(None, (test(site) for test in _TESTS)), [])


def _is_a_bucket(site: Site) -> bool:
    """Distances are cut off at a window, or sorted into the rows of a table."""
    around = {site.operator, *site.near.before, *site.near.after}
    return site.near.are_distances and not around.isdisjoint({*_CUTS, "Log", "Where"})


def is_a_threshold(site: Site) -> bool:
    """For positions or counts. A share of a short axis comes to as little as 2."""
    return site.operator in traits.COMPARISONS and site.amount >= 2 and bool(site.near.counted or site.near.totals)


def _cuts_off(site: Site) -> list[Size]:
    return [*site.near.counted, *site.near.totals] if is_a_threshold(site) else []


def _meets_a_sum(site: Site) -> list[Size]:
    """It may make a mean of the sum, or be the count at which that is full."""
    if site.scales and not site.shrinks and "Div" in site.near.factors:
        return []  # the sum was made a mean already
    if site.operator == "Pow":
        return site.near.totals if "ReduceProd" in site.near.factors else []
    return site.near.totals if (site.scales or site.amount >= SMALLEST_TELLING) and not site.is_learned else []


def _scales_the_terms(site: Site) -> list[Size]:
    """As in `(x / n).sum()`."""
    return site.near.summed_later if site.shrinks and _is_a_count(site.amount) and not site.is_learned else []


def _undoes_a_mean(site: Site) -> list[Size]:
    """It makes a sum of a mean, weights of mean 1 of a softmax, or another estimate of a variance."""
    near = site.near
    is_correction = near.are_variances and any(form.size_for(site.number, site.tolerance) for form in CORRECTIONS)
    is_growth = not site.shrinks and _is_a_count(site.amount)
    return [*near.averaged, *near.normalised] if site.scales and (is_growth or is_correction) else []


def _is_a_uniform_share(site: Site) -> list[Size]:
    """Beside a softmax, a small number may be some part of `1 / n`."""
    is_share = site.operator in ("Add", "Sub", *_CUTS) and 0 < site.number < 0.5 and not site.is_learned
    return site.near.normalised if is_share else []


def _is_a_count(amount: float) -> bool:
    return amount >= SMALLEST_TELLING and is_whole(amount) and not is_power_of(10, amount) and amount != 255


def _splits_an_index(site: Site) -> list[Size]:
    is_split = site.operator == "Mod" or site.shrinks
    return [part for size in site.near.searched for part in factors_of(size)][::-1] if is_split else []


def _makes_an_index(site: Site) -> list[Size]:
    """It wraps positions around, keeps them inside the axis, or is the length of a row."""
    is_row = site.operator == "Mul" and not site.follows_a_fixed_axis
    is_telling = site.amount >= SMALLEST_TELLING and (is_row or site.operator in ("Clip", "Min", "Mod"))
    if not is_telling or site.near.are_lengths:
        return []
    return [part for size in site.near.indexed for part in (factors_of(size)[::-1] if is_row else [size])]


def _meets_positions(site: Site) -> list[Size]:
    is_stride = site.operator == "Mul" and not site.shrinks
    is_stride = is_stride and (is_power_of(2, site.amount) or site.follows_a_fixed_axis)
    is_block = site.operator in ("Div", "Mod") and not site.is_float and site.amount <= _LARGEST_BLOCK
    is_centre = site.operator == "Add" and 2 * site.number in site.near.strides
    is_length = site.amount >= SMALLEST_TELLING and is_whole(2 * site.amount)
    is_length = is_length and not (is_stride or is_block or is_centre)
    along = [*site.near.searched, *site.near.counted]
    is_step = site.shrinks and is_unit(site.number) and site.amount > math.tau  # as `2 * pi / 360` is
    is_telling = along and not site.is_learned and (is_length or is_step or not is_written(site.number))
    return [*along, *site.lengths] if is_telling else []


def _meets_lengths(site: Site) -> list[Size]:
    """Whole-number arithmetic on lengths follows the strides and kernels of convolutions."""
    is_remainder = site.operator == "Sub" and site.operand == 0
    is_share = site.scales and site.is_float and not (is_power_of(2, site.amount) and site.amount <= _LARGEST_BLOCK)
    is_limit = (is_remainder or site.operator in _CUTS) and site.amount >= SMALLEST_TELLING
    return site.lengths if site.near.are_lengths and (is_share or is_limit) else []


def _scales_a_grid(site: Site) -> list[Size]:
    return site.lengths[::-1] if site.scales and site.amount != 2 and site.is_for_a_grid else []


def _shifts_a_triangle(site: Site) -> list[Size]:
    """Between axes of one size the diagonal bounds a band. Between two, it may align their ends."""
    if site.operator != "Trilu":
        return []
    rows, columns = site.dims.shape(site.node.inputs[0])[-2:]
    return [] if isinstance(columns - rows, int) else [columns - rows]


def _is_odd(site: Site) -> list[Size]:
    return [*site.near.summed, *site.lengths] if site.is_odd else []


def _looks_like_a_length(site: Site) -> list[Size]:
    """Models hold few whole numbers other than those of units, strides, temperatures and their own widths."""
    amount, near = site.amount, site.near
    is_half_length = site.scales and is_whole(2 * amount)  # as in `x / ((w - 1) / 2)`
    if (
        amount < _SMALLEST_ALONE
        or not (is_whole(amount) or is_half_length)
        or site.is_learned
        or site.operator in ("Pow", "Trilu")
    ):
        return []
    if near.are_lengths or is_unit(amount) or is_power_of(10, amount) or (site.scales and site.follows_a_fixed_axis):
        return []
    is_temperature = site.scales and not near.after.isdisjoint(_SQUASHES)
    is_to_pixels = len(sides_of(site.dims)) == 2 and bool(near.before & {"Sigmoid", "Tanh"}) and not near.counted
    is_size_use = (
        (site.shrinks and not is_temperature)
        or (site.operator == "Mul" and is_to_pixels and not is_temperature)
        or (site.operator == "Sub" and site.operand == 0)
        or (site.operator in (*_CUTS, "ConstantOfShape", "Mod") and site.number > 0 and not _is_a_lower_bound(site))
    )
    return site.lengths[::-1] if is_size_use or not is_round(amount) else []


def _is_a_lower_bound(site: Site) -> bool:
    return site.operator == "Max" or (site.operator == "Clip" and site.operand == 1)


_TESTS: tuple[Callable[[Site], list[Size]], ...] = (
    _cuts_off,
    _meets_a_sum,
    _scales_the_terms,
    _undoes_a_mean,
    _is_a_uniform_share,
    _splits_an_index,
    _makes_an_index,
    _meets_positions,
    _meets_lengths,
    _scales_a_grid,
    _shifts_a_triangle,
    _is_odd,
    _looks_like_a_length,
)
