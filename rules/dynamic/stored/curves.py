"""The families of functions of the position that the columns of a stored table may belong to."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Builder

from ..analysis.contents import Array
from .roundness import roundest
from .waves import waves_of

UNLIKELY = 100.0
"""The cost of a curve that is less likely than a table which simply ends."""
_LONGEST_PERIOD = 64
Function = Callable[[Any, Any], Any]
"""Of `op` and a value, or of `_NUMPY` and an array."""
_NUMPY = SimpleNamespace(
    Abs=np.abs, Cos=np.cos, Exp=np.exp, Log=np.log, Mul=np.multiply, Reciprocal=np.reciprocal, Sin=np.sin, Sqrt=np.sqrt
)
_NUMPY.Add = np.add


class Table(NamedTuple):
    positions: Array
    """Evenly spaced, one for each row."""
    columns: Array
    """A matrix of float64."""
    eps: float
    """The precision in which it was stored, and 0 for integers."""

    @property
    def is_counted(self) -> bool:
        return bool((np.abs(np.diff(self.positions)) == 1).all() and self.positions.min() in (0, 1))

    def ascending(self) -> Array:
        return self.columns[np.argsort(self.positions)]


@dataclass(frozen=True)
class Site:
    """Where a curve is drafted: the positions take the place of one axis, between axes of these sizes."""

    op: Builder
    counted: ir.Value
    """The positions in int64, before any division."""
    divisor: ir.Value | None
    before: tuple[int, ...]
    after: tuple[int, ...]
    dtype: ir.DataType
    step: ir.Value | None = None
    """The slope of a straight line, where that is a size."""

    def laid_out(self, value: ir.Value) -> ir.Value:
        start = len(self.before) + self.op.rank(self.counted)
        axes = [*range(len(self.before)), *range(start, start + len(self.after))]
        return self.op.Unsqueeze(value, axes=axes) if axes else value

    def positions(self) -> ir.Value:
        value = self.op.cast(self.counted, self.dtype)
        return self.laid_out(value if self.divisor is None else self.op.Div(value, self.divisor))

    def per_column(self, numbers: Array) -> ir.Value:
        shape = *self.before, *[1] * self.op.rank(self.counted), *self.after
        return self.op.constant(numbers.reshape(shape), dtype=None if numbers.dtype == bool else self.dtype)

    def rows(self, columns: Array, indices: ir.Value) -> ir.Value:
        stored = np.moveaxis(columns.reshape(-1, *self.before, *self.after), 0, len(self.before))
        return self.op.Gather(self.op.constant(stored, dtype=self.dtype), indices, axis=len(self.before))


class Curve(NamedTuple):
    words: str
    fits: Array
    """Whether it explains each column."""
    costs: Array
    """For each column, about how many digits its formula has."""
    draft: Callable[[Site], ir.Value]


@dataclass(frozen=True)
class _Sum:
    """A function of a constant plus multiples of some terms."""

    words: str
    terms: Sequence[Function]
    outer: Function = lambda op, x: x
    inverse: Callable[[Array], Array] = np.positive
    takes_integers: bool = False

    def __call__(self, table: Table) -> Curve | None:
        spare = len(table.positions) - len(self.terms) - 1
        needed = 2 if self is not _LINE else int((table.columns != table.columns.round()).any())
        if spare < needed or not (table.eps or self.takes_integers):
            return None
        basis = np.stack([np.ones(len(table.positions)), *(term(_NUMPY, table.positions) for term in self.terms)], 1)
        inner = self.inverse(table.columns)
        if (
            not np.isfinite(inner).all(0).any()
            or not np.isfinite(basis).all()
            or np.linalg.matrix_rank(basis) < basis.shape[1]
        ):
            return None
        inner = np.where(np.isfinite(inner), inner, 0)
        factors = np.linalg.pinv(basis) @ inner
        slack = 8 * (table.eps or 1e-12) * np.abs(inner).max(0)
        if not self._fits(basis, factors if table.eps else factors.round(), table).any():
            return None
        rounded, costs = roundest(factors, slack / np.abs(basis).max(0)[:, None])
        factors = np.where(self._fits(basis, rounded, table), rounded, factors) if table.eps else factors.round()
        fits = self._fits(basis, factors, table)
        return Curve(self.words, fits, costs.sum(0), partial(self._draft, factors * fits))

    def _fits(self, basis: Array, factors: Array, table: Table) -> Array:
        misses = np.abs(self.outer(_NUMPY, basis @ factors) - table.columns)
        return np.asarray((misses <= 4 * table.eps * np.abs(table.columns).max(0)).all(0))

    def _draft(self, factors: Array, site: Site) -> ir.Value:
        op, positions = site.op, site.positions()
        parts = [site.per_column(factors[0])] if factors[0].any() or not factors.any() else []
        for term, factor in zip(self.terms, factors[1:], strict=True):
            if factor.tolist() == [1]:
                parts.append(term(op, positions))
            elif factor.any():
                parts.append(op.Mul(term(op, positions), site.step or site.per_column(factor)))
        return self.outer(op, reduce(op.Add, parts))  # type: ignore[no-any-return]


def _rotation(table: Table) -> Curve | None:
    """It is fitted from the end at which the positions start, since the phases are round there."""
    positions = np.sort(table.positions)
    if not table.eps or len(positions) < 4 or not (found := waves_of(table.ascending(), table.eps)):
        return None
    (amplitude, frequencies, phases), fits = found
    frequencies = frequencies / (positions[1] - positions[0])
    phases = phases - frequencies * positions[0]
    weights = np.stack([np.cos(phases), np.sin(phases)])
    costs = roundest(frequencies, 8 * table.eps * np.abs(frequencies))[1] + 7 * (np.abs(weights).min(0) > 1e-4)
    weights = np.where(np.abs(weights) < 1e-12, 0, weights * amplitude)

    def draft(site: Site) -> ir.Value:
        op = site.op
        angles = op.Mul(site.positions(), site.per_column(frequencies))
        pairs = zip((op.Sin, op.Cos), weights, strict=True)
        return reduce(op.Add, [op.Mul(wave(angles), site.per_column(each)) for wave, each in pairs if each.any()])

    return Curve("sines and cosines", fits, costs, draft)


def _period(table: Table) -> Curve | None:
    """As `i % 3` and `i // 3` are: each period is the one before, plus a constant."""
    columns, first = table.ascending(), int(table.positions.min())
    for period in range(2, min((len(columns) - 1) // 2, _LONGEST_PERIOD) + 1) if table.is_counted else ():
        gains = columns[period:] - columns[:-period]
        if (gains == gains[0]).all():
            draft = partial(_draft_period, columns[:period], gains[0], first)
            return Curve("a repeating pattern", np.ones(columns.shape[1], bool), np.full(len(gains[0]), 8.0), draft)
    return None


def _draft_period(rows: Array, gain: Array, first: int, site: Site) -> ir.Value:
    op = site.op
    counted = op.Abs(op.Sub(site.counted, first)) if first else site.counted
    turns = op.Div(counted, len(rows))
    within = site.rows(rows, op.Sub(counted, op.Mul(turns, len(rows))))
    if not gain.any():
        return within
    return op.Add(within, op.Mul(site.laid_out(op.cast(turns, site.dtype)), site.per_column(gain)))


def _plateau(table: Table) -> Curve | None:
    """Whatever the first rows hold, the last one goes on: a clipped distance, or a mask of some first positions."""
    columns, first = table.ascending(), int(table.positions.min())
    changes = (columns[1:] != columns[:-1]).any(1)
    last = int(np.flatnonzero(changes).max(initial=-1)) + 1
    if not table.is_counted or last == len(changes):
        return None
    # Distances that were put into ever wider buckets look flat at the end too.
    is_clipped = len(changes) - last > 1 and (changes[:last].all() or changes.sum() == 1)
    cost = (8 + last / len(columns) if last else 0) if is_clipped else UNLIKELY

    def draft(site: Site) -> ir.Value:
        return site.rows(columns[: last + 1], site.op.Clip(site.op.Sub(site.counted, first), min=0, max=last))

    return Curve("values that level off", np.ones(columns.shape[1], bool), np.full(columns.shape[1], cost), draft)


def _wave(name: str, half_turns: int) -> Function:
    return lambda op, x: getattr(op, name)(op.Mul(x, half_turns * math.pi))


_STRAIGHT: list[Function] = [lambda op, x: x]
_BENT: list[Function] = [*_STRAIGHT, lambda op, x: op.Mul(x, x)]
_LINE = _Sum("a ramp", _STRAIGHT, takes_integers=True)
_FAMILIES: tuple[Callable[[Table], Curve | None], ...] = (
    _LINE,
    _Sum("a geometric series", _STRAIGHT, lambda op, x: op.Exp(x), np.log),
    _Sum("a geometric series", _STRAIGHT, lambda op, x: op.Mul(op.Exp(x), -1), lambda y: np.log(-y)),
    _Sum("reciprocals", _STRAIGHT, lambda op, x: op.Reciprocal(x), np.reciprocal),
    _Sum("square roots", _STRAIGHT, lambda op, x: op.Sqrt(x), np.square),
    _Sum("reciprocal roots", _STRAIGHT, lambda op, x: op.Reciprocal(op.Sqrt(x)), lambda y: y**-2),
    _Sum("logarithms", _STRAIGHT, lambda op, x: op.Log(x), np.exp),
    _Sum("logarithms", [lambda op, x: op.Log(op.Add(x, 1))]),
    _Sum("reciprocal logarithms", [lambda op, x: op.Reciprocal(op.Log(op.Add(x, 2)))]),
    _Sum("distances", [lambda op, x: op.Abs(x)], takes_integers=True),
    _Sum("a triangular window", [lambda op, x: op.Abs(op.Add(x, -0.5))]),
    _Sum("a cosine window", [_wave("Cos", 2)]),
    _Sum("a cosine window", [_wave("Cos", 2), _wave("Cos", 4)]),
    _Sum("half a wave", [_wave("Sin", 1), _wave("Cos", 1)]),
    _rotation,
    _Sum("a parabola", _BENT, takes_integers=True),
    _Sum("a bell curve", _BENT, lambda op, x: op.Exp(x), np.log),
    _period,
    _plateau,
)


def curve_through(table: Table) -> Curve | None:
    """One that explains every column. The family that explains most goes first, since slow waves look straight."""
    # Most large tables were learned, and a few columns show that.
    if table.columns.shape[1] > 16 and not curve_through(table._replace(columns=table.columns[:, [0, 1, -2, -1]])):
        return None
    is_flat = (table.columns == table.columns[0]).all(0)
    curves = [Curve("constants", is_flat, np.zeros(len(is_flat)), lambda site: site.per_column(table.columns[0]))]
    with np.errstate(all="ignore"):
        for family in _FAMILIES if np.isfinite(table.columns).all() else [_plateau]:
            if curves[-1].fits.all():
                return curves[-1]
            curves += filter(None, [family(table)])
    return _joined(curves, np.ones(len(is_flat), bool))


def _joined(curves: list[Curve], left: Array) -> Curve | None:
    most = max(curves, key=lambda curve: (curve.fits & left).sum())
    if most.fits[left].all():
        return most
    if not most.fits[left].any() or not (rest := _joined(curves, left & ~most.fits)):
        return None
    return Curve(
        most.words if rest.words == "constants" else f"{most.words} and {rest.words}",
        most.fits | rest.fits,
        np.where(most.fits, most.costs, rest.costs),
        lambda site: site.op.Where(site.per_column(most.fits), most.draft(site), rest.draft(site)),
    )
