"""The facts of a whole model, kept current while it is edited."""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

import onnx_ir as ir

from ..graph import bodies_of, reachable
from .fact import Fact
from .inference import Inference
from .operators.infer import is_repeatable
from .schemas import opsets
from .sources import input_fact

_MAX_VISITS = 100
"""Only a cycle makes one refresh return to a node this often."""


class Facts:
    """What is proved about every value of a model, its subgraphs and its functions.

    `variables` will be trained, so only their types and shapes are known.
    """

    def __init__(self, model: ir.Model, variables: Collection[ir.Value] = ()) -> None:
        self._model = model
        self._inference = Inference(model, frozenset(variables))
        self.known = self._inference.known
        """Those that need no catching up, for the hottest paths."""
        self._inference.run_model()

    def __getitem__(self, value: ir.Value) -> Fact:
        fact = self.known.get(value)
        if fact is not None:
            return fact
        inference = self._inference
        if (producer := value.producer()) is not None:
            inference.catch_up([producer])
        return inference.fact(value)

    def declare(self, value: ir.Value) -> None:
        """Believes the type and shape of a value that is about to become an input, or a weight to be trained."""
        self._inference.known[value] = input_fact(value, self._inference.serials)

    def owner(self, graph: ir.Graph | None) -> ir.Node | None:
        """The node that holds a subgraph; None for the main graph and the body of a function."""
        scope = self._inference.scopes.get(graph)
        return scope.owner if scope else None

    def is_deterministic(self, node: ir.Node) -> bool:
        """Whether equal inputs are proved to give equal outputs."""
        inference = self._inference

        def inside(outer: ir.Node) -> Iterator[ir.Node]:
            return itertools.chain(inference.called(outer) or (), *bodies_of(outer))

        plain = (each for each in reachable([node], inside) if inference.called(each) is None)
        sites = (inference.site(each, opsets(self._model, inference.scope(each).function)) for each in plain)
        return all(map(is_repeatable, sites))

    def refresh(self, nodes: Iterable[ir.Node]) -> list[ir.Node]:
        """Infers new and rewired nodes, and what follows from them. Returns the nodes whose input facts changed."""
        inference = self._inference
        nodes = list(nodes)
        if all(inference.still_holds(node) and not inference.scope(node).function for node in nodes):
            return []
        queue = _Queue(inference.levels)
        affected: dict[ir.Node, None] = {}
        visits: defaultdict[ir.Node, int] = defaultdict(int)
        queue.extend(nodes)
        for node in queue:
            visits[node] += 1
            for value in self._changed_by(node, gives_up=visits[node] > _MAX_VISITS):
                users = [use.node for use in value.uses() if use.node.graph is not None]
                affected.update(dict.fromkeys(users))
                queue.extend(user for user in users if not self._is_inside(user, node))
                queue.extend(owner for owner in self._returners(value) if owner is not node)
            # The facts of a shared body do not show whether those of one call have changed.
            function = inference.scope(node).function
            if function is not None and visits[node] <= _MAX_VISITS:
                queue.extend(inference.calls.get(function, ()), last=True)
        return list(affected)

    def forget(self, nodes: Iterable[ir.Node]) -> None:
        """Drops what is known of removed nodes."""
        inference = self._inference
        pending = list(nodes)
        while pending:
            node = pending.pop()
            inference.levels.pop(node, None)
            inference.symbols.pop(node, None)
            inference.premises.pop(node, None)
            for value in node.outputs:
                if value.producer() is node:
                    inference.known.pop(value, None)
            for graph in bodies_of(node):
                if self.owner(graph) is node:
                    del inference.scopes[graph]
                    pending.extend(graph)

    def _changed_by(self, node: ir.Node, gives_up: bool) -> list[ir.Value]:
        inference = self._inference
        if not gives_up and inference.still_holds(node):
            return []
        previous = inference.previous = {}
        if gives_up:
            inference.premises.pop(node, None)
            inference.assign(node, ())
        else:
            inference.catch_up([node])
        inference.previous = None
        return [value for value, fact in previous.items() if fact != inference.known[value]]

    def _is_inside(self, node: ir.Node, outer: ir.Node) -> bool:
        """Whether the node is in a loop's body, which inferring the loop has just brought up to date."""
        owner = self.owner(node.graph)
        while owner is not None and owner is not outer:
            owner = self.owner(owner.graph)
        return owner is outer and outer.op_type != "If"

    def _returners(self, value: ir.Value) -> list[ir.Node]:
        """The nodes that have the value as an output of a body."""
        if not value.is_graph_output():
            return []
        owner = self.owner(value.graph)
        return [] if owner is None else [owner]


class _Queue:
    """Nodes to infer again, producers before their consumers as far as the levels tell."""

    def __init__(self, levels: dict[ir.Node, int]) -> None:
        self._levels = levels
        self._heap: list[tuple[bool, int, int, ir.Node]] = []
        self._waiting: set[ir.Node] = set()
        self._arrivals = itertools.count()

    def extend(self, nodes: Iterable[ir.Node], last: bool = False) -> None:
        for node in nodes:
            if node not in self._waiting and node.graph is not None:
                self._waiting.add(node)
                heapq.heappush(self._heap, (last, self._levels.get(node, 0), next(self._arrivals), node))

    def __iter__(self) -> Iterator[ir.Node]:
        while self._heap:
            node = heapq.heappop(self._heap)[-1]
            self._waiting.remove(node)
            yield node
