"""The shape that Reshape gives, where a computed entry may turn out to be 0 or -1."""

from __future__ import annotations

from ..fact import Shape
from ..site import Site, replaced, require
from ..symbolic.order import at_most, first_nonzero
from ..symbolic.sizes import Size, exact_quotient, product
from ..symbolic.substitution import is_zero_whenever


def reshape(site: Site) -> Shape:
    target, source = site.sizes(1, "shape"), site.fact(0).shape
    require(target.count(-1) <= 1)
    if source is not None and 0 not in target and -1 not in target and product(target) == product(source):
        return target  # An entry can be 0 or -1 only if the input is empty.
    shape = tuple(
        -1 if entry == -1 else site.size_or_symbol(_resolve, site, entry, axis, source)
        for axis, entry in enumerate(target)
    )
    if -1 not in target:
        return shape
    axis = target.index(-1)
    return replaced(shape, axis, site.size_or_symbol(lambda: _remainder(site.shape(), replaced(shape, axis))))


def _resolve(site: Site, entry: Size, axis: int, source: Shape | None) -> Size:
    if at_most(1, entry):
        return entry
    require(at_most(0, entry) or entry in (source or ()))  # Otherwise it may be -1.
    if site.attribute("allowzero"):
        return entry
    source = site.shape()
    if axis >= len(source):
        return entry  # A zero has nothing to copy, so the run fails.
    if entry == 0 or entry == source[axis]:
        return source[axis]
    # Assumed: an entry that is zero only if the input is empty does not copy another size.
    if is_zero_whenever(source[axis], entry) or _divides(entry, source) or is_zero_whenever(product(source), entry):
        return entry
    return first_nonzero(entry, source[axis])


def _divides(entry: Size, shape: Shape) -> bool:
    return entry in shape or exact_quotient(product(shape), entry) is not None


def _remainder(source: Shape, others: Shape) -> Size:
    require(0 not in others)
    dividend, divisor = list(source), []
    for size in others:
        if size in dividend:
            dividend.remove(size)
        else:
            divisor.append(size)
    return product(dividend) // product(divisor)
