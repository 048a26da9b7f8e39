"""Whether a model is worse with onnxruntime's default options than with its optimizations off."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import onnx

from ...files import Sample
from ...graph import protos
from ...runtime import Backend, Failure, Optimizing, Outcome, Outputs
from ..baseline import misses_of
from ..difference import Difference, Tolerance, differences
from ..sensitivity import Spread, nudged
from ..snapshot import Snapshot, feeds_of
from ..validity import broken_shape_rule
from .decisions import tipped_by_rounding

_NOISE_UNITS = (16, 1024)  # the larger is about the tolerance of float32, which each fused kernel may use up
_SLIGHT = Tolerance(rtol=0.01)


@dataclass(frozen=True)
class Symptom:
    description: str
    samples: Sequence[Sample] = ()
    """Those that show it. A model that does not load needs none."""
    is_ours: bool = False
    """The machine or the time limit is too small."""
    is_slight: bool = False
    """It is more than rounding, but within about 1%."""

    def __str__(self) -> str:
        return f"With onnxruntime's default options, {self.description.rstrip('.: ')}."


class Examination:
    """Of one state of a model that loads with optimizations off."""

    def __init__(self, snapshot: Snapshot, samples: Sequence[Sample], tolerance: Tolerance) -> None:
        self.snapshot = snapshot
        self.rounding = ""
        """A difference that was put down to rounding."""
        pairs = zip(samples, snapshot.run(samples), strict=True)
        self._samples = [sample for sample, outcome in pairs if not isinstance(outcome, Failure)]
        self._wanted = _by_id(self._samples, snapshot.run(self._samples))
        self._noise: list[dict[int, Outputs]] = []
        self._tolerance = tolerance.for_other_framework()

    def symptom(self) -> Symptom | None:
        snapshot = self.snapshot
        outcomes = snapshot.run(self._samples, Backend.OPTIMIZED)
        first = outcomes[0] if outcomes else snapshot.runner.load(snapshot.proto, Backend.OPTIMIZED)
        if isinstance(first, Failure) and first.at_load:
            return Symptom(f"the model does not load: {first.reason}", (), first.is_ours)
        shown = [
            (sample, outcome)
            for sample, outcome in zip(self._samples, outcomes, strict=True)
            if self._is_wrong(sample, outcome) and not self._is_excused(sample, outcome)
        ]
        if not shown:
            return None
        sample, outcome = next((pair for pair in shown if isinstance(pair[1], Failure)), shown[0])
        wanted, samples = self._wanted[id(sample)], [each for each, _ in shown]
        description = misses_of([sample], [outcome], [wanted], self._tolerance, only_finite=True)[0] or ""
        if isinstance(outcome, Failure):
            return Symptom(description, [sample], outcome.is_ours)
        references = [self._wanted[id(each)] for each in samples]
        gross, _ = misses_of(samples, [got for _, got in shown], references, _SLIGHT, only_finite=True)
        return Symptom(description, samples, is_slight=not gross)

    def is_rid_of(self, symptom: Symptom, proto: onnx.ModelProto, setting: Optimizing) -> bool:
        """Whether another form of the model, or other session options, do not show the symptom."""
        runner = self.snapshot.runner
        if not symptom.samples:
            return not runner.load(proto, setting)
        samples = self._samples if self.snapshot.is_random else symptom.samples  # draws go on from run to run
        pairs = zip(samples, runner.run(proto, feeds_of(samples), setting), strict=True)
        shown = set(map(id, symptom.samples))
        return not any(self._is_wrong(sample, outcome) for sample, outcome in pairs if id(sample) in shown)

    def _misses(self, sample: Sample, outputs: Outputs) -> list[Difference]:
        return differences(outputs, self._wanted[id(sample)], self._tolerance, only_finite=True)

    def _is_wrong(self, sample: Sample, outcome: Outcome) -> bool:
        if isinstance(outcome, Failure):
            return True
        misses = self._misses(sample, outcome)
        if misses and self._is_noise(sample, misses):
            self.rounding = self.rounding or str(misses[0])
            return False
        return bool(misses)

    def _is_noise(self, sample: Sample, misses: Sequence[Difference]) -> bool:
        """Fused kernels round in their own way, and on 8 bits that is by whole steps."""
        spread = Spread([self._wanted[id(sample)]])
        for index, units in enumerate(_NOISE_UNITS):
            if index == len(self._noise):
                noisy = nudged(self.snapshot, units, by_steps=True)
                self._noise.append(_by_id(self._samples, self.snapshot.runner.run(noisy, feeds_of(self._samples))))
            if id(sample) in self._noise[index]:
                spread.include([self._noise[index][id(sample)]])
            if spread.covers(misses, even_broken=True):
                return True
        return False

    def _is_excused(self, sample: Sample, outcome: Outcome) -> bool:
        if broken_shape_rule(self.snapshot, sample):
            return True
        if isinstance(outcome, Failure):
            return False
        if self.snapshot.is_random and any(map(_drops_out, protos.all_of(onnx.NodeProto, self.snapshot.proto))):
            return True  # the optimizer removes Dropout on purpose, and `dropout-off` says so
        misses = self._misses(sample, outcome)
        tipped = tipped_by_rounding(self.snapshot, sample, self._tolerance)
        if is_tipped := tipped.issuperset(miss.output for miss in misses):
            self.rounding = self.rounding or str(misses[0])
        return is_tipped


def _drops_out(node: onnx.NodeProto) -> bool:
    return node.op_type == "Dropout" and any(node.input[2:])


def _by_id(samples: Sequence[Sample], outcomes: Sequence[Outcome]) -> dict[int, Outputs]:
    pairs = zip(samples, outcomes, strict=True)
    return {id(sample): outcome for sample, outcome in pairs if not isinstance(outcome, Failure)}
