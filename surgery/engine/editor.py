"""The one object that edits a model. It turns a rule's plan into wiring, names, order and cleanup."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

import onnx_ir as ir

from .journal import Change, Journal
from .names import Names
from .rule import Refusal, require
from .walk import ORIGIN, graphs_of, in_order, is_used, label_of, nodes_of, origin_of, outer_reads, sources_of

STAMP = "surgery.rule"


@dataclass
class Plan:
    """What a rule wants done in one graph. Nothing in it is part of the model yet."""

    graph: ir.Graph
    nodes: list[ir.Node] = field(default_factory=list)
    constants: list[ir.Value] = field(default_factory=list)
    replacements: dict[ir.Value, ir.Value] = field(default_factory=dict)
    removals: list[ir.Node | ir.Value] = field(default_factory=list)
    order: list[ir.Node] | None = None


@dataclass
class Edit:
    """What carrying out a plan did."""

    changes: list[Change] = field(default_factory=list)
    added: list[ir.Node] = field(default_factory=list)
    removed: list[ir.Node] = field(default_factory=list)
    rewired: list[ir.Node] = field(default_factory=list)


class Editor:
    def __init__(self, model: ir.Model, kept: Collection[ir.Value]) -> None:
        """`kept` values are known by name outside the graph, so they are never replaced, renamed or removed."""
        self.model, self.kept = model, kept
        self.journal = Journal(model)
        nodes = nodes_of(model)
        self._node_names = Names(node.name for node in nodes)
        values = [value for graph in graphs_of(model) for value in (*graph.inputs, *graph.initializers.values())]
        self._value_names = Names(value.name for value in (*values, *(v for node in nodes for v in node.outputs)))

    def carry_out(self, plan: Plan, root: ir.Node | None, stamp: str) -> Edit:
        """Apply the whole plan, or refuse and leave the model as it was."""
        edit = Edit()
        self.journal.changes = edit.changes
        try:
            self._apply(plan, root, stamp, edit)
        except Exception:
            self.journal.undo(edit.changes)
            raise
        return edit

    def _apply(self, plan: Plan, root: ir.Node | None, stamp: str, edit: Edit) -> None:
        fresh = {*plan.constants, *(value for node in plan.nodes for value in node.outputs)}
        replacements = {old: new for old, new in plan.replacements.items() if new is not old and self._is_needed(old)}
        heirs = self._find_heirs(plan, replacements, fresh)
        self._add(plan, self._anchor(plan, root), heirs, stamp, edit)
        drafted = {reader for node in plan.nodes for reader, _, _ in outer_reads(node)}
        for old, new in replacements.items():
            self._rewire(old, new, drafted, edit)
        self._keep_sorted(edit)
        self._sweep([*plan.removals, *plan.replacements, *plan.constants, *plan.nodes], edit)
        self._pass_on_names(heirs, fresh)
        edit.added = [node for node in edit.added if node.graph]
        edit.removed = [node for node in edit.removed if node not in plan.nodes]
        if plan.order is not None:
            self.journal.reorder(plan.graph, plan.order)
        require(replacements or edit.removed or (edit.changes and not fresh), "the rewrite changes nothing")

    def _is_needed(self, value: ir.Value) -> bool:
        return is_used(value) or value in self.kept

    def _find_heirs(
        self, plan: Plan, replacements: dict[ir.Value, ir.Value], fresh: set[ir.Value]
    ) -> dict[ir.Value, ir.Value]:
        """For each value that takes over a name, the value that had it. An output's name must always be taken."""
        heirs: dict[ir.Value, ir.Value] = {}
        for old, new in sorted(replacements.items(), key=lambda pair: not pair[0].is_graph_output()):
            require(old not in self.kept, f"{old.name} is trained or referred to by name, so it must stay")
            require(old.graph is plan.graph, f"{old.name} belongs to another graph")
            if not old.is_graph_output():
                if new in fresh and new not in heirs and old.producer():
                    heirs[new] = old
                continue
            source = require(old.producer(), f"the output {old.name} is also an input or an initializer")
            if new in heirs or not (new in fresh or self._can_rename(new, plan.graph)):
                is_that_copy = source.op_type == "Identity" and source.inputs[0] is new
                require(not is_that_copy, f"the output {old.name} needs a node of its own to carry its name")
                plan.nodes.append(ir.Node("", "Identity", [new]))
                new = replacements[old] = plan.nodes[-1].outputs[0]
                fresh.add(new)
            heirs[new] = old
        return heirs

    def _can_rename(self, value: ir.Value, graph: ir.Graph) -> bool:
        is_inner = value.producer() is not None and not value.is_graph_output()
        return is_inner and value.graph is graph and value not in self.kept

    def _anchor(self, plan: Plan, root: ir.Node | None) -> ir.Node | None:
        """The node before which the new ones go."""
        replaced = [root, *(old.producer() for old in plan.replacements)]
        here = [node for node in replaced if node is not None and node.graph is plan.graph]
        return min(here, key=self.journal.ranks.__getitem__) if here else next(iter(plan.graph), None)

    def _add(self, plan: Plan, anchor: ir.Node | None, heirs: dict[ir.Value, ir.Value], stamp: str, edit: Edit) -> None:
        stem = label_of(anchor or plan.graph)
        nodes = []
        for value in plan.constants:
            heir_to = heirs.get(value)
            if self._takes_initializers(plan.graph) and not (heir_to and heir_to.is_graph_output()):
                value.name = heir_to.name if heir_to else self._value_names.fresh(value.name or f"{stem}/constant")
                self.journal.set_initializer(plan.graph, value, True)
            else:
                tensor, value.const_value = require(value.const_value, "a constant has no tensor"), None
                nodes.append(ir.Node("", "Constant", [], [ir.AttrTensor("value", tensor)], outputs=[value]))
        plan.nodes[:0] = nodes
        for node in plan.nodes:
            node.name = self._node_names.fresh(node.name or f"{stem}/{node.op_type}")
            node.metadata_props[STAMP] = stamp
            node.meta.setdefault(ORIGIN, origin_of(anchor or node))
            for value in node.outputs:
                if value.name != "":  # an optional output that is left out
                    value.name = heirs[value].name if value in heirs else self._value_names.fresh(f"{node.name}_output")
            self.journal.insert(plan.graph, node, anchor)
            edit.added.append(node)

    def _takes_initializers(self, graph: ir.Graph) -> bool:
        """Functions have none, and before IR 4 each must be an input, which a subgraph cannot add."""
        scopes = list(self._scopes(graph))
        return scopes[-1] is self.model.graph and (len(scopes) == 1 or self.model.ir_version >= 4)

    def _scopes(self, graph: ir.Graph | None) -> Iterator[ir.Graph]:
        while graph is not None:
            yield graph
            owner = self.journal.owners.get(graph)
            graph = owner.graph if owner else None

    def _rewire(self, old: ir.Value, new: ir.Value, drafted: set[ir.Node], edit: Edit) -> None:
        for reader, index in old.uses():
            if reader not in drafted:
                self.journal.set_input(reader, index, new)
                edit.rewired.append(reader)
        if old.is_graph_output():
            graph = old.graph
            assert graph is not None
            for index in [index for index, output in enumerate(graph.outputs) if output is old]:
                self.journal.set_output(graph, index, new)
            if owner := self.journal.owners.get(graph):
                edit.rewired.append(owner)

    def _keep_sorted(self, edit: Edit) -> None:
        """Check that each changed node can see what it reads, and sort a graph where it reads too early."""
        ranks, unsorted = self.journal.ranks, set()
        for node in (*edit.added, *edit.rewired):
            for value in sources_of(node):
                reader: ir.Node | None = node
                while reader is not None and reader.graph is not value.graph:
                    reader = self.journal.owners.get(reader.graph) if reader.graph is not None else None
                if reader is None or value.graph is None:
                    raise Refusal(f"{value.name} is not in scope at {label_of(node)}")
                if (producer := value.producer()) and ranks[producer] >= ranks[reader]:
                    unsorted.add(value.graph)
        for graph in unsorted:
            self.journal.reorder(graph, in_order(graph))

    def _sweep(self, suspects: Iterable[ir.Node | ir.Value], edit: Edit) -> None:
        """Remove those that nothing uses, then whatever only they used."""
        stack = list(suspects)
        while stack:
            item = stack.pop()
            if isinstance(item, ir.Node):
                if item in self.journal.live and not any(map(self._is_needed, item.outputs)):
                    stack.extend(sources_of(item))
                    self.journal.remove(item)
                    edit.removed.append(item)
            elif producer := item.producer():
                stack.append(producer)
            elif item.is_initializer() and not item.is_graph_input() and not self._is_needed(item):
                assert item.graph is not None
                self.journal.set_initializer(item.graph, item, False)

    def _pass_on_names(self, heirs: dict[ir.Value, ir.Value], fresh: set[ir.Value]) -> None:
        for new, old in heirs.items():
            if not new.is_initializer():
                for name in ("name", "type", "shape", "doc_string"):
                    self.journal.assign(new, name, getattr(old, name))
            new.metadata_props.update(old.metadata_props)
            source, heir = old.producer(), new.producer()
            assert source is not None
            if source in self.journal.live:  # its other outputs are still in use
                self.journal.assign(old, "name", self._value_names.fresh(f"{old.name}_replaced"))
            elif heir and new in fresh and old is source.outputs[0]:
                heir.name, heir.doc_string = source.name, source.doc_string
                heir.metadata_props.update(source.metadata_props | {STAMP: heir.metadata_props[STAMP]})
