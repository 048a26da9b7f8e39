"""The simple functions of the traced sizes that a stored number may be, and how much each match is worth."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import onnx_ir as ir

from surgery.rulekit import Builder, Refusal, Size, axes_in, operator_of, product, traits, upstream

from .traced_dims import InputSizes, TracedDims, is_formula
from .walks import nearest

_NEAR, _FAR = 12, 200
_SUMS = traits.REDUCTIONS - {"ReduceMax", "ReduceMin"}
_POSITIONS = {"ArgMax", "ArgMin", "CumSum", "NonZero", "Range", "TopK"}
_KEEP_SCALE = traits.ELEMENTWISE | traits.MOVES_DATA


class Form(NamedTuple):
    """A function of one size."""

    words: str
    compute: Callable[[float], float]
    draft: Callable[[Builder, ir.Value], ir.Value]


ITSELF = Form("{}", lambda size: size, lambda op, size: size)
_RECIPROCAL = Form("1 / ({})", lambda size: 1 / size, lambda op, size: op.Reciprocal(size))
_ROOT = Form("sqrt({})", math.sqrt, lambda op, size: op.Sqrt(size))
_RECIPROCAL_ROOT = Form("1 / sqrt({})", lambda size: size**-0.5, lambda op, size: op.Reciprocal(op.Sqrt(size)))
SCALES = ITSELF, _RECIPROCAL, _ROOT, _RECIPROCAL_ROOT
CORRECTIONS = (
    Form("n / (n - 1) for n = {}", lambda size: size / (size - 1), lambda op, size: op.Div(size, op.Sub(size, 1))),
    Form("(n - 1) / n for n = {}", lambda size: (size - 1) / size, lambda op, size: op.Div(op.Sub(size, 1), size)),
)
"""They turn one estimate of a variance into the other."""
FLOAT_FORMS = (
    *SCALES,
    Form("2 / ({})", lambda size: 2 / size, lambda op, size: op.Div(2, size)),
    Form("({}) / 2", lambda size: size / 2, lambda op, size: op.Div(size, 2)),
    *CORRECTIONS,
    Form("sqrt(2 / ({}))", lambda size: (2 / size) ** 0.5, lambda op, size: op.Sqrt(op.Div(2, size))),
    Form("log({})", math.log, lambda op, size: op.Log(size)),
    Form("1 / log({})", lambda size: 1 / math.log(size), lambda op, size: op.Reciprocal(op.Log(size))),
    Form("log2({})", math.log2, lambda op, size: op.Div(op.Log(size), math.log(2))),
    Form("pi / ({})", lambda size: math.pi / size, lambda op, size: op.Div(math.pi, size)),
    Form("2 pi / ({})", lambda size: math.tau / size, lambda op, size: op.Div(math.tau, size)),
)


_PARTS: tuple[Callable[[Any], Any], ...] = (
    lambda n: n,
    lambda n: n - 1,
    lambda n: n + 1,
    lambda n: n // 2,
    lambda n: 2 * n,
    lambda n: n * (n + 1) // 2,
    lambda n: n * n,
    lambda n: n * (n - 1),
)


class Formula(NamedTuple):
    size: Size
    form: Form = ITSELF
    divisor: Size = 1
    sign: int = 1

    def at(self, sizes: InputSizes, dims: TracedDims) -> float:
        try:
            return self.sign * self.form.compute(dims.number(self.size, sizes) / dims.number(self.divisor, sizes))
        except (ValueError, ZeroDivisionError):
            return math.inf

    def in_words(self, dims: TracedDims) -> str:
        ratio = dims.words(self.size) + f" / {dims.words(self.divisor)}" * (self.divisor != 1)
        return f"-({self.form.words.format(ratio)})" if self.sign < 0 else self.form.words.format(ratio)

    def drafted(self, dtype: ir.DataType, dims: TracedDims) -> ir.Value:
        op, wide = dims.op, ir.DataType.FLOAT if dtype.is_floating_point() and dtype.bitwidth < 32 else dtype
        value = dims.scalar(self.size, wide)
        value = self.form.draft(op, value if self.divisor == 1 else op.Div(value, dims.scalar(self.divisor, wide)))
        return op.cast(op.Neg(value) if self.sign < 0 else value, dtype)


class Surroundings:
    """The sizes that the code which wrote a node had at hand, going by what its other operands come from."""

    def __init__(self, node: ir.Node, dims: TracedDims) -> None:
        op, self._dims = dims.op, dims
        data = [value for value in node.inputs if value and not op.fact(value).fixed]
        self._before = list(dict.fromkeys(each for value in data for each in nearest(value, _FAR)))
        self._values = [*data, *(value for each in self._before for value in each.inputs if value)]
        # As far back as nothing but arithmetic and copying lies between.
        scaled = [each for each, _ in zip(upstream(data, _keeps_scale), range(_NEAR), strict=False)]
        self.summed = [count for each in scaled if not isinstance(count := self._terms(each), int)]
        """How many terms the sums have that the data come from."""
        factors = [each for each, _ in zip(upstream(data, _multiplies), range(_NEAR), strict=False)]
        self.totals = [
            size for each in factors if each.op_type != "ReduceMean" if (size := self._terms(each)) in self.summed
        ]
        """Those of the sums that the data are a multiple of, and which still grow with their number of terms."""
        self.counts_positions = (
            any(op.dtype(value).is_integer() for value in data if op.fact(value).dtype)
            or any(each.op_type in _POSITIONS for each in scaled)
            or any(op.fact(each.inputs[0]).dtype == ir.DataType.INT64 for each in scaled if each.op_type == "Cast")
        )
        self.searched = [
            size for each in scaled if each.op_type in ("ArgMax", "ArgMin", "TopK") for size in self._searched(each)
        ]
        """The sizes of the axes that the data are positions along."""

    def _terms(self, node: ir.Node) -> Size:
        dims, op = self._dims, self._dims.op
        try:
            shape = dims.shape(node.inputs[0] if node.inputs else None)
            if operator_of(node) in _SUMS:
                return product(shape[axis] for axis in op.attr(node, "axes") or range(len(shape)))
            if operator_of(node) == "Einsum":
                kept = op.shape(node.outputs[0])
                return product(size for size in shape if size not in map(dims.plain, kept))
            if operator_of(node) in ("DFT", "Gemm", "MatMul"):
                return shape[-2 if node.op_type == "DFT" or op.attr(node, "transA") else -1]
        except Refusal:
            pass
        return 1

    def _searched(self, node: ir.Node) -> list[Size]:
        shape = self._dims.op.fact(node.inputs[0]).shape
        sizes = [self._dims.plain(shape[self._dims.op.attr(node, "axis")])] if shape else []
        return [size for size in sizes if not isinstance(size, int)]

    def shapes(self) -> Iterator[tuple[Size, ...]]:
        facts = dict.fromkeys(self._dims.op.fact(value).shape for value in self._values)
        return (tuple(map(self._dims.plain, shape)) for shape in facts if shape)

    @functools.cached_property
    def sizes(self) -> list[Size]:
        """The nearest first: single axes, and then the products of neighbouring ones."""
        shapes = list(self.shapes())
        single = [size for shape in shapes for size in reversed(shape)]
        runs = (shape[start:] for shape in shapes for start in range(len(shape) - 1))
        joined = [product(run) for run in runs if not any(self._dims.was(size, 1) for size in run)]
        found = dict.fromkeys([*self.summed, *single, *self._dims.dynamic(), *joined])
        return [size for size in found if axes_in(size) and is_formula(size)]

    @functools.cached_property
    def fixed_sizes(self) -> set[int]:
        return {size for shape in self.shapes() for size in shape if isinstance(size, int)}


def _keeps_scale(node: ir.Node) -> bool:
    return operator_of(node) in _KEEP_SCALE - {"Erf", "Sigmoid", "Tanh"}


def _multiplies(node: ir.Node) -> bool:
    return operator_of(node) in traits.MOVES_DATA | traits.CASTS | {"Abs", "Div", "Mul", "Neg", "Pow", "Sqrt"}


def formulas_for(number: float, tolerance: float, near: Surroundings, dims: TracedDims) -> Iterator[Formula]:
    """Those that give the number at the traced sizes, the simplest first. An integer has no tolerance."""
    traced = {size: dims.number(size) for size in near.sizes if dims.is_traced(size)}
    forms = FLOAT_FORMS if tolerance else (ITSELF,)
    kinds = [*((form, part) for form in forms for part in _PARTS[:2]), *((ITSELF, part) for part in _PARTS[2:])]
    for form, part in kinds:
        for size, length in traced.items():
            if (argument := part(length)) > 1 and math.isclose(form.compute(argument), number, rel_tol=tolerance):
                yield Formula(part(size), form)
    lengths = [size for size in dims.freed() if dims.number(size) > 1] if tolerance else []
    for above, below in itertools.permutations(lengths, 2):
        if math.isclose(dims.number(above) / dims.number(below), number, rel_tol=tolerance):
            yield Formula(above, ITSELF, below)


def is_ordinary(number: float, fixed_sizes: set[int]) -> bool:
    """Whether people write it, or it follows from a fixed axis: `0.25`, `1e-5`, `1 / 255`, `sqrt(64)`."""
    if not math.isfinite(number) or not 1e-30 < (size := abs(number)) < 1e30:
        return True
    is_short = any(math.isclose(each, float(f"{each:.2g}"), rel_tol=1e-6) for each in (size, 1 / size))
    known = (255, 2 / math.pi, math.pi, math.tau, 2, *fixed_sizes)
    return is_short or any(math.isclose(size, form.compute(n), rel_tol=1e-6) for n in known if n for form in SCALES)


def shares(count: int, size: Size, dims: TracedDims) -> dict[str, Size]:
    """The round shares of a size that come to this count when it is traced, as `n // 3` and `int(0.3 * n)` do."""
    fractions = [(1, 2), (1, 3), (1, 4), (2, 3), (3, 4), (1, 8), *((tenths, 10) for tenths in range(1, 10))]
    found = (size * above // below for above, below in fractions)
    return {dims.words(each): each for each in found if not dims.is_traced(size) or dims.was(each, count)}
