"""From a name that the user typed to a node or a tensor."""

from __future__ import annotations

import difflib
import fnmatch
from collections.abc import Iterable, Iterator

import onnx_ir as ir

from ..engine import Engine, Step
from ..errors import UsageError
from ..graph import graphs_of, label_of, nested, nodes_of, operator_of


def names_of(node: ir.Node) -> list[str]:
    """A node goes by its own name, and by those of its outputs."""
    return [label_of(node), *(value.name for value in node.outputs if value.name)]


def touched_by(step: Step) -> Iterator[ir.Node]:
    return nested((*step._edit.removed, *step._edit.added, *step._edit.rewired))


def every_node(engine: Engine) -> list[ir.Node]:
    """Those of the model as it is, and then those of its other states."""
    others = (node for step in engine.trace.steps for node in touched_by(step))
    return list(dict.fromkeys((*nodes_of(engine.model), *others)))


def bearers(name: str, nodes: Iterable[ir.Node]) -> list[ir.Node]:
    """A replacement takes over the name of the node that it replaces, so several may have borne it."""
    found = [node for node in nodes if name in names_of(node)]
    return [node for node in found if label_of(node) == name] or found


def node_named(name: str, engine: Engine) -> ir.Node:
    """`NAME#2` is the second of several that have one name, in different subgraphs."""
    nodes, (stem, _, place) = nodes_of(engine.model), name.rpartition("#")
    found = bearers(name, nodes) or [each for n, each in enumerate(bearers(stem, nodes), 1) if str(n) == place]
    if len(found) > 1:
        raise UsageError(f"{len(found)} nodes are called {name}; write {name}#1 to {name}#{len(found)}")
    if not found:
        raise absent(name, engine)
    return found[0]


def sources_named(name: str, model: ir.Model) -> list[ir.Value]:
    """Inputs and stored tensors."""
    values = (value for graph in graphs_of(model) for value in (*graph.inputs, *graph.initializers.values()))
    return [value for value in values if value.name == name]


def search(pattern: str, model: ir.Model) -> list[ir.Node]:
    """By operator; or else by a part of a name, or a glob."""
    nodes = nodes_of(model)
    return [node for node in nodes if pattern in (node.op_type, operator_of(node))] or [
        node
        for node in nodes
        if any(pattern in name or fnmatch.fnmatchcase(name, pattern) for name in (operator_of(node), *names_of(node)))
    ]


def absent(name: str, engine: Engine) -> UsageError:
    """Why the model, as it is now, has no such node."""
    trace = engine.trace
    for step in trace.steps[trace.position :]:
        if bearers(name, nested(step._edit.added)):
            return UsageError(f"{name} is not there yet: step {step.number} ({step.rule}) makes it")
    for step in reversed(trace.steps[: trace.position]):
        if bearers(name, nested(step._edit.removed)):
            return UsageError(f"{name} is gone: step {step.number} ({step.rule}) removed it")
    if sources_named(name, engine.model):
        return UsageError(f"{name} is an input or a stored tensor, and no node")
    close = difflib.get_close_matches(name, map(label_of, nodes_of(engine.model)), n=1)
    hint = f"Did you mean '{close[0]}'? " if close else ""
    return UsageError(f"the model has nothing named '{name}'. {hint}`find` searches.")
