"""Inlines local functions for the jobs that must see each node with its weights and types."""

from __future__ import annotations

import onnx_ir as ir

from ..rulekit import ANY, EXACT, Builder, require, rule


def _is_call(node: ir.Node, op: Builder) -> bool:
    return node.op_identifier() in op.model.functions


@rule("inline-calls", root=ANY, effect=EXACT, group="fold", screen=_is_call)
def inline_calls(node: ir.Node, op: Builder) -> list[ir.Value | None]:
    """This call of a local function hides its nodes from a conversion, or from the search for a runtime's faults."""
    function = require(op.model.functions.get(node.op_identifier()), "it calls no local function")
    require(op.graph not in [each.graph for each in op.model.functions.values()], "its caller is inlined first")
    require(function.opset_imports.get("", op.opset) == op.opset, "the function has another opset")
    op.remove(function)
    return op.lower(node)
