"""The one object that edits a model. It turns a rule's plan into wiring, names, order and cleanup."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import onnx_ir as ir

from ..errors import Refusal
from ..graph import (
    ORIGIN,
    Names,
    bodies_of,
    defined_in,
    graphs_of,
    in_order,
    is_node,
    is_used,
    label_of,
    nested,
    nodes_of,
    origin_of,
    roots_of,
    sources_of,
)
from .drafting.plan import Edit, Interface, Plan
from .journal import Journal
from .rule import require

STAMP = "surgery.rule"


def made_by(node: ir.Node | ir.Value) -> str | None:
    """The id of the rule that made this node, or that drafted this constant in this run."""
    stamp: str | None = (node.metadata_props if is_node(node) else node.meta).get(STAMP)
    return stamp


class Editor:
    def __init__(self, model: ir.Model, kept: Collection[ir.Value]) -> None:
        """`kept` values are known by name outside the graph, so they are never replaced, renamed or removed."""
        self.model, self.kept = model, kept
        self.journal = Journal(model)
        self.node_names = Names(node.name for node in nodes_of(model))
        self._value_names = Names(value.name for graph in graphs_of(model) for value in defined_in(graph))
        self._inner_values: dict[str | None, list[ir.Value]] = {}
        for value in (value for body in self.journal.owners for value in defined_in(body)):
            self._inner_values.setdefault(value.name, []).append(value)

    def claim(self, names: Mapping[ir.Value, str]) -> None:
        """Give values exactly these names, after renaming the inner values that have them."""
        for name, count in Counter(names.values()).items():
            require(count == 1, f"the model already has a tensor named {name}")
        taken = {name for name in names.values() if self._value_names.fresh(name) != name}
        ports = {*self.model.graph.inputs, *self.model.graph.outputs}
        for value in [value for graph in graphs_of(self.model) for value in defined_in(graph)] if taken else ():
            if value.name in taken and value not in names:
                is_free = value not in ports and value not in self.kept
                require(is_free, f"the model already has a tensor named {value.name}")
                self.journal.assign(value, "name", self._value_names.fresh(label_of(value)))
        for value, name in names.items():
            self.journal.assign(value, "name", name)

    def carry_out(self, plans: Sequence[Plan], root: ir.Node | None, stamp: str, must_change: bool = True) -> Edit:
        """Apply all the plans, or refuse and leave the model as it was."""
        edit = Edit()
        self.journal.changes = edit.changes
        try:
            if interfaces := {plan.graph: plan.interface for plan in plans if plan.interface}:
                self._connect(interfaces)
            for plan in plans:
                self._substitute(plan, root, stamp, edit)
            for plan in plans:
                self._relabel(plan, edit)
                self._remove_functions(plan, edit)
            edit.added = [node for node in edit.added if node in self.journal.live]
            self._settle_spelling(edit.added)
            require(edit.changes or not must_change, "the rewrite changes nothing")
        except Exception:
            self.journal.undo(edit.changes)
            raise
        return edit

    def _connect(self, interfaces: Mapping[ir.Graph, Interface]) -> None:
        """This comes first, since it frees the names of former outputs, and makes what the drafts read."""
        for graph, interface in interfaces.items():
            self.journal.set_ports(graph.inputs, interface.inputs)
            self.journal.set_ports(graph.outputs, interface.outputs)
            self.claim(interface.names)
            for value, tensor in interface.initializers.items():
                self.journal.assign(value, "const_value", tensor)
                if value.is_initializer() != (tensor is not None):
                    self.journal.set_initializer(graph, value, tensor is not None)
            for (node, index), value in interface.rewirings.items():
                self.journal.set_input(node, index, value)

    def _substitute(self, plan: Plan, root: ir.Node | None, stamp: str, edit: Edit) -> None:
        replaced = list(plan.replacements)
        suspects = [*(each for each in plan.removals if not isinstance(each, ir.Function)), *replaced]
        pairs = plan.replacements.items()
        plan.replacements = {old: new for old, new in pairs if new is not old and self._is_needed(old)}
        fresh: set[ir.Value] = set()
        if plan.nodes or plan.constants:  # most steps only put one value of the model in the place of another
            plan.drop_unused_drafts()
            self._plan_imports(plan)
            fresh.update(plan.constants, *(node.outputs for node in plan.nodes))
        heirs = self._find_heirs(plan, plan.replacements, fresh)
        if plan.nodes or plan.constants:
            self._add(plan, self._anchor(plan, root, replaced), heirs, stamp)
        drafted = set(nested(plan.nodes))
        rewired = [node for old, new in plan.replacements.items() for node in self._rewire(old, new, drafted, plan)]
        rewired += [node for node, _ in plan.interface.rewirings] if plan.interface else []
        self._keep_sorted([*plan.nodes, *rewired])
        self._sweep(suspects, edit)
        self._pass_on_names(heirs, fresh)
        edit.added += plan.nodes
        edit.rewired += rewired
        if plan.order is not None:
            self.journal.reorder(plan.graph, plan.order)

    def _plan_imports(self, plan: Plan) -> None:
        """A draft of a domain that its graph does not import carries the version to import."""
        for node in nested(plan.nodes):
            if node.domain and node.version:
                plan.opsets.setdefault(node.domain, node.version)
                node.version = None

    def _relabel(self, plan: Plan, edit: Edit) -> None:
        for subject, stem in plan.renames.items():
            is_public = subject in self.model.graph.inputs or subject in self.model.graph.outputs
            require(not is_public and subject not in self.kept, f"{subject.name} is known by name outside the graph")
            names = self.node_names if isinstance(subject, ir.Node) else self._value_names
            self.journal.assign(subject, "name", names.fresh(stem))
        for target, name, value in plan.assignments:
            if repr(getattr(target, name)) != repr(value):
                self.journal.assign(target, name, value)
                edit.changes_inputs |= target in self.model.graph.inputs
        for key, text in plan.metadata.items():
            self.journal.set_entry(self.model.metadata_props, key, text)
        for domain, version in plan.opsets.items():
            for graph in roots_of(self.model):
                uses_it = graph is self.model.graph or any(node.domain == domain for node in nested(graph))
                if (uses_it or domain in graph.opset_imports) and graph.opset_imports.get(domain) != version:
                    self.journal.set_entry(graph.opset_imports, domain, version)

    def _remove_functions(self, plan: Plan, edit: Edit) -> None:
        for function in plan.removals:
            if isinstance(function, ir.Function):
                key = function.identifier()
                if not any(node.op_identifier() == key for node in self.journal.live):
                    for node in reversed(function):
                        self.journal.remove(node)
                        edit.removed.append(node)
                    self.journal.set_entry(self.model.functions, key, None)

    def _settle_spelling(self, added: Iterable[ir.Node]) -> None:
        for node in added:
            opset = list(self._scopes(node.graph))[-1].opset_imports.get("") or self.model.opset_imports.get("")
            require(node.version in (None, opset), f"a node was drafted for opset {node.version}, not for {opset}")
            node.version = None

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

    def _anchor(self, plan: Plan, root: ir.Node | None, replaced: Iterable[ir.Value]) -> ir.Node | None:
        """The node before which the new ones go. Those that compute new outputs go last."""
        if plan.interface and not {*plan.interface.outputs}.isdisjoint(node.outputs[0] for node in plan.nodes):
            return None
        places = [root, *(old.producer() for old in replaced)]
        here = [node for node in places if node is not None and node.graph is plan.graph]
        return min(here, key=self.journal.ranks.__getitem__) if here else next(iter(plan.graph), None)

    def _add(self, plan: Plan, anchor: ir.Node | None, heirs: dict[ir.Value, ir.Value], stamp: str) -> None:
        stem = stamp if plan.interface else label_of(anchor or plan.graph)
        named = plan.interface.names if plan.interface else {}
        nodes = []
        for value in plan.constants:
            heir_to, value.meta[STAMP] = heirs.get(value), stamp
            if self._as_initializer(value, plan.graph, bool(heir_to and heir_to.is_graph_output())):
                value.name = heir_to.name if heir_to else self._value_names.fresh(value.name or f"{stem}/constant")
                self.journal.set_initializer(plan.graph, value, True)
                self._require_unshadowed(value)
            else:
                tensor, value.const_value = require(value.const_value, "a constant has no tensor"), None
                nodes.append(ir.Node("", "Constant", [], [ir.AttrTensor("value", tensor)], outputs=[value]))
        plan.nodes[:0] = nodes
        for node in plan.nodes:
            node.name = self.node_names.fresh(node.name or f"{stem}/{node.op_type}")
            node.metadata_props[STAMP] = stamp
            node.meta.setdefault(ORIGIN, origin_of(anchor or node))
            for value in node.outputs:
                if value.name != "" and value not in named:  # "" is an optional output that is left out
                    value.name = heirs[value].name if value in heirs else self._value_names.fresh(f"{node.name}_output")
            self._name_inside(node)
            self.journal.insert(plan.graph, node, anchor)

    def _name_inside(self, node: ir.Node) -> None:
        """A subgraph that comes from another scope must not shadow a name of this one."""
        for body in (body for inner in nested([node]) for body in bodies_of(inner)):
            for value in defined_in(body):
                if value.name != "":
                    value.name = self._value_names.fresh(value.name or "value")

    def _as_initializer(self, constant: ir.Value, graph: ir.Graph, is_output: bool) -> bool:
        """A Constant node serves for an output, in a function, and in a subgraph before IR 4, if it has the type."""
        scopes = list(self._scopes(graph))
        if scopes[-1] is not self.model.graph:
            return False
        fits_node = self.model.opset_imports.get("", 0) >= 9 or constant.dtype == ir.DataType.FLOAT
        require(fits_node or not is_output, "before opset 9 a Constant holds only floats")
        return not fits_node or not (is_output or (len(scopes) > 1 and self.model.ir_version < 4))

    def _require_unshadowed(self, value: ir.Value) -> None:
        """In the file a consumer finds its input by name, and would get a subgraph's own value of that name instead."""
        for inner in self._inner_values.get(value.name, ()):
            is_namesake = inner is not value and inner.name == value.name and inner.graph is not value.graph
            is_captured = is_namesake and value.graph in list(self._scopes(inner.graph))
            require(not is_captured, f"a subgraph shadows {value.name}")

    def _scopes(self, graph: ir.Graph | None) -> Iterator[ir.Graph]:
        while graph is not None:
            yield graph
            owner = self.journal.owners.get(graph)
            graph = owner.graph if owner else None

    def _rewire(self, old: ir.Value, new: ir.Value, drafted: set[ir.Node], plan: Plan) -> Iterator[ir.Node]:
        self._require_unshadowed(new)
        for consumer, index in () if old in plan.as_output_only else old.uses():
            if consumer not in drafted or old in plan.in_drafts_too:
                self.journal.set_input(consumer, index, new)
                yield consumer
        if old.is_graph_output():
            graph = old.graph
            assert graph is not None
            for index in [index for index, output in enumerate(graph.outputs) if output is old]:
                self.journal.set_output(graph, index, new)
            if owner := self.journal.owners.get(graph):
                yield owner

    def _keep_sorted(self, changed: Iterable[ir.Node]) -> None:
        """Check that each changed node can see what it reads, and sort a graph where it reads too early."""
        ranks, unsorted = self.journal.ranks, set()
        for node in changed:
            for value in sources_of(node):
                consumer: ir.Node | None = node
                home = value.graph
                while consumer is not None and consumer.graph is not home:
                    consumer = self.journal.owners.get(consumer.graph) if consumer.graph is not None else None
                if consumer is None or home is None:
                    raise Refusal(f"{value.name} is not in scope at {label_of(node)}")
                if (producer := value.producer()) and ranks[producer] >= ranks[consumer]:
                    unsorted.add(home)
        for graph in unsorted:
            self.journal.reorder(graph, in_order(graph))

    def _sweep(self, suspects: Iterable[ir.Node | ir.Value], edit: Edit) -> None:
        """Remove those that nothing uses, then whatever only they used."""
        stack = list(suspects)
        while stack:
            item = stack.pop()
            if is_node(item):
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
