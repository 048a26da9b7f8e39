"""Neighbourhoods as the page draws them, cut down to what a person can read and a click can lay out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from ..engine import NodeView, StepView, Trace, view_steps
from ..words import abridged

_MOST_NODES, _MOST_OPERANDS, _MOST_NOTES = 40, 8, 12
_MOST_OF_KIND = {"kept": 4, "changed": 8}  # one value may have hundreds of consumers
Twins = dict[tuple[str, str], NodeView]


def drawing(nodes: Sequence[tuple[NodeView, str]], twins: Twins | None = None) -> dict[str, Any]:
    """Each node comes with its kind, which the page shows by a colour. `twins` are those of the other side."""
    seen: Counter[str] = Counter()
    shown: list[tuple[NodeView, str]] = []
    left_out: list[NodeView] = []
    for view, kind in nodes:
        seen[kind] += 1
        if len(shown) < _MOST_NODES and seen[kind] <= _MOST_OF_KIND.get(kind, _MOST_NODES):
            shown.append((view, kind))
        else:
            left_out.append(view)
    made = {name for view, _ in shown for name in view.outputs}
    boxes = [_node(view, kind, made, (twins or {}).get(_identity(view), view)) for view, kind in shown]
    return {"nodes": boxes, "omitted": len(left_out), "others": names_in(left_out)}


def names_in(views: Iterable[NodeView]) -> list[str]:
    """For the search, of what is not drawn."""
    each = ((view.name, view.operator, *view.outputs, *(x.name for x in view.inputs)) for view in views)
    return list(dict.fromkeys(name for names in each for name in names if name))


def _node(view: NodeView, kind: str, made: set[str], twin: NodeView) -> dict[str, Any]:
    """An input keeps its number. What differs from the twin is marked, and is the last to be left out."""
    changed = {at for at, each in enumerate(view.inputs) if twin.inputs[at : at + 1] != (each,)}
    inputs = [(at, each) for at, each in enumerate(view.inputs) if each.name]
    inputs.sort(key=lambda pair: (pair[0] not in changed, pair[1].name not in made))
    drawn, outputs = sorted(inputs[:_MOST_OPERANDS], key=lambda pair: pair[0]), [x for x in view.outputs if x]
    return {
        "kind": kind,
        "operator": view.operator,
        "name": view.name,
        "inputs": [(at, each.name, each.constant, at in changed) for at, each in drawn],
        "outputs": outputs[:_MOST_OPERANDS],
        "attributes": [(f"{name} = {value}", (name, value) not in twin.attributes) for name, value in view.attributes],
        "unseen": [each.name for _, each in inputs[_MOST_OPERANDS:]] + outputs[_MOST_OPERANDS:],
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
        "before": _side(view.before, view.after, "removed"),
        "after": _side(view.after, view.before, "added"),
        "notes": abridged(view.notes, _MOST_NOTES),
    }


def _side(views: list[NodeView], others: list[NodeView], alone: str) -> dict[str, Any]:
    equal, twins = set(others), {_identity(view): view for view in others}
    kinds = ("kept" if view in equal else "changed" if _identity(view) in twins else alone for view in views)
    return drawing(list(zip(views, kinds, strict=True)), twins)


def _identity(view: NodeView) -> tuple[str, str]:
    return view.name, view.operator
