"""The outputs that a cure for NaN or overflow may change."""

from __future__ import annotations

import copy

import numpy as np

from ...engine import Keeps
from ...runtime import Backend, Failure, Outputs
from ..baseline import Baseline
from ..diagnosis.origins import Origins
from ..diagnosis.rounding import in_true_float16
from ..difference import differences, is_finite, is_float
from ..padding import Padding, is_alike
from ..snapshot import Snapshot
from ..survey import Health, survey

ONLY_FINITE = (Keeps.FINITE, Keeps.UNPADDED)


def excusing(baseline: Baseline, result: Snapshot, promise: Keeps, padding: Padding) -> Baseline:
    """The baseline, with the result's own values wherever the promise says nothing."""
    if baseline.backend is not Backend.PLAIN or promise not in (*ONLY_FINITE, Keeps.IN_RANGE):
        return baseline
    samples, outcomes = baseline.samples, result.run(baseline.samples)
    excused = copy.copy(baseline)
    excused.outputs = list(baseline.outputs)
    if promise is Keeps.UNPADDED:
        excused.outputs = padding.excused(samples, outcomes, baseline.outputs)
    missed = {
        index: got
        for index, (got, wanted) in enumerate(zip(outcomes, excused.outputs, strict=True))
        if not isinstance(got, Failure) and differences(got, wanted, baseline.tolerance, promise in ONLY_FINITE)
    }
    if not missed:
        return excused
    snapshot = baseline.snapshot
    run = in_true_float16(snapshot) or snapshot
    is_guarded = any(node.op_type == "IsNaN" for node in snapshot.proto.graph.node)
    for index, found in zip(missed, survey(run, [samples[index] for index in missed], Backend.PLAIN), strict=True):
        if isinstance(found, Failure):
            continue
        if promise is Keeps.IN_RANGE:
            origins = Origins(snapshot, run, samples[index], Backend.PLAIN, found.health)
            if origins.overflows() or not is_finite(found.outputs):
                excused.outputs[index] = missed[index]
        else:
            is_lost = Health.NAN in found.health.values() and not is_guarded
            excused.outputs[index] = _where_spoilt(found.outputs, missed[index], excused.outputs[index], is_lost)
    return excused


def _where_spoilt(true: Outputs, got: Outputs, wanted: Outputs, had_nan: bool) -> Outputs:
    """`got` where a GPU would have no number, and in an output such as an ArgMax's, which cannot show a NaN."""
    merged = dict(wanted)
    for name, value in wanted.items():
        if is_alike(got.get(name), value) and is_alike(true[name], value):
            merged[name] = np.where(~np.isfinite(true[name]) if is_float(value) else had_nan, got[name], value)
    return merged
