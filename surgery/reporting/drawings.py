"""Neighbourhoods as the page draws them, cut down to what a person can read and a click can lay out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..engine import NodeView, StepView, Trace, view_steps
from ..words import abridged

_MOST_NODES, _MOST_OPERANDS, _MOST_NOTES = 40, 8, 12
_MOST_OF_KIND = {"kept": 4, "changed": 8}  # one value may have hundreds of consumers


def drawing(nodes: Sequence[tuple[NodeView, str]]) -> dict[str, Any]:
    """Each node comes with its kind, which the page shows by a colour."""
    seen: Counter[str] = Counter()
    shown: list[tuple[NodeView, str]] = []
    for view, kind in nodes:
        seen[kind] += 1
        if len(shown) < _MOST_NODES and seen[kind] <= _MOST_OF_KIND.get(kind, _MOST_NODES):
            shown.append((view, kind))
    made = {name for view, _ in shown for name in view.outputs}
    return {"nodes": [_node(view, kind, made) for view, kind in shown], "omitted": len(nodes) - len(shown)}


def _node(view: NodeView, kind: str, made: set[str]) -> dict[str, Any]:
    inputs = [each for each in view.inputs if each.name]
    computed = list(dict.fromkeys(each.name for each in inputs if not each.constant))
    reads = sorted(computed, key=lambda name: name not in made)[:_MOST_OPERANDS]
    details = [f"{name} = {value}" for name, value in view.attributes]
    details += [f"input {index} = {each.constant}" for index, each in enumerate(view.inputs) if each.constant]
    outputs = [name for name in view.outputs if name]
    unseen = {"inputs": len(computed) - len(reads), "outputs": len(outputs) - _MOST_OPERANDS}
    return {
        "kind": kind,
        "operator": view.operator,
        "name": view.name,
        "reads": reads,
        "makes": outputs[:_MOST_OPERANDS],
        "details": [*abridged(details, _MOST_OPERANDS), *(f"{n} more {what}" for what, n in unseen.items() if n > 0)],
    }


def steps_of(trace: Trace) -> list[dict[str, Any]]:
    """It leaves the model after the last."""
    return [_step(view) for view in view_steps(trace, 1, len(trace.steps))]


def _step(view: StepView) -> dict[str, Any]:
    step = view.step
    return {
        "number": step.number,
        "rule": step.rule,
        "effect": step.effect,
        "node": step.node,
        "fault": step.fault,
        "before": drawing(_against(view.before, view.after, "removed")),
        "after": drawing(_against(view.after, view.before, "added")),
        "notes": abridged(view.notes, _MOST_NOTES),
    }


def _against(views: list[NodeView], others: list[NodeView], alone: str) -> list[tuple[NodeView, str]]:
    equal, alike = set(others), set(map(_identity, others))
    return [(view, "kept" if view in equal else "changed" if _identity(view) in alike else alone) for view in views]


def _identity(view: NodeView) -> tuple[str, str]:
    return view.name, view.operator
