"""Compare a lossy model with the one that it was made from, or with expected outputs, within a budget of error."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import onnx_ir as ir

from ...runtime import Runner
from ..diagnosis.growth import Point, error_growth
from ..difference import is_finite
from ..inputs.plans import Floats, Padding
from ..models import require_same_inputs
from ..sample_set import SampleSet
from ..snapshot import Seeds, Snapshot
from ..verdict import Verification
from .errors import Gauge, OutputError
from .judging import judge, places_for

_MOST_SOURCES = 10
_UNUSUAL = (Floats.WIDE.value, Floats.ZERO.value, Padding.EMPTY.value)


@dataclass(frozen=True)
class Source:
    node: str
    operator: str
    added: float
    """What the relative error of its result has beyond that of its inputs."""


@dataclass
class LossyVerification(Verification):
    errors: list[OutputError] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)


def compare_within(
    first: ir.Model,
    second: ir.Model | None,
    sample_set: SampleSet,
    budget: float,
    runner: Runner,
    progress: Callable[[str], None],
) -> LossyVerification:
    verification, reference = LossyVerification(), None
    result = Snapshot(second or first, runner, Seeds())
    gauges = {}
    if second:
        require_same_inputs(first, second)
        reference = Snapshot(first, runner, Seeds())
        if gauge := _of_model(reference, sample_set, verification):
            gauges[f"the first model, on {'given' if sample_set.given else 'generated'} inputs"] = gauge
    if samples := sample_set.expecting:
        gauges["the expected outputs"] = Gauge(samples, [sample.outputs for sample in samples], sample_set.padding)
    elif not second:
        verification.cannot_check(
            "there is nothing to measure the error against. Give a second model, or expected outputs."
        )
    for name, gauge in gauges.items():
        judgement = judge(reference, places_for(result), gauge, progress)
        verification.errors = verification.errors or judgement.errors
        verification.checked += [f"Held to an error of {budget:g} against {name}.", *judgement.sentences]
        if objection := judgement.objection(budget):
            verification.fail(f"The model is too far from {name}: {objection}.")
    if reference and gauges:
        growth = error_growth(reference, result, sample_set, progress)
        points = sorted((point for point in growth.points if point.added), key=lambda point: -point.added)
        verification.sources = [*map(_source, points[:_MOST_SOURCES])]
        verification.checked += [f"No node can be named. {growth.obstacle}"] * (not growth.points)
    return verification


def _source(point: Point) -> Source:
    return Source(point.node, point.operator, point.added)


def _of_model(reference: Snapshot, sample_set: SampleSet, verification: Verification) -> Gauge | None:
    """A static quantization holds only for inputs like the real ones, so generated ones merely stand in for those."""
    baseline = sample_set.baseline(reference)
    sample_set.check_given_run(reference, verification)
    runs = [(s, outputs) for s, outputs in zip(baseline.samples, baseline.outputs, strict=True) if baseline.telling]
    if sample_set.given:
        runs = [(sample, outputs) for sample, outputs in runs if any(sample is own for own in sample_set.given)]
    else:
        runs = [(s, outputs) for s, outputs in runs if is_finite(outputs) and not any(x in s.label for x in _UNUSUAL)]
        verification.warn("The error was measured on generated inputs. Real ones are better: give --samples.")
    if not runs:
        verification.cannot_check(sample_set.why_no_reference(baseline, "the first model"))
        return None
    return Gauge([sample for sample, _ in runs], [outputs for _, outputs in runs], sample_set.padding)
