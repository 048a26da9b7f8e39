"""One state of a model, frozen so that it can be run while the model moves on."""

from __future__ import annotations

import copy
import functools
import math
import zlib
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from ..facts import Facts
from ..files import Sample
from ..graph import graphs_of, label_of, nodes_of, origin_of, protos, reachable, traits
from ..runtime import Backend, Failure, Outcome, Runner
from .branches.tree import SIDES, Branch
from .branches.watch import Watch
from .inputs.generation import digest_of

_REMEMBERED_BYTES = 1 << 25


class Seeds:
    """Gives a random operator the same seed in every state of the model, and each operator its own."""

    def __init__(self) -> None:
        self._by_origin: dict[ir.Node, str] = {}

    def name(self, node: ir.Node) -> str:
        """The same for all that descends from one node, and in two files that agree on its name."""
        origin = origin_of(node)
        return self._by_origin.setdefault(origin, ascii(label_of(origin)))

    def attribute(self, node: ir.Node) -> ir.Attr:
        seed = zlib.crc32(self.name(node).encode()) >> 8  # 24 bits, so that a float holds it
        return ir.AttrInt64("seed", seed) if node.op_type == "Dropout" else ir.AttrFloat32("seed", float(seed))


def draws(node: ir.Node) -> bool:
    can_train = node.op_type == "Dropout" and len(node.inputs) == 3 and node.inputs[2] is not None
    return not node.domain and (node.op_type in traits.RANDOM or can_train)


