"""Contents of small integer and boolean tensors."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx_ir import DataType

from ...graph import traits
from ..fact import Shape
from ..integers import RANGES, fits, item_count
from ..site import Site, attempt, need, number, numbers, require
from ..symbolic.order import at_most, maximum, minimum, truncate_divide
from ..symbolic.sizes import Size, product
from .arithmetic import reduced_axes
from .layout import measured_sizes, permutation
from .slicing import cuts, taken

Items = Sequence[Size | None]
ItemRule = Callable[[Site, Shape, DataType], Items]
"""Gives the first output's entries, None where unknown, from its shape and type."""


def _array(site: Site, index: int) -> NDArray[Any]:
    fact = site.fact(index)
    if fact.items is not None:
        return np.array(fact.items, object).reshape(numbers(site.shape(index)))
    shape = numbers(site.shape(index))
    if fact.constant is not None:
        return np.array(site.items(index), object).reshape(shape)
    need(item_count(shape))
    return np.full(shape, None)


def _flat(array: Any) -> Items:
    return list(np.ravel(array).tolist())


def _spread(site: Site, index: int, shape: Shape) -> Items:
    items = site.fact(index).items
    if items is not None and (site.shape(index) == shape or len(items) == 1):
        return items if site.shape(index) == shape else items * number(product(shape))
    return _flat(np.broadcast_to(_array(site, index), numbers(shape)))


def _checked(entries: Iterable[Size | None], dtype: DataType) -> Items:
    return [entry if entry is not None and fits(entry, dtype) else None for entry in entries]


def _elementwise(compute: Callable[..., Size | None]) -> ItemRule:
    def rule(site: Site, shape: Shape, dtype: DataType) -> Items:
        require(all(fact.dtype in RANGES for fact in site.inputs) and site.attribute("axis") is None)
        rows = zip(*(_spread(site, index, shape) for index in range(len(site.inputs))), strict=True)
        return _checked((None if None in row else attempt(compute, *row) for row in rows), dtype)

    return rule


def _reduction(compute: Callable[[list[Size]], Size]) -> ItemRule:
    def rule(site: Site, shape: Shape, dtype: DataType) -> Items:
        axes = list(reduced_axes(site))
        rows = np.moveaxis(_array(site, 0), axes, range(-len(axes), 0)).reshape(number(product(shape)), -1).tolist()
        return _checked((None if None in row else _exact_in_double(compute(row)) for row in rows), dtype)

    return rule


def _exact_in_double(size: Size) -> Size | None:
    """onnxruntime computes some integer operators in floating point."""
    return size if not isinstance(size, int) or abs(size) <= 2**53 else None


def _equal(a: Size, b: Size) -> int | None:
    return 1 if a == b else 0 if at_most(a + 1, b) or at_most(b + 1, a) else None


def _less(a: Size, b: Size) -> int | None:
    return 1 if at_most(a + 1, b) else 0 if at_most(b, a) else None


def _power(base: Size, exponent: Size) -> Size | None:
    require(0 <= number(exponent) <= 8)
    return _exact_in_double(product([base] * number(exponent)))


