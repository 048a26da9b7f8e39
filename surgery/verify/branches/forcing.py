"""Make a model take a branch whatever its condition says."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence

import onnx

from ...files import Sample
from ...runtime import Backend
from ..baseline import Baseline, Ruling, Terms
from ..difference import Tolerance
from ..snapshot import Snapshot
from ..splice import Splice, spliced
from .tree import SIDES, Branch

Force = Callable[[Snapshot], Snapshot | None]
"""Gives nothing for a state that lacks the branch."""


class ForcedBaseline(Baseline):
    """What a forced model gave. The states that it rules on are forced in the same way."""

    def __init__(
        self, forced: Snapshot, force: Force, rounds: Iterable[list[Sample]], backend: Backend, tolerance: Tolerance
    ) -> None:
        super().__init__(forced, rounds, backend, tolerance)
        self._force = force

    def rule_on(self, candidate: Snapshot, terms: Terms) -> Ruling:
        forced = self._force(candidate)
        return Ruling() if forced is None else super().rule_on(forced, terms)


def alone(snapshot: Snapshot, branch: Branch, outputs: Sequence[str]) -> Snapshot:
    """The branch and what it needs, without the nodes after it, which may not work with what it gives.

    It lies under Ifs only, and `outputs` are some of those of its own If.
    """
    proto = copy.deepcopy(snapshot.proto)
    graph, nodes = proto.graph, list[onnx.NodeProto]()
    around: Sequence[onnx.NodeProto] = snapshot.proto.graph.node
    for hop in branch.path:
        assert isinstance(hop.body, onnx.GraphProto)
        nodes += around[: list(around).index(hop.node)]
        graph.initializer.extend(hop.body.initializer)
        graph.sparse_initializer.extend(hop.body.sparse_initializer)
        around, results = hop.body.node, [value.name for value in hop.body.output]
    returned = dict(zip(branch.node.output, results, strict=False))
    # Inside the branch, the name of an output is still free for any other value.
    ends = [onnx.helper.make_node("Identity", [returned[name]], [f"{name} (forced)"]) for name in outputs]
    for field in ("node", "output", "value_info"):
        graph.ClearField(field)
    graph.node.extend([*nodes, *around, *ends])
    proto.ir_version = max(proto.ir_version, 4)
    return snapshot.part(proto).for_values([node.output[0] for node in ends])


def with_sides(snapshot: Snapshot, sides: Mapping[str, str], conditions: Mapping[str, str] | None = None) -> Snapshot:
    """The whole model, in which each If of these origins takes that side. So does any reader of the `conditions`."""

    def visit(splice: Splice, node: onnx.NodeProto) -> None:
        for slot, name in enumerate(node.input):
            side = sides.get(node.doc_string) if node.op_type == "If" else None
            if side := side or (conditions or {}).get(name):
                node.input[slot] = (splice.Or if side == SIDES[0] else splice.And)(name, splice.Not(name))
        splice.keep(node)

    return snapshot.part(spliced(snapshot.proto, visit, in_bodies=True, in_functions=True))
