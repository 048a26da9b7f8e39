"""Sizes that tracing turned into plain numbers, as in `x.sum(1) / int(x.shape[1])`."""

import math

import numpy as np
import onnx_ir as ir

from surgery.rulekit import ANY, Builder, Size, axes_in, downstream, is_derived, operator_of, product, require, traits

from ..analysis.contents import traced_contents
from ..analysis.formulas import CORRECTIONS, ITSELF, SCALES, Form, Formula, Surroundings, formulas_for, is_ordinary
from ..analysis.layouts import factors_of
from ..analysis.traced_dims import TracedDims, is_traced_constant
from ..declaration import dynamic_rule

_MOST_ENTRIES = 8
_MOST_READINGS = 5
_SMALLEST_TELLING = 3
"""Smaller sizes are in every formula."""
_IN_EVERY_MODEL = (0, 0.5, 1, 2)
_HARD_SWISH = (3, 6, 1 / 6)
# Other rules read the constants of the first row. Those of the second are weights, or say which axes are meant.
_NOT_NUMBERS = {
    *("ConstantOfShape", "Expand", "Gather", "GatherND", "Pad", "Reshape", "Resize", "Slice", "Split", "TopK"),
    *("BatchNormalization", "CumSum", "DequantizeLinear", "Dropout", "QuantizeLinear", "Squeeze", "Unsqueeze"),
    *(traits.PRODUCTS | traits.NORMALIZATIONS | traits.REDUCTIONS | traits.MEASURES),
}
_ON_THE_WAY = traits.ELEMENTWISE | traits.MOVES_DATA
Readings = dict[str, Formula | None]


def _stored_numbers(node: ir.Node, op: Builder) -> list[ir.Value]:
    require(op.wants_dynamic, "no axis was freed")
    require(operator_of(node) not in _NOT_NUMBERS, "its constants are no plain numbers")
    computed = [fact for fact in (op.fact(value) for value in node.inputs if value) if not fact.fixed]
    # The contents of a small integer input are followed like sizes, and are data all the same.
    is_input = node.op_type in traits.BROADCASTING and not all(is_derived(n) for f in computed for n in f.items or ())
    is_on_data = is_input or any(fact.items is None for fact in computed)
    require(is_on_data or (computed and node.op_type == "Range"), "it combines no data with a number")
    few = (value for value in node.inputs if value and _is_few_numbers(value, op))
    return require([value for value in few if is_traced_constant(value, node, op)], "it has no stored number")


@dynamic_rule("baked-number", root=ANY, last=True, screen=_stored_numbers)
def baked_number(node: ir.Node, op: Builder) -> ir.Node:
    """This number is a simple function of the traced sizes, and may have been computed from them.

    `x / int(seq)` and `x / 8` export alike at length 8, so this is a guess. The formula comes first where the number
    scales a sum over that axis, counts positions, or is too odd to be chance. Where the traced sizes are unknown, the
    numbers that scale such a sum, split an index or scale a sampling grid are in doubt.
    """
    dims, numbers = TracedDims(op), _stored_numbers(node, op)
    inputs = [_read(node, value, dims) if value and value in numbers else value for value in node.inputs]
    require(inputs != list(node.inputs), "its numbers are taken as they are")
    return op.copy(node, *inputs)


def _is_few_numbers(value: ir.Value, op: Builder) -> bool:
    fact = op.fact(value)
    is_number = fact.dtype is not None and (fact.dtype.is_floating_point() or fact.dtype.is_integer())
    return fact.fixed and is_number and fact.shape is not None and product(fact.shape) in range(1, _MOST_ENTRIES + 1)


