"""Rewritten branches that no input reached, so that agreement says nothing about them."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import onnx_ir as ir

from ...engine import Engine, Step
from ...graph import nodes_of, protos
from ...runtime import Failure
from ..baseline import Baseline
from ..snapshot import Snapshot


def untaken_branches(baseline: Baseline, result: Snapshot) -> list[str]:
    """One sentence for each such branch of an If in the main graph."""
    before = {tuple(node.output): node for node in baseline.snapshot.proto.graph.node if node.op_type == "If"}
    rewritten = [
        (old, branch.name)
        for node in result.proto.graph.node
        if node.op_type == "If" and (old := before.get(tuple(node.output)))
        for branch in node.attribute
        if branch not in old.attribute
    ]
    if not rewritten:
        return []
    conditions = {node.input[0] for node, _ in rewritten}
    runs = baseline.snapshot.probe(conditions, baseline.samples, baseline.backend)
    taken = {(name, bool(run[name].all())) for run in runs if not isinstance(run, Failure) for name in conditions}
    return [
        f"No input reached the rewritten {branch} of {protos.label_of(node)}, so it was only loaded."
        for node, branch in rewritten
        if (node.input[0], branch == "then_branch") not in taken
    ]


def unreached_rules(steps: Sequence[Step], engine: Engine, baseline: Baseline) -> list[str]:
    """The users' rules that changed a branch which no input is known to have reached. Ours are right without a run."""
    model, unreached = engine.model, dict[str, None]()

    @functools.cache
    def outcomes(condition: str | None) -> set[bool]:
        runs = baseline.snapshot.probe([condition or ""], baseline.samples, baseline.backend)
        return {bool(run[condition or ""].all()) for run in runs if not isinstance(run, Failure)}

    def is_reached(graph: ir.Graph | None) -> bool:
        if graph is None or graph is model.graph:
            return True
        owner = engine.trace.owner(graph)
        if owner is None:
            called = [key for key, function in model.functions.items() if function.graph is graph]
            return any(is_reached(node.graph) for node in nodes_of(model) if node.op_identifier() in called)
        if owner.op_type != "If" or owner.graph is None:
            return is_reached(owner.graph)
        condition, is_then = owner.inputs[0], graph is owner.attributes["then_branch"].value
        return owner.graph is model.graph and condition is not None and is_then in outcomes(condition.name)

    for step in steps:
        if step._rule.group == "user" and (graphs := step._edit.graphs - {model.graph}):
            engine.trace.go_to(step.number)
            if step.rule not in unreached and not all(map(is_reached, graphs)):
                unreached[step.rule] = None
    return list(unreached)
