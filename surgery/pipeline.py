"""The functions behind the commands."""

from __future__ import annotations

import logging
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from .engine import (
    Effect,
    Engine,
    Finding,
    Rule,
    Severity,
    Shapes,
    declared_as,
    frees_an_axis,
    installed_rules,
    named,
    named_parameters,
    nodes_of,
    operator_of,
    read_shapes,
    select,
    values_to_keep,
)
from .errors import UsageError
from .files import Document, ModelLike, Sample, SampleSource, load, read_samples
from .memcpy import Guard
from .results import Comparison, Report, Result
from .runtime import TIME_LIMIT, Failure, Runner, clashing_builds
from .targets import Target, make_target
from .verify import Bench, StepVerifier, Tolerance, Verification, check_on_gpu, compare_models, settle_unverified

logger = logging.getLogger(__name__)

Progress = Callable[[str], None]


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
    skip: Iterable[str] = (),
    train: Iterable[str] = (),
    strict: bool = False,
    progress: Progress = logger.debug,
) -> Report:
    """List the model's faults: those that `fix` would repair, and those that it would not."""
    with Runner(TIME_LIMIT, listed(ops_libraries)) as runner:
        runner.warm_up()
        document = _read(model, progress)
        sizes = read_shapes(listed(shapes), document.model.graph)
        chosen = _choose(rules, skip, dynamic or frees_an_axis(sizes, document.model.graph))
        progress("Loading on onnxruntime")
        failure = runner.load(runner.stage.freeze(document.model))
        goal = make_target(target, opset, listed(forbid), runner)
        guard = Guard(document.model, goal, runner, progress) if goal.device else None
        if failure and guard and guard.needs_device():
            failure = None
        engine = _apply_rules(document, chosen, goal, sizes, train, runner, progress)
        if guard:
            guard.hold(engine)
    severities = {rule.id: rule.severity for rule in chosen}
    findings = engine.findings + [
        Finding(step.rule, severities[step.rule], step.node, f"{step.fault} `surgery fix` repairs it.")
        for step in engine.trace.steps
    ]
    memcpy = guard.original if guard else None
    findings += [*_unforeseen(failure, findings), *(memcpy.findings if memcpy else ())]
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
    skip: Iterable[str] = (),
    train: Iterable[str] = (),
    samples: SampleSource | Iterable[SampleSource] = (),
    verify: bool = True,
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
        document = _read(model, progress)
        sizes = read_shapes(listed(shapes), document.model.graph)
        chosen = _choose(rules, skip, dynamic or frees_an_axis(sizes, document.model.graph))
        with declared_as(document.model.graph, sizes):
            given = read_samples(listed(samples), document.model)
        before, parameters = _operators(document.model), named_parameters(document.model)
        goal = make_target(target, opset, listed(forbid), runner)
        guard = Guard(document.model, goal, runner, progress) if goal.device else None
        engine = _apply_rules(document, chosen, goal, sizes, train, runner, progress)
        if verify and guard:
            verification, dropped = _verify_for_device(engine, guard, runner, given, tolerance, progress)
        elif verify:
            verifier = StepVerifier(engine, runner, given, tolerance, progress)
            (verification, final), dropped = verifier.verify(), verifier.dropped
            verification.findings += _unforeseen(final.load_failure, engine.findings)
        else:
            settle_unverified(engine, progress)
            if guard:
                guard.hold(engine)
            verification, dropped = Verification(), []
            verification.cannot_check(f"verification was turned off{', so the samples were not run' * bool(given)}.")
        memcpy = guard.result(engine) if guard else None
    narrowed = [step for step in engine.trace.steps if step.effect is Effect.NARROWING]
    losses = [Finding(step.rule, Severity.WARNING, step.node, step.fault) for step in narrowed]
    left = set(named_parameters(document.model))
    return Result(
        findings=for_report([*engine.findings, *losses, *(memcpy.findings if memcpy else ()), *verification.findings]),
        memcpy=memcpy,
        memcpy_before=guard.original if guard else None,
        verdict=verification.verdict,
        checked=verification.checked,
        steps=engine.trace.steps,
        dropped=dropped,
        folded_parameters=[name for name in parameters if name not in left],
        operators_before=before,
        operators_after=_operators(document.model),
        _document=document,
        _strict=strict,
    )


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


def listed(items: object) -> list[Any]:
    """One path, feed or id stands for a list of one."""
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str | Mapping) else [items]


def _choose(rules: object, skip: object, dynamic: bool) -> list[Rule]:
    return select([*listed(rules), *["dynamic"] * dynamic], listed(skip))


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


def _apply_rules(
    document: Document,
    chosen: list[Rule],
    target: Target,
    sizes: Shapes,
    train: Iterable[str],
    runner: Runner,
    progress: Progress,
) -> Engine:
    progress("Applying rules")
    kept = values_to_keep(document.model, document.pinned, listed(train))
    engine = Engine(document.model, chosen, target, runner, kept, sizes)
    for step in engine.run():
        if step.number % 100 == 0:
            progress(f"Applying rules: {step.number} steps")
    return engine


def _verify_for_device(
    engine: Engine, guard: Guard, runner: Runner, given: list[Sample], tolerance: Tolerance, progress: Progress
) -> tuple[Verification, list[str]]:
    """Verify on the CPU, and then on the GPU if there is one. Also returns the rules that were dropped."""
    guard.hold(engine)
    needs_device = guard.needs_device()
    for_cpu = [Sample(sample.label, sample.inputs) for sample in given] if needs_device else given
    verifier = StepVerifier(engine, runner, for_cpu, tolerance, progress)
    verification, final = verifier.verify()
    while guard.hold(engine):  # without a dropped rule, the others may add copies
        verification, final = verifier.verify()
    verification.findings += _unforeseen(None if needs_device else final.load_failure, engine.findings)
    memcpy = guard.result(engine)
    predicted = None if memcpy.estimate else (memcpy.unoptimized, memcpy.default)
    check_on_gpu(final, guard.frozen_original, lambda: Bench(engine.model, given, tolerance), predicted, verification)
    return verification, verifier.dropped


def _operators(model: ir.Model) -> Counter[str]:
    return Counter(map(operator_of, nodes_of(model)))


def _unforeseen(failure: Failure | None, findings: list[Finding]) -> list[Finding]:
    """The runtime's own refusal, where no rule has explained it."""
    if failure is None or any(each.severity is Severity.ERROR or each.rule == "custom-operator" for each in findings):
        return []
    return [Finding("load", Severity.ERROR, "", f"onnxruntime does not load the model: {failure.reason}")]


def for_report(findings: Iterable[Finding]) -> list[Finding]:
    if builds := clashing_builds():
        message = (
            f"{' and '.join(builds)} are installed together, and overwrite each other. "
            f"Run `pip uninstall -y {' '.join(builds)}`, then `pip install {builds[-1]}`."
        )
        findings = [Finding("install", Severity.WARNING, "", message), *findings]
    return sorted(findings, key=lambda finding: list(Severity).index(finding.severity))
