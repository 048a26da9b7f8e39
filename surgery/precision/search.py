"""Widens the layers that buy the most accuracy for their cost, until the error is within its aim."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray

from ..engine import Engine
from ..errors import SurgeryError
from ..files import Sample
from ..runtime import Backend, Failure, Outcome, Runner
from ..verify import Seeds, Snapshot
from ..verify.diagnosis.rounding import in_true_float16
from ..verify.lossy.errors import Gauge, OutputError
from .inputs import Inputs
from .layers import Layer, Levels, switching

Shares = NDArray[np.float64]
"""For each output, its parts and its likeliest token, the square of the share of the budget that is used."""
_RUINED = 1e12
_STRIDE = 0.8  # errors add up only roughly, so the sum is measured again after each such gain
_MEASURING_SECONDS, _LEAST_AFFORDABLE = 30, 0.3


class Search:
    """One model holds every form of every layer, and an input chooses among them, so that it loads once."""

    def __init__(
        self,
        engine: Engine,
        runner: Runner,
        layers: Sequence[Layer],
        inputs: Inputs,
        budget: float,
        progress: Callable[[str], None],
    ) -> None:
        self._runner, self._layers, self._budget, self._progress = runner, layers, budget, progress
        self._inputs, self._gauge = inputs, inputs.gauge
        self.levels = dict.fromkeys(layers, 0)
        self.harm: dict[Layer, tuple[float, str]] = {}
        """For each layer, the largest error that its narrowest form causes alone, and the output that has it."""
        self._own: dict[Layer, Shares] = {}
        self._total_bytes = sum(layer.bytes for layer in layers) or 1
        self._total_work = sum(layer.work for layer in layers) or 1
        progress("Preparing every form of each layer")
        switches: list[ir.Value] = []
        with engine.attempt(switching(layers, switches)):
            snapshot = Snapshot(engine.model, runner, Seeds())
            self._switch, self._proto = (
                switches[0].name or "",
                (in_true_float16(snapshot, sums_too=not engine.target.is_cuda) or snapshot).proto,
            )
        graph = self._proto.graph
        del graph.initializer[[tensor.name for tensor in graph.initializer].index(self._switch)]
        if self._switch not in (value.name for value in graph.input):
            graph.input.append(onnx.helper.make_tensor_value_info(self._switch, onnx.TensorProto.INT64, [len(layers)]))
        self._few: Gauge | None = None
        self._run: Callable[[dict[str, object]], Outcome]

    def widen_to(self, aim: float) -> Levels:
        """`aim` is a share of the budget."""
        self._run = self._runner.session(self._proto, Backend.PACKED)
        while (
            measured := shares_of(self._errors(self.levels, self._gauge), self._budget)
        ).max() > aim**2 and self._open():
            self._measure_all()
            goal = max(aim, _STRIDE * min(measured.max() ** 0.5, 10)) ** 2
            scale = measured / self._predicted()
            while self._open() and (over := self._predicted() * scale > goal).any():
                best = max(
                    self._open(), key=lambda layer: float(self._own[layer][over] @ scale[over]) / self._price(layer)
                )
                self.levels[best] += 1
                self._progress(f"Choosing layers: {sum(map(bool, self.levels.values()))} widened")
                self._own[best] = self._alone(best)
        return self.levels

    def _open(self) -> list[Layer]:
        return [layer for layer, level in self.levels.items() if level < len(layer.forms)]

    def _predicted(self) -> Shares:
        """Independent errors add in their squares."""
        total: Shares = np.sum([*self._own.values()], axis=0) + 1e-30
        return total

    def _price(self, layer: Layer) -> float:
        """Of the next wider form, with the model's size and its time counting alike."""
        forms = [*((form.bytes, form.time) for form in layer.forms), (layer.bytes, 1.0)]
        (size, speed), (wider_size, wider_speed) = forms[self.levels[layer] :][:2]
        price = (wider_size - size) / self._total_bytes + (wider_speed - speed) * layer.work / self._total_work
        return max(price, 1e-6)

    def _measure_all(self) -> None:
        if self._few:
            return
        self._few = self._affordable()
        for number, layer in enumerate(self._layers, start=1):
            self._progress(f"Measuring what each layer does to the outputs: {number} of {len(self._layers)}")
            errors = self._errors({layer: 0}, self._few) if layer.forms else []
            self._own[layer] = self._alone(layer, errors)
            self.harm |= {layer: max((each.error, each.output) for each in errors)} if errors else {}

    def _affordable(self) -> Gauge:
        """As many of the samples as a run for each layer has time for, or a part of the first."""

        def timed(sample: Sample) -> tuple[Outcome, float]:
            start = time.perf_counter()
            outcome = self._run(sample.inputs | self._switched({}))
            return outcome, _MEASURING_SECONDS / len(self._layers) / (time.perf_counter() - start)

        sample = self._gauge.samples[0]
        count = timed(sample)[1]
        gauge = self._gauge.first(min(max(int(count), 1), self._inputs.ranking_count))
        while count < _LEAST_AFFORDABLE and (part := self._inputs.shortened(sample)):
            sample, (outcome, count) = part, timed(part)
            if isinstance(outcome, Failure):
                break
            gauge = Gauge([sample], [outcome], gauge.padding)
        return gauge

    def _switched(self, levels: Levels) -> dict[str, object]:
        return {self._switch: np.array([levels.get(layer, len(layer.forms)) for layer in self._layers])}

    def _alone(self, layer: Layer, errors: Sequence[OutputError] = ()) -> Shares:
        assert self._few
        if self.levels[layer] == len(layer.forms):
            return np.zeros(3 * len(self._gauge.outputs))
        return shares_of(errors or self._errors({layer: self.levels[layer]}, self._few), self._budget) + 1e-20

    def _errors(self, levels: Levels, gauge: Gauge) -> list[OutputError]:
        outcomes = [self._run(sample.inputs | self._switched(levels)) for sample in gauge.samples]
        for failure in (each for each in outcomes if isinstance(each, Failure) and (each.at_load or each.is_ours)):
            raise SurgeryError(f"the layers could not be measured: {failure.reason}")
        return gauge.errors(outcomes)


def shares_of(errors: Iterable[OutputError], budget: float) -> Shares:
    """A language model's logits have a large common part, so the next token can change at a small error."""
    shares = [share for error in errors for share in (*error._shares_of(budget), error._risk / budget)]
    return np.minimum(np.square(shares), _RUINED)
