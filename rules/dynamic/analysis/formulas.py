"""The simple functions of the dynamic sizes that a stored number may be."""

import bisect
import math
from collections.abc import Callable
from typing import NamedTuple

import onnx_ir as ir

from surgery.rulekit import Size

from .customs import follows_from, is_negligible, is_written
from .traced_dims import InputSizes, TracedDims

_LONGEST = 2**20


class Form(NamedTuple):
    """A function of one or two sizes."""

    words: str
    compute: Callable[..., float]
    draft: Callable[..., ir.Value]

    def size_for(self, number: float, tolerance: float) -> int | None:
        """The whole size at which a function of one size gives the number."""
        sizes, sign = range(2, _LONGEST), 1 if self.compute(3) > self.compute(2) else -1
        place = bisect.bisect(sizes, sign * number, key=lambda size: sign * self.compute(size))
        nearest = min(sizes[max(place - 1, 0) : place + 1], key=lambda size: abs(self.compute(size) - number))
        return nearest if math.isclose(self.compute(nearest), number, rel_tol=tolerance) else None


ITSELF = Form("{}", lambda n: n, lambda op, n: n)
RECIPROCAL = Form("1 / ({})", lambda n: 1 / n, lambda op, n: op.Reciprocal(n))
ROOTS = (
    Form("sqrt({})", math.sqrt, lambda op, n: op.Sqrt(n)),
    Form("1 / sqrt({})", lambda n: n**-0.5, lambda op, n: op.Reciprocal(op.Sqrt(n))),
)
SCALES = ITSELF, RECIPROCAL, *ROOTS
LOGARITHM = Form("log({})", math.log, lambda op, n: op.Log(n))
CORRECTIONS = (
    Form("n / (n - 1) for n = {}", lambda n: n / (n - 1), lambda op, n: op.Div(n, op.Sub(n, 1))),
    Form("(n - 1) / n for n = {}", lambda n: (n - 1) / n, lambda op, n: op.Div(op.Sub(n, 1), n)),
)
"""They turn one estimate of a variance into the other."""
FLOAT_FORMS = (
    *SCALES,
    Form("2 / ({})", lambda n: 2 / n, lambda op, n: op.Div(2, n)),
    Form("({}) / 2", lambda n: n / 2, lambda op, n: op.Div(n, 2)),
    *CORRECTIONS,
    Form("sqrt(2 / ({}))", lambda n: (2 / n) ** 0.5, lambda op, n: op.Sqrt(op.Div(2, n))),
    LOGARITHM,
    Form("1 / log({})", lambda n: 1 / math.log(n), lambda op, n: op.Reciprocal(op.Log(n))),
    Form("log2({})", math.log2, lambda op, n: op.Div(op.Log(n), math.log(2))),
    Form("pi / ({})", lambda n: math.pi / n, lambda op, n: op.Div(math.pi, n)),
    Form("2 pi / ({})", lambda n: math.tau / n, lambda op, n: op.Div(math.tau, n)),
)
RATIO = Form("({}) / ({})", lambda a, b: a / b, lambda op, a, b: op.Div(a, b))
EXTREMES = (
    Form("max({}, {})", max, lambda op, a, b: op.Where(op.Less(a, b), b, a)),
    Form("min({}, {})", min, lambda op, a, b: op.Where(op.Less(a, b), a, b)),
)
OF_TWO_SIDES = (
    *EXTREMES,
    Form("1 / max({}, {})", lambda a, b: 1 / max(a, b), lambda op, a, b: op.Reciprocal(op.Max(a, b))),
    Form("1 / min({}, {})", lambda a, b: 1 / min(a, b), lambda op, a, b: op.Reciprocal(op.Min(a, b))),
    Form("hypot({}, {})", math.hypot, lambda op, a, b: op.Sqrt(op.Add(op.Mul(a, a), op.Mul(b, b)))),
)


class Formula(NamedTuple):
    size: Size
    form: Form = ITSELF
    factor: float = 1
    other: Size | None = None
    """For a form of two sizes."""

    @property
    def sizes(self) -> tuple[Size, ...]:
        return (self.size,) if self.other is None else (self.size, self.other)

    def at(self, sizes: InputSizes, dims: TracedDims) -> float:
        try:
            return float(self.factor * self.form.compute(*(dims.number(size, sizes) for size in self.sizes)))
        except (TypeError, ValueError, ZeroDivisionError):  # the first for the complex root of a negative size
            return math.inf

    def in_words(self, dims: TracedDims) -> str:
        words = self.form.words.format(*map(dims.words, self.sizes))
        if self.factor == 1:
            return words
        return f"-({words})" if self.factor == -1 else f"{self.factor:.7g} * ({words})"

    def drafted(self, dtype: ir.DataType, dims: TracedDims) -> ir.Value:
        op, wide = dims.op, ir.DataType.FLOAT if dtype.is_floating_point() and dtype.bitwidth < 32 else dtype
        value = self.form.draft(op, *(dims.scalar(size, wide) for size in self.sizes))
        return op.cast(value if self.factor == 1 else op.Mul(value, op.constant(self.factor, dtype=wide)), dtype)


def is_ordinary(number: float, fixed_sizes: set[int]) -> bool:
    """Whether people write it, or it follows from a fixed axis: `0.25`, `1e-5`, `1 / 255`, `sqrt(64)`."""
    return is_negligible(number) or is_written(number) or follows_from(number, fixed_sizes)


def shares(count: int, size: Size, dims: TracedDims) -> dict[str, Size]:
    """The round shares of a size that come to this count when it is traced, as `n // 3` and `int(0.3 * n)` do."""
    fractions = [(1, 2), (1, 3), (1, 4), (2, 3), (3, 4), (1, 8), *((tenths, 10) for tenths in range(1, 10))]
    found = (size * above // below for above, below in fractions)
    return {dims.words(each): each for each in found if not dims.is_traced(size) or dims.was(each, count)}
