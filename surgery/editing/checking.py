"""Verifies an edited model on what it shares with the model that it came from."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ..engine import declared_as
from ..files import Sample, tensor_digest
from ..graph import by_name
from ..runtime import Backend, Runner
from ..verify import SampleSet, Tolerance, Verification
from ..verify.baseline import Baseline, Terms
from ..verify.diagnosis.weights import weights_not_finite
from ..verify.optimizer.inquiry import Inquiry
from ..verify.sensitivity import Sensitivity
from ..verify.snapshot import Seeds, Snapshot
from ..verify.survey import Health
from ..words import counted, some
from .draft import Draft
from .reference import Reference, SettledSampleSet, Translation, converted
from .weights import offered_by


def verify_edits(
    draft: Draft,
    source: ir.Model,
    subject: str,
    given: Sequence[Sample],
    tolerance: Tolerance,
    runner: Runner,
    verification: Verification,
) -> None:
    """`source` has the inputs of the given model, and computes what the edited one should."""
    translation = Translation(draft)
    # The CPU computes float16 nodes in float32, and skips the rounding where a Cast to float32 is next to them.
    tolerance = tolerance.computed_in(dtype.numpy().name for pair in draft.retyped.values() for dtype in pair)
    _check_given_fit(draft, given, verification)
    whole, edited = Snapshot(source, runner, Seeds()), Snapshot(draft.document.model, runner, Seeds())
    with declared_as(source.graph, _pinned_shapes(draft, source.graph)):
        sample_set = SettledSampleSet(source, given, tolerance, translation)
        first = sample_set.baseline(whole.for_values([*translation.outputs, *draft.inner]))
    reference = Reference(whole, first, translation)
    baseline = Baseline(reference, [reference.samples], first.backend, first.tolerance)
    baseline.sensitivity = Sensitivity(edited, baseline.samples, baseline.outputs)
    ruling = baseline.rule_on(edited, Terms(final=True, same_nodes=True))
    if ruling.objection:
        verification.fail(f"The result differs from {subject}: {ruling.objection}.")
    elif not baseline.telling:
        verification.cannot_check(sample_set.why_no_reference(baseline if first.samples else first, subject))
    else:
        verification.checked += sample_set.describe(first, subject) + ruling.notes
        if not edited.load_failure:
            verification.checked.append("Ran the result on onnxruntime with optimizations off and on.")
        if draft.inner:
            verification.checked.append(f"Fed {some(draft.inner)} with the values that {subject} computes there.")
        if baseline.unseen:
            verification.cannot_check(f"every input left {some(baseline.unseen)} empty or NaN. Give --samples.")
    if ruling.doubt:
        verification.cannot_check(ruling.doubt)
    if ruling.blames_optimizer:
        Inquiry(edited, baseline.samples, tolerance).account(verification, is_fatal=False)
    if first.backend is not Backend.PLAIN and (failure := edited.load_failure):
        verification.warn(f"onnxruntime loads neither {subject} nor the result: {failure.reason}")
    _check_given(sample_set, first, reference.samples, draft, edited, verification)


def _pinned_shapes(draft: Draft, graph: ir.Graph) -> dict[str, list[int | str | None]]:
    """The inputs' shapes, at the sizes of the constants."""
    return {
        name: [dim if isinstance(dim, int) else draft.pinned.get(dim.value or "", dim.value) for dim in value.shape]
        for name, value in by_name(graph.inputs).items()
        if value.shape is not None
    }


def _check_given_fit(draft: Draft, given: Sequence[Sample], verification: Verification) -> None:
    """Rounding is what the user asked for, but a value that wraps around or overflows is not."""
    for sample in given:
        for name in sample.inputs.keys() & draft.retyped.keys():
            array, (old, new) = sample.inputs[name], draft.retyped[name]
            back = converted(converted(array, new), old)
            may_round = old.is_floating_point() and new.is_floating_point()
            lost = np.isfinite(array) & ~np.isfinite(back) if may_round else back != array
            if lost.any():
                value = array[lost].flat[0]
                verification.fail(f"[{sample.label}] has {value} in {name}, which {new.numpy().name} does not hold.")


def _check_given(
    sample_set: SampleSet,
    first: Baseline,
    samples: Sequence[Sample],
    draft: Draft,
    edited: Snapshot,
    verification: Verification,
) -> None:
    for sample, failure in first.failures:
        if not failure.at_load and any(sample is own for own in sample_set.given):
            verification.fail(f"The model fails on the given input [{sample.label}]: {failure.reason}")
            break
    # Where nothing runs the source, samples still serve unless the result needs inner values.
    translation = Translation(draft)
    if not first.samples and not draft.inner:
        samples = [translation.sample(sample, sample.inputs) for sample in sample_set.expecting]
    if expecting := [sample for sample in samples if sample.outputs]:
        SampleSet(draft.document.model, expecting, sample_set.tolerance).check_expected(edited, verification)


def check_bytes(model: ir.Model, donor: ir.Model, taken: Sequence[str], verification: Verification) -> None:
    """Both models are looked at anew, so a weight that ended up under another name is noticed."""
    own, offered = offered_by(model), offered_by(donor)
    if wrong := [n for n in taken if n not in own or tensor_digest(own[n][1]) != tensor_digest(offered[n][1])]:
        verification.fail(f"These weights do not have the donor's bytes: {some(wrong)}.")
    else:
        verification.checked.append(f"The bytes of {counted(len(taken), 'weight')} are the donor's.")
    if spoilt := [name for name, health in weights_not_finite(model).items() if health is Health.NAN and name in taken]:
        verification.fail(f"These weights of the donor hold NaN: {some(spoilt)}.")
