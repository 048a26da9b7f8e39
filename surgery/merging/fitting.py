"""The rule that puts formulas of the input sizes in place of the constants that differ between traces."""

from __future__ import annotations

import functools
import operator
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from ..rulekit import CORRECTIVE, MODEL, Axis, Builder, Dim, Keeps, Rule, rule
from .alignment import Difference
from .formulas import Formula, Point, fit, is_pinned_down, settling_point
from .traces import Dimension

Numbers = tuple[float, ...]
_SIZE_LISTS = {"Expand", "Reshape"}


class Fit:
    def __init__(self, found: Sequence[Difference], dimensions: Sequence[Dimension]) -> None:
        self.dimensions = {each.name: each for each in dimensions if None not in each.sizes}
        count = len(found[0].values) if found else 0
        self.points: list[Point] = [
            {name: each.sizes[index] or 0 for name, each in self.dimensions.items()} for index in range(count)
        ]
        self.formulas = functools.cache(lambda numbers, slack: fit(numbers, self.points, slack))
        self.fitted = [each for each in found if self._fits(each)]
        self.unfitted = [each for each in found if not self._fits(each)]

    def _fits(self, difference: Difference) -> bool:
        fits = [self.formulas(numbers, slack_of(difference)) for numbers in varying(difference)]
        # A few traces cannot tell how a stride rounds, but the dynamic rules see that in the shapes.
        is_strided = any(factor.stride > 1 for each in fits if each for factor in each[0].factors)
        return all(fits) and not (is_strided and difference.site[0].op_type in _SIZE_LISTS)


def columns(difference: Difference) -> list[Numbers]:
    """Each element's value in each trace."""
    return [tuple(column) for column in difference.values.reshape(len(difference.values), -1).T.tolist()]


def varying(difference: Difference) -> list[Numbers]:
    return [numbers for numbers in columns(difference) if len(set(map(repr, numbers))) > 1]


def slack_of(difference: Difference) -> float:
    dtype = difference.values.dtype
    return 0 if dtype.kind in "iu" else {2: 1e-2 if dtype.kind == "V" else 1e-3, 4: 3e-7}.get(dtype.itemsize, 1e-12)


def fitting_rule(fits: Fit, traced: Mapping[Axis, int]) -> Rule:
    """`traced` has the sizes of the trace to which the rule is applied."""
    by_node: dict[ir.Node, dict[int, tuple[ir.Value | None, Difference]]] = defaultdict(dict)
    for difference in fits.fitted:
        node, index = difference.site
        by_node[node][index] = node.inputs[index], difference
    votes = Counter((value, each.values.tobytes()) for uses in by_node.values() for value, each in uses.values())
    unanimous = {value for (value, _), count in votes.items() if value and count == len(value.uses())}

    @rule("fitted-constant", root=MODEL, effect=CORRECTIVE, keeps=Keeps.TRACED, group="dynamic")
    def fitted_constant(model: ir.Model, op: Builder) -> Iterator[ir.Model | ir.Node]:
        """A constant differs between the traces.

        It becomes the simplest formula of the input sizes that gives its value in all of them.
        """
        for axis, size in traced.items():
            op.set_traced(axis, size)
        yield model
        drafter = _Drafter(fits, op)
        for node in [node for node in model.graph if node in by_node]:
            inputs, needs_copy = list(node.inputs), False
            for index, (constant, difference) in by_node[node].items():
                if constant is None or inputs[index] is not constant:
                    continue
                inputs[index] = formula = drafter.constant(difference)
                if constant in unanimous:
                    op.replace(constant, formula)
                else:  # it is shared only because two sizes were equal in this trace
                    needs_copy = True
            if needs_copy:
                for old, new in zip(node.outputs, op.copy(node, *inputs).outputs, strict=True):
                    op.replace(old, new)
            yield node

    return fitted_constant


class _Drafter:
    def __init__(self, fits: Fit, op: Builder) -> None:
        self._fits, self._op = fits, op
        self._needs_double = any(each.values.dtype == np.float64 for each in fits.fitted)

    def constant(self, difference: Difference) -> ir.Value:
        op, sample = self._op, difference.values[0]
        changing, elements = varying(difference), []
        for numbers, first in zip(columns(difference), sample.reshape(-1, 1), strict=True):
            if numbers in changing:
                value = self._formula(self._choose(numbers, slack_of(difference)), bool(slack_of(difference)))
                elements.append(op.cast(value, ir.DataType.from_numpy(sample.dtype)))
            else:
                elements.append(op.constant(first))
        flat = op.Concat(*elements, axis=0) if elements[1:] else elements[0]
        return flat if sample.ndim == 1 else op.Reshape(flat, shape=np.array(sample.shape, np.int64))

    def _choose(self, numbers: Numbers, slack: float) -> Formula:
        formulas = self._fits.formulas(numbers, slack)
        point = ", ".join(f"{name}={size}" for name, size in settling_point(formulas, self._fits.points).items())
        listed = ", ".join(f"{number:g}" for number in numbers)
        question = f"Which formula is {listed} in the traces? A further trace at {point} would settle it."
        options = {str(formula): formula for formula in formulas}
        return self._op.guess(
            question, options, along=(), outcome=self._value_at, is_doubt=not is_pinned_down(formulas)
        )

    def _value_at(self, formula: Formula, sizes: Mapping[Axis, int]) -> str:
        point = {name: sizes.get(each.axes[0], 0) for name, each in self._fits.dimensions.items()}
        return f"{formula.at(point):.4e}"

    def _formula(self, formula: Formula, is_float: bool) -> ir.Value:
        op = self._op
        factors = (factor.of(self._dim(factor.name)) for factor in formula.factors)
        value = functools.reduce(operator.add if formula.is_sum else operator.mul, factors).value
        if is_float:
            value = op.Cast(value, to=ir.DataType.DOUBLE if self._needs_double else ir.DataType.FLOAT)
        if abs(formula.power) != 1:
            value = op.Sqrt(value)
        if formula.power < 0:
            value = op.Div(formula.scale, value)
        elif formula.scale != 1:
            value = op.Mul(value, formula.scale)
        return op.Add(value, formula.offset) if formula.offset else value

    def _dim(self, name: str) -> Dim:
        """The axis is freed only after this rule, so `op.dim` would give its traced number."""
        op, (input_name, axis) = self._op, self._fits.dimensions[name].axes[0]
        return Dim(op, op.Gather(op.Shape(next(x for x in op.model.graph.inputs if x.name == input_name)), [axis]))
