"""Merge two traces that took different sides of a branch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ..engine import Finding, Severity
from ..engine.limits import LIMITS_KEY
from ..errors import UsageError
from ..pipeline.results import Result
from ..verify import Verdict
from .branching import branching_rule
from .condition import parse_condition
from .context import Job, reported
from .expressions import Expression
from .references import Reference
from .sides import samples_where
from .traces import MergeRefusal, TraceFile, freed_shapes, sizes_in, tied_axes

_SIDES = (True, False)


def merge_by_condition(job: Job, when: str) -> Result:
    if len(job.traces) != len(_SIDES):
        raise UsageError(f"--when joins two traces, the true side first, not {len(job.traces)}")
    first, second = job.traces
    condition = parse_condition(when, first.inputs)
    _require_one_dialect(first, second)
    for trace, side in zip(job.traces, _SIDES, strict=True):
        _require_on_side(trace, side, condition)
    # Each trace has sizes of its own baked in, so each is made dynamic before they meet.
    freed = [_free(job, trace, side, condition) for trace, side in zip(job.traces, _SIDES, strict=True)]
    findings = [each for trace, result in zip(job.traces, freed, strict=True) for each in _news(trace, result)]
    if any(finding.severity is Severity.ERROR for finding in findings):
        return job.refused("A trace could not be made dynamic, so the two were not joined.", findings)
    references = {}
    for index, (trace, side) in enumerate(zip(job.traces, _SIDES, strict=True) if job.verifies else ()):
        samples = samples_where(side, condition, trace.model, sizes_in(job.dimensions, index), job.given)
        references[trace] = Reference(trace, first, job.runner).answers(samples)
    _state_limits(first.model, second.model, when)
    joining = branching_rule(second.model, condition)
    joined = job.prepare(first, [joining], verify=False)
    if not joined.steps:
        raise MergeRefusal(" ".join(each.message for each in joined.findings if each.rule == joining.id))
    result = job.finish(first, [sample for each in references.values() for sample in each])
    result = _after([*freed, joined], result)
    compared = {trace.label: len(each) for trace, each in references.items()}
    return reported(result, [*findings, *tied_axes(job.dimensions)], compared)


def _require_one_dialect(first: TraceFile, second: TraceFile) -> None:
    for domain, version in second.model.opset_imports.items():
        if (own := first.model.opset_imports.get(domain, version)) != version:
            raise UsageError(f"the traces use opsets {own} and {version}; convert one with `surgery fix --opset`")
    for key, function in second.model.functions.items():
        twin = first.model.functions.get(key)
        if twin is None or ir.serde.serialize_function(twin) != ir.serde.serialize_function(function):
            raise UsageError(f"{first.label} lacks the function {function.name}; export both without local functions")


def _require_on_side(trace: TraceFile, side: bool, condition: Expression) -> None:
    axes = condition.details("size")
    if condition.details("input") or any(trace.fixed_size(axis) is None for axis in axes):
        return
    shapes = {
        name: [trace.fixed_size((name, i)) or 1 for i in range(len(trace.inputs[name].shape or ()))] for name, _ in axes
    }
    if condition.holds_for({name: np.broadcast_to(0, shape) for name, shape in shapes.items()}) is not side:
        raise MergeRefusal(
            f"The condition is not {str(side).lower()} at the sizes of {trace.label}. "
            "Give the trace of its true side first, and that of its false side second."
        )


def _free(job: Job, trace: TraceFile, side: bool, condition: Expression) -> Result:
    pairs = zip(job.traces[0].model.graph.outputs, trace.model.graph.outputs, strict=True)
    names = {shared.name: own.name or "" for shared, own in pairs}
    samples = [
        replace(sample, outputs={names[name]: array for name, array in sample.outputs.items()})
        for sample in job.given
        if condition.holds_for(sample.inputs) is side
    ]
    return job.prepare(trace, ["structure", "dynamic"], shapes=freed_shapes(trace, job.dimensions), samples=samples)


def _news(trace: TraceFile, result: Result) -> list[Finding]:
    """A trace that needed no repair is judged later, as part of the whole."""
    errors = [each for each in result.findings if each.severity is Severity.ERROR and each.rule != "load"]
    findings = result.findings if any(step.makes_dynamic for step in result.steps) else errors
    return [replace(each, message=f"In {trace.label}: {each.message}") for each in findings]


def _state_limits(first: ir.Model, second: ir.Model, when: str) -> None:
    limits = [model.metadata_props.get(LIMITS_KEY) for model in (first, second)]
    if limits[0] != limits[1]:
        pairs = zip(("Where", "Unless"), limits, strict=True)
        first.metadata_props[LIMITS_KEY] = " ".join(f"{word} {when}: {limit}" for word, limit in pairs if limit)


def _after(earlier: Sequence[Result], result: Result) -> Result:
    """The result, with the steps and checks that came before its own."""
    steps = [step for each in (*earlier, result) for step in each.steps]
    freeing = [each for each in earlier if any(step.makes_dynamic for step in each.steps)]
    is_unchecked = result.verdict is Verdict.PASSED and any(each.verdict is Verdict.UNCHECKED for each in freeing)
    return replace(
        result,
        steps=[replace(step, number=number) for number, step in enumerate(steps, 1)],
        checked=list(dict.fromkeys(line for each in (result, *freeing) for line in each.checked)),
        dropped=[rule for each in (*earlier, result) for rule in each.dropped],
        verdict=Verdict.UNCHECKED if is_unchecked else result.verdict,
        operators_before=earlier[0].operators_before,
    )
