"""Holds the gradients of a real onnxruntime-training session against our own, which come from the original graph."""

from __future__ import annotations

import bisect
import functools
import itertools
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ...autodiff import backward
from ...autodiff.graph_builder import GraphBuilder, tensor
from ...engine import Effect, Engine, running_statistics
from ...errors import TrainingError
from ...files import Sample
from ...graph import operator_of
from ...processes import RunError, Worker
from ...rulekit import Builder
from ...runtime import Backend, Failure, Runner
from ...verify import SampleSet, Verification
from ...verify.difference import is_finite, is_float
from ...verify.snapshot import draws
from ...verify.steps.verifier import WrongStep
from ...words import some

Gradients = dict[str, Any]

_LOSS, _TARGET, _GRADIENT, _RATIO = "probe loss", "probe target of ", "gradient of ", "probe ratio "
_FLOAT = ir.DataType.FLOAT
_GENERATED = 2
_TOLERANCE = 5e-3  # of a gradient's norm
_FLOOR = 1e-3  # of the largest norm; below it, a gradient such as a key's bias is all rounding
_NUDGE, _AMPLIFIED = 1e-6, 10
_SECONDS = 3600


class GradientCheck:
    """Of the mean squared distance from each float output to a random target."""

    def __init__(self, engine: Engine, weights: Sequence[str], runner: Runner, worker: Worker) -> None:
        self._engine, self._weights, self._runner, self._worker = engine, weights, runner, worker

    def check(self, sample_set: SampleSet, verification: Verification) -> None:
        """Raises `WrongStep` for a step that changed a gradient. Leaves the model after its last step."""
        steps = self._engine.trace.steps
        start = max(
            (step.number for step in steps if step.effect is Effect.CORRECTIVE or step.changes_inputs), default=0
        )
        try:
            self._check(start, sample_set, verification)
        except TrainingError as error:
            verification.cannot_check(f"we have no gradient of our own to compare with: {error}")
        finally:
            self._engine.trace.go_to(len(steps))

    def _check(self, start: int, sample_set: SampleSet, verification: Verification) -> None:
        final, own = self._probe(len(self._engine.trace.steps)), self._differentiated(start)
        reached = [name for name in self._weights if _GRADIENT + name in own.outputs]
        if not reached:
            verification.fail(f"Nothing can be trained, since no output has a gradient for {some(self._weights)}.")
            return
        if idle := [name for name in self._weights if name not in reached]:
            verification.warn(f"No output depends on {some(idle)}, so training leaves that as it is.")
        is_random, count = any(map(_draws_after_all, final.model.graph.all_nodes())), 0
        with tempfile.TemporaryDirectory(prefix="surgery-") as folder:
            try:
                model = self._runner.stage.embed(self._runner.stage.freeze(final.model)).SerializeToString()
                # The runtime removes a Dropout whose ratio is a constant 0, and its faults with it.
                ratios = [name for name in final.model.graph.initializers if name.startswith(_RATIO)]
                frozen = [*running_statistics(final.model.graph), *ratios]
                self._worker.ask("generate", folder, model, reached, frozen, seconds=_SECONDS)
                for sample, feed, wanted in self._references(sample_set, own):
                    _, got = self._worker.ask("gradients", folder, feed, seconds=_SECONDS)
                    if not is_random and (wrong := self._really_wrong(got, wanted, own, feed)):
                        self._blame(start, own, feed, wanted)
                        verification.fail(
                            f"onnxruntime-training gets {len(wrong)} of {len(wanted)} gradients wrong on the input "
                            f"[{sample.label}], of which the last in the graph are {some(wrong[::-1])}. "
                            "--freeze them, or use `surgery train`."
                        )
                        return
                    count += 1
            except RunError as error:
                verification.fail(f"onnxruntime-training fails on the result: {error}")
                return
            finally:
                if self._worker.is_running:
                    self._worker.ask("unload", seconds=_SECONDS)
        if is_random or not count:
            why = "the model draws random numbers" if count else "no input gives finite ones. Give --samples"
            verification.cannot_check(f"onnxruntime-training builds the gradients, but they were not compared: {why}.")
            return
        dropout = ", with dropout at ratio 0" * any(operator_of(node) == "Dropout" for node in final.model.graph)
        verification.checked.append(
            f"On onnxruntime-training, all {len(reached)} gradients equal our own on {count} inputs{dropout}."
        )

    def _probe(self, position: int, is_ours: bool = False) -> GraphBuilder:
        """That state with the loss. The result goes to onnxruntime-training as it is, so only ours is tidied."""
        self._engine.trace.go_to(position)
        builder = GraphBuilder(self._engine.model, self._runner)
        if is_ours:  # a weight goes with its last reader
            builder.feed([name for name in self._weights if name in builder.model.graph.initializers], widen=False)
        builder.drop_inputs([name for name, value in builder.inputs.items() if value.is_initializer()])
        if is_ours:
            builder.tidy()
        _stop_dropout(builder.model.graph)
        floats = {
            name: fact.dtype
            for name, fact in builder.output_facts().items()
            if fact.dtype and fact.dtype.is_floating_point()
        }
        targets = {name: tensor(_TARGET + name, dtype, None) for name, dtype in floats.items()}
        for name, target in targets.items():
            target.shape = builder.outputs[name].shape
        if not targets:
            raise TrainingError("no output is a tensor of floats")

        def draft(op: Builder) -> dict[str, ir.Value]:
            errors = (op.Sub(builder.outputs[name], target) for name, target in targets.items())
            means = (op.ReduceMean(op.Mul(error, error), keepdims=0) for error in errors)
            # A needless Cast would make the runtime optimize once more, which hides faults that its users meet.
            single = (mean if op.dtype(mean) == _FLOAT else op.Cast(mean, to=_FLOAT) for mean in means)
            return {_LOSS: functools.reduce(op.Add, single)}

        outputs = [builder.outputs[name] for name in floats]
        builder.extend("loss", draft, list(targets.values()))
        if not is_ours:  # the runtime treats a former output worse than other values
            builder.model.graph.outputs.extend(outputs)
        builder.outputs[_LOSS].shape = ir.Shape([])  # the runtime wants a rank, proved or not
        return builder

    def _differentiated(self, position: int) -> GraphBuilder:
        builder = self._probe(position, is_ours=True)
        weights = {name: builder.inputs[name] for name in builder.fed}

        def draft(op: Builder) -> dict[str, ir.Value]:
            found = backward(op, {builder.outputs[_LOSS]: op.constant(1.0)}, dict.fromkeys(weights.values()))
            return builder.outputs | {
                _GRADIENT + name: found[value] for name, value in weights.items() if value in found
            }

        builder.extend("gradients", draft)
        builder.tidy(only="legalize")
        return builder

    def _references(
        self, sample_set: SampleSet, own: GraphBuilder
    ) -> Iterator[tuple[Sample, dict[str, Any], Gradients]]:
        """The user's samples, and the first generated ones that work."""
        self._engine.trace.go_to(len(self._engine.trace.steps))
        forward, rng, generated = self._runner.stage.freeze(self._engine.model), np.random.default_rng(0), 0
        for sample in itertools.chain.from_iterable(sample_set.rounds()):
            is_given = any(sample is each for each in sample_set.given)
            if generated == _GENERATED and not is_given:
                return
            feed = {name: value for name, value in sample.inputs.items() if name in own.inputs and name not in own.fed}
            (outputs,) = self._runner.run(forward, [feed])
            if isinstance(outputs, Failure):
                continue
            floats = {name: y for name, y in outputs.items() if isinstance(y, np.ndarray) and is_float(y)}
            feed |= {_TARGET + name: np.asarray(rng.normal(size=y.shape), y.dtype) for name, y in floats.items()}
            if (wanted := self._run(own, feed)) is not None:
                generated += not is_given
                yield sample, feed, wanted

    def _run(
        self, own: GraphBuilder, feed: Mapping[str, Any], change: Callable[[Any], Any] = np.asarray
    ) -> Gradients | None:
        weights = {name: change(held.numpy()) for name, held in own.fed.items()}
        (outputs,) = self._runner.run(self._runner.stage.freeze(own.model), [{**feed, **weights}], Backend.PLAIN)
        if isinstance(outputs, Failure) and outputs.at_load:
            raise TrainingError(outputs.reason)
        if isinstance(outputs, Failure) or not is_finite(outputs):
            return None
        return {name.removeprefix(_GRADIENT): value for name, value in outputs.items() if name != _LOSS}

    def _really_wrong(self, got: Gradients, wanted: Gradients, own: GraphBuilder, feed: Mapping[str, Any]) -> list[str]:
        """A miss does not count where our own gradient moves nearly as far when the weights are nudged by rounding."""
        if not (misses := _misses(got, wanted)):
            return []
        rng = np.random.default_rng(1)
        nudged = (
            self._run(own, feed, lambda w: np.asarray(w * (1 + _NUDGE * rng.normal(size=w.shape)), w.dtype)) or wanted
        )
        return [name for name, miss in misses.items() if not miss <= _AMPLIFIED * _distance(nudged[name], wanted[name])]

    def _blame(self, start: int, own: GraphBuilder, feed: Mapping[str, Any], wanted: Gradients) -> None:
        def is_wrong(position: int) -> bool:
            return bool(self._really_wrong(self._run(self._differentiated(position), feed) or {}, wanted, own, feed))

        end = len(self._engine.trace.steps)
        if start < end and is_wrong(end):
            first = bisect.bisect_left(range(end), True, start + 1, key=is_wrong)
            raise WrongStep(self._engine.trace.steps[first - 1], "it keeps the outputs, but changes a gradient")


