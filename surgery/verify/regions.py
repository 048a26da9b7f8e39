"""Compare each rewritten region alone, fed with the original's real inner values.

A model that amplifies rounding hides a wrong rewrite at its outputs, but not at the rewrite's own edge. The regions
come from the two graphs and not from the trace: a value that has the same name in both must be equal in both.
"""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper

from ..files import Sample
from ..graph import protos, reachable
from ..runtime import Backend, Failure
from .difference import Tolerance, differences, is_float
from .snapshot import Snapshot
from .survey import survey

# These bound the inner values that are in memory together. A few are not worth a run to measure them.
_BYTES_AT_ONCE, _VALUES_AT_ONCE, _FEW_VALUES = 1 << 28, 256, 8
_OWN = " (rewritten)"


@dataclass(frozen=True)
class Parting:
    """The first place where two models disagree."""

    node: str
    sample: str
    description: str
    span: int = 1
    """How many nodes lead to it from values that both models have. The cause may be any of them."""


class Regions:
    def __init__(self, before: Snapshot, after: Snapshot) -> None:
        self._before, self._after = before, after
        self.edges = [name for name in self._changed_values() if name in before.types]
        """The values at which a rewritten region ends."""

    def _changed_values(self) -> Iterator[str]:
        old, new = self._before.proto, self._after.proto
        stored = {tensor.name: tensor for tensor in old.graph.initializer}
        made = {tuple(node.output): node for node in old.graph.node}
        changed = {tensor.name for tensor in new.graph.initializer if stored.get(tensor.name) != tensor}
        yield from sorted(changed)
        changed -= self._before.types.keys()  # a folded value is an edge itself, so its consumers need not be
        same_opsets, same_functions = old.opset_import == new.opset_import, old.functions == new.functions
        for node in new.graph.node:
            twin = made.get(tuple(node.output))
            is_same = twin is not None and _meaning(twin) == _meaning(node) and same_opsets
            may_call = bool(node.domain or protos.bodies_of(node))
            if not is_same or (may_call and not same_functions) or changed.intersection(protos.sources_of(node)):
                yield from filter(None, node.output)
                changed.update(name for name in node.output if name and name not in self._before.types)

    def computed_in(self, dtypes: Collection[ir.DataType], in_bodies: bool = True) -> dict[str, ir.DataType]:
        """The edges whose region has a value of one of these types in either model, each with the coarsest.

        Without `in_bodies`, an edge whose region has a subgraph or a call is left out.
        """
        found: dict[str, ir.DataType] = {}
        for dtype in sorted(dtypes, key=lambda each: -each.mantissa_bitwidth):
            for own, other in ((self._before, self._after), (self._after, self._before)):
                typed = {name for name, each in own.all_types.items() if each == dtype}
                called = (node for function in own.proto.functions for node in function.node)
                in_calls = any(typed.intersection([*protos.sources_of(node), *node.output]) for node in called)
                for edge in self.edges:
                    for node in (own.proto.graph.node[index] for index in _region(own, [edge], other.types)):
                        if (in_calls and node.domain) or typed.intersection(protos.sources_of(node)):
                            found[edge] = dtype
        return {edge: dtype for edge, dtype in found.items() if in_bodies or not self._has_body(edge)}

    def _has_body(self, edge: str) -> bool:
        proto = self._after.proto
        functions = {(function.domain, function.name) for function in proto.functions}
        nodes = (proto.graph.node[index] for index in _region(self._after, [edge], self._before.types))
        return any(protos.bodies_of(node) or (node.domain, node.op_type) in functions for node in nodes)

    def first_parting(self, samples: Sequence[Sample], backend: Backend, tolerance: Tolerance) -> Parting | None:
        for edges in chunks_of(self.edges, self._before, samples, backend):
            if parting := self._compare(edges, samples, backend, tolerance):
                return parting
        return None

    def _compare(
        self, edges: list[str], samples: Sequence[Sample], backend: Backend, tolerance: Tolerance
    ) -> Parting | None:
        region, entries = self._cut(edges)
        feeds, wanted = [], []
        for sample, inner in zip(samples, self._before.probe({*edges, *entries}, samples, backend), strict=True):
            if isinstance(inner, Failure):
                return Parting(self._label(edges[0]), sample.label, f"cannot be run alone: {inner.reason}")
            feeds.append(sample.inputs | {name: self._retyped(name, inner[name]) for name in entries})
            wanted.append({name: inner[name] for name in edges})
        partings = []
        for sample, got, want in zip(samples, self._after.runner.run(region, feeds, backend), wanted, strict=True):
            if isinstance(got, Failure):
                return Parting(self._label(edges[0]), sample.label, f"cannot be run alone: {got.reason}")
            own = {name: cast_like(got[name + _OWN], want[name]) for name in edges}
            for miss in differences(own, want, tolerance)[:1]:
                partings.append((edges.index(miss.output), sample.label, miss))
        if not partings:
            return None
        _, label, miss = min(partings, key=lambda parting: parting[0])
        nodes = self._cut([miss.output])[0].graph.node
        return Parting(self._label(miss.output), label, str(miss), sum(node.op_type != "Constant" for node in nodes))

    def _type(self, name: str) -> ir.DataType:
        """A model that was converted to float16 keeps its names, and its floats stand for the original's."""
        old, new = self._before.types[name], self._after.all_types.get(name)
        return new if new and new.is_floating_point() and old.is_floating_point() else old

    def _retyped(self, name: str, value: Any) -> Any:
        dtype = self._type(name)
        if dtype == self._before.types[name]:
            return value
        return np.asarray(np.clip(value, float(dtype.min), float(dtype.max))).astype(dtype.numpy())

    def _label(self, name: str) -> str:
        node = self._after.producer(name)
        return name if node is None else protos.label_of(node)

    def _cut(self, edges: list[str]) -> tuple[onnx.ModelProto, list[str]]:
        """A model of the nodes behind `edges`, and the original's values that it takes as further inputs."""
        shared, whole = self._before.types, self._after.proto.graph
        nodes = [whole.node[index] for index in sorted(_region(self._after, edges, shared))]
        read = dict.fromkeys(name for node in nodes for name in protos.sources_of(node))
        model = copy.deepcopy(self._after.proto)
        graph = model.graph
        for field in ("node", "input", "output", "value_info"):
            graph.ClearField(field)
        graph.input.extend(each for each in whole.input if each.name not in shared)  # IR 3 lists folded values here
        graph.node.extend(nodes)
        # A shared name becomes an input, so the region's own version of that value needs another.
        for node in graph.node:
            node.output[:] = [name + _OWN if name in shared else name for name in node.output]
        for tensor in graph.initializer:
            tensor.name += _OWN if tensor.name in shared else ""
        defined = {*self._after.positions, *(tensor.name for tensor in whole.initializer)}
        entries = [name for name in read if name in shared and name in defined]
        graph.input.extend(helper.make_tensor_value_info(name, self._type(name), None) for name in entries)
        graph.output.extend(onnx.ValueInfoProto(name=name + _OWN) for name in edges)
        model.ir_version = max(model.ir_version, 4)
        return model, entries


