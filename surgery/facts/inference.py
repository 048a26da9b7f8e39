"""Inference along graphs, into their bodies and through calls of local functions."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from ..graph import bodies_of, dependency_order, in_order, sources_of
from .fact import UNKNOWN, Fact
from .operators.control import CONTROL, exported
from .operators.infer import infer_operator
from .scalars import doubtful_scalars
from .schemas import latest_revision, opsets
from .site import Site, Symbols, attempt
from .sources import input_fact, tensor_fact

_MAX_DEPTH = 40


@dataclass(frozen=True)
class Scope:
    """Where a graph sits."""

    depth: int = 0
    owner: ir.Node | None = None
    function: ir.Function | None = None


@dataclass
class Inference:
    """The facts found so far: of a whole model, or of a function's body for one call."""

    model: ir.Model
    variables: Collection[ir.Value]
    arguments: Mapping[str, ir.Attr] | None = None
    """The call's attributes, if this is for one call."""
    callers: tuple[ir.Function, ...] = ()
    serials: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    """Numbers the symbols. Each model counts its own, so that a result does not depend on what ran before."""
    known: dict[ir.Value, Fact] = field(default_factory=dict)
    scopes: dict[ir.Graph | None, Scope] = field(default_factory=dict)
    levels: dict[ir.Node, int] = field(default_factory=dict)
    """For each inferred node a number that was above those of its producers and its bodies' results at the time."""
    symbols: dict[ir.Node, Symbols] = field(default_factory=dict)
    premises: dict[ir.Node, Sequence[Fact]] = field(default_factory=dict)
    """The facts of each plain node's inputs when it was last inferred."""
    calls: dict[ir.Function, dict[ir.Node, None]] = field(default_factory=dict)
    previous: dict[ir.Value, Fact | None] | None = None
    """While set, collects the earlier fact of each value that gets another."""

    def fact(self, value: ir.Value) -> Fact:
        fact = self.known.get(value)
        if fact is None:
            if value.producer() is not None:
                return UNKNOWN  # In a cycle.
            fact = self.known[value] = self._source(value)
        return fact

    def scope(self, node: ir.Node) -> Scope:
        return self.scopes.get(node.graph) or _OUTERMOST

    def run(self, graph: ir.Graph, scope: Scope, inputs: Sequence[Fact]) -> list[Fact]:
        """Infers a whole graph, given facts for its first inputs."""
        self.scopes[graph] = scope
        for index, value in enumerate(graph.inputs):
            self._store(value, inputs[index] if index < len(inputs) else UNKNOWN)
        versions = opsets(self.model, scope.function)
        for node in in_order(graph, allows_cycles=True):
            self.infer(node, versions)
        return [self.fact(value) for value in graph.outputs]

    def run_model(self) -> None:
        graph, doubtful = self.model.graph, doubtful_scalars(self.model)
        self.run(graph, _OUTERMOST, [input_fact(x, self.serials, x not in doubtful) for x in graph.inputs])
        for function in self.model.functions.values():
            self.run(function.graph, Scope(function=function), ())

    def catch_up(self, nodes: Iterable[ir.Node]) -> None:
        """Infers the nodes, after any of their ancestors that are new."""
        for node in dependency_order(nodes, self._new_producers):
            self.update(node)

    def _new_producers(self, node: ir.Node) -> Iterator[ir.Node]:
        producers = (value.producer() for value in sources_of(node))
        return (producer for producer in producers if producer is not None and producer not in self.levels)

    def update(self, node: ir.Node) -> None:
        """Infers one node, trusting the facts inside the branches that it already had."""
        self.infer(node, opsets(self.model, self.scope(node).function), keep_branches=True)

    def still_holds(self, node: ir.Node) -> bool:
        """Whether its inputs, which may be other values by now, tell what they told when it was inferred."""
        inputs, premises = node.inputs, self.premises.get(node)
        if premises is None or len(premises) != len(inputs):
            return False
        for value, old in zip(inputs, premises, strict=True):
            new = UNKNOWN if value is None else self.known.get(value)
            if new is not old and (new is None or not _tell_the_same(old, new)):
                return False
        self.levels[node] = self._level_above(inputs)
        return True

    def infer(self, node: ir.Node, versions: Mapping[str, int], keep_branches: bool = False) -> None:
        site = self.site(node, versions)
        self.levels[node] = self._level_above(node.inputs)
        function = self.called(node)
        if bodies := bodies_of(node):
            facts = self._infer_owner(site, bodies, keep_branches)
            self.levels[node] = self._level_above([*node.inputs, *(v for body in bodies for v in body.outputs)])
        elif function is None:
            facts, self.premises[node] = infer_operator(site), site.inputs
        else:
            facts = self._infer_call(site, function)
        if site.symbols:
            self.symbols[node] = site.symbols
        self.assign(node, facts)

    def assign(self, node: ir.Node, facts: Sequence[Fact]) -> None:
        for index, value in enumerate(node.outputs):
            self._store(value, facts[index] if index < len(facts) else UNKNOWN)

    def site(self, node: ir.Node, versions: Mapping[str, int]) -> Site:
        opset = node.version or versions.get(node.domain, 0)
        return Site(
            node,
            [UNKNOWN if value is None else self.known.get(value) or self.fact(value) for value in node.inputs],
            opset,
            latest_revision(node.op_type, opset, node.domain),
            node.attributes.data if self.arguments is None else _bind(node.attributes.data, self.arguments),
            self.scope(node).depth,
            self.symbols.get(node) or {},
            self.serials,
        )

    def called(self, node: ir.Node) -> ir.Function | None:
        return self.model.functions.get(node.op_identifier()) if self.model.functions else None

    def _level_above(self, values: Iterable[ir.Value | None]) -> int:
        level, levels = 0, self.levels
        for value in values:
            if value is not None and (producer := value.producer()) is not None and levels.get(producer, 0) > level:
                level = levels[producer]
        return level + 1

    def _infer_owner(self, site: Site, bodies: list[ir.Graph], keep_branches: bool) -> list[Fact]:
        node = site.node
        scope = Scope(site.depth + 1, node, self.scope(node).function)

        def run_body(graph: ir.Graph, inputs: Sequence[Fact]) -> list[Fact]:
            if graph not in bodies:  # Passed as an attribute of the call: it belongs to the caller's scope.
                return [UNKNOWN] * len(graph.outputs)
            if keep_branches and not graph.inputs and self.scopes.get(graph) == scope:
                self.catch_up([p for value in graph.outputs if (p := value.producer()) and p not in self.levels])
                return [self.fact(value) for value in graph.outputs]
            return self.run(graph, scope, inputs)

        rule = CONTROL.get(node.op_type) if site.revision and not node.domain else None
        facts = attempt(rule, site, run_body) if rule else None
        if facts is None:
            for graph in bodies:
                run_body(graph, ())
        return facts or []

    def _infer_call(self, site: Site, function: ir.Function) -> list[Fact]:
        self.calls.setdefault(function, {})[site.node] = None
        # Runtimes differ on whether a function may replace a standard operator.
        if site.revision or function in self.callers or site.depth > _MAX_DEPTH:
            return []
        defaults = {name: default for name, default in function.attributes.items() if default.value is not None}
        call = Inference(self.model, (), {**defaults, **site.attributes}, (*self.callers, function), self.serials)
        outputs = call.run(function.graph, Scope(site.depth + 1, function=function), site.inputs)
        return [exported(site, fact) for fact in outputs]

    def _source(self, value: ir.Value) -> Fact:
        if value.is_graph_input():
            return input_fact(value, self.serials) if value in self.model.graph.inputs else UNKNOWN
        fact = attempt(tensor_fact, value.const_value) if value.const_value is not None else None
        return _untrusted(fact or UNKNOWN) if value in self.variables else fact or UNKNOWN

    def _store(self, value: ir.Value, fact: Fact) -> None:
        if value in self.variables:
            fact = _untrusted(fact)
        if self.previous is not None:
            self.previous.setdefault(value, self.known.get(value))
        self.known[value] = fact


_OUTERMOST = Scope()


def _tell_the_same(old: Fact, new: Fact) -> bool:
    """Small integer constants are known by their contents, whichever tensor holds them."""
    if old.constant is None or new.constant is None or old.items is None:
        return old == new
    return (old.dtype, old.shape, old.items) == (new.dtype, new.shape, new.items)


def _untrusted(fact: Fact) -> Fact:
    return replace(fact, items=None, constant=None, fixed=False)


def _bind(attributes: Mapping[str, ir.Attr], arguments: Mapping[str, ir.Attr]) -> dict[str, ir.Attr]:
    """A reference to an attribute that the call leaves out is no attribute at all."""
    bound = {name: arguments.get(a.ref_attr_name) if a.ref_attr_name else a for name, a in attributes.items()}
    return {name: attribute for name, attribute in bound.items() if attribute is not None}
