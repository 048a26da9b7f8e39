"""Finds the nodes that a runtime refuses, dies on or miscomputes, by running parts of the model on it."""

from __future__ import annotations

import bisect
import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ....engine.drafting.extract import piece_of
from ....errors import Refusal, SampleError
from ....files import Sample
from ....graph import ancestors, bodies_of, defined_in, graphs_of, is_used, nested, sources_of
from ....rulekit import Builder
from ....runtime import Backend, Failure, OwnRuntime
from ....targets import is_empty_data, likeness
from ....verify import Snapshot, Tolerance, generate
from ....verify.difference import differences

_MOST_SAMPLES = 2
Inner = Sequence[dict[str, Any]]
"""For each sample, values of the main graph by name."""


@dataclass(frozen=True)
class Culprit:
    node: ir.Node
    deed: str
    """What the runtime does, with a place for the operator."""
    model: onnx.ModelProto
    """The smallest that was found to show it, frozen."""
    sample: Sample | None
    """With the CPU provider's outputs."""
    is_alone: bool


class Narrower:
    def __init__(self, runtime: OwnRuntime, tolerance: Tolerance, progress: Callable[[str], None]) -> None:
        self._runtime, self._tolerance, self._progress = runtime, tolerance, progress
        self._innocent: set[Hashable] = set()

    def alone(self, state: Snapshot, op: Builder, samples: Sequence[Sample]) -> list[Culprit]:
        """Tries one of each kind of node alone, on the values that it has in the model."""
        samples = samples[:_MOST_SAMPLES]
        kinds = self._kinds(list(op.model.graph), op, tuple(sample.label for sample in samples))
        inner = _inner_values(state, [x for node in kinds.values() for x in sources_of(node)], op, samples)
        return list(self._each_alone(kinds, state, op, inner))

    def _kinds(self, nodes: Sequence[ir.Node], op: Builder, witness: Hashable) -> dict[Hashable, ir.Node]:
        untried = (node for node in reversed(nodes) if node.op_type != "Constant" and not _is_known(node, op))
        kinds = {(likeness(node, op._facts), witness): node for node in untried}
        return {key: node for key, node in kinds.items() if key not in self._innocent}

    def _each_alone(
        self, kinds: dict[Hashable, ir.Node], state: Snapshot, op: Builder, inner: Inner
    ) -> Iterator[Culprit]:
        for number, (key, node) in enumerate(kinds.items(), start=1):
            self._progress(f"Trying nodes alone on {self._runtime.value}: {number} of {len(kinds)}")
            if not (culprit := self._trial([node], list(filter(is_used, node.outputs)), state, op, inner)):
                self._innocent.add(key)
                continue
            inside = [each for body in bodies_of(node) for each in nested(body) if not bodies_of(each)]
            found = list(self._each_alone(self._kinds(inside, op, None), state, op, []))
            yield from found or [culprit]

    def of_empty_constants(self, state: Snapshot, op: Builder) -> Culprit | None:
        """They are no nodes, so one is tried behind an Identity."""
        values = (value for graph in graphs_of(op.model) for value in defined_in(graph))
        for value in values:
            if is_empty_data(op.fact(value).constant):
                node = op.node("Identity", value)
                return self._trial([node], node.outputs, state, op, [{}])
        return None

    def in_company(self, state: Snapshot, op: Builder, samples: Sequence[Sample]) -> Culprit | None:
        """The last node of the shortest beginning of the graph that fails, with as few before it as will do."""
        nodes = [node for node in op.model.graph if node.op_type != "Constant"]

        def trial(part: Sequence[ir.Node]) -> Culprit | None:
            self._progress(f"Narrowing down what {self._runtime.value} fails: {len(part)} nodes")
            own = set(part)
            made = [value for node in part for value in node.outputs if op.fact(value).dtype]
            ends = [x for x in made if x.is_graph_output() or not own.issuperset(x.consumers())]
            read = [value for node in part for value in sources_of(node) if value.producer() not in own]
            return self._trial(part, ends, state, op, _inner_values(state, read, op, samples[:1]))

        end = bisect.bisect_left(range(len(nodes) + 1), True, 1, key=lambda count: bool(trial(nodes[:count])))
        if end > len(nodes) or not (first := trial(nodes[:end])):
            return None
        behind = set(ancestors(first.node.outputs, ()))
        related = [node for node in nodes[:end] if node in behind]
        part = related if trial(related) else nodes[:end]
        count = bisect.bisect_left(range(len(part)), True, 1, key=lambda count: bool(trial(part[-count:])))
        return trial(part[-count:]) or first

    def _trial(
        self, nodes: Sequence[ir.Node], outputs: Sequence[ir.Value], state: Snapshot, op: Builder, inner: Inner
    ) -> Culprit | None:
        try:
            model, fed = piece_of(op, nodes, outputs)
        except Refusal:
            return None
        feeds = [{own: run[x] for own, x in fed.items()} for run in inner if run.keys() >= set(fed.values())]
        if not feeds and nodes[-1].graph is not op.model.graph:  # no run shows a body's values
            with contextlib.suppress(SampleError):
                feeds = [sample.inputs for sample in next(generate(model), [])]
        for value in model.graph.inputs if feeds else ():  # in the whole, the runtime may know a rank that we do not
            value.shape = value.shape or ir.Shape([None] * np.ndim(feeds[0][value.name or ""]))
        runner, proto, is_alone = state.runner, state.runner.stage.freeze(model), len(nodes) == 1
        runs = zip(feeds, runner.run(proto, feeds), strict=True)
        samples = [Sample("", feed, wanted) for feed, wanted in runs if not isinstance(wanted, Failure)]
        if not samples and all(value.shape is not None for value in model.graph.inputs):
            failure = not runner.load(proto) and runner.load(proto, self._runtime)
            return Culprit(nodes[-1], _deed(failure), proto, None, is_alone) if failure else None
        run, is_random = runner.session(proto, self._runtime), not all(map(op.is_deterministic, nodes))
        for sample in samples:
            if isinstance(got := run(sample.inputs), Failure):
                return None if got.out_of_time else Culprit(nodes[-1], _deed(got), proto, sample, is_alone)
            if not is_random and (misses := differences(got, sample.outputs, self._tolerance)):
                node = outputs[list(sample.outputs).index(misses[0].output)].producer() or nodes[-1]
                return Culprit(node, f"miscomputes {{}}: its result {misses[0].description}", proto, sample, is_alone)
        return None


def _is_known(node: ir.Node, op: Builder) -> bool:
    return bool(op.target.observed.fault_of(node, op._facts))


def _deed(failure: Failure) -> str:
    verb = "dies on" if failure.is_death else "refuses" if failure.at_load else "fails to run"
    return f"{verb} {{}}: {failure.reason}"


def _inner_values(state: Snapshot, values: Sequence[ir.Value], op: Builder, samples: Sequence[Sample]) -> Inner:
    names = {value.name or "" for value in values if value.producer() and op.fact(value).constant is None}
    runs = state.probe(names, samples, Backend.PLAIN) if names and samples else [{}] * len(samples)
    return [sample.inputs | run for sample, run in zip(samples, runs, strict=True) if not isinstance(run, Failure)]
