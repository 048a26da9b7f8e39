"""Compare two models, or one with its samples, and name the node where it goes wrong."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from ..errors import UsageError
from ..files import Sample
from ..runtime import Backend, Failure, Outputs, Runner
from .baseline import Terms
from .bench import Bench, Verification
from .difference import arrays_in, is_finite, is_float
from .regions import VALUES_AT_ONCE, Regions
from .snapshot import Seeds, Snapshot, label_of_proto


def compare_models(first: ir.Model, second: ir.Model | None, bench: Bench, runner: Runner) -> Verification:
    verification = Verification()
    snapshot = Snapshot(first, runner, Seeds())
    if second is None:
        _examine(snapshot, bench, verification)
    else:
        _require_same_inputs(first, second)
        other = Snapshot(second, runner, Seeds())
        _compare(snapshot, other, bench, verification)
        snapshot = other
    if bench.expecting:
        bench.check_expected(snapshot, verification)
    bench.check_given_run(snapshot, verification)
    return verification


def _require_same_inputs(*models: ir.Model) -> None:
    first, second = (
        sorted(f"{value.name}: {value.type}" for value in model.graph.inputs if not value.is_initializer())
        for model in models
    )
    if first != second:
        raise UsageError(f"the models take different inputs: ({', '.join(first)}) and ({', '.join(second)})")


def _compare(first: Snapshot, second: Snapshot, bench: Bench, verification: Verification) -> None:
    baseline = bench.baseline(first)
    ruling = baseline.rule_on(second, Terms(final=True))
    if not baseline.telling:
        verification.cannot_check(bench.why_no_reference(baseline, "the first model"))
    else:
        verification.checked += bench.describe(baseline, "the first model") + ruling.notes
    for warning in ruling.warnings:
        verification.warn(warning)
    if not ruling.objection:
        return
    node, where = "", ""
    if not any(isinstance(outcome, Failure) for outcome in second.run(baseline.samples)):
        regions = Regions(first, second)
        if parting := regions.first_parting(baseline.samples, baseline.backend, bench.tolerance):
            node, where = parting.node, f" They first part at this node, where {parting.description}."
    verification.fail(f"The models differ: {ruling.objection}.{where}", node)


def _examine(snapshot: Snapshot, bench: Bench, verification: Verification) -> None:
    baseline = bench.baseline(snapshot)
    if failure := snapshot.load_failure:
        verification.fail(f"onnxruntime does not load the model: {failure.reason}")
        return
    if not baseline.samples:
        verification.cannot_check(bench.why_no_reference(baseline, "the model"))
        return
    verification.checked.append(f"Ran {len(baseline.samples)} inputs on {baseline.backend.value}.")
    for sample, outputs in zip(baseline.samples, baseline.outputs, strict=True):
        unforeseen = {name: value for name, value in outputs.items() if name not in sample.outputs}
        if not is_finite(unforeseen) or (is_finite(sample.outputs) and not is_finite(outputs)):
            _name_first_not_finite(snapshot, sample, outputs, baseline.backend, verification)
            return
    if not bench.expecting:
        verification.cannot_check("the outputs are finite, but there is no second model and no expected output.")


def _has(test: Callable[[Any], Any], value: Any) -> bool:
    return any(test(array).any() for array in arrays_in(value) if is_float(array))


def _name_first_not_finite(
    snapshot: Snapshot, sample: Sample, outputs: Outputs, backend: Backend, verification: Verification
) -> None:
    # An infinite mask inside a model is normal, so infinity is the trail only where the outputs have no NaN.
    test, word = (np.isnan, "NaN") if _has(np.isnan, outputs) else (np.isinf, "infinity")
    nodes = {name: node for node in snapshot.proto.graph.node for name in node.output}
    names = [name for name, dtype in snapshot.types.items() if dtype.is_floating_point() or name in outputs]
    for start in range(0, len(names), VALUES_AT_ONCE):
        (inner,) = snapshot.probe(names[start : start + VALUES_AT_ONCE], [sample], backend)
        for name, value in () if isinstance(inner, Failure) else inner.items():
            if _has(test, value):
                message = f"On the input [{sample.label}], this {nodes[name].op_type} is the first node to give {word}."
                verification.fail(
                    f"{message} Check the range of {', '.join(nodes[name].input)}.", label_of_proto(nodes[name])
                )
                return
    verification.fail(f"On the input [{sample.label}], the outputs hold {word}.")
