"""Compare two models, or one with its samples, and name the node where it goes wrong."""

from __future__ import annotations

import onnx_ir as ir

from ..errors import UsageError
from ..runtime import Failure, Runner
from ..words import some
from .baseline import Baseline, Terms, misses_of
from .branches.reach import Reach, by_comparison, has_new_conditions, untaken_in
from .diagnosis.failures import explain
from .diagnosis.not_finite import diagnose
from .difference import is_finite
from .optimizer.inquiry import Inquiry
from .regions import Regions
from .sample_set import SampleSet
from .snapshot import Seeds, Snapshot
from .verdict import Verdict, Verification


def compare_models(first: ir.Model, second: ir.Model | None, sample_set: SampleSet, runner: Runner) -> Verification:
    verification = Verification()
    last = snapshot = Snapshot(first, runner, Seeds())
    if second is None:
        _examine(first, snapshot, sample_set, verification)
    else:
        require_same_inputs(first, second)
        last = other = Snapshot(second, runner, Seeds())
        baseline = sample_set.baseline(snapshot)
        if has_new_conditions(snapshot, other):
            sample_set.steer(baseline, other)
        _compare(baseline, other, sample_set, verification)
        if baseline.telling and verification.verdict is not Verdict.FAILED:
            judge = by_comparison(other, Terms())
            Reach(baseline, other, sample_set, judge, lambda: (snapshot, other)).account(verification)
        # NaN that the first model gives as well is no difference between them.
        sound = [
            sample for sample, outputs in zip(baseline.samples, baseline.outputs, strict=True) if is_finite(outputs)
        ]
        diagnose(second, other, sound, baseline, verification)
    if sample_set.expecting:
        sample_set.check_expected(last, verification)
    sample_set.check_given_run(last, verification)
    return verification


def require_same_inputs(*models: ir.Model) -> None:
    first, second = (
        sorted(f"{value.name}: {value.type}" for value in model.graph.inputs if not value.is_initializer())
        for model in models
    )
    if first != second:
        raise UsageError(f"the models take different inputs: ({', '.join(first)}) and ({', '.join(second)})")


def _compare(baseline: Baseline, second: Snapshot, sample_set: SampleSet, verification: Verification) -> None:
    samples, outcomes = baseline.samples, second.run(baseline.samples)
    tolerance = baseline.tolerance
    ruling = baseline.rule_on(second, Terms(final=True))
    if not baseline.telling:
        verification.cannot_check(sample_set.why_no_reference(baseline, "the first model"))
    else:
        verification.checked += sample_set.describe(baseline, "the first model") + ruling.notes
    if ruling.doubt:
        verification.cannot_check(ruling.doubt)
    if ruling.blames_optimizer:
        Inquiry(second, samples, tolerance).account(verification, is_fatal=False)
    if not (objection := ruling.objection):
        return
    if padded := sample_set.padding.account(samples, outcomes, baseline.outputs, tolerance):
        verification.warn(padded)
        objection, _ = misses_of(
            samples, outcomes, sample_set.padding.excused(samples, outcomes, baseline.outputs), tolerance
        )
        if not objection:
            return
    runs = not any(isinstance(outcome, Failure) for outcome in outcomes)
    node, where = _locate(baseline, second, sample_set) if runs else ("", "")
    hint = " If the second is meant to be less precise, give --max-error." * _is_lossier(second, baseline.snapshot)
    verification.fail(f"The models differ: {objection}. {where}".strip() + hint, node)


def _is_lossier(second: Snapshot, first: Snapshot) -> bool:
    short = ir.DataType.FLOAT16, ir.DataType.BFLOAT16, ir.DataType.INT8, ir.DataType.UINT8, ir.DataType.INT4
    return any(dtype in second.all_types.values() and dtype not in first.all_types.values() for dtype in short)


def _locate(baseline: Baseline, second: Snapshot, sample_set: SampleSet) -> tuple[str, str]:
    """The node of the second model at which they part, and a sentence on it."""
    first = baseline.snapshot
    outputs = {value.name for value in second.proto.graph.output}
    inner = second.types.keys() - outputs
    if inner and inner.isdisjoint(first.types):
        return "", "Where they part cannot be located, since no inner value has the same name in both."
    tolerance = sample_set.tolerance.computed_in(dtype.numpy().name for dtype in second.types.values())
    parting = Regions(first, second).first_parting(baseline.samples, baseline.backend, tolerance)
    if parting is None:
        return "", "No node can be named: each agrees when fed with the first model's values, so small errors add up."
    if parting.span > 1:
        return parting.node, (
            f"They first part within the {parting.span} nodes that end at this one, where {parting.description}. "
            "The values in between have no namesakes in the first model."
        )
    return parting.node, f"They first part at this node, where {parting.description}."


def _examine(model: ir.Model, snapshot: Snapshot, sample_set: SampleSet, verification: Verification) -> None:
    baseline = sample_set.baseline(snapshot)
    if failure := snapshot.load_failure:
        node, reason = explain(failure, snapshot)
        verification.fail(f"onnxruntime does not load the model: {reason}", node)
        return
    if baseline.samples:
        verification.checked.append(f"Ran {len(baseline.samples)} inputs on {baseline.backend.value}.")
    diagnose(model, snapshot, baseline.samples, baseline, verification)
    if baseline.samples and not verification.findings and all(map(is_finite, baseline.outputs)):
        verification.checked.append("Found no NaN or overflow.")
    if baseline.samples and (names := untaken_in(baseline)):
        verification.checked.append(f"No input was found that takes {some(names)}.")
    Inquiry(snapshot, baseline.samples, sample_set.tolerance).account(verification)
    if not baseline.samples:
        verification.cannot_check(sample_set.why_no_reference(baseline, "the model"))
    elif not sample_set.expecting and verification.verdict is not Verdict.FAILED:
        verification.cannot_check(
            "whether the outputs are right. Give a second model, or --samples with expected outputs."
        )