def _read(node: ir.Node, value: ir.Value, dims: TracedDims) -> ir.Value:
    op, array = dims.op, traced_contents(value, dims)
    numbers = array.astype(np.float64).ravel().tolist()
    if all(abs(number) in _IN_EVERY_MODEL[: 3 if node.op_type == "Div" else 4] for number in numbers):
        return value
    site = _Site(node, op.dtype(value), dims)
    chosen = site.read(numbers)
    if not any(chosen):
        return value
    entries = [
        formula.drafted(site.dtype, dims) if formula else op.constant(np.asarray(entry))
        for formula, entry in zip(chosen, array.ravel(), strict=True)
    ]
    if not array.ndim:
        return entries[0]
    flat = op.Concat(*(op.Unsqueeze(each, axes=[0]) for each in entries), axis=0)
    return flat if array.ndim == 1 else op.Reshape(flat, shape=list(array.shape))


class _Site:
    def __init__(self, node: ir.Node, dtype: ir.DataType, dims: TracedDims) -> None:
        self.dtype, self._node, self._dims = dtype, node, dims
        self._near = Surroundings(node, dims)
        self._is_float = dtype.is_floating_point()
        self._tolerance = 4 * float(dtype.eps) if self._is_float else 0
        after = zip(downstream(node.outputs, lambda each: each.op_type in _ON_THE_WAY), range(24), strict=False)
        self._is_for_a_grid = any(each.op_type in ("GridSample", "RoiAlign") for each, _ in after)

    def read(self, numbers: list[float]) -> list[Formula | None]:
        matches = [self._matches(number) for number in numbers]
        # As in `[w, h, w, h]`: every entry is a size, which is no chance.
        is_list = len(numbers) > 1 and all(each or n in (0, 1) for each, n in zip(matches, numbers, strict=True))
        if len(numbers) > 1 and len(set(numbers)) > 2 and len(set(np.diff(numbers))) == 1:
            return [None] * len(numbers)  # positions, of which the last is always some size less one
        if len(numbers) > 1 and not is_list:
            matches = [
                [each for each in found if each.form is ITSELF and each.size in self._near.sizes] for found in matches
            ]
        return [
            self._choose(
                number, found, f" in entry {index % 2}, {index % 2 + 2}, ..." * (len(numbers) > 1), index, is_list
            )
            for index, (number, found) in enumerate(zip(numbers, matches, strict=True))
        ]

    def _matches(self, number: float) -> list[Formula]:
        dims, size = self._dims, abs(number)
        if not dims.op.traced or not 0 < size < math.inf or size == 1:
            return []
        found = formulas_for(size, self._tolerance, self._near, dims)
        return [each._replace(sign=-1 if number < 0 else 1) for each in found if self._is_telling(each, size)]

    def _is_telling(self, formula: Formula, number: float) -> bool:
        dims = self._dims
        if self._is_summed(formula):
            return dims.number(formula.size) >= 2
        if formula.form in CORRECTIONS:
            return False
        if dims.number(formula.size) < _SMALLEST_TELLING or number in _IN_EVERY_MODEL or self._node.op_type == "Pow":
            return False
        is_plain = formula.size in dims.dynamic() and formula.form in SCALES and formula.divisor == 1
        is_common = number < 8 or any(math.isclose(number, each, rel_tol=1e-3) for each in _HARD_SWISH)
        is_rare = not is_common or not is_ordinary(number, self._near.fixed_sizes)
        return (is_plain and number not in _HARD_SWISH) or is_rare or self._deals_in_positions

    def _is_summed(self, formula: Formula) -> bool:
        return self._node.op_type in ("Div", "Mul") and any(
            formula.size - count in (0, -1) for count in self._near.summed
        )

    @property
    def _deals_in_positions(self) -> bool:
        return self._near.counts_positions or self._is_for_a_grid

    def _is_likelier_than_the_number(self, formula: Formula, number: float) -> bool:
        fixed = self._near.fixed_sizes
        if any(
            math.isclose(abs(number), form.compute(size), rel_tol=1e-5) for size in fixed if size for form in SCALES
        ):
            return self._is_summed(formula) and formula.form is ITSELF and formula.size in self._near.summed
        is_simple = formula.form is ITSELF and any(formula.size - size in (0, -1) for size in self._near.sizes)
        is_odd = not is_ordinary(number, fixed) or (abs(number) > 12 and number % 2 == 1 and number % 5 != 0)
        # An exporter that knew of the axis computes most positions from it.
        is_counted = self._near.counts_positions and self._dims.was_fixed(formula.size)
        is_position = self._is_for_a_grid or bool(self._near.searched) or is_counted
        is_cut = self._node.op_type in ("Clip", "Max", *traits.COMPARISONS)
        return self._is_summed(formula) or is_odd or (is_simple and is_position and not is_cut)

    def _choose(self, number: float, found: list[Formula], where: str, index: int, is_list: bool) -> Formula | None:
        dims = self._dims
        if is_list and len(found) > 1 and found[0].form == found[1].form and index % 2:
            found = [found[1], found[0], *found[2:]]  # in a square image, x and y take turns
        likely = [
            each
            for each in found
            if (is_list and dims.was_fixed(each.size)) or self._is_likelier_than_the_number(each, number)
        ]
        suspects: list[Size] = []
        if not found:
            likely, found, suspects = self._unexplained(number, bool(where))
        words = {each.in_words(dims): each for each in found}
        readings: Readings = {key: each for key, each in words.items() if each in likely[:1]}
        readings |= {"that number": None, **dict(list(words.items())[: _MOST_READINGS if dims.op.traced else None])}
        question = f"What is the {number:g}{where} of a {self._node.op_type}?"
        if suspects and len(readings) == 1:
            dims.doubt(question, "that number", suspects)
        return dims.guess(
            question,
            readings,
            along=suspects,
            outcome=lambda formula, at: round(formula.at(at, dims) if formula else number, 5),
            is_doubt=bool(suspects) or any(dims.is_traced(each.size) for each in found),
        )

    def _unexplained(self, number: float, is_entry: bool) -> tuple[list[Formula], list[Formula], list[Size]]:
        """For a number that no traced size gives: the likely and the possible formulas, and what it may follow."""
        dims, near, operator = self._dims, self._near, self._node.op_type
        scales = operator in ("Div", "Mul") and not is_entry and abs(number) not in (0, 1)
        untraced = [size for size in near.sizes if not dims.is_traced(size)]
        suspects: list[Size] = []
        if scales and abs(number) != 0.5:
            is_plain = is_ordinary(number, near.fixed_sizes)
            suspects += [size for size in near.totals if size in untraced] if is_plain else near.summed
        if operator in ("Div", "Mod") and not self._is_float and abs(number) > 1:
            suspects += [part for size in near.searched for part in factors_of(size) if part in untraced][::-1]
        if scales and self._is_for_a_grid and abs(number) not in _IN_EVERY_MODEL:
            suspects += [size for size in untraced if len(factors_of(size)) == 1][:2]
        forms = [form for form in (SCALES if self._is_float else [ITSELF]) if self._could_give(form, number)]
        alone = [size for size in dims.dynamic() if size in untraced and min(axes_in(size))[1]]
        sizes = dict.fromkeys([*(size for size in suspects if size in untraced), *alone])
        possible = [Formula(size + less, form) for less in (0, -1) for size in sizes for form in forms]
        is_direct = operator in ("Div", "Mul", "Mod") and not self._is_for_a_grid and not is_entry
        is_mean = (operator == "Mul") == (number < 1) and (number >= _SMALLEST_TELLING or 0 < number < 1 / 2)
        likely = [
            each for each in possible if is_direct and is_mean and each.size in suspects and self._divides_a_sum()
        ]
        return likely, possible, suspects

    def _could_give(self, form: Form, number: float) -> bool:
        """Whether some whole size would."""
        exponent = math.log(form.compute(4)) / math.log(4)
        size = number ** (1 / exponent) if 0 < number < math.inf else 0
        return 2 <= round(size) < 2**31 and math.isclose(size, round(size), rel_tol=4 * self._tolerance)

    def _divides_a_sum(self) -> bool:
        """Directly, so that it makes a mean of it. An index that is split counts too."""
        producers = {each.op_type for each in self._node.predecessors()}
        return bool(self._near.searched) or bool(producers & {"ReduceSum", "ReduceSumSquare", "ReduceL1"})
