"""The branches of a frozen model, at any depth. A function's branches count once for each call."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import onnx

from ...graph import protos

Body = onnx.GraphProto | onnx.FunctionProto
SIDES = ("then_branch", "else_branch")
Place = tuple[tuple[str, str], ...]


class Hop(NamedTuple):
    """From a node into one of its subgraphs, or into the function that it calls."""

    node: onnx.NodeProto
    body: Body
    side: str = ""
    """Empty unless the node is an If."""


@dataclass(frozen=True, eq=False)
class Branch:
    path: tuple[Hop, ...]

    @property
    def node(self) -> onnx.NodeProto:
        return self.path[-1].node

    @property
    def place(self) -> Place:
        """The origin and the side of each If on the way. A snapshot keeps the origin in the node's doc string."""
        return tuple((hop.node.doc_string, hop.side) for hop in self.path if hop.side)

    @property
    def is_under_ifs_only(self) -> bool:
        return all(hop.side for hop in self.path)

    def __str__(self) -> str:
        return f"the {self.path[-1].side} of {protos.label_of(self.node)}"


class Tree:
    def __init__(self, proto: onnx.ModelProto) -> None:
        self.proto = proto
        self._functions = {(each.domain, each.name, each.overload): each for each in proto.functions}
        self.branches = list(self.branches_under(proto.graph.node))
        self._by_side: defaultdict[tuple[str, str], list[Branch]] = defaultdict(list)
        for branch in self.branches:
            self._by_side[branch.place[-1]].append(branch)

    def hops(self, node: onnx.NodeProto) -> list[Hop]:
        if (function := self._functions.get((node.domain, node.op_type, node.overload))) is not None:
            return [Hop(node, function)]
        if node.op_type == "If" and not node.domain and len(node.input) == 1:
            bodies = {each.name: each.g for each in node.attribute if each.HasField("g")}
            if bodies.keys() == set(SIDES):
                return [Hop(node, bodies[side], side) for side in SIDES]
        return [Hop(node, body) for body in protos.bodies_of(node)]

    def branches_under(self, nodes: Sequence[onnx.NodeProto], path: tuple[Hop, ...] = ()) -> Iterator[Branch]:
        """Each before those that it holds."""
        for hop in (hop for node in nodes for hop in self.hops(node)):
            if hop.side:
                yield Branch((*path, hop))
            yield from self.branches_under(hop.body.node, (*path, hop))

    def sibling(self, branch: Branch) -> Branch:
        origin, side = branch.place[-1]
        return self._by_side[origin, SIDES[side == SIDES[0]]][self._by_side[origin, side].index(branch)]

    def twin(self, branch: Branch, its: Tree) -> Branch | None:
        """Our version of another tree's branch. A call that was inlined, or an If, leaves its branches in order."""
        ours, theirs = self._by_side.get(branch.place[-1], []), its._by_side[branch.place[-1]]
        if len(ours) == len(theirs):
            return ours[theirs.index(branch)]
        return max(ours, key=lambda own: _likeness(own, branch), default=None)


def _likeness(one: Branch, other: Branch) -> tuple[int, int]:
    return len(set(one.place) & set(other.place)), len(set(one.node.output) & set(other.node.output))
