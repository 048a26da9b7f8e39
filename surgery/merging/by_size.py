"""Merge traces of one path through a module, taken at different sizes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..engine import Finding, Severity
from ..pipeline.results import Result
from ..verify import Verdict
from ..verify.sizes.points import samples_at
from .alignment import UnlikeError, differences
from .context import Job, reported
from .fitting import Fit, fitting_rule, slack_of, varying
from .references import Reference
from .traced_sizes import Reading, guessed_sizes, with_found_sizes
from .traces import Dimension, MergeRefusal, TraceFile, freed_shapes, read_traces, remark, sizes_in, tied_axes

_MOST_READINGS = 8
_SAMPLES_PER_TRACE = 3
_ASK_FOR_SIZES = "Give a sample with expected outputs at the size of each trace, or export with fixed axes."
_ASK_FOR_CONDITION = "If they are two sides of a branch, give its condition with --when; no trace holds it."


def merge_by_size(job: Job) -> Result:
    job = replace(job, dimensions=with_found_sizes(job.dimensions, job.traces, job.given, job.runner))
    try:
        found = differences(_longest(job), job.traces)
    except UnlikeError as unlike:
        return _merge_unlike(job, f"The traces differ in structure: {unlike}.")
    readings = guessed_sizes(job.dimensions, found, _longest(job))[:_MOST_READINGS]
    return _merge_guessed(job, readings) if readings else _merge_alike(job, [])


def _merge_guessed(job: Job, readings: Sequence[Reading]) -> Result:
    """The traces agree with whatever sizes are assumed for them, so only the user's samples can confirm a guess."""
    can_confirm = job.verifies and any(sample.outputs for sample in job.given)
    if not can_confirm and len({frozenset(each.sizes for each in guessed) for _, guessed in readings}) > 1:
        raise MergeRefusal(f"The sizes of the traces are unknown, and their constants fit several. {_ASK_FOR_SIZES}")
    for dimensions, guessed in readings:
        fresh = replace(job, dimensions=dimensions, traces=read_traces([trace.source for trace in job.traces]))
        result = _merge_alike(fresh, [_guess(each) for each in guessed])
        if _holds(result) or not job.verifies:
            return result if can_confirm else replace(result, verdict=Verdict.UNCHECKED)
    refusal = remark(f"The sizes of the traces are unknown, and no guess holds. {_ASK_FOR_SIZES}", Severity.ERROR)
    return replace(result, findings=[refusal, *result.findings])


def _holds(result: Result) -> bool:
    """It gave the outputs of every trace. Guesses that those leave open are the user's to settle."""
    has_guesses = any(finding.rule == "guess" for finding in result.findings)
    is_sound = all(finding.severity is not Severity.ERROR for finding in result.findings)
    has_passed = result.verdict is Verdict.PASSED or result._is_overruled
    return has_passed or (result.verdict is Verdict.UNCHECKED and has_guesses and is_sound)


def _longest(job: Job) -> TraceFile:
    """It holds the most rows of any table that the exporter cut. The batch counts last."""

    def volume(index: int) -> tuple[int, int]:
        sizes = {each.axes[0]: each.sizes[index] or 1 for each in job.dimensions}
        return math.prod(size for axis, size in sizes.items() if axis[1]), math.prod(sizes.values())

    return job.traces[max(range(len(job.traces)), key=volume)]


def _guess(dimension: Dimension) -> Finding:
    message = (
        f"At which sizes were the traces taken? Guessed from their constants: {dimension.name} = "
        f"{', '.join(map(str, dimension.sizes))}. {_ASK_FOR_SIZES}"
    )
    return Finding("guess", Severity.WARNING, "", message)


def _merge_alike(job: Job, guesses: Sequence[Finding]) -> Result:
    base = _longest(job)
    fits = Fit(differences(base, job.traces), job.dimensions)
    findings = [*guesses, *_doubts(fits, job)]
    if not fits.fitted and all(len(set(each.sizes)) == 1 for each in job.dimensions):
        findings.append(remark("The traces show no size at which they differ, so only the first was used."))
    return _run(job, base, fits, findings)


def _doubts(fits: Fit, job: Job) -> Iterator[Finding]:
    for each in fits.unfitted:
        numbers = next((column for column in varying(each) if not fits.formulas(column, slack_of(each))), None)
        if numbers is None:
            continue
        fault = f"The constant at {each} is {', '.join(f'{n:g}' for n in numbers)} in the traces"
        if slack_of(each) or not _can_tell_apart(job):
            raise MergeRefusal(
                f"{fault}, which fits no formula of the input sizes. Give traces of one checkpoint, with fixed axes, "
                f"at three or more sizes. {_ASK_FOR_CONDITION}"
            )
        yield remark(f"{fault}, which fits no formula of the input sizes. It was left to the dynamic rules.")


def _can_tell_apart(job: Job) -> bool:
    """Whether each trace has a known size of its own, at which verification can hold the result to it."""
    points = set(zip(*(each.sizes for each in job.dimensions if None not in each.sizes), strict=True))
    return job.verifies and len(points) == len(job.traces)


def _merge_unlike(job: Job, fault: str) -> Result:
    """Loops that were unrolled to other lengths differ too, and rolling the longest gives them all."""
    if not _can_tell_apart(job):
        raise MergeRefusal(f"{fault} {_ASK_FOR_CONDITION}")
    note = remark(f"{fault} No formula was fitted; the longest was made dynamic, and agrees with the others.")
    result = _run(job, _longest(job), Fit([], job.dimensions), [note])
    if _holds(result):
        return result
    refusal = remark(f"{fault} {_ASK_FOR_CONDITION}", Severity.ERROR)
    return replace(result, findings=[refusal, *(finding for finding in result.findings if finding != note)])


def _run(job: Job, base: TraceFile, fits: Fit, findings: Sequence[Finding]) -> Result:
    references = {}
    for index, trace in enumerate(job.traces if job.verifies else ()):
        samples = samples_at(trace.model, sizes_in(job.dimensions, index), job.given)
        references[trace] = Reference(trace, base, job.runner).answers(samples)[:_SAMPLES_PER_TRACE]
    own = fitting_rule(fits, sizes_in(job.dimensions, job.traces.index(base)))
    samples = [sample for each in references.values() for sample in each]
    result = job.finish(base, samples, [own], shapes=freed_shapes(base, job.dimensions), dynamic=True)
    compared = {trace.label: len(each) for trace, each in references.items()}
    return reported(result, [*findings, *tied_axes(job.dimensions)], compared)
