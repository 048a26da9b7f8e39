"""The functions behind the commands."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from .engine import (
    Finding,
    Rule,
    RuleLike,
    Severity,
    installed_rules,
    named,
)
from .errors import UsageError
from .files import Document, ModelLike, SampleSource, load, read_samples
from .pipeline.job import Choices, Job, Progress, Trial, for_report, listed, unforeseen
from .pipeline.results import Comparison, Report, Result
from .runtime import TIME_LIMIT, Runner
from .verify import SampleSet, Tolerance, compare_models, excess_of

if TYPE_CHECKING:
    from .reporting import Page

logger = logging.getLogger(__name__)


def check(
    model: ModelLike,
    *,
    target: str = "cpu",
    opset: int | None = None,
    forbid: Iterable[str] = (),
    ops_libraries: Iterable[str | os.PathLike[str]] = (),
    dynamic: bool = False,
    shapes: Mapping[str, Sequence[int | str]] | Iterable[str] = (),
    rules: Iterable[str | RuleLike] = (),
    rule_files: Iterable[str | os.PathLike[str]] = (),
    skip: Iterable[str] = (),
    train: Iterable[str] = (),
    freeze: Iterable[str] = (),
    strict: bool = False,
    report: str | os.PathLike[str] | None = None,
    progress: Progress = logger.debug,
) -> Report:
    """List the model's faults: those that `fix` would repair, and those that it would not."""
    page = page_at(report, [model], progress)
    with Runner(TIME_LIMIT, listed(ops_libraries)) as runner:
        runner.warm_up()
        choices = Choices(target, opset, forbid, dynamic, shapes, rules, skip, train, freeze, rule_files)
        job = Job(_read(model, progress, page), choices, runner, progress)
        progress("Loading on onnxruntime")
        failure, guard = runner.load(runner.stage.freeze(job.document.model)), job.guard
        if failure and guard and guard.needs_device():
            failure = None
        gradient_faults = job.gradient_faults() if "trainable" in {rule.group for rule in job.engine.rules} else []
        job.apply_rules()
        if guard:
            guard.hold(job.engine)
    findings = job.findings + [
        Finding(step.rule, step.severity, step.node, f"{step.fault} `surgery fix` repairs it.")
        for step in job.engine.trace.steps
    ]
    if excess := excess_of(job.document.model, job.engine.facts):
        findings.append(Finding("excess", Severity.WARNING, "", f"The model is unlikely to run: {excess}."))
    explained = {finding.node for finding in findings if finding.severity is not Severity.INFO}
    findings += [
        replace(fault, message=f"{fault.message} `surgery fix` repairs it.")
        for fault in gradient_faults
        if fault.node not in explained
    ]
    memcpy = guard.original if guard else None
    findings += [*unforeseen(failure, findings), *(memcpy.findings if memcpy else ())]
    checked = Report(findings=for_report(findings), memcpy=memcpy, _strict=strict)
    if page:
        page.of_check(checked, job)
    return checked


def fix(
    model: ModelLike | Document,
    *,
    target: str = "cpu",
    opset: int | None = None,
    forbid: Iterable[str] = (),
    ops_libraries: Iterable[str | os.PathLike[str]] = (),
    dynamic: bool = False,
    shapes: Mapping[str, Sequence[int | str]] | Iterable[str] = (),
    rules: Iterable[str | RuleLike] = (),
    rule_files: Iterable[str | os.PathLike[str]] = (),
    skip: Iterable[str] = (),
    train: Iterable[str] = (),
    freeze: Iterable[str] = (),
    samples: SampleSource | Iterable[SampleSource] = (),
    verify: bool = True,
    training_python: str | os.PathLike[str] | None = None,
    strict: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    time_limit: float = TIME_LIMIT,
    report: str | os.PathLike[str] | None = None,
    progress: Progress = logger.debug,
) -> Result:
    """Apply the rules to a copy of the model, and verify it against the original."""
    page = page_at(report, [model], progress)
    tolerance = tolerance_of(rtol, atol, time_limit)
    with Runner(time_limit, listed(ops_libraries)) as runner:
        if verify:
            runner.warm_up()
        choices = Choices(target, opset, forbid, dynamic, shapes, rules, skip, train, freeze, rule_files)
        job = Job(_read(model, progress, page), choices, runner, progress)
        given = job.read_samples(samples)
        job.apply_rules()
        trial = Trial(given, tolerance, verify, training_python)
        result = job.finish(trial, strict)
        if page:
            page.of_fix(result, job, trial, runner)
        return result


def compare(
    first: ModelLike,
    second: ModelLike | None = None,
    *,
    ops_libraries: Iterable[str | os.PathLike[str]] = (),
    samples: SampleSource | Iterable[SampleSource] = (),
    strict: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    time_limit: float = TIME_LIMIT,
    report: str | os.PathLike[str] | None = None,
    progress: Progress = logger.debug,
) -> Comparison:
    """Compare two models, or one with its samples, and name the first node that diverges or is not finite."""
    page = page_at(report, [first, second], progress)
    tolerance = tolerance_of(rtol, atol, time_limit)
    with Runner(time_limit, listed(ops_libraries)) as runner:
        runner.warm_up()
        one = _read(first, progress, page).model
        other = None if second is None else _read(second, progress, page).model
        sample_set = SampleSet(one, read_samples(listed(samples), one), tolerance)
        progress("Running")
        outcome = compare_models(one, other, sample_set, runner)
        comparison = Comparison(
            findings=for_report(outcome.findings), verdict=outcome.verdict, checked=outcome.checked, _strict=strict
        )
        if page:
            page.of_compare(comparison, [one] if other is None else [one, other], sample_set, runner)
        return comparison


def rules(name: str = "all") -> list[Rule]:
    """The installed rules with this id or in this group, in the order in which they run."""
    return named(name, installed_rules())


def tolerance_of(rtol: float | None, atol: float | None, time_limit: float) -> Tolerance:
    for name, number in (("rtol", rtol), ("atol", atol)):
        if number is not None and not 0 <= number < math.inf:
            raise UsageError(f"{name} must be zero or more, and finite, not {number}")
    if not 0 < time_limit <= 1e6:
        raise UsageError(f"the time limit must be above zero and at most a million seconds, not {time_limit}")
    return Tolerance(rtol, atol)


def page_at(report: str | os.PathLike[str] | None, models: Iterable[object], progress: Progress) -> Page | None:
    if report is None:
        return None
    from .reporting import Page  # only a run with a report pays for the import

    return Page(report, models, progress)


def _read(model: ModelLike | Document, progress: Progress, page: Page | None = None) -> Document:
    if isinstance(model, Document):  # a private copy already, from a command that is built on `fix`
        return model
    progress("Reading the model")
    document = load(model)
    if page:
        page.spare(document.paths)
    return document
