"""Finds the faults that local functions hide, by repairing a copy of the model in which every call is inlined.

A shared body shows neither the types nor the settings of a call, and a pattern may span several calls.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import onnx_ir as ir

from ..graph import Substitutes, copy_function, copy_graph, nested, origin_of
from .drafting.builder import Builder
from .rule import ANY, Effect, Rule, Severity, require, rule
from .rule_errors import is_stranger
from .trace import Finding

if TYPE_CHECKING:
    from .driver import Engine

EngineFor = Callable[[ir.Model, Sequence[Rule], Collection[ir.Value]], "Engine"]


@dataclass
class Hidden:
    calls: list[ir.Node] = field(default_factory=list)
    """Once these are inlined, a rule repairs something."""
    faults: dict[tuple[str, ir.Node], tuple[ir.Node, Finding]] = field(default_factory=dict)
    """What would only be reported: by the rule's id and the body's original node, the first call that has it."""


def _is_call(node: ir.Node, op: Builder) -> bool:
    return node.op_identifier() in op.model.functions


@rule("inline-every-call", root=ANY, effect=Effect.EXACT, group="structure", screen=_is_call)
def _inline_every_call(node: ir.Node, op: Builder) -> list[ir.Value | None]:
    """This node calls a local function."""
    require(_is_call(node, op), "it calls no local function")
    return op.lower(node)


def rehearse(model: ir.Model, rules: Sequence[Rule], kept: Collection[ir.Value], engine_for: EngineFor) -> Hidden:
    """No repair may apply to the model as it is, so that each step in the copy is owed to the inlining."""
    twins: Substitutes = {}
    flat = _copy(model, twins)
    kept = {twin for value in kept if (twin := twins.get(value))}
    calls = [node for node in nested(model.graph) if node.op_identifier() in model.functions and node.outputs]
    call_of: dict[object, ir.Node] = {twin.producer(): call for call in calls if (twin := twins[call.outputs[0]])}

    def run(engine: Engine) -> Engine:
        for step in engine.run():
            if call := call_of.get(step._subject):
                call_of.update(dict.fromkeys(nested(step._edit.added), call))
        return engine

    hidden = Hidden()
    if run(engine_for(flat, [_inline_every_call], kept)).findings:  # the calls multiply beyond the budget of steps
        return hidden
    flat.functions.clear()
    repairing = run(engine_for(flat, list(filter(_repairs_nodes, rules)), kept))
    if places := [step._subject for step in repairing.trace.steps if step.severity is not Severity.INFO]:
        # A repair outside the calls is owed to what flows through one of them.
        hidden.calls = list(dict.fromkeys(call_of[place] for place in places if place in call_of)) or calls
        return hidden
    for (rule_id, place), finding in repairing._faults.items():
        if isinstance(place, ir.Node) and place in call_of:
            hidden.faults.setdefault((rule_id, origin_of(place)), (call_of[place], finding))
    return hidden


def _repairs_nodes(each: Rule) -> bool:
    """The structure is the same in every call, and a user's rule is shown only the user's model."""
    return each._phase.repairs and each.group != "structure" and not each.is_pass and not is_stranger(each)


def _copy(model: ir.Model, twins: Substitutes) -> ir.Model:
    graph = copy_graph(model.graph, twins)
    graph.opset_imports.update(model.opset_imports)
    functions = list(map(copy_function, model.functions.values()))
    return ir.Model(graph, ir_version=model.ir_version, functions=functions, metadata_props=dict(model.metadata_props))
