"""The sizes at which traces were taken, where their inputs are declared dynamic and do not say."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..engine import Axis, Engine, select
from ..facts import Facts, axes_in
from ..files import Sample, load
from ..runtime import Runner
from ..targets import make_target
from .alignment import Difference
from .fitting import Fit, slack_of, varying
from .references import Reference
from .traces import Column, Dimension, TraceFile

_INVERSE_POWERS = (1, -1, 2, -2)
_MOST_GUESSED_AXES = 2
_MOST_COLUMNS = 4
Reading = tuple[list[Dimension], list[Dimension]]
"""All the dimensions, and those among them whose sizes are guessed."""


def with_found_sizes(
    dimensions: Sequence[Dimension], traces: Sequence[TraceFile], given: Sequence[Sample], runner: Runner
) -> list[Dimension]:
    """Completed from what the dynamic rules find in each trace, and from samples that one trace alone reproduces."""
    if all(None not in each.sizes for each in dimensions):
        return list(dimensions)
    references = [Reference(trace, traces[0], runner) for trace in traces]
    found = [dict(_found_by_rules(trace, runner)) for trace in traces]
    for sample in given:
        right = [index for index, reference in enumerate(references) if reference.reproduces(sample)]
        if len(right) == 1:
            shapes = {name: np.shape(array) for name, array in sample.inputs.items()}
            own = {(name, axis): size for name, shape in shapes.items() for axis, size in enumerate(shape)}
            found[right[0]] = own | found[right[0]]
    return [
        replace(
            each, sizes=tuple(size or known.get(each.axes[0]) for size, known in zip(each.sizes, found, strict=True))
        )
        for each in dimensions
    ]


def _found_by_rules(trace: TraceFile, runner: Runner) -> Mapping[Axis, int]:
    rules = select(["structure", "dynamic"], ["all"])
    engine = Engine(load(trace.source).model, rules, make_target("cpu", None, (), runner), runner)
    for _ in engine.run():
        pass
    return engine.sizing.traced


def guessed_sizes(dimensions: Sequence[Dimension], found: Sequence[Difference], base: TraceFile) -> list[Reading]:
    """Ways to read the constants that nothing explains as unknown sizes, the likeliest first."""
    unexplained = Fit(found, dimensions).unfitted
    unknown = _likeliest_first([each for each in dimensions if None in each.sizes], unexplained, base)
    columns = sorted({column for each in unexplained for column in _as_sizes(each)}, key=max)[:_MOST_COLUMNS]
    for count in range(1, _MOST_GUESSED_AXES + 1):
        readings = []
        for sizes, chosen in itertools.product(
            itertools.combinations(columns, count), itertools.permutations(unknown, count)
        ):
            pairs = list(zip(chosen, sizes, strict=True))
            guessed = [replace(each, sizes=column) for each, column in pairs if _agrees(each.sizes, column)]
            completed = [next((new for new in guessed if new.name == each.name), each) for each in dimensions]
            if len(guessed) == count and not Fit(unexplained, completed).unfitted:
                readings.append((completed, guessed))
        if readings:
            return readings
    return []


def _agrees(known: Column, guessed: Column) -> bool:
    return all(size in (None, other) for size, other in zip(known, guessed, strict=True))


def _as_sizes(difference: Difference) -> Iterator[tuple[int, ...]]:
    slack = 4 * slack_of(difference)
    for numbers in (each for each in varying(difference) if all(1e-9 < abs(number) < 1e9 for number in each)):
        for power in _INVERSE_POWERS if slack else (1,):
            sizes = [abs(number) ** power for number in numbers]
            if all(math.isclose(size, round(size), rel_tol=slack) for size in sizes):
                yield tuple(map(round, sizes))
                break


def _likeliest_first(unknown: list[Dimension], found: Sequence[Difference], base: TraceFile) -> list[Dimension]:
    """A divisor is most often the length of an axis that was summed away, and seldom the batch."""
    facts = Facts(base.model)
    shapes = (facts[each.site[0].outputs[0]].shape or () for each in found)
    present = {axis for shape in shapes for size in shape for axis in axes_in(size)}
    return sorted(unknown, key=lambda each: (not present.isdisjoint(each.axes), -each.axes[0][1]))
