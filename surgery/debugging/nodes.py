"""A node with its neighbours, its facts and its past."""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir

from ..engine import NodeView, Step, Trace, tensor_text, view_node
from ..facts import Fact, Facts
from ..graph import label_of, nested


@dataclass(frozen=True)
class Port:
    """An input or an output of a node."""

    name: str
    facts: str
    """What is proved of it."""
    neighbours: list[NodeView]
    """The node that makes an input, or those that read an output."""
    role: str
    """`input`, `output` or `stored` if it is that to its graph, or else empty."""


@dataclass(frozen=True)
class Surroundings:
    node: NodeView
    inputs: list[Port]
    outputs: list[Port]
    inside: str
    """The node whose subgraph holds it, or the function; empty in the main graph."""


@dataclass(frozen=True)
class Origin:
    steps: list[Step]
    """Those that made it, and that made the nodes which it replaces."""
    originals: list[str]
    """The nodes of the original that it stands for."""
    rewired_by: list[Step]
    """The steps that gave it other inputs."""


def surroundings(node: ir.Node, model: ir.Model, facts: Facts) -> Surroundings:
    inputs = [_port(value, facts, [value.producer()]) for value in node.inputs if value]
    outputs = [_port(value, facts, list(value.consumers())) for value in node.outputs if value.name]
    functions = (f"the function {each.name}" for each in model.functions.values() if each.graph is node.graph)
    owner = facts.owner(node.graph)
    return Surroundings(view_node(node), inputs, outputs, label_of(owner) if owner else next(functions, ""))


def _port(value: ir.Value, facts: Facts, neighbours: list[ir.Node | None]) -> Port:
    roles = {"input": value.is_graph_input(), "output": value.is_graph_output(), "stored": value.is_initializer()}
    views = [view_node(node) for node in neighbours if node]
    return Port(value.name or "", _in_words(facts[value]), views, next(filter(roles.get, roles), ""))


def _in_words(fact: Fact) -> str:
    if fact.element_dtype:
        return f"sequence of {fact.element_dtype.name.lower()}"
    shape = " of unknown rank" if fact.shape is None else f"[{', '.join(map(str, fact.shape))}]"
    kind = f"{fact.dtype.name.lower() if fact.dtype else 'unknown type'}{shape}"
    if fact.items is not None:
        return f"{kind} = [{', '.join(map(str, fact.items))}]"
    if fact.constant is not None and not (numbers := tensor_text(fact.constant)).startswith(kind.partition("[")[0]):
        return f"{kind} = {numbers}"
    return f"{kind}, constant" if fact.fixed or fact.constant is not None else kind


def origin(subject: ir.Node | ir.Value, trace: Trace) -> Origin:
    """A value here is a stored tensor, which a step may have computed."""
    past = trace.steps[: trace.position]
    made_by: dict[object, Step] = {
        made: step for step in past for made in (*nested(step._edit.added), *step._edit.stored)
    }
    steps: dict[int, Step] = {}
    originals, pending = [], [subject]
    while pending:
        item = pending.pop()
        if item not in made_by:
            originals.append(label_of(item))
        elif (step := made_by[item]).number not in steps:
            steps[step.number] = step
            pending += step._edit.removed
    rewired = [step for step in past if subject in step._edit.rewired]
    return Origin([steps[number] for number in sorted(steps)], list(dict.fromkeys(originals)), rewired)
