"""The functions behind the commands."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Iterable, Mapping, Sequence

from .engine import (
    Finding,
    Rule,
    installed_rules,
    named,
)
from .errors import UsageError
from .files import Document, ModelLike, SampleSource, load, read_samples
from .job import Choices, Job, Progress, Trial, for_report, listed, unforeseen
from .results import Comparison, Report, Result
from .runtime import TIME_LIMIT, Runner
from .verify import Bench, Tolerance, compare_models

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
    rules: Iterable[str | Rule] = (),
    rule_files: Iterable[str | os.PathLike[str]] = (),
    skip: Iterable[str] = (),
    train: Iterable[str] = (),
    freeze: Iterable[str] = (),
    strict: bool = False,
    progress: Progress = logger.debug,
) -> Report:
    """List the model's faults: those that `fix` would repair, and those that it would not."""
    with Runner(TIME_LIMIT, listed(ops_libraries)) as runner:
        runner.warm_up()
        choices = Choices(target, opset, forbid, dynamic, shapes, rules, skip, train, freeze, rule_files)
        job = Job(_read(model, progress), choices, runner, progress)
        progress("Loading on onnxruntime")
        failure, guard = runner.load(runner.stage.freeze(job.document.model)), job.guard
        if failure and guard and guard.needs_device():
            failure = None
        job.apply_rules()
        if guard:
            guard.hold(job.engine)
    findings = job.findings + [
        Finding(step.rule, step.severity, step.node, f"{step.fault} `surgery fix` repairs it.")
        for step in job.engine.trace.steps
    ]
    memcpy = guard.original if guard else None
    findings += [*unforeseen(failure, findings), *(memcpy.findings if memcpy else ())]
    return Report(findings=for_report(findings), memcpy=memcpy, _strict=strict)


def fix(
    model: ModelLike | Document,
    *,
    target: str = "cpu",
    opset: int | None = None,
    forbid: Iterable[str] = (),
    ops_libraries: Iterable[str | os.PathLike[str]] = (),
    dynamic: bool = False,
    shapes: Mapping[str, Sequence[int | str]] | Iterable[str] = (),
    rules: Iterable[str | Rule] = (),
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
    progress: Progress = logger.debug,
) -> Result:
    """Apply the rules to a copy of the model, and verify it against the original."""
    tolerance = tolerance_of(rtol, atol, time_limit)
    with Runner(time_limit, listed(ops_libraries)) as runner:
        if verify:
            runner.warm_up()
        choices = Choices(target, opset, forbid, dynamic, shapes, rules, skip, train, freeze, rule_files)
        job = Job(_read(model, progress), choices, runner, progress)
        given = job.read_samples(samples)
        job.apply_rules()
        return job.finish(Trial(given, tolerance, verify, training_python), strict)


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
    progress: Progress = logger.debug,
) -> Comparison:
    """Compare two models, or one with its samples, and name the first node that diverges or is not finite."""
    tolerance = tolerance_of(rtol, atol, time_limit)
    with Runner(time_limit, listed(ops_libraries)) as runner:
        runner.warm_up()
        one, other = _read(first, progress).model, None if second is None else _read(second, progress).model
        bench = Bench(one, read_samples(listed(samples), one), tolerance)
        progress("Running")
        outcome = compare_models(one, other, bench, runner)
    return Comparison(
        findings=for_report(outcome.findings), verdict=outcome.verdict, checked=outcome.checked, _strict=strict
    )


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


def _read(model: ModelLike | Document, progress: Progress) -> Document:
    if isinstance(model, Document):  # a private copy already, from a command that is built on `fix`
        return model
    progress("Reading the model")
    return load(model)
