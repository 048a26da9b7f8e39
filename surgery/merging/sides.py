"""Inputs on either side of a condition."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ..engine import Axis, namesakes
from ..files import Sample
from ..verify.sizes.points import samples_at
from .expressions import Expression

_MOST_SAMPLES, _PER_SIZE = 6, 2
_LARGEST_SIZE = 8192
_MOST_SIZES = 40
_CHANGES: dict[str, Callable[[Any], Any]] = {
    "positive": np.abs,
    "negative": lambda x: -np.abs(x.astype(np.float64)),
    "ones": np.ones_like,
    "zeros": np.zeros_like,
}


def samples_where(
    side: bool, condition: Expression, model: ir.Model, traced: Mapping[Axis, int], given: Sequence[Sample]
) -> list[Sample]:
    """At the traced size if there are any, and then close to the numbers in the condition."""
    found: dict[str, Sample] = {}
    for sizes in itertools.islice(_sizes_to_try(condition, model, traced), _MOST_SIZES):
        samples = _with_other_contents(samples_at(model, sizes, given), condition)
        fitting = (sample for sample in samples if condition.holds_for(sample.inputs) is side)
        for sample in itertools.islice(fitting, _PER_SIZE):
            found.setdefault(sample.label, sample)
        if len(found) >= _MOST_SAMPLES:
            break
    return list(found.values())


def _sizes_to_try(condition: Expression, model: ir.Model, traced: Mapping[Axis, int]) -> Iterator[Mapping[Axis, int]]:
    yield traced
    numbers = [int(abs(number)) for number in condition.details("number")]
    near = dict.fromkeys(size for n in numbers for size in (n, n + 1, n - 1, 2 * n) if 0 < size <= _LARGEST_SIZE)
    for size, axis in itertools.product(near, condition.details("size")):
        yield {**traced, **dict.fromkeys(namesakes(axis, model.graph), size)}
    yield {}


def _with_other_contents(samples: Sequence[Sample], condition: Expression) -> Iterator[Sample]:
    yield from samples
    levels = {f"all {level:g}": level for n in condition.details("number") for level in (2 * n + 1, n / 2, 2 * n - 1)}
    changes = _CHANGES | {label: _filler(level) for label, level in levels.items()}
    for sample, (label, change), name in itertools.product(samples[:1], changes.items(), condition.details("input")):
        changed = np.asarray(change(sample.inputs[name])).astype(sample.inputs[name].dtype)
        yield Sample(f"{sample.label}, {name} {label}", {**sample.inputs, name: changed})


def _filler(level: float) -> Callable[[Any], Any]:
    return lambda x: np.full(np.shape(x), level)