def _misses(got: Gradients, wanted: Gradients) -> dict[str, float]:
    norms = {name: _distance(np.zeros_like(value), value) for name, value in wanted.items()}
    floor = _FLOOR * max(norms.values(), default=0)
    distances = {name: _distance(got.get(name), value) for name, value in wanted.items()}
    return {name: miss for name, miss in distances.items() if not miss <= _TOLERANCE * max(norms[name], floor)}


def _distance(got: Any, wanted: Any) -> float:
    if got is None or got.size != wanted.size:
        return np.inf
    return float(np.sqrt(np.square(got.ravel() - wanted.ravel()).sum(dtype=np.float64)))


def _stop_dropout(graph: ir.Graph) -> None:
    """The two runtimes cannot be given equal draws. At ratio 0 the node and its gradient still run."""
    for index, node in enumerate([node for node in graph if operator_of(node) == "Dropout" and _may_draw(node)]):
        zero = ir.Value(name=f"{_RATIO}{index}", const_value=ir.tensor(np.float32(0)))
        graph.register_initializer(zero)
        node.replace_input_with(1, zero)


def _may_draw(node: ir.Node) -> bool:
    """A Dropout that is switched off keeps its ratio, by which the runtime's gradient is wrongly scaled."""
    mode = node.inputs[2] if operator_of(node) == "Dropout" and draws(node) else None
    setting = ir.convenience.get_const_tensor(mode) if mode else None
    return draws(node) and (setting is None or bool(setting.numpy().any()))


def _draws_after_all(node: ir.Node) -> bool:
    ratio = node.inputs[1] if operator_of(node) == "Dropout" and len(node.inputs) > 1 else None
    return _may_draw(node) and not (ratio and (ratio.name or "").startswith(_RATIO))
