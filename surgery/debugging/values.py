"""Inner tensors of a model, on a sample."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from ..errors import SampleError
from ..files import Sample
from ..graph import by_name, defined_in
from ..runtime import Backend, Failure, Outcome, Runner
from ..verify import SampleSet, Tolerance
from ..verify.difference import differences
from ..verify.snapshot import Seeds, Snapshot


@dataclass(frozen=True)
class Reading:
    """A tensor in one state of the model."""

    position: int
    sample: str
    value: Any
    """`None` if this state has no such tensor or does not run."""
    remark: str
    """How it compares with the first reading, or why there is none."""


def samples_for(model: ir.Model, given: Sequence[Sample]) -> list[Sample]:
    """The user's, and then generated ones."""
    sample_set = SampleSet(model, given, Tolerance())
    if samples := next(sample_set.rounds()):
        return samples
    raise SampleError(f"{sample_set.no_inputs}. Give --samples.")


def probe(model: ir.Model, names: Sequence[str], samples: Sequence[Sample], runner: Runner) -> list[Outcome]:
    """On onnxruntime, or on the reference evaluator if only that loads the model."""
    snapshot = Snapshot(model, runner, Seeds())
    outcomes = snapshot.probe(names, samples, Backend.PLAIN)
    if isinstance(outcomes[0], Failure) and outcomes[0].at_load:
        spare = snapshot.probe(names, samples, Backend.EVALUATOR)
        return outcomes if all(isinstance(each, Failure) for each in spare) else spare
    return outcomes


def read(model: ir.Model, name: str, sample: Sample, runner: Runner) -> tuple[Any, str]:
    """The tensor, or why there is none."""
    tensor = by_name(defined_in(model.graph)).get(name)
    if tensor is None:
        return None, "it has no such tensor"
    if name in sample.inputs:
        return sample.inputs[name], ""
    if tensor.const_value is not None:
        return tensor.const_value.numpy(), ""
    (outcome,) = probe(model, [name], [sample], runner)
    return (None, f"it does not run: {outcome.reason}") if isinstance(outcome, Failure) else (outcome[name], "")


def compared(value: Any, first: Any, tolerance: Tolerance) -> str:
    if found := differences({"": value}, {"": first}, tolerance):
        return f"differs: it {found[0].description}"
    return "equal up to rounding" if differences({"": value}, {"": first}, Tolerance(0, 0)) else "equal"
