"""Changes to a sample that may turn a condition: other values for small inputs, and other sizes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...files import Sample
from ..inputs.axes import MASKS
from ..inputs.generation import Sampler
from ..inputs.plans import Plan
from ..inputs.roles import Input, Role
from .conditions import Clause

_SMALL_INPUT = 8  # elements
_LARGEST_FLOAT = 1e5  # beyond it, a sample would test overflow rather than the branch
_LONGEST_AXIS = 1 << 17
_RATES = (8000, 22050, 44100, 48000)
_STRIDES = (4, 16, 64, 512)
_PER_CLAUSE, _CLAUSES = 8, 4  # when several must turn together


class Knob(NamedTuple):
    name: str
    is_axis: bool = False
    element: int | None = None
    """Of an input's values; or all of them."""


Change = Mapping[Knob, float]


class Changer:
    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler
        self._inputs = {x.name: x for x in (*sampler.required, *sampler.defaults)}

    def changes(self, clauses: Sequence[Clause]) -> list[Change]:
        """The likeliest first."""
        options = [list(self._options(clause)) for clause in clauses]
        ranked = [(rank, change) for each in options for rank, change in enumerate(each)]
        choices = ([(0, {}), *enumerate(each[:_PER_CLAUSE])] for each in options[:_CLAUSES])
        for picks in itertools.product(*choices):
            joint = {knob: number for _, change in picks for knob, number in change.items()}
            ranked.append((sum(rank for rank, _ in picks), joint))
        ranked.sort(key=lambda pair: pair[0])
        return list({frozenset(change.items()): change for _, change in ranked if change}.values())

    def _options(self, clause: Clause) -> Iterator[Change]:
        columns = [self._values(self._inputs[name], clause) for name in self.small(clause.read)]
        axes = self._sampler.axes
        measured = [self._inputs[name].value for name in clause.measured if name in self._inputs]
        for axis in dict.fromkeys(name for value in measured for name in axes.free_in(value)):
            columns.append([{Knob(axis, is_axis=True): size} for size in _sizes(clause)])
        return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*columns)))

    def small(self, names: Iterable[str]) -> list[str]:
        """The inputs among these that are settings rather than data."""
        return [name for name in names if name in self._inputs and self._elements(self._inputs[name])]

    def _elements(self, x: Input) -> int:
        """Of a small input; else 0."""
        sizes = self._sampler.axes.of.get(x.value, x.value.shape or ())
        fixed = [size for size in sizes if isinstance(size, int)]
        is_one_a_row = len(sizes) == 1 and not x.dtype.is_floating_point()  # such as a language
        is_small = math.prod(fixed) <= _SMALL_INPUT and (len(fixed) == len(sizes) or is_one_a_row)
        return math.prod(fixed) if is_small and x.role not in MASKS else 0

    def _values(self, x: Input, clause: Clause) -> list[Change]:
        numbers: Iterable[float]
        if x.dtype.is_integer():
            usual = (*clause.numbers[:1], *_RATES) if x.role is Role.SAMPLE_RATE else ()
            numbers = _whole([*usual, *_near(clause.numbers), 0, 1, *_derived(clause.numbers), 2, 3, 64])
            numbers = [n for n in numbers if x.dtype.min <= n <= x.dtype.max]
        elif x.dtype.is_floating_point():
            near = [n + side * max(abs(n) / 8, 1e-3) for n in clause.numbers for side in (0, 1, -1)]
            numbers = dict.fromkeys([*near, *_near(clause.numbers), 0, *_derived(clause.numbers), 8, -8])
            numbers = [n for n in numbers if abs(n) <= min(_LARGEST_FLOAT, float(x.dtype.max))]
        else:
            numbers = (0, 1) if x.dtype.numpy() == np.bool_ else ()
        elements = range(self._elements(x) if self._elements(x) > 1 else 0)
        return [{Knob(x.name, element=element): n} for n in numbers for element in (*elements, None)]

    def applied(self, base: Sample, change: Change, kept: Iterable[str] = ()) -> Sample | None:
        """Where sizes change the inputs are drawn anew, but for those that are `kept`. Nothing if it is too large."""
        inputs, label = dict(base.inputs), base.label
        if sizes := {knob.name: int(size) for knob, size in change.items() if knob.is_axis}:
            fresh = self._sampler.sample(Plan(1, 1, exact=self._sampler.sizes_in(base.inputs) | sizes), turn=0)
            if fresh is None:
                return None
            same = [name for name in kept if np.shape(inputs.get(name, ())) == np.shape(fresh.inputs.get(name, ()))]
            inputs, label = fresh.inputs | {name: inputs[name] for name in same if name in inputs}, fresh.label
        for knob, number in change.items():
            if not knob.is_axis:
                default = self._inputs[knob.name].value.const_value
                array = inputs.get(knob.name, None if default is None else default.numpy())
                if not isinstance(array, np.ndarray) or array.size <= (knob.element or 0):
                    return None
                inputs[knob.name] = array = array.copy()
                array.flat[slice(None) if knob.element is None else knob.element] = number
        for name in dict.fromkeys(knob.name for knob in (*change, *map(Knob, kept)) if not knob.is_axis):
            label = _relabelled(label, name, inputs.get(name))
        return Sample(label, inputs)


def _relabelled(label: str, name: str, array: object) -> str:
    if not isinstance(array, np.ndarray) or array.size > _SMALL_INPUT:
        return label
    values = " ".join(f"{n:g}" if isinstance(n, float) else str(n) for n in array.ravel().tolist())
    return ", ".join([*(part for part in label.split(", ") if not part.startswith(f"{name}=")), f"{name}={values}"])


def _sizes(clause: Clause) -> list[int]:
    numbers = clause.numbers or [1, 32]
    strided = [(n + 1) * stride for n in numbers[:1] for stride in _STRIDES]
    sizes = _whole([*_near(numbers), 1, *strided * (clause.is_ordering and not clause.is_direct), *_derived(numbers)])
    # An empty input shows little of a branch, so it comes last, and only where the graph asks about it.
    may_be_empty = 0 in sizes and (0 in numbers or (clause.is_ordering and 1 in numbers))
    return [size for size in sizes if 0 < size <= _LONGEST_AXIS] + [0] * may_be_empty


def _near(numbers: Iterable[float]) -> list[float]:
    return [n + step for n in numbers for step in (0, 1, -1)]


def _derived(numbers: Sequence[float]) -> list[float]:
    """What `x` may be where the first number is compared with some sum, product or quotient of `x` and the others."""
    found, ends = list[float](), list(numbers[:1])
    for other in numbers[1:3]:
        ends = [n for end in ends for n in (end - other, end + other, end * other, end / (other or 1))]
        found += [*ends, *(end + other for end in ends if abs(other) > 1)]
    return [*found, *_near(found)]


def _whole(numbers: Iterable[float]) -> list[int]:
    return list(dict.fromkeys(math.floor(n) for n in numbers if math.isfinite(n)))
