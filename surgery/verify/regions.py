"""Compare each rewritten region alone, fed with the original's real inner values.

A model that amplifies rounding hides a wrong rewrite at its outputs, but not at the rewrite's own edge. The regions
come from the two graphs and not from the trace: a value that has the same name in both must be equal in both.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import onnx
from onnx import helper

from ..files import Sample
from ..runtime import Backend, Failure
from .difference import Tolerance, differences
from .snapshot import Snapshot, copy_of, label_of_proto

VALUES_AT_ONCE = 256  # bounds the inner values that are in memory together
_OWN = " (rewritten)"


@dataclass(frozen=True)
class Parting:
    """The first place where two models disagree."""

    node: str
    sample: str
    description: str


class Regions:
    def __init__(self, before: Snapshot, after: Snapshot) -> None:
        self._before, self._after = before, after
        graph = after.proto.graph
        self._makers = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
        self.edges = [name for name in self._changed_values() if name in before.types]
        """The values at which a rewritten region ends."""

    def _changed_values(self) -> Iterator[str]:
        old, new = self._before.proto, self._after.proto
        stored = {tensor.name: tensor for tensor in old.graph.initializer}
        made = {tuple(node.output): node for node in old.graph.node}
        changed = {tensor.name for tensor in new.graph.initializer if stored.get(tensor.name) != tensor}
        yield from sorted(changed)
        changed -= self._before.types.keys()  # a folded value is an edge itself, so its readers need not be
        same_opsets, same_functions = old.opset_import == new.opset_import, old.functions == new.functions
        for node in new.graph.node:
            twin = made.get(tuple(node.output))
            is_same = twin is not None and _meaning(twin) == _meaning(node) and same_opsets
            may_call = bool(node.domain) or any(each.HasField("g") for each in node.attribute)
            if not is_same or (may_call and not same_functions) or changed.intersection(_reads(node)):
                yield from filter(None, node.output)
                changed.update(name for name in node.output if name and name not in self._before.types)

    def first_parting(self, samples: Sequence[Sample], backend: Backend, tolerance: Tolerance) -> Parting | None:
        for start in range(0, len(self.edges), VALUES_AT_ONCE):
            if parting := self._compare(self.edges[start : start + VALUES_AT_ONCE], samples, backend, tolerance):
                return parting
        return None

    def _compare(
        self, edges: list[str], samples: Sequence[Sample], backend: Backend, tolerance: Tolerance
    ) -> Parting | None:
        region, entries = self._cut(edges)
        feeds, wanted = [], []
        for sample, inner in zip(samples, self._before.probe({*edges, *entries}, samples, backend), strict=True):
            if isinstance(inner, Failure):
                return Parting(self._maker(edges[0]), sample.label, f"cannot be run alone: {inner.reason}")
            feeds.append(sample.inputs | {name: inner[name] for name in entries})
            wanted.append({name: inner[name] for name in edges})
        partings = []
        for sample, got, want in zip(samples, self._after.runner.run(region, feeds, backend), wanted, strict=True):
            if isinstance(got, Failure):
                return Parting(self._maker(edges[0]), sample.label, f"cannot be run alone: {got.reason}")
            for miss in differences({name: got[name + _OWN] for name in edges}, want, tolerance)[:1]:
                partings.append((edges.index(miss.output), sample.label, miss))
        if not partings:
            return None
        _, label, miss = min(partings, key=lambda parting: parting[0])
        return Parting(self._maker(miss.output), label, str(miss))

    def _maker(self, name: str) -> str:
        return label_of_proto(self._after.proto.graph.node[self._makers[name]]) if name in self._makers else name

    def _cut(self, edges: list[str]) -> tuple[onnx.ModelProto, list[str]]:
        """A model of the nodes behind `edges`, and the original's values that it takes as further inputs."""
        shared, whole = self._before.types, self._after.proto.graph
        chosen: set[int] = set()
        read: dict[str, None] = {}
        stack = list(edges)
        while stack:
            index = self._makers.get(stack.pop())
            if index is not None and index not in chosen:
                chosen.add(index)
                names = dict.fromkeys(_reads(whole.node[index]))
                read.update(names)
                stack.extend(name for name in names if name not in shared)
        model = copy_of(self._after.proto)
        graph = model.graph
        for field in ("node", "output", "value_info"):
            graph.ClearField(field)
        graph.node.extend(whole.node[index] for index in sorted(chosen))
        # A shared name becomes an input, so the region's own version of that value needs another.
        for node in graph.node:
            node.output[:] = [name + _OWN if name in shared else name for name in node.output]
        for tensor in graph.initializer:
            tensor.name += _OWN if tensor.name in shared else ""
        defined = {*self._makers, *(tensor.name for tensor in whole.initializer)}
        entries = [name for name in read if name in shared and name in defined]
        graph.input.extend(helper.make_tensor_value_info(name, shared[name], None) for name in entries)
        graph.output.extend(onnx.ValueInfoProto(name=name + _OWN) for name in edges)
        model.ir_version = max(model.ir_version, 4)
        return model, entries


def _meaning(node: onnx.NodeProto) -> tuple[object, ...]:
    return node.domain, node.op_type, node.overload, list(node.input), list(node.attribute)


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    """Every name that the node or its bodies read."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for body in (attribute.g, *attribute.graphs):
            yield from (output.name for output in body.output)
            for inner in body.node:
                yield from _reads(inner)
