"""A graph as terms: values that compute the same are one term, however the exporter shared or repeated them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field

import onnx_ir as ir

from surgery.rulekit import Builder, Contents, in_order, label_of, operands_of, operator_of, signature_of, upstream

from .reads import Read


@dataclass(eq=False)
class Term:
    order: int
    """Greater than that of its inputs."""
    values: list[ir.Value]
    operation: Hashable = None
    """The operator, its attributes and which output this is. `None` for a constant or an input."""
    inputs: tuple[Term | None, ...] = ()
    constant: ir.TensorProtocol | None = None
    read: Read | None = None
    positions: int = 0
    """A bit for each position whose read it depends on."""
    consumers: list[Term] = field(default_factory=list)

    @property
    def value(self) -> ir.Value:
        return self.values[0]

    @property
    def node(self) -> ir.Node:
        node = self.value.producer()
        assert node is not None
        return node

    def __str__(self) -> str:
        return label_of(self.value.producer() or self.value)


def terms_of(graph: ir.Graph, reads: Mapping[ir.Value, Read], op: Builder) -> list[Term]:
    """Those on which the graph's outputs depend, in order."""
    contents = Contents()
    known: dict[Hashable, Term] = {}
    terms: dict[ir.Value, Term] = {}

    def leaf(value: ir.Value) -> Term:
        if value not in terms:
            tensor = op.fact(value).constant
            add(value, value if tensor is None else contents.key(tensor), Term(len(known), [], constant=tensor))
        return terms[value]

    def add(value: ir.Value, key: Hashable, term: Term) -> None:
        terms[value] = known.setdefault(key, term)
        terms[value].values.append(value)

    live = set(upstream(graph.outputs, lambda node: node.graph is graph))
    needed = {*graph.outputs, *(value for node in live for value in operands_of(node))}
    for node in (node for node in in_order(graph) if node in live and operator_of(node) != "Constant"):
        inputs = tuple(leaf(value) if value else None for value in operands_of(node))
        if operator_of(node) == "Identity" and inputs[0]:
            terms[node.outputs[0]] = inputs[0]
            inputs[0].values.append(node.outputs[0])
            continue
        signature, draw = signature_of(node, contents), None if op.is_deterministic(node) else node
        for index, value in ((i, value) for i, value in enumerate(node.outputs) if value in needed):
            term = Term(len(known), [], (signature, index), inputs, read=reads.get(value))
            add(value, (term.operation, inputs, draw), term)
    for term in known.values():
        _link(term)
    return list(known.values())


def _link(term: Term) -> None:
    term.positions = 1 << term.read.position if term.read else 0
    for source in dict.fromkeys(filter(None, term.inputs)):
        source.consumers.append(term)
        term.positions |= source.positions


def series_of(terms: Iterable[Term]) -> list[dict[int, Term]]:
    """The reads by position, for each tensor that is read in one way at several."""
    series: dict[Hashable, dict[int, Term]] = defaultdict(dict)
    for term in terms:
        if term.read:
            series[term.inputs[0], term.read.axis, term.read.keeps_axis].setdefault(term.read.position, term)
    return [each for each in series.values() if len(each) > 1]
