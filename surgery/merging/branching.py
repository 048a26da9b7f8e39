"""The rule that joins two traces under an If. What both compute, before it and after it, stays outside."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence

import onnx_ir as ir

from ..facts import Facts
from ..graph import reachable
from ..rulekit import CORRECTIVE, MODEL, Builder, Contents, Rule, in_order, operands_of, require, rule, signature_of
from .alignment import origin
from .expressions import Expression

Pair = tuple[ir.Value, ir.Value]
"""A value of the first trace, and the one that stands in its place in the second."""


def branching_rule(other: ir.Model, condition: Expression) -> Rule:
    """For one run of the pipeline without verification, which would take the step back and try it again."""
    waiting = [other]

    @rule("joined-branches", root=MODEL, effect=CORRECTIVE)
    def joined_branches(model: ir.Model, op: Builder) -> Iterator[ir.Model]:
        """Each trace holds one side of a branch.

        An If chooses between them. Weights and nodes that both have are kept once.
        """
        second = require(waiting, "the traces are joined").pop()
        op.found("Each trace holds one side of a branch.")
        for domain in second.opset_imports.keys() - model.opset_imports.keys():
            op.set_opset(domain, second.opset_imports[domain])
        _Joiner(second, op).join(condition)
        yield model

    return joined_branches


class _Side:
    """One trace, with a number for each value. Values that compute the same have one number, across traces too."""

    def __init__(self, model: ir.Model, numbers: dict[Hashable, int], contents: Contents) -> None:
        self.graph, self.facts, self.nodes = model.graph, Facts(model), in_order(model.graph)
        self.number: dict[ir.Value | None, int] = {None: -1}
        for value in (*self.graph.initializers.values(), *self.graph.inputs):
            self.number[value] = numbers.setdefault(self._leaf(value, contents), len(numbers))
        for node in self.nodes:
            draw = None if self.facts.is_deterministic(node) else node
            operation = signature_of(node, contents), draw, *(self.number[value] for value in operands_of(node))
            for index, value in enumerate(node.outputs):
                if origin(value) is not value:
                    self.number[value] = self.number[origin(value)]
                else:
                    key = (operation, index) if self.stored(value) is None else self._leaf(value, contents)
                    self.number[value] = numbers.setdefault(key, len(numbers))

    def stored(self, value: ir.Value) -> ir.TensorProtocol | None:
        return self.facts[value].constant

    def _leaf(self, value: ir.Value, contents: Contents) -> Hashable:
        tensor = value.const_value if self.stored(value) is None else self.stored(value)
        return value.name if value.is_graph_input() else None, None if tensor is None else contents.key(tensor)


class _Joiner:
    def __init__(self, other: ir.Model, op: Builder) -> None:
        numbers: dict[Hashable, int] = {}
        self._op, self._contents = op, Contents()
        self._first, self._second = (_Side(model, numbers, self._contents) for model in (op.model, other))
        in_both = set(self._second.number.values())
        self._outside = {
            number: origin(value)
            for value, number in reversed(self._first.number.items())
            if value
            and (number in in_both or value.producer() is None or self._first.stored(origin(value)) is not None)
        }

    def join(self, condition: Expression) -> None:
        op, outputs = self._op, list(zip(self._first.graph.outputs, self._second.graph.outputs, strict=True))
        tail, forks = self._part(outputs)
        require(forks, "the traces compute the same")
        sides = zip(("then_branch", "else_branch"), (self._first, self._second), zip(*forks, strict=True), strict=True)
        bodies = {name: self._branch(name, side, results) for name, side, results in sides}
        node = op.node("If", condition.draft(op), outputs=len(forks), **bodies)
        joined = dict(zip(forks, node.outputs, strict=True))
        for first, second in tail:
            inputs = (a and b and joined.get((origin(a), origin(b)), a) for a, b in _operands(first, second))
            pairs = zip(first.outputs, second.outputs, strict=True)
            joined.update(zip(pairs, op.copy(first, *inputs).outputs, strict=True))
        for a, b in outputs:
            if new := joined.get((origin(a), origin(b))):
                op.replace(a, new)
                op.annotate(new, a.dtype, _agreed_shape(a, b))

    def _part(self, outputs: Iterable[Pair]) -> tuple[list[tuple[ir.Node, ir.Node]], list[Pair]]:
        """From the outputs backwards: the nodes that both traces end with, in order, and the values where they part."""

        def before(pair: Pair) -> Iterable[Pair]:
            nodes = self._alike_producers(*pair)
            return self._differing(_operands(*nodes) if nodes else ())

        found = {pair: self._alike_producers(*pair) for pair in reachable(self._differing(outputs), before)}
        tail, forks = dict.fromkeys(filter(None, found.values())), [pair for pair in found if not found[pair]]
        places = {node: place for place, node in enumerate(self._first.nodes)}
        return sorted(tail, key=lambda nodes: places[nodes[0]]), forks

    def _differing(self, pairs: Iterable[tuple[ir.Value | None, ir.Value | None]]) -> list[Pair]:
        return [(origin(a), origin(b)) for a, b in pairs if a and b and self._first.number[a] != self._second.number[b]]

    def _alike_producers(self, a: ir.Value, b: ir.Value) -> tuple[ir.Node, ir.Node] | None:
        """If they are one operator with the same weights, whose other inputs an If can stand for."""
        first, second = a.producer(), b.producer()
        if not (first and second and a.index() == b.index() and 0 < len(first.inputs) == len(operands_of(first))):
            return None
        if signature_of(first, self._contents) != signature_of(second, self._contents):
            return None
        facts = [(self._first.facts[x], self._second.facts[y]) for x, y in self._differing(_operands(first, second))]
        can_fork = all(
            x.dtype and x.dtype == y.dtype and not (x.fixed or y.fixed) and x.shape == y.shape and x.items is None
            for x, y in facts
        )
        return (first, second) if facts and can_fork else None

    def _branch(self, name: str, side: _Side, results: Sequence[ir.Value]) -> ir.Graph:
        op = self._op
        inside: dict[int, ir.Value] = {}
        needed = {side.number[value] for value in results}
        nodes = []
        for node in reversed(side.nodes):
            made = (value for value in node.outputs if origin(value) is value and side.stored(value) is None)
            if any(side.number[value] in needed and side.number[value] not in self._outside for value in made):
                nodes.append(node)
                needed.update(side.number[value] for value in operands_of(node))
        with op.subgraph(name) as body:
            for node in reversed(nodes):
                values = {value: self._value(value, side, inside) for value in operands_of(node) if value}
                numbers = (side.number[value] for value in node.outputs)
                inside.update(zip(numbers, op.clone(node, values).outputs, strict=True))
            for value in results:
                body.outputs.append(op.Identity(self._value(value, side, inside)))
                body.outputs[-1].dtype = require(side.facts[value].dtype or value.dtype, f"{value.name} has no type")
        return body

    def _value(self, value: ir.Value, side: _Side, inside: dict[int, ir.Value]) -> ir.Value:
        number, source = side.number[value], origin(value)
        if number not in inside and number not in self._outside:
            tensor = require(side.stored(source), f"only the second trace has the input {source.name}")
            self._outside[number] = self._op.constant(tensor)
            self._outside[number].name = source.name
        return self._outside.get(number) or inside[number]


def _operands(first: ir.Node, second: ir.Node) -> Iterator[tuple[ir.Value | None, ir.Value | None]]:
    return zip(first.inputs, second.inputs, strict=True)


def _agreed_shape(a: ir.Value, b: ir.Value) -> list[int | str | None] | None:
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return None
    return [(x if isinstance(x, int) else x.value) if x == y else None for x, y in zip(a.shape, b.shape, strict=True)]
