"""The functions behind the commands."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .engine import Rule, RuleLike, installed_rules, named
from .errors import UsageError
from .files import Document, ModelLike, Places, SampleSource, load
from .pipeline.job import Job, for_report
from .pipeline.options import Options, Progress
from .pipeline.results import Comparison, Report, Result
from .runtime import TIME_LIMIT
from .targets import TargetSpec
from .verify import ReferenceLike

if TYPE_CHECKING:
    from .reporting import Page

logger = logging.getLogger(__name__)


def check(
    model: ModelLike,
    *,
    target: str | TargetSpec = "cpu",
    opset: int | None = None,
    forbid: Iterable[str] = (),
    ops_libraries: Iterable[str | os.PathLike[str]] = (),
    dynamic: bool = False,
    fast: bool = False,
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
    return run_check(model, Options.among(locals()))


def fix(
    model: ModelLike,
    *,
    target: str | TargetSpec = "cpu",
    opset: int | None = None,
    forbid: Iterable[str] = (),
    ops_libraries: Iterable[str | os.PathLike[str]] = (),
    dynamic: bool = False,
    fast: bool = False,
    precision: str | None = None,
    max_error: float | None = None,
    shapes: Mapping[str, Sequence[int | str]] | Iterable[str] = (),
    rules: Iterable[str | RuleLike] = (),
    rule_files: Iterable[str | os.PathLike[str]] = (),
    skip: Iterable[str] = (),
    train: Iterable[str] = (),
    freeze: Iterable[str] = (),
    samples: SampleSource | Iterable[SampleSource] = (),
    tokenizer: str | os.PathLike[str] | None = None,
    reference: ReferenceLike | None = None,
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
    return run_fix(model, Options.among(locals()))


def compare(
    first: ModelLike,
    second: ModelLike | None = None,
    *,
    ops_libraries: Iterable[str | os.PathLike[str]] = (),
    samples: SampleSource | Iterable[SampleSource] = (),
    tokenizer: str | os.PathLike[str] | None = None,
    reference: ReferenceLike | None = None,
    max_error: float | None = None,
    strict: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    time_limit: float = TIME_LIMIT,
    report: str | os.PathLike[str] | None = None,
    progress: Progress = logger.debug,
) -> Comparison:
    """Compare two models, or one with its samples, and name the first node that diverges or is not finite."""
    options = Options.among(locals())
    from .verify import Reference, SampleSet, answers_at_several_sizes, compare_models  # `fix` may need none of them

    if max_error is not None and options.tolerance.is_users:
        raise UsageError("--max-error takes the place of --rtol and --atol; give one or the others")
    places = Places(vars(options), models=[first, second])
    page = page_at(report, [first, second], progress, places)
    with options.runner() as runner:
        runner.warm_up()
        one = (document := _read(first, progress, places)).model
        other = None if second is None else _read(second, progress, places).model
        given, source = options.samples_for(document), None if reference is None else Reference(reference)
        if source:
            progress("Running the reference")
            given = [
                *(source.completed(one, sample) for sample in given),
                *answers_at_several_sizes(source, one, given),
            ]
        sample_set = SampleSet(one, given, options.tolerance)
        progress("Running")
        figures: dict[str, Any] = {}
        if max_error is None:
            outcome = compare_models(one, other, sample_set, runner)
        else:
            from .verify.lossy.models import compare_within

            outcome = lossy = compare_within(one, other, sample_set, max_error, runner, progress)
            figures = {"errors": lossy.errors, "sources": lossy.sources}
        if source:
            source.account(outcome)
        comparison = Comparison(
            findings=for_report(outcome.findings),
            verdict=outcome.verdict,
            checked=outcome.checked,
            _strict=strict,
            **figures,
        )
        if page:
            page.of_compare(comparison, [one] if other is None else [one, other], sample_set, runner)
        return comparison


def rules(name: str = "all") -> list[Rule]:
    """The installed rules with this id or in this group, in the order in which they run."""
    return named(name, installed_rules())


def run_check(model: ModelLike, options: Options) -> Report:
    places = Places(vars(options), model=model)
    page = page_at(options.report, [model], options.progress, places)
    with options.runner() as runner:
        runner.warm_up()
        job = Job(_read(model, options.progress, places), options, runner)
        report = job.check()
    if page:
        page.of_check(report, job)
    return report


def run_fix(model: ModelLike | Document, options: Options, part_of: Page | None = None) -> Result:
    """`part_of` is the page of a command that is made of several such runs."""
    places = Places(vars(options), model=model)
    page = page_at(options.report, [model], options.progress, places)
    with options.runner() as runner:
        if options.verify:
            runner.warm_up()
        job = Job(_read(model, options.progress, places), options, runner)
        result = job.fix()
        if page:
            page.of_fix(result, job)
        if part_of:
            part_of.take_in(job)
        return result


def page_at(
    report: str | os.PathLike[str] | None, models: Iterable[object], progress: Progress, places: Places
) -> Page | None:
    if report is None:
        return None
    from .reporting import Page  # only a run with a report pays for the import

    return Page(report, models, progress, places)


def _read(model: ModelLike | Document, progress: Progress, places: Places) -> Document:
    if isinstance(model, Document):  # a private copy already, from a command that is built on `fix`
        return model
    progress("Reading the model")
    return load(model, places)
