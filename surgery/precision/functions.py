"""A weight that is passed to a local function is no constant there, so a conversion first inlines the calls."""

from __future__ import annotations

import onnx_ir as ir

from ..rulekit import ANY, EXACT, Builder, require, rule


def _is_call(node: ir.Node, op: Builder) -> bool:
    return node.op_identifier() in op.model.functions


@rule("inline-for-precision", root=ANY, effect=EXACT, group="fold", screen=_is_call)
def inline_for_precision(node: ir.Node, op: Builder) -> list[ir.Value | None]:
    """This call of a local function hides its layers from the conversion to a smaller type."""
    function = require(op.model.functions.get(node.op_identifier()), "it calls no local function")
    require(op.graph not in [each.graph for each in op.model.functions.values()], "its caller is inlined first")
    require(function.opset_imports.get("", op.opset) == op.opset, "the function has another opset")
    op.remove(function)
    return op.lower(node)
