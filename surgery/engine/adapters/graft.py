"""The smallest plan that makes the main graph like an edited copy of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable

import onnx_ir as ir

from ...graph import ORIGIN, by_name, defined_in, in_order, nested, origin_of
from ..drafting.builder import Builder
from ..likeness import Contents, operands_of, signature_of
from ..rule import require
from ..trace import Subject
from .drafting import draft_constant, draft_node


class Graft:
    """`before` and `after` are two copies of the graph. Names tie both to the model's own values."""

    def __init__(self, op: Builder, before: ir.Graph, after: ir.Graph) -> None:
        self._op, self._after, self._contents = op, after, Contents()
        self._own = by_name(defined_in(op.graph))
        self._own_nodes = {_first_name(node): node for node in nested(op.graph)}
        self._names_left = {value.name for value in defined_in(after)}
        self._unclaimed: defaultdict[Hashable, list[ir.Node]] = defaultdict(list)
        for node in before:
            self._unclaimed[self._key(node, [value and value.name for value in operands_of(node)])].append(node)
        self._places: dict[ir.Value, str | None] = {}
        """For a value of `after`, the name of the model's value whose consumers will read it."""
        self._values: dict[ir.Value, ir.Value] = {}
        """For a value of `after`, what drafts read: the model's own value, or a draft."""
        self._changed: list[ir.Node | ir.Value] = []

    def plan(self, computed: Collection[str]) -> Subject | None:
        """Returns the first place that changes. `computed` names what the copy's nodes made, dead ones included."""
        for value in self._after.inputs:
            self._keep(value, value.name)
        for value in self._after.initializers.values():
            self._meet_constant(value)
        for node in in_order(self._after):
            self._meet_node(node)
        for node in self._op.graph:
            names = [value.name for value in node.outputs if value.name]
            if not any(name in computed or name in self._names_left for name in names) and self._is_dead(node):
                self._op.remove(node)
                self._changed.append(node)
        nodes = (each for each in self._changed if isinstance(each, ir.Node))
        return next(nodes, None) or next(iter(self._changed), None)

    @staticmethod
    def _is_dead(node: ir.Node) -> bool:
        """The editor sweeps the others, once their consumers are gone."""
        return not any(value.uses() or value.is_graph_output() for value in node.outputs)

    def _key(self, node: ir.Node, operands: list[object]) -> Hashable:
        return signature_of(node, self._contents), tuple(operands), tuple(bool(each.name) for each in node.outputs)

    def _keep(self, value: ir.Value, name: str | None) -> None:
        if name:
            self._places[value], self._values[value] = name, self._own[name]

    def _take_over(self, value: ir.Value) -> None:
        """A draft stands for the model's value of the same name, if there is one."""
        if old := self._own.get(value.name or ""):
            require(not old.is_graph_input(), f"it computes {old.name}, which is an input")
            self._places[value] = value.name
            self._op.replace(old, self._values[value])
            self._changed.append(old.producer() or old)

    def _meet_constant(self, value: ir.Value) -> None:
        old, tensor = self._own.get(value.name or ""), value.const_value
        stored = self._op.fact(old).constant if old else None
        if stored is not None and tensor is not None and self._contents.key(stored) == self._contents.key(tensor):
            self._keep(value, value.name)
        else:
            self._values[value] = draft_constant(self._op, value)
            self._take_over(value)

    def _meet_node(self, node: ir.Node) -> None:
        if twin := self._claim_twin(node):
            for value, old in zip(node.outputs, twin.outputs, strict=True):
                self._keep(value, old.name)
            return
        for value in filter(None, operands_of(node)):
            require(value in self._values, f"nothing computes {value.name}")
        for draft in nested([draft_node(self._op, node, self._values)]):
            if old_node := self._own_nodes.get(_first_name(draft)):
                _inherit(draft, old_node)
        for value in node.outputs:
            self._take_over(value)

    def _claim_twin(self, node: ir.Node) -> ir.Node | None:
        """The node of `before` that computes the same, under the same names or under some that are no longer used."""
        alike = self._unclaimed[self._key(node, [each and self._places.get(each, each) for each in operands_of(node)])]
        for twin in alike:
            pairs = zip(twin.outputs, node.outputs, strict=True)
            if all(old.name == new.name or self._is_renamed(old.name, new.name) for old, new in pairs):
                alike.remove(twin)
                return twin
        return None

    def _is_renamed(self, old: str | None, new: str | None) -> bool:
        return old not in self._names_left and new not in self._own


def _first_name(node: ir.Node) -> object:
    return next((value.name for value in node.outputs if value.name), node)


def _inherit(draft: ir.Node, old: ir.Node) -> None:
    """What GraphSurgeon has no place for."""
    draft.meta[ORIGIN], draft.doc_string = origin_of(old), old.doc_string
    draft.metadata_props.update(old.metadata_props)
    if (draft.domain, draft.op_type) == (old.domain, old.op_type):
        draft.overload = old.overload