def _mod(site: Site, shape: Shape, dtype: DataType) -> Items:
    if site.attribute("fmod"):
        rule = _elementwise(lambda a, b: need(_exact_in_double(a)) - b * need(truncate_divide(a, b)))
    else:
        rule = _elementwise(lambda a, b: a - b * (a // b))
    return rule(site, shape, dtype)


def _where(site: Site, shape: Shape, dtype: DataType) -> Items:
    rows = zip(*(_spread(site, index, shape) for index in range(3)), strict=True)
    return [a if condition == 1 or a == b else b if condition == 0 else None for condition, a, b in rows]


def _clip(site: Site, shape: Shape, dtype: DataType) -> Items:
    entries = site.items(0)
    for index, limit in ((1, maximum), (2, minimum)):
        if site.has(index):
            entries = tuple(limit(entry, *site.items(index)) for entry in entries)
    return entries


def _cast(site: Site, shape: Shape, dtype: DataType) -> Items:
    entries = site.items(0)
    if dtype == DataType.BOOL and site.fact(0).dtype != DataType.BOOL:
        return [None if (is_zero := _equal(entry, 0)) is None else 1 - is_zero for entry in entries]
    return entries if site.fact(0).dtype == dtype else _checked(entries, dtype)


def _concat(site: Site, shape: Shape, dtype: DataType) -> Items:
    if len(shape) == 1:
        return [entry for index in range(len(site.inputs)) for entry in _spread(site, index, site.shape(index))]
    arrays = [_array(site, index) for index in range(len(site.inputs))]
    return _flat(np.concatenate(arrays, site.axis(len(shape), default=1)))


def _gather(site: Site, shape: Shape, dtype: DataType) -> Items:
    if len(site.shape()) == 1:
        entries = site.items(0)
        return [entries[index] if isinstance(index, int) else None for index in site.items(1)]
    return _flat(np.take(_array(site, 0), site.numbers(1), site.axis(len(site.shape()))))


def _slice(site: Site, shape: Shape, dtype: DataType) -> Items:
    array = np.array(site.items(0), object).reshape(numbers(site.shape()))
    for axis, cut in cuts(site).items():
        array = np.take(array, list(taken(cut, array.shape[axis])), axis)
    return _flat(array)


def _range(site: Site, shape: Shape, dtype: DataType) -> Items:
    (start,), (delta,) = site.items(0), site.items(2)
    return [start + delta * index for index in range(number(shape[0]))]


def _constant_of_shape(site: Site, shape: Shape, dtype: DataType) -> Items:
    return [int(site.attribute("value").numpy().item())] * number(product(shape))


def split_items(site: Site, shapes: Sequence[Shape | None], index: int) -> Items:
    """Split is the one operator with items in several outputs."""
    axis = site.axis(len(site.shape()))
    dims = [number(need(shape)[axis]) for shape in shapes[: index + 1]]
    return _flat(np.take(_array(site, 0), range(sum(dims[:-1]), sum(dims)), axis))


ITEMS: dict[str, ItemRule] = {
    **dict.fromkeys((*traits.RESHAPES, "Identity"), lambda site, *_: site.items(0)),
    **dict.fromkeys(traits.CASTS, _cast),
    "Abs": _elementwise(lambda a: maximum(a, -a)),
    "Add": _elementwise(operator.add),
    "And": _elementwise(minimum),
    "Clip": _clip,
    "Concat": _concat,
    "ConstantOfShape": _constant_of_shape,
    "Div": _elementwise(truncate_divide),
    "Equal": _elementwise(_equal),
    "Expand": lambda site, shape, _: _spread(site, 0, shape),
    "Gather": _gather,
    "Greater": _elementwise(lambda a, b: _less(b, a)),
    "GreaterOrEqual": _elementwise(lambda a, b: _less(b, a + 1)),
    "Less": _elementwise(_less),
    "LessOrEqual": _elementwise(lambda a, b: _less(a, b + 1)),
    "Max": _elementwise(maximum),
    "Min": _elementwise(minimum),
    "Mod": _mod,
    "Mul": _elementwise(operator.mul),
    "Neg": _elementwise(operator.neg),
    "Not": _elementwise(lambda a: 1 - a),
    "Or": _elementwise(maximum),
    "Pow": _elementwise(_power),
    "Range": _range,
    "ReduceMax": _reduction(lambda row: reduce(maximum, row)),
    "ReduceMin": _reduction(lambda row: reduce(minimum, row)),
    "ReduceProd": _reduction(product),
    "ReduceSum": _reduction(sum),
    "Relu": _elementwise(lambda a: maximum(a, 0)),
    "Shape": lambda site, *_: measured_sizes(site),
    "Size": lambda site, *_: [product(site.shape())],
    "Slice": _slice,
    "Sub": _elementwise(operator.sub),
    "Tile": lambda site, *_: _flat(np.tile(_array(site, 0), site.numbers(1))),
    "Transpose": lambda site, *_: _flat(_array(site, 0).transpose(permutation(site))),
    "Where": _where,
    "Xor": _elementwise(lambda a, b: number(a) ^ number(b)),
}
