"""Whether one model stays finite as a GPU would run it; if not, where it fails, and which rule cures that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from ...engine import Engine, select
from ...files import Sample
from ...runtime import Backend, Failure, Outputs, Runner
from ...targets import make_target
from ...words import some
from ..baseline import Baseline
from ..difference import Tolerance, differences, is_finite
from ..inputs.plans import Padding
from ..snapshot import Seeds, Snapshot
from ..survey import Health, Survey, survey
from ..verdict import Verification
from .origins import Origins, health_of
from .rounding import FIRST_OPSET, has_float16, in_true_float16
from .weights import weights_not_finite

_NAMES_SHOWN = 5


@dataclass(frozen=True)
class Trouble:
    sample: Sample
    node: str
    message: str
    is_error: bool = True
    cause: str | None = None


def diagnose(
    model: ir.Model, snapshot: Snapshot, samples: Sequence[Sample], baseline: Baseline, verification: Verification
) -> None:
    """Examine a model on some of the samples of `baseline`, with its backend and tolerance."""
    weights = weights_not_finite(model)
    if names := [name for name, health in weights.items() if health is Health.NAN]:
        verification.fail(
            f"These weights hold NaN: {some(names, _NAMES_SHOWN)}. "
            "No change to the graph cures that; export from a checkpoint that is sound."
        )
    if has_float16(snapshot):
        if snapshot.opset < FIRST_OPSET:
            verification.warn(
                f"The CPU hides float16 overflow. To look for it, `surgery fix --opset {FIRST_OPSET}` first."
            )
        else:
            verification.checked.append("Looked for overflow with float16 rounded after every node, as on a GPU.")
    if trouble := _trouble(snapshot, baseline, samples, weights):
        cure = _cure(model, baseline, trouble, weights) if trouble.cause else None
        report = verification.fail if trouble.is_error else verification.warn
        report(trouble.message + (f" `surgery fix` cures it, by {cure}." if cure else ""), trouble.node)


def where_not_finite(model: ir.Model, sample: Sample, runner: Runner) -> str:
    """A sentence on the node at which NaN or infinity starts, or nothing if the outputs are finite."""
    snapshot = Snapshot(model, runner, Seeds())
    baseline = Baseline(snapshot, [[sample]], Backend.PLAIN, Tolerance())
    trouble = _trouble(snapshot, baseline, baseline.samples, weights_not_finite(model))
    return f"{trouble.message} The node is {trouble.node}." if trouble and trouble.node else ""


def _trouble(
    snapshot: Snapshot, baseline: Baseline, samples: Sequence[Sample], weights: dict[str, Health]
) -> Trouble | None:
    backend = baseline.backend
    run = (in_true_float16(snapshot) if backend is Backend.PLAIN else None) or snapshot
    pairs = zip(samples, snapshot.run(samples, backend), strict=True)
    suspects = [(s, out) for s, out in pairs if not isinstance(out, Failure) and (run is not snapshot or _bad(s, out))]
    troubles = []
    for (sample, plain), found in zip(suspects, survey(run, [s for s, _ in suspects], backend), strict=True):
        if isinstance(found, Failure):
            message = f"On the input [{sample.label}], inner values could not be examined: {found.reason}"
            trouble: Trouble | None = Trouble(sample, "", message, is_error=bool(_bad(sample, plain)))
        else:
            health = weights | found.health | {name: health_of(value) for name, value in found.outputs.items()}
            origins = Origins(snapshot, run, sample, backend, health)
            trouble = _not_finite(origins, sample, found, plain) or _overflow(origins, sample, found, plain, baseline)
        if trouble and Padding.EMPTY.value in sample.label:
            remark = " Few callers pass a mask with no position set."
            trouble = replace(trouble, message=trouble.message + remark, is_error=False)
        if trouble and trouble.is_error:
            return trouble
        troubles.append(trouble)
    return next(filter(None, troubles), None)


def _bad(sample: Sample, outputs: Outputs) -> list[str]:
    """The outputs that are not finite, unless that is expected."""
    return [name for name, value in outputs.items() if not is_finite(value) and is_finite(sample.outputs.get(name))]


def _not_finite(origins: Origins, sample: Sample, found: Survey, plain: Outputs) -> Trouble | None:
    bad = _bad(sample, found.outputs)
    # An infinite mask inside a model is normal, so infinity is the trail only where the outputs have no NaN.
    nan = origins.start(bad, Health.NAN)
    if not (first := nan or origins.start(bad, Health.INFINITE)):
        return None
    origin, (earlier, remark) = origins.explain(first), origins.behind_nan(nan) if nan else (None, "")
    if earlier:
        remark = f" That becomes NaN at {origin.node}{f', by {origin.cause}' if origin.cause else ''}."
        origin = origins.explain(earlier)
    if not _bad(sample, plain):
        remark += " The CPU provider hides this by computing in float32; a GPU does not."
    is_meant = origin.is_stored and not nan
    remark += " That is right for a filter of logits." * is_meant
    return Trouble(
        sample, origin.node, f"On the input [{sample.label}], {origin.account}{remark}", not is_meant, origin.cause
    )


def _overflow(origins: Origins, sample: Sample, found: Survey, plain: Outputs, baseline: Baseline) -> Trouble | None:
    if not (names := origins.overflows()):
        return None
    origin = origins.explain(names[0])
    misses = differences(found.outputs, plain, baseline.tolerance.computed_in(["float16"]))
    effect = f"but in true float16 {misses[0]}" if misses else "and the CPU's are the same here"
    message = f"On the input [{sample.label}], {origin.account} The outputs stay finite, {effect}."
    return Trouble(sample, origin.node, message, bool(misses), origin.cause)


def _cure(model: ir.Model, baseline: Baseline, trouble: Trouble, weights: dict[str, Health]) -> str | None:
    """The rule after which no fault of this cause is left, or else all of them. Each is tried, and taken back."""
    runner, rules = baseline.snapshot.runner, select(["numerics"], ["all"])
    target = make_target("cpu", None, (), runner)
    for chosen in (*([rule] for rule in rules), rules):
        engine = Engine(model, chosen, target, runner)
        try:
            if used := list(dict.fromkeys(step.rule for step in engine.run())):
                left = _trouble(Snapshot(model, runner, Seeds()), baseline, [trouble.sample], weights)
                if not left or left.cause != trouble.cause:
                    return f"the rule{'s' * (len(used) > 1)} {' and '.join(used)}"
        finally:
            engine.trace.go_to(0)
    return None