class Snapshot:
    def __init__(self, model: ir.Model, runner: Runner, seeds: Seeds, rewind: Callable[[], None] = lambda: None):
        """`rewind` brings `model` back to this state, for the facts that are needed only after a mismatch."""
        self.runner, self._model, self._rewind = runner, model, rewind
        self._outcomes: dict[tuple[Backend, tuple[int, ...]], tuple[Sequence[Sample], list[Outcome]]] = {}
        self._ahead: dict[tuple[Backend, tuple[int, ...]], tuple[Sequence[Sample], Callable[[], list[Outcome]]]] = {}
        self._by_inputs: dict[tuple[Backend, bytes], Outcome] = {}
        self._room: float = _REMEMBERED_BYTES
        nodes = nodes_of(model)
        random = [node for node in nodes if draws(node)]
        self.is_random = bool(random)
        unseeded = [node for node in random if "seed" not in node.attributes]
        for node in unseeded:
            node.attributes["seed"] = seeds.attribute(node)
        self._ifs = {node: seeds.name(node) for node in nodes if node.op_type == "If"}
        self.has_branches = bool(self._ifs)
        remarks = {node: node.doc_string for node in self._ifs}
        for node, name in self._ifs.items():
            node.doc_string = name  # by which its branches are found in other states
        try:
            self.proto = runner.stage.freeze(model)
        finally:
            for node, remark in remarks.items():
                node.doc_string = remark
            for node in unseeded:
                del node.attributes["seed"]

    def variant(self, proto: onnx.ModelProto) -> Snapshot:
        """The same state with nodes spliced in. Its own values keep their names and types."""
        twin = copy.copy(self)
        twin.proto, twin._outcomes, twin._ahead, twin._by_inputs = proto, {}, {}, {}
        for name in ("positions", "load_failure", "watch"):
            vars(twin).pop(name, None)
        return twin

    def part(self, proto: onnx.ModelProto) -> Snapshot:
        """A variant whose main graph has other values, such as those of a branch."""
        twin = self.variant(proto)
        vars(twin).pop("types", None)
        return twin

    def for_values(self, names: Collection[str], fed: Collection[str] = ()) -> Snapshot:
        """The model with other outputs, and with the inner values `fed` as inputs.

        Nodes that the outputs do not need go, since a part may have been cut away because it does not load.
        """
        proto = copy.deepcopy(self.proto)
        graph = proto.graph
        producers = {name: index for index, node in enumerate(graph.node) for name in node.output if name not in fed}
        read = reachable(
            names, lambda name: protos.sources_of(graph.node[producers[name]]) if name in producers else ()
        )
        needed = {producers[name] for name in read if name in producers}
        for index in sorted(set(range(len(graph.node))) - needed, reverse=True):
            del graph.node[index]
        for node in graph.node if fed else ():
            node.output[:] = [f"{name} (replaced)" if name in fed else name for name in node.output]
        listed = {value.name for value in graph.input}
        for name in (name for name in fed if name not in listed):
            graph.input.append(onnx.helper.make_tensor_value_info(name, self.all_types[name], None))
            proto.ir_version = max(proto.ir_version, 4)
        declared = {value.name: value for value in self.proto.graph.output}
        del graph.output[:]
        graph.output.extend(declared.get(name, onnx.ValueInfoProto(name=name)) for name in dict.fromkeys(names))
        return self.variant(proto)

    @property
    def model(self) -> ir.Model:
        """Brought back to this state."""
        self._rewind()
        return self._model

    @property
    def opset(self) -> int:
        return max((each.version for each in self.proto.opset_import if each.domain in ("", "ai.onnx")), default=0)

    @functools.cached_property
    def all_types(self) -> dict[str, ir.DataType]:
        """The element type of each tensor in any graph, where it is known. Of namesakes, the main graph's counts."""
        return self._types_by(Facts(self.model))

    def note_types(self, facts: Facts) -> None:
        """While the model is in this state and its facts are at hand, which saves coming back for them."""
        self.all_types = self._types_by(facts)

    def _types_by(self, facts: Facts) -> dict[str, ir.DataType]:
        types: dict[str, ir.DataType | None] = {}
        for graph in graphs_of(self._model):
            made = (value for node in graph for value in node.outputs)
            for value in (*graph.inputs, *graph.initializers.values(), *made):
                dtype = facts[value].dtype
                if value.name and types.setdefault(value.name, dtype) != dtype and value.name not in self.positions:
                    types[value.name] = None
        return {name: dtype for name, dtype in types.items() if dtype}

    @functools.cached_property
    def positions(self) -> dict[str, int]:
        """For each output of a node of the main graph, the position of that node."""
        return protos.producers_in(self.proto.graph.node)

    def producer(self, name: str) -> onnx.NodeProto | None:
        return self.proto.graph.node[self.positions[name]] if name in self.positions else None

    @functools.cached_property
    def types(self) -> dict[str, ir.DataType]:
        """The element type of each tensor that a node of the main graph makes, where it is known."""
        return {name: self.all_types[name] for name in self.positions if name in self.all_types}

    @functools.cached_property
    def watch(self) -> Watch:
        return Watch(self.proto, self.runner)

    def never_takes(self, branch: Branch) -> bool:
        """Whether the facts prove that, for every input."""
        return not self._closed_sides.isdisjoint(branch.place)

    @functools.cached_property
    def _closed_sides(self) -> set[tuple[str, str]]:
        facts, possible = Facts(self.model), set[tuple[str, str]]()
        for node, name in self._ifs.items():
            known = facts[node.inputs[0]].items if node.inputs and node.inputs[0] else None
            possible.update((name, side) for side, never in zip(SIDES, ((0,), (1,)), strict=True) if known != never)
        return {(name, side) for name in self._ifs.values() for side in SIDES} - possible

    @functools.cached_property
    def load_failure(self) -> Failure | None:
        """Why onnxruntime refuses this state, if it does."""
        for (backend, _), (_, outcomes) in self._outcomes.items():
            if backend is Backend.PLAIN and outcomes:
                return outcomes[0] if isinstance(outcomes[0], Failure) and outcomes[0].at_load else None
        return self.runner.load(self.proto)

    def run(self, samples: Sequence[Sample], backend: Backend = Backend.PLAIN) -> list[Outcome]:
        key = backend, tuple(map(id, samples))
        if key not in self._outcomes:
            for started in [each for each in self._ahead if each[0] is backend]:
                fed, wait = self._ahead.pop(started)
                self._keep(fed, backend, wait())
        if key not in self._outcomes:
            self._keep(samples, backend, self.run_unless_known(samples, backend))
        return self._outcomes[key][1]

    def _keep(self, samples: Sequence[Sample], backend: Backend, outcomes: list[Outcome]) -> None:
        """The samples are stored too, which keeps their ids from being used again."""
        self._outcomes[backend, tuple(map(id, samples))] = list(samples), outcomes
        for sample, outcome in () if self.is_random else zip(samples, outcomes, strict=True):
            if not isinstance(outcome, Failure):  # one that ran out of time also fails those after it
                self._by_inputs[backend, digest_of(sample)] = outcome

    def run_unless_known(self, samples: Sequence[Sample], backend: Backend = Backend.PLAIN) -> list[Outcome]:
        """Several checks draw inputs of their own that turn out equal, and those are run once."""
        if self.is_random:  # its draws depend on the list of runs
            return self.runner.run(self.proto, feeds_of(samples), backend)
        keys = [(backend, digest_of(sample)) for sample in samples]
        due = {key: sample for key, sample in zip(keys, samples, strict=True) if key not in self._by_inputs}
        outcomes = dict(zip(due, self.runner.run(self.proto, feeds_of([*due.values()]), backend), strict=True))
        for key, outcome in outcomes.items():
            if not isinstance(outcome, Failure) and (size := sum(map(_bytes_of, outcome.values()))) <= self._room:
                self._by_inputs[key], self._room = outcome, self._room - size
        return [outcomes[key] if key in outcomes else self._by_inputs[key] for key in keys]

    def run_ahead(self, samples: Sequence[Sample], backend: Backend = Backend.PLAIN) -> bool:
        """Have another core start on a `run` that is likely to be asked for. Returns whether one will."""
        key = backend, tuple(map(id, samples))
        is_new = samples and key not in self._outcomes and all(each is not backend for each, _ in self._ahead)
        if is_new and (wait := self.runner.run_ahead(self.proto, feeds_of(samples), backend)):
            self._ahead[key] = list(samples), wait
        return key in self._ahead

    def probe(self, names: Iterable[str], samples: Sequence[Sample], backend: Backend) -> list[Outcome]:
        """Run for inner values instead of the outputs."""
        proto = copy.deepcopy(self.proto)
        del proto.graph.output[:]
        proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        return self.runner.run(proto, feeds_of(samples), backend)


def _bytes_of(output: object) -> float:
    return getattr(output, "nbytes", math.inf)


def feeds_of(samples: Sequence[Sample]) -> list[dict[str, Any]]:
    return [sample.inputs for sample in samples]
