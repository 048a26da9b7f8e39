"""What a stretch of steps did to branches on the strength of a proof."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx_ir as ir

from ...engine import BARRIER, Step
from ...graph import nested, origin_of
from ..branches.tree import Branch
from ..snapshot import Seeds

_ENGINES = (BARRIER, "found-limit")


def is_users(step: Step) -> bool:
    """The built-in rules are right without a run. Of any other, only a run can tell."""
    return step._rule.function.__module__.partition(".")[0] != "surgery_rules" and step.rule not in _ENGINES


def removed_by_proof(steps: Sequence[Step], seeds: Seeds) -> Callable[[Branch], bool]:
    """Our own rules remove an If that is unused, a duplicate, or always goes one way. That leaves nothing to run.

    One that put other nodes in its place, as a Where, has rewritten both branches.
    """
    removed = {
        seeds.name(node)
        for step in steps
        if not is_users(step)
        for outer in step._edit.removed
        for node in nested([outer])
        if node.op_type == "If" and not _is_replaced(outer, step)
    }
    return lambda branch: branch.place[-1][0] in removed


def _is_replaced(node: ir.Node, step: Step) -> bool:
    """Whether a node that the step drafted took over the condition."""
    wiring = [change for change in step._edit.changes if change.action is ir.Node.replace_input_with]
    conditions = {change.before for change in wiring if change.subject == (node, 0)} - {None}
    readers = (change.subject[0] for change in wiring if change.after in conditions)
    return node.op_type == "If" and any(origin_of(reader) is origin_of(node) for reader in readers)
