"""Sizes as operands: numbers where they are proved, and drafts of one-element vectors where they are not."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from ..engine.drafting.builder import Builder
from .shapes import reshape

Extent: TypeAlias = int | ir.Value


def extent(op: Builder, value: ir.Value, axis: int) -> Extent:
    shape = op.fact(value).shape
    if shape is not None and isinstance(size := shape[axis], int):
        return size
    return op.Gather(op.Shape(value), op.constant([axis]))


def extents(op: Builder, value: ir.Value) -> list[Extent]:
    return [extent(op, value, axis) for axis in range(op.rank(value))]


def entries_of(op: Builder, integers: ir.Value, count: int) -> list[Extent]:
    """The elements of a vector of `count` integers."""
    items, wide = op.fact(integers).items or [None] * count, op.Cast(integers, to=ir.DataType.INT64)
    return [item if isinstance(item, int) else op.Gather(wide, op.constant([at])) for at, item in enumerate(items)]


def vector(op: Builder, sizes: Iterable[Extent]) -> ir.Value:
    parts: list[ir.Value] = []
    for _, group in itertools.groupby(sizes, lambda size: isinstance(size, int)):
        run = list(group)
        parts += [each for each in run if isinstance(each, ir.Value)] or [op.constant(np.array(run, np.int64))]
    if len(parts) > 1:
        return op.Concat(*parts, axis=0)
    return parts[0] if parts else op.constant(np.zeros(0, np.int64))


def shaped(op: Builder, value: ir.Value, sizes: Iterable[Extent]) -> ir.Value:
    return reshape(op, value, vector(op, sizes))


def zeros(op: Builder, sizes: Iterable[Extent], like: ir.Value) -> ir.Value:
    return op.ConstantOfShape(vector(op, sizes), value=ir.tensor(np.zeros(1, op.dtype(like).numpy())))


def counting(op: Builder, size: Extent) -> ir.Value:
    """0, 1, ... up to the size, without it."""
    return op.Range(op.constant(0), size if isinstance(size, int) else op.Squeeze(size), op.constant(1))


def plus(op: Builder, *sizes: Extent) -> Extent:
    return _combine(op.Add, operator.add, 0, sizes)


def times(op: Builder, *sizes: Extent) -> Extent:
    return _combine(op.Mul, operator.mul, 1, sizes)


def minus(op: Builder, size: Extent, *others: Extent) -> Extent:
    taken = plus(op, *others)
    return plus(op, size, -taken) if isinstance(taken, int) else op.Sub(size, taken)


def larger(op: Builder, a: Extent, b: Extent) -> Extent:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else op.Max(a, b)


def quotient(op: Builder, size: Extent, divisor: int) -> Extent:
    """Of a size that is not negative, rounded down."""
    return size // divisor if isinstance(size, int) else op.Div(size, divisor)


def _combine(
    draft: Callable[..., ir.Value], compute: Callable[[int, int], int], neutral: int, sizes: tuple[Extent, ...]
) -> Extent:
    number = functools.reduce(compute, (size for size in sizes if isinstance(size, int)), neutral)
    values = [size for size in sizes if isinstance(size, ir.Value)]
    if not values:
        return number
    result = functools.reduce(draft, values)
    return result if number == neutral else draft(result, number)
