"""What the edited model must give: the unedited one, run on the same values, with NumPy doing the edits."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ..files import Sample
from ..graph import by_name
from ..runtime import Backend, Failure, Outcome, Outputs
from ..verify import SampleSet, Tolerance
from ..verify.baseline import Baseline
from ..verify.snapshot import Snapshot
from .draft import Draft


class Translation:
    """Translates values from the names and types of the given model to those of the edited one."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        old = {new: old for old, new in draft.renamed.items()}
        self.inputs, self.outputs = (
            {old.get(name, name): name for name in by_name(ports)}
            for ports in (draft.graph.inputs, draft.graph.outputs)
        )

    def settle(self, feed: dict[str, Any], names: Collection[str]) -> None:
        """Give these inputs of the given model the values that the edited one works with."""
        for name in names:
            if (constant := self.draft.constants.get(name)) is not None:
                feed[name] = constant if constant.ndim else np.full(np.shape(feed.get(name, 0)), constant)
            elif name in self.draft.defaulted:
                feed.pop(name, None)
            elif name in self.draft.retyped and name in self.inputs:
                old, new = self.draft.retyped[name]
                feed[name] = converted(converted(feed[name], new), old)

    def sample(self, sample: Sample, feed: Mapping[str, Any]) -> Sample:
        return Sample(sample.label, self.carried(feed, self.inputs), self.carried(sample.outputs, self.outputs))

    def carried(self, values: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
        retyped = self.draft.retyped
        values = {name: each[:, -1:] if name in self.draft.shortened else each for name, each in values.items()}
        return {
            new: converted(values[old], retyped[old][1]) if old in retyped else values[old]
            for old, new in names.items()
            if old in values
        }


def converted(array: Any, dtype: ir.DataType) -> Any:
    with np.errstate(all="ignore"):
        return np.asarray(array).astype(dtype.numpy())


class SettledSampleSet(SampleSet):
    """Its samples hold the constants, and only such values as a retyped input can carry."""

    def __init__(
        self, model: ir.Model, given: Sequence[Sample], tolerance: Tolerance, translation: Translation
    ) -> None:
        self._translation, self._names = translation, by_name(model.graph.inputs)
        super().__init__(model, given, tolerance)

    def _adapt(self, sample: Sample) -> None:
        self._translation.settle(sample.inputs, self._names)
        # A generated label tells the value of a flag, which a constant has just replaced.
        parts = sample.label.split(", ")
        kept = [part for part in parts if part.rpartition("=")[0] not in self._translation.draft.constants]
        sample.label = ", ".join(kept) or "the constants"


class Reference(Snapshot):
    """Takes the edited model's samples, and answers in its terms."""

    def __init__(self, whole: Snapshot, first: Baseline, translation: Translation) -> None:
        """`first` has run `whole` for the edited model's inputs and outputs."""
        vars(self).update(vars(first.snapshot))
        draft, self._translation, self._source = translation.draft, translation, first.snapshot
        replaced = [name for name in draft.inner if name in whole.all_types]
        if is_changed := any(name in draft.constants or name in draft.retyped for name in replaced):
            self._source = whole.for_values(translation.outputs, replaced)
        self.samples: list[Sample] = []
        self._origins: dict[int, Sample] = {}
        for sample, values in zip(first.samples, first.outputs, strict=True):
            feed = sample.inputs | {name: values[name] for name in draft.inner}
            translation.settle(feed, draft.inner)
            self.samples.append(own := translation.sample(sample, feed))
            for_source = sample.inputs | {name: feed[name] for name in replaced}
            self._origins[id(own)] = Sample(sample.label, for_source) if is_changed else sample

    def run(self, samples: Sequence[Sample], backend: Backend = Backend.PLAIN) -> list[Outcome]:
        outcomes = self._source.run([self._origins[id(sample)] for sample in samples], backend)
        return [outcome if isinstance(outcome, Failure) else self._answer(outcome) for outcome in outcomes]

    def _answer(self, outputs: Outputs) -> Outputs:
        return self._translation.carried(outputs, self._translation.outputs)
