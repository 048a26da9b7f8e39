"""Rewritten branches that no input reached, so that agreement says nothing about them."""

from __future__ import annotations

from ..runtime import Failure
from .baseline import Baseline
from .snapshot import Snapshot, label_of_proto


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
        f"No input reached the rewritten {branch} of {label_of_proto(node)}, so it was only loaded."
        for node, branch in rewritten
        if (node.input[0], branch == "then_branch") not in taken
    ]
