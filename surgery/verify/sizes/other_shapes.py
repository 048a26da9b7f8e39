"""A model whose axes were made dynamic, away from the size where the original is a reference.

What must hold anyway: it runs, it stays finite, and the rows of a batch do not affect each other.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from ...engine import Axis
from ...facts import Facts, axes_in
from ...files import Sample
from ...graph import nodes_of, traits
from ...runtime import Failure, Outputs
from ..baseline import Baseline
from ..difference import Tolerance, differences, is_finite
from ..snapshot import Snapshot
from .points import DynamicAxes, Namesakes, samples_at

_SAMPLES_PER_TRIAL = 2
_MIXES_ROWS = {"DynamicQuantizeLinear", "If", "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"}


@dataclass
class SizeCheck:
    ran: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    """Runs that stop with an error. They are loud, and some sizes are beyond any model."""
    objection: str | None = None
    batch: str = ""
    has_independent_rows: bool = False


class OtherSizes:
    """Build it while the model is in the state that `snapshot` froze."""

    def __init__(self, model: ir.Model, snapshot: Snapshot, axes: DynamicAxes, given: Sequence[Sample]) -> None:
        self._snapshot, self._axes, self._batch = snapshot, axes, axes.batch
        self._mixes_rows = snapshot.is_random or _may_mix_rows(model, self._batch)
        counts = {np.shape(s.inputs[name])[axis] for s in given if s.outputs for name, axis in self._batch[:1]}
        # Expected outputs at several batch sizes say more than the rows do, as where a mean divides by the batch size.
        self._has_batch_references = len(counts - {1}) > 1
        self._trials: list[list[Sample]] = []
        for turn in range(3):
            sizes = {}
            for place, group in enumerate(axes.groups):
                if size := self._size_for(group, turn, place):
                    sizes.update(dict.fromkeys(group, axes.admitted(group, size)))
            self._trials.append(samples_at(model, sizes, given)[:_SAMPLES_PER_TRIAL])

    def _size_for(self, group: Namesakes, turn: int, place: int) -> int | None:
        traced = self._axes.traced_size(group)
        if group == self._batch:
            return (5 if traced == 3 else 3, 4 if traced == 2 else 2, 1)[turn]
        most = self._axes.admitted(group, 4096)
        if traced is None:
            return None if most > 200 else max(most - turn, 1)
        if self._axes.is_image(group):  # it must still pass its strides
            return (traced + 32 * place, 2 * traced, traced)[turn]
        size = (traced + place, 2 * traced + 3, traced // 2 + place - 1)[turn]
        return max(size if size <= most or most >= 4096 else most - turn - 1, 1)

    def check(self, original: Baseline, tolerance: Tolerance) -> SizeCheck:
        result = SizeCheck()
        for samples in filter(None, self._trials):
            runs = list(zip(samples, self._snapshot.run(samples), strict=True))
            done = [(sample, outputs) for sample, outputs in runs if not isinstance(outputs, Failure)]
            if not done:
                result.failures += [f"[{s.label}]: {why.reason}" for s, why in runs[:1] if isinstance(why, Failure)]
                continue
            result.ran.append(f"[{done[0][0].label}]")
            if not any(is_finite(outputs) for _, outputs in done) and all(map(is_finite, original.outputs)):
                result.objection = f"its outputs are not finite at [{done[0][0].label}]"
            elif not result.batch and self._batch:
                self._check_rows(*done[-1], original, tolerance, result)
            if result.objection:
                return result
        # The last trial may be at the traced size along some axes, so it shows too little alone.
        if len(result.failures) > 1 or not result.ran:
            result.objection = f"it fails at {result.failures[0]}" if result.failures else None
        return result

    def _check_rows(
        self, sample: Sample, whole: Outputs, original: Baseline, tolerance: Tolerance, result: SizeCheck
    ) -> None:
        name, axis = self._batch[0]
        count = np.shape(sample.inputs[name])[axis]
        singles = self._snapshot.run([self._rows(sample, [row]) for row in range(count)]) if count > 1 else []
        for row, single in enumerate(singles):
            if isinstance(single, Failure):
                result.objection = f"it runs at [{sample.label}], but not on one row of that: {single.reason}"
                return
            places = {key: place for key in whole if (place := _batch_axis(whole[key], single[key])) is not None}
            wanted = {key: np.take(whole[key], [row], place) for key, place in places.items()}
            if misses := differences(single, wanted, tolerance.for_other_framework()):
                if self._has_batch_references or self._original_mixes_rows(original, places):
                    result.batch = "Rows of a batch affect each other, as they may in this model."
                else:
                    result.objection = f"at [{sample.label}], row {row} run alone differs from the batch: {misses[0]}"
                return
            result.batch = "A batched run equals the single runs." if places else ""
            result.has_independent_rows = row == count - 1 and len(places) == len(whole)

    def _rows(self, sample: Sample, rows: Sequence[int]) -> Sample:
        inputs = dict(sample.inputs)
        for name, axis in self._batch:
            inputs[name] = np.take(inputs[name], rows, axis)
        return Sample(sample.label, inputs)

    def _original_mixes_rows(self, original: Baseline, places: Mapping[str, int]) -> bool:
        """Asked of the original where it has a batch, because a wrong repair could give itself an excuse."""
        name, axis = self._batch[0]
        for sample, outputs in zip(original.samples, original.outputs, strict=True):
            if (count := np.shape(sample.inputs[name])[axis]) > 1 and not original.snapshot.is_random:
                (copies,) = original.snapshot.run([self._rows(sample, [0] * count)])
                if isinstance(copies, Failure):
                    continue
                first = [{k: np.take(run[k], [0], place) for k, place in places.items()} for run in (copies, outputs)]
                if differences(first[0], first[1], original.tolerance):
                    return True
        has_batch = any(np.shape(sample.inputs[name])[axis] > 1 for sample in original.samples)
        return original.snapshot.is_random or (self._mixes_rows and not has_batch)


def _batch_axis(whole: object, single: object) -> int | None:
    if not isinstance(whole, np.ndarray) or not isinstance(single, np.ndarray) or whole.ndim != single.ndim:
        return None
    unequal = [axis for axis in range(whole.ndim) if whole.shape[axis] != single.shape[axis]]
    return unequal[0] if len(unequal) == 1 and single.shape[unequal[0]] == 1 else None


def _may_mix_rows(model: ir.Model, batch: Sequence[Axis]) -> bool:
    facts = Facts(model)

    def has_batch_axis(value: ir.Value | None) -> bool:
        sizes = (facts[value].shape or ()) if value else ()
        return any(str(size) == f"{name}[{axis}]" for size in sizes for name, axis in axes_in(size) & set(batch))

    return any(
        node.op_type in _MIXES_ROWS
        or (
            node.op_type in traits.REDUCTIONS and has_batch_axis(node.inputs[0]) and not has_batch_axis(node.outputs[0])
        )
        for node in nodes_of(model)
    )
