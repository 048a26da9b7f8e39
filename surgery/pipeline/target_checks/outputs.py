"""Hold the outputs of a result on another runtime or device to those on the CPU, and to the expected ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx

from ...files import Sample
from ...runtime import Backend, Failure, Outcome, OwnRuntime
from ...verify import SampleSet, Verification
from ...verify.baseline import Baseline, beyond_short_type, misses_of
from ...verify.difference import Tolerance, differences
from ...verify.snapshot import Snapshot, feeds_of


def tolerance_for(backend: Backend | OwnRuntime, result: Snapshot, sample_set: SampleSet) -> Tolerance:
    """Others sum in another order, round float16 after each node, and may compute float64 in float32."""
    types = [each.numpy().name for each in result.types.values()] + ["float32"] * isinstance(backend, OwnRuntime)
    return sample_set.tolerance.for_other_framework().computed_in(types)


def compare_on(
    backend: Backend | OwnRuntime,
    baseline: Baseline,
    sample_set: SampleSet,
    verification: Verification,
    original: onnx.ModelProto | None = None,
    run: Callable[[Sequence[Sample]], list[Outcome]] | None = None,
) -> bool:
    """Returns whether there was anything to compare. A miss that the `original` shares there is only a warning."""
    result = baseline.snapshot
    tolerance = tolerance_for(backend, result, sample_set)
    references = {
        "the CPU's outputs": (baseline.samples, baseline.outputs),
        "the expected outputs": (sample_set.expecting, [sample.outputs for sample in sample_set.expecting]),
    }
    where = backend.value
    for name, (samples, wanted) in references.items():
        if not samples:
            continue
        outcomes = run(samples) if run else result.runner.run(result.proto, feeds_of(samples), backend)
        wanted = sample_set.padding.excused(samples, outcomes, wanted)
        objection, misses = misses_of(samples, outcomes, wanted, tolerance)
        if isinstance(backend, OwnRuntime) and (doubt := beyond_short_type(samples, outcomes, wanted, tolerance)):
            verification.cannot_check(f"on {where}, against {name}, {doubt}. Give --rtol to allow that.")
        if not objection:
            verification.checked.append(f"On {where}, the result gives {name} for {len(samples)} inputs.")
        elif misses and not tolerance.is_users and baseline.sensitivity.explains(misses):
            verification.checked.append(f"On {where}, against {name}, {baseline.amplified(misses)}.")
        elif (
            misses and original and _agree(outcomes, result.runner.run(original, feeds_of(samples), backend), tolerance)
        ):
            verification.warn(f"On {where}, the original and the result miss {name} alike: {objection}.")
        else:
            verification.fail(f"On {where}, the result misses {name}: {objection}.")
    return bool(baseline.telling or sample_set.expecting)


def _agree(some: Sequence[Outcome], others: Sequence[Outcome], tolerance: Tolerance) -> bool:
    return not any(
        isinstance(one, Failure) or isinstance(other, Failure) or differences(one, other, tolerance)
        for one, other in zip(some, others, strict=True)
    )
