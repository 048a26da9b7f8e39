"""A rule on one model: it fires and is right, or it refuses."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx

from ..commands import fix
from ..engine import Effect, Finding, Rule, RuleLike, installed_rules, named, narrowing_of, read_rules
from ..engine.adapters import rules_of
from ..errors import ModelError
from ..files import ModelLike, SampleSource, load, read_samples
from ..files.model.encode import encode
from ..pipeline.job import Job
from ..pipeline.options import Options, listed
from ..pipeline.results import Result
from ..runtime import Runner
from .outputs import assert_same_outputs, expect, interface, operators

Rules: TypeAlias = "str | os.PathLike[str] | RuleLike | Sequence[str | os.PathLike[str] | RuleLike]"
Samples = SampleSource | Iterable[SampleSource]
_LIMITS = {"target", "opset", "forbid", "shapes", "train", "freeze"}
_REMARKS = ("verify", "guess", "limit", "memcpy")


def assert_fires(
    rule: Rules,
    model: ModelLike,
    /,
    *,
    leaves: Sequence[str] | None = None,
    like: ModelLike | None = None,
    samples: Samples = (),
    **options: Any,
) -> Result:
    """The rule takes a step, and the result is valid, computes what the model did, and is left alone by a second run.

    `leaves` are the result's operators in order. The right outputs are those that the `samples` expect, else those of
    the model `like`, else the original's. The other keywords are those of `fix`, with `skip` at `all`.
    """
    tested, before = _rules(rule), _proto(model)
    options = {"skip": "all", **options, "rules": [*tested, *listed(options.get("rules", ()))]}
    result = fix(before, verify=False, **options)
    if not {step.rule for step in result.steps} & {each.id for each in tested}:
        _expect_no_findings(result)
        job = _try_alone(tested, before, {name: options[name] for name in options.keys() & _LIMITS})
        raise AssertionError(f"the rule does not fire: {_reasons(job, tested) or 'no node has its root operator'}")
    _check(result, before, like, samples, options)
    left = operators(result.model)
    expect(leaves is None or left == list(leaves), f"the result has the operators {left}, not {leaves}")
    return result


def assert_refuses(rule: Rules, model: ModelLike, /, reason: str = "", **options: Any) -> list[str]:
    """The rule takes no step and does not raise, and one of its refusals contains `reason`. Returns all of them.

    The keywords are those of `fix` that say what is legal, such as `target`, `opset` and `forbid`.
    """
    tested = _rules(rule)
    job = _try_alone(tested, _proto(model), options)
    steps, reasons = job.engine.trace.steps, _reasons(job, tested)
    expect(not steps, f"the rule fires at {[step.node for step in steps]}")
    for finding in job.engine.findings[:1]:
        expect(not finding.traceback and reason in finding.message, _in_words(finding))
    expect(not reason or any(reason in each for each in reasons), f"no refusal says '{reason}': {reasons}")
    return reasons


def parse(text: str, opset: int = 21) -> onnx.ModelProto:
    """ONNX text, with an optional header. `float[2,3] w = ?` is filled with numbers from 0.5 to 1.5."""
    rng = np.random.default_rng(0)

    def fill(match: re.Match[str]) -> str:
        count = int(np.prod([int(size) for size in match[2].split(",") if size]))
        return f"{match[1]}{{{','.join(f'{x:.3f}' for x in rng.uniform(0.5, 1.5, count))}}}"

    text = re.sub(r"(\[([\d,]*)\] [^\s=]+ ?= ?)\?", fill, text).strip()
    header = "" if text.startswith("<") else f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>\n'
    try:
        return onnx.parser.parse_model(header + text)
    except onnx.parser.ParseError as error:
        raise ModelError(f"the text is no ONNX model: {error}") from error


def _rules(given: Rules) -> list[Rule]:
    found: list[object] = []
    for item in listed(given):
        if isinstance(item, os.PathLike) or (isinstance(item, str) and item.endswith(".py")):
            found += read_rules(item)
        else:
            found += named(item, installed_rules()) if isinstance(item, str) else [item]
    return rules_of(found, (rule.id for rule in installed_rules()))


def _proto(model: ModelLike) -> onnx.ModelProto:
    if isinstance(model, str) and "=>" in model:
        return parse(model)
    return model if isinstance(model, onnx.ModelProto) else encode(load(model).model)


def _try_alone(rules: list[Rule], model: onnx.ModelProto, options: Mapping[str, Any]) -> Job:
    with Runner() as runner:
        job = Job(load(model), Options(rules=rules, skip=["all"], **options), runner, explains=True)
        job.apply_rules()
    return job


def _reasons(job: Job, rules: list[Rule]) -> list[str]:
    return [refused.reason for rule in rules for refused in job.engine.trace.refusals[rule.id].values()]


def _in_words(finding: Finding) -> str:
    return "\n".join([f"{finding.rule} at {finding.node}: {finding.message}", *finding.traceback])


def _expect_no_findings(result: Result) -> None:
    """Steps that lose precision or change outputs are reported, which is no fault of theirs."""
    declared = {step.rule for step in result.steps if step.effect in (Effect.NARROWING, Effect.CORRECTIVE)}
    faults = [each for each in result.findings if each.traceback or each.rule not in (*_REMARKS, *declared)]
    expect(not faults, "\n".join(map(_in_words, faults)))


def assert_sound(before: onnx.ModelProto, like: ModelLike | None = None, **options: Any) -> Result:
    """What `assert_fires` checks of the result, whichever rules made it."""
    result = fix(before, verify=False, **options)
    _check(result, before, like, (), options)
    return result


def _check(
    result: Result, before: onnx.ModelProto, like: ModelLike | None, samples: Samples, options: Mapping[str, Any]
) -> None:
    _expect_no_findings(result)
    after = result.model
    try:
        onnx.checker.check_model(after, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise AssertionError(f"the result is not valid: {error}") from None
    expect(interface(after) == interface(before), "the inputs or outputs changed")
    given = read_samples(listed(samples), load(after).model) if listed(samples) else []
    reference, narrowing = before if like is None else _proto(like), narrowing_of(result._document.model, result.steps)
    assert_same_outputs(reference, after, given, narrowing.reached)
    lossy = {step.rule for step in result.steps if step.narrows_to}
    if narrowing.is_short and any(step.rule not in lossy for step in result.steps):
        # The other rules must not hide in that tolerance.
        without = fix(before, verify=False, **{**options, "skip": [*listed(options.get("skip", ())), *lossy]})
        assert_same_outputs(reference, without.model, given)
    again = fix(after, verify=False, **options).steps
    expect(not again, f"a second run changes the result: {[(step.rule, step.node) for step in again]}")