def _region(snapshot: Snapshot, edges: list[str], shared: Collection[str]) -> Iterator[int]:
    """The positions of the nodes that compute the edges from shared values."""
    nodes, positions = snapshot.proto.graph.node, snapshot.positions

    def producers(index: int) -> Iterator[int]:
        return (positions[name] for name in protos.sources_of(nodes[index]) if name in positions and name not in shared)

    return reachable((positions[name] for name in edges if name in positions), producers)


def chunks_of(names: list[str], snapshot: Snapshot, samples: Sequence[Sample], backend: Backend) -> Iterator[list[str]]:
    """Inner values in groups that fit in memory together."""
    runs = survey(snapshot, samples, backend) if len(names) > _FEW_VALUES else []
    chunk: list[str] = []
    held = 0
    for name in names:
        size = sum(run.bytes.get(name, 0) for run in runs if not isinstance(run, Failure))
        if chunk and (held + size > _BYTES_AT_ONCE or len(chunk) == _VALUES_AT_ONCE):
            yield chunk
            chunk, held = [], 0
        chunk.append(name)
        held += size
    if chunk:
        yield chunk


def cast_like(got: Any, wanted: Any) -> Any:
    """In the wanted float type. A mask constant that the other type cannot hold may be anything."""
    if got.dtype == wanted.dtype or got.shape != wanted.shape or not (is_float(got) and is_float(wanted)):
        return got
    return np.where(np.abs(wanted) > ir.DataType.from_numpy(got.dtype).max, wanted, got.astype(wanted.dtype))


def _meaning(node: onnx.NodeProto) -> tuple[object, ...]:
    return node.domain, node.op_type, node.overload, list(node.input), list(node.attribute)
