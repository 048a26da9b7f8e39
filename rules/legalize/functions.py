"""Replace a node by the function that defines it."""

from collections.abc import Iterable, Iterator

import onnx_ir as ir

from surgery.rulekit import ANY, ERROR, EXACT, MODEL, ROUNDING, Builder, Cause, nested, nodes_of, require, rule

from ..lowering.functions import called_function, expanded, inlined
from ..lowering.registry import drafts_for
from .faults import NEEDS_OTHER_OPERATORS, illegal, objection


@rule("expand-function", root=ANY, effect=ROUNDING, severity=ERROR, screen=objection)
def expand_function(node: ir.Node, op: Builder) -> list[ir.Value | None]:
    """The target does not take this operator, which ONNX defines as a function of others.

    That function's body takes its place, converted to the model's opset.
    """
    fault = illegal(node, op, *NEEDS_OTHER_OPERATORS)
    results = expanded(node, op)
    op.found(fault.message)
    return results


def _calls_function(node: ir.Node, op: Builder) -> bool:
    return node.op_identifier() in op.model.functions


@rule("inline-function", root=ANY, effect=EXACT, severity=ERROR, last=True, screen=_calls_function)
def inline_function(node: ir.Node, op: Builder) -> list[ir.Value]:
    """The target does not take a node of this local function, with the types and attributes of this call.

    The call is replaced by the body, where those are known and other rules can mend the node.
    """
    function = called_function(node, op)
    with op.trial():
        is_at_fault = _call_is_illegal(node, op)
    require(is_at_fault or _body_is_illegal(function, op), "the target takes the body")
    return inlined(node, op)


def _call_is_illegal(call: ir.Node, op: Builder) -> bool:
    drafts = list(nested(drafts_for(call, inlined(call, op))))
    calls = [node for node in drafts if _calls_function(node, op)]
    return any(_call_is_illegal(node, op) for node in calls) or _any_illegal(drafts, op)


def _body_is_illegal(function: ir.Function, op: Builder) -> bool:
    with op.trial():
        op.graph = function.graph
        return _any_illegal(nested(function), op)


def _any_illegal(nodes: Iterable[ir.Node], op: Builder) -> bool:
    return any((found := objection(node, op)) and found.cause is not Cause.CUSTOM for node in nodes)


@rule("uncalled-function", root=MODEL, effect=EXACT, severity=ERROR, last=True)
def uncalled_function(model: ir.Model, op: Builder) -> Iterator[ir.Model]:
    """The target does not take a node of a local function that nothing calls.

    The function is removed.
    """
    require(model.functions, "the model has no functions")
    called = {node.op_identifier() for node in nodes_of(model)}
    for key, function in list(model.functions.items()):
        if key not in called and _body_is_illegal(function, op):
            op.remove(function)
            yield model
