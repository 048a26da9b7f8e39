"""A whole tensor as curves along its dynamic axes, or as curves of the distance from its diagonal."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Size, axes_in

from ..analysis.contents import Array
from ..analysis.traced_dims import TracedDims, Wanted, with_sizes
from .curves import UNLIKELY, Site, Table, curve_through
from .placements import Placement


class Fit(NamedTuple):
    words: str
    cost: float
    """About how many digits its formulas have."""
    draft: Callable[[], ir.Value]


def together(fits: Iterable[Fit | None], join: Callable[[list[ir.Value]], ir.Value]) -> Fit | None:
    """Only if all of them fit."""
    found = []
    for fit in fits:
        if fit is None:
            return None
        found.append(fit)
    words = " and ".join(dict.fromkeys(fit.words for fit in found if fit.words != "constants")) or "constants"
    return Fit(words, sum(fit.cost for fit in found), lambda: join([fit.draft() for fit in found]))


def is_toeplitz(array: Array) -> bool:
    return array.ndim > 1 and min(array.shape[-2:]) > 1 and bool((array[..., 1:, 1:] == array[..., :-1, :-1]).all())


class Fitter:
    """Computes in int64 or in at least float32, as the exporter will have."""

    def __init__(self, stored: ir.DataType, placement: Placement, dims: TracedDims) -> None:
        self._stored, self._placement, self._dims, self._op = stored, placement, dims, dims.op
        self._eps = max(float(stored.eps), 1e-14) if stored.is_floating_point() else 0
        self._dtype = (stored if stored.bitwidth >= 32 else ir.DataType.FLOAT) if self._eps else ir.DataType.INT64

    def fit(self, array: Array, wanted: Wanted) -> Fit | None:
        if not self._eps and any(self._placement.divisor(size) != 1 for size in wanted.values()):
            return None
        exact = array.astype(np.float64)
        if not self._eps and np.abs(exact).max() > 2**53:  # float64 would round them
            return None
        with np.errstate(all="ignore"):
            fit = self._sum(exact, wanted) or self._by_distance(exact, wanted) or self._product(exact, wanted)
        return together([fit], lambda values: self._finished(values[0], with_sizes(array.shape, wanted)))

    def _finished(self, value: ir.Value, shape: tuple[Size, ...]) -> ir.Value:
        is_whole = self._dims.shape(value) == shape
        return self._op.cast(value if is_whole else self._op.Expand(value, self._dims.vector(shape)), self._stored)

    def _is_near(self, one: Array, other: Array) -> bool:
        return bool(np.isfinite(other).all() and (np.abs(one - other) <= 4 * self._eps * np.abs(other).max()).all())

    def _sum(self, array: Array, wanted: Wanted) -> Fit | None:
        """Of one curve along each axis. A column's constant goes with the first axis along which it varies."""
        varying = [axis for axis in wanted if (array != array.take([0], axis)).any()]
        corner = _line(array, wanted, None)
        lines = {axis: _line(array, wanted, axis) for axis in varying}
        if len(lines) > 1:
            if not self._is_near(sum(line - corner for line in lines.values()) + corner, array):
                return None
            varies = {axis: (line != corner).any(axis, keepdims=True) for axis, line in lines.items()}
            owner = np.argmax(list(varies.values()), axis=0)
            lines = {axis: line - corner * (owner != at) for at, (axis, line) in enumerate(lines.items())}
        if not lines:
            return Fit("constants", 0, lambda: self._op.constant(corner, dtype=self._dtype))
        fit = together((self._along(line, axis, wanted[axis]) for axis, line in lines.items()), self._by("Add"))
        # Shifted distances index a table, and the longer ones may have been clipped or put into buckets.
        is_index = is_toeplitz(array) and array[..., 0, 0].any()
        return fit._replace(cost=fit.cost + UNLIKELY) if fit and is_index else fit

    def _product(self, array: Array, wanted: Wanted) -> Fit | None:
        """Of one curve along each axis, as a window or a bell over an image is."""
        if len(wanted) != 2:
            return None
        first, second = wanted
        across, down = array.sum(first, keepdims=True), array.sum(second, keepdims=True)
        across = across / np.abs(across).max(second, keepdims=True)
        down = down / across.sum(second, keepdims=True)
        if not self._is_near(across * down, array):
            return None
        lines = (self._along(down, first, wanted[first]), self._along(across, second, wanted[second]))
        return together(lines, self._by("Mul"))

    def _by(self, op_type: str) -> Callable[[list[ir.Value]], ir.Value]:
        return lambda values: reduce(getattr(self._op, op_type), values)

    def _along(self, line: Array, axis: int, size: Size) -> Fit | None:
        op, dims, placement = self._op, self._dims, self._placement

        def counted() -> ir.Value:
            value = dims.arange(size) if placement.step == 1 else op.Mul(dims.arange(size), placement.step)
            return value if placement.start(size) == 0 else op.Add(value, dims.scalar(placement.start(size)))

        return self._curve(line, axis, placement.traced_positions(size, dims), counted, size)

    def _by_distance(self, array: Array, wanted: Wanted) -> Fit | None:
        """One curve for each side of the diagonal, which with a cache ends in the last column."""
        op, dims, last = self._op, self._dims, array.ndim - 1
        if set(wanted) != {last - 1, last} or not is_toeplitz(array):
            return None
        (rows, columns), height, width = array.shape[-2:], wanted[last - 1], wanted[last]
        if not 2 < rows <= columns or self._placement.start(width) != 0:
            return None
        positions = self._placement.traced_positions(width, dims)

        def behind() -> ir.Value:
            own = op.Add(dims.arange(height), dims.scalar(width - height))
            return op.Sub(op.Unsqueeze(own, axes=[1]), dims.arange(width))

        sides = array[..., -1, ::-1], array[..., 0, columns - rows + 1 :]
        fits = (
            self._curve(side, last - 1, positions[skip:][: side.shape[-1]], lambda: op.Abs(behind()), width)
            for skip, side in enumerate(sides)
        )
        return together(fits, lambda values: op.Where(op.Greater(behind(), -1), *values))

    def _curve(
        self, line: Array, axis: int, positions: Array, counted: Callable[[], ir.Value], size: Size
    ) -> Fit | None:
        op, dims, divisor = self._op, self._dims, self._placement.divisor(size)
        columns = np.ascontiguousarray(np.moveaxis(line, axis, 0).reshape(len(positions), -1))
        if not (curve := curve_through(Table(positions, columns, self._eps))):
            return None
        steps = np.diff(columns, axis=0)
        is_by_entry = (steps == steps.round()).all() or len(np.unique(np.abs(steps[0]))) > 3

        def draft() -> ir.Value:
            below = None if divisor == 1 else op.scalar(op.max_dim(dims.dim(divisor), 1), self._dtype)
            site = Site(op, counted(), below, line.shape[:axis], line.shape[axis + 1 :], self._dtype)
            is_stride = curve.words == "a ramp" and divisor == self._placement.step == 1 == columns.shape[1]
            return curve.draft(replace(site, step=self._stride(steps[0, 0], size)) if is_stride else site)

        rarity = self._placement.rarity + 2 * (is_by_entry and self._placement.is_scaled(size))
        return Fit(curve.words, curve.costs.mean() + rarity, draft)

    def _stride(self, step: float, size: Size) -> ir.Value | None:
        """Indices into a flattened tensor step by the length of its rows."""
        op, dims = self._op, self._dims
        if step <= 1 or not step.is_integer():
            return None
        shapes = (op.fact(value).shape or () for node in op.model.graph for value in node.outputs)
        lengths = dict.fromkeys(itertools.chain(dims.dynamic(), map(dims.plain, itertools.chain(*shapes))))
        others = [each for each in lengths if not axes_in(each) & axes_in(size)]
        likely = {dims.words(each): each for each in others if dims.was(each, int(step))}
        possible = {dims.words(each): each for each in dims.dynamic() if each in others and not dims.is_traced(each)}
        options = {**likely, "that number": int(step), **possible}
        chosen = dims.guess(f"What is the step, {step:g}, of a stored list of indices?", options)
        return None if isinstance(chosen, int) else dims.scalar(chosen, self._dtype)


def _line(array: Array, wanted: Wanted, kept: int | None) -> Array:
    return array[tuple(slice(0, 1) if axis in wanted and axis != kept else slice(None) for axis in range(array.ndim))]
