"""The smallest piece of a model on which a step happens again."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator

import onnx_ir as ir

from ..engine import Step, cut
from ..facts import Facts
from ..files import load
from ..graph import ancestors, label_of, nested, sources_of

_EFFORT = 6000  # nodes, summed over the smaller pieces that are tried
Nodes = Collection[ir.Node]


def smallest_piece(step: Step, model: ir.Model, happens: Callable[[ir.Model], bool]) -> ir.Model | None:
    """Grows the step's own nodes until it happens, and then leaves out what it can. `model` is from before the step."""
    facts, graph = Facts(model), model.graph
    own = {*step._edit.removed, *(node for node in nested(graph) if label_of(node) == step.node)}
    core, region = (_holders(graph, nodes) for nodes in (own, {*own, *_concerned(step)}))

    def works(nodes: Nodes) -> bool:
        return bool(nodes) and happens(_piece(nodes, model, facts))

    enough = next(filter(works, itertools.chain([core], _grown(region), [set(graph)])), None)
    if enough is None:  # it may be about what no output needs
        return load(model).model if happens(model) else None
    spare = [node for node in graph if node in enough and node not in core]
    return _piece(_shrunk(core, spare, works), model, facts)


def _concerned(step: Step) -> Iterator[ir.Node]:
    """The consumers of what it replaces, and a producer and a consumer of each value that takes its place."""
    yield from step._edit.rewired
    for change in step._edit.changes:
        if isinstance(value := change.after, ir.Value):
            yield from filter(None, [value.producer(), *value.consumers()[:1]])


def _holders(graph: ir.Graph, nodes: set[ir.Node]) -> set[ir.Node]:
    return {node for node in graph if not nodes.isdisjoint(nested([node]))}


def _grown(region: set[ir.Node]) -> Iterator[set[ir.Node]]:
    """Toward the inputs, twice as far each time."""
    depth, edge, size = 1, region, 0
    while len(region) > size:
        yield region
        size = len(region)
        for _ in range(depth):
            edge = {producer for node in edge for value in sources_of(node) if (producer := value.producer())} - region
            region = region | edge
        depth *= 2


def _shrunk(core: set[ir.Node], spare: list[ir.Node], works: Callable[[Nodes], bool]) -> set[ir.Node]:
    """Leaves out ever shorter stretches of the spare nodes."""
    effort = 0
    for length in (1 << power for power in reversed(range(len(spare).bit_length()))):
        for start in reversed(range(0, len(spare), length)):
            fewer = spare[:start] + spare[start + length :]
            effort += len(core) + len(fewer)
            if effort < _EFFORT and works({*core, *fewer}):
                spare = fewer
    return {*core, *spare}


def _piece(nodes: Nodes, model: ir.Model, facts: Facts) -> ir.Model:
    made = [value for node in model.graph if node in nodes for value in node.outputs if value.name]
    outputs = [value for value in made if _leaves(value, nodes, facts)] or made[-1:]
    # A constant or a size stays what it is only with the nodes that compute it.
    outside = (value for node in model.graph if node not in nodes for value in node.outputs)
    data = {value for value in outside if not facts[value].fixed and facts[value].items is None}
    inputs = [value for node in ancestors(outputs, data) for value in sources_of(node) if value in data]
    return cut(model, facts, inputs, outputs)


def _leaves(value: ir.Value, nodes: Nodes, facts: Facts) -> bool:
    def holder(node: ir.Node) -> ir.Node:
        return holder(owner) if (owner := facts.owner(node.graph)) else node

    consumers = [holder(consumer) in nodes for consumer in value.consumers()]
    # As an output, a constant could not be folded or merged away.
    return value.is_graph_output() or (not any(consumers) if facts[value].fixed else not all(consumers))
