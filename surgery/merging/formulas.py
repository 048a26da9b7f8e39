"""Formulas of the input sizes that give a number's value in every trace, the simplest first."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from ..rulekit import Dim

_STRIDES = (2, 4, 8, 16, 32, 64, 128, 256, 512, 3, 5, 6, 7, 10, 12, 14)
_POWERS = {1.0: "{}", -1.0: "1/({})", 0.5: "sqrt({})", -0.5: "1/sqrt({})"}
_MOST_FACTORS = 3
_MOST_RIVALS = 3
_RIVAL_MARGIN = 3.0
_CLOSE_MARGIN = 1.5
Number = TypeVar("Number", int, Dim)
Point = Mapping[str, int]
"""The sizes of one trace, by name."""


@dataclass(frozen=True)
class Factor:
    """`(name + shift) // stride`; or with `rest` 1 or -1, `rest * name % stride`, of which -1 gives a padding."""

    name: str
    shift: int = 0
    stride: int = 1
    rest: int = 0

    def of(self, size: Number) -> Number:
        return self.rest * size % self.stride if self.rest else (size + self.shift) // self.stride

    def at(self, point: Point) -> int:
        return self.of(point[self.name])

    def __str__(self) -> str:
        if self.rest:
            return f"({'-' * (self.rest < 0)}{self.name}%{self.stride})"
        shifted = f"({self.name}{self.shift:+})" if self.shift else self.name
        return f"({shifted}//{self.stride})" if self.stride > 1 else shifted


@dataclass(frozen=True)
class Formula:
    """`scale * base**power + offset`, where the base is the product of the factors, or their sum."""

    factors: tuple[Factor, ...]
    is_sum: bool = False
    power: float = 1.0
    scale: float = 1
    offset: float = 0

    def at(self, point: Point) -> float:
        base = (sum if self.is_sum else math.prod)(factor.at(point) for factor in self.factors)
        return float(self.scale * base**self.power + self.offset) if base > 0 or self.power == 1 else math.nan

    @property
    def cost(self) -> float:
        parts = sum(1 + 1.5 * (factor.stride > 1) + 0.5 * bool(factor.shift) for factor in self.factors)
        shift = 0 if not self.offset else 1.25 if abs(self.offset) <= 2 else 2.5
        return parts + 0.5 * self.is_sum + 0.5 * (self.power != 1) + (self.scale != 1) + shift

    @property
    def free_numbers(self) -> int:
        return (self.scale != 1) + (self.offset != 0)

    def __str__(self) -> str:
        text = ("+" if self.is_sum else "*").join(map(str, self.factors))
        text = _POWERS[self.power].format(f"({text})" if self.is_sum and self.scale != 1 else text)
        return f"{f'{self.scale:g}*' * (self.scale != 1)}{text}{f'{self.offset:+g}' * (self.offset != 0)}"


def fit(numbers: Sequence[float], points: Sequence[Point], slack: float) -> list[Formula]:
    """The best formula and its rivals. `slack` is the relative rounding error: 0 for integers."""
    names = [name for name in points[0] if len({point[name] for point in points}) > 1]
    bases = (form for form in _forms(names, bool(slack)) if all(_shows(each, points) for each in form.factors))
    forms = (replace(form, power=p) for form in bases for p in (_POWERS if slack else [1.0]))
    found = sorted((each for form in forms for each in _fitted(form, numbers, points, slack)), key=lambda f: f.cost)
    probes = further_points(points)[:: len(names) * 2 + 1]
    distinct: dict[tuple[str, ...], Formula] = {}
    for formula in (each for each in found if each.cost <= found[0].cost + _RIVAL_MARGIN):
        distinct.setdefault(tuple(f"{formula.at(probe):.4e}" for probe in probes), formula)
    return list(distinct.values())[: 1 + _MOST_RIVALS]


def is_pinned_down(formulas: Sequence[Formula]) -> bool:
    """Some contrived formula goes through any few points, so only one that is nearly as simple leaves a doubt."""
    return all(rival.cost > formulas[0].cost + _CLOSE_MARGIN for rival in formulas[1:])


def _shows(factor: Factor, points: Sequence[Point]) -> bool:
    """One that is the same in every trace, or is always its plain size, only disguises a simpler formula."""
    is_plain = factor.stride > 1 and all(factor.at(point) == point[factor.name] for point in points)
    return len({factor.at(point) for point in points}) > 1 and not is_plain


def _forms(names: Sequence[str], is_float: bool) -> Iterator[Formula]:
    plain = [Factor(name) for name in names]
    families = [[Factor(name, shift, stride) for name in names] for stride in _STRIDES for shift in (0, stride - 1)]
    yield from (Formula(pair, is_sum=True) for pair in itertools.combinations(plain, 2))
    yield from (Formula((Factor(name, shift),)) for name in names for shift in (-1, 1) if is_float)
    for name, stride, rest in itertools.product(names, _STRIDES, (-1, 1)):
        yield Formula((Factor(name, 0, stride, rest),))
    for strided in ([], *families):
        for count in range(1, _MOST_FACTORS + 1):
            for factors in itertools.combinations_with_replacement([*strided, *plain], count):
                if not strided or factors[0].stride > 1:
                    yield Formula(factors)


def _fitted(form: Formula, numbers: Sequence[float], points: Sequence[Point], slack: float) -> Iterator[Formula]:
    bases = [form.at(point) for point in points]
    low, high = bases.index(min(bases)), bases.index(max(bases))
    if not bases[high] > bases[low] or not all(map(math.isfinite, (*bases, *numbers))):
        return
    slope = (numbers[high] - numbers[low]) / (bases[high] - bases[low])
    for scale in dict.fromkeys((1, numbers[high] / bases[high], slope)):
        scale = _tidied(scale, slack)
        offset = numbers[high] - scale * bases[high]
        offset = 0 if abs(offset) <= slack * abs(numbers[high]) else _tidied(offset, slack)
        formula = replace(form, scale=scale, offset=offset)
        if _is_credible(formula, len(set(bases)), slack) and all(
            abs(scale * base + offset - number) <= slack * abs(number)
            for base, number in zip(bases, numbers, strict=True)
        ):
            yield formula


def _tidied(number: float, slack: float) -> float:
    return round(number) if abs(number - round(number)) <= slack * abs(number) else number


def _is_credible(formula: Formula, observations: int, slack: float) -> bool:
    """A line goes through any two points, so there only small whole numbers count as a fit."""
    is_whole = formula.scale == round(formula.scale) and formula.offset == round(formula.offset)
    is_plain = len(formula.factors) == 1 and formula.factors[0].stride == 1 and formula.power == 1
    if formula.free_numbers >= observations:
        return is_whole and is_plain
    return is_whole or bool(slack)


def further_points(points: Sequence[Point]) -> list[Point]:
    """Sizes that no trace has, a little above the largest."""
    names = list(points[0])
    largest = {name: max(point[name] for point in points) for name in names}
    steps = itertools.product(range(1, 34), range(1, 4))
    return [{name: largest[name] + 1 + (a * place or a // 4) * b for place, name in enumerate(names)} for a, b in steps]


def settling_point(formulas: Sequence[Formula], points: Sequence[Point]) -> Point:
    """The first at which as many of the formulas disagree as can."""
    return max(further_points(points), key=lambda point: len({f"{formula.at(point):.4e}" for formula in formulas}))
