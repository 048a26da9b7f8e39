"""Nodes that list fewer or more outputs than their operator has, as after a tool pruned the unused ones."""

import onnx_ir as ir
from onnx_ir import DataType

from surgery.rulekit import ERROR, EXACT, Builder, is_used, require, rule

from ..common.nodes import operand

_COUNTS = {"DynamicQuantizeLinear": 3, "StringSplit": 2, "TopK": 2}
_TRAINING_MODE_SINCE = 14
_MOST_OUTPUTS = 4096


@rule("output-count", root=(*_COUNTS, "BatchNormalization", "Split"), effect=EXACT, severity=ERROR)
def output_count(node: ir.Node, op: Builder) -> list[ir.Value | None]:
    """This node lacks outputs that its operator requires, or lists some that it cannot have.

    Unused outputs are added or dropped. If outputs were taken from the middle of the list, the declared types and
    sizes must show which are left.
    """
    count, listed = _required(node, op), len(node.outputs)
    has_gap = node.op_type in _COUNTS and any(value.name == "" for value in node.outputs)
    require(listed != count or has_gap, "it has the outputs of its operator")
    named = sum(value.name != "" for value in node.outputs)
    op.found(f"This {node.op_type} must have {count} output{'s' * (count > 1)}, and has {named}.")
    require(count <= _MOST_OUTPUTS, "that is too many to be meant")
    require(not any(map(is_used, node.outputs[count:])), "one that it cannot have is in use")
    results = op.node(node.op_type, *node.inputs, outputs=count, **node.attributes).outputs
    if listed >= count or node.op_type == "BatchNormalization":
        return [*results[:listed], *[None] * (listed - count)]
    return list(_survivors(node, list(results), op))


def _required(node: ir.Node, op: Builder) -> int:
    if node.op_type == "Split":
        parts = op.input(node, "split")
        count = op.shape(parts)[0] if parts and op.rank(parts) == 1 else len(op.attr(node, "split") or ())
        count = count or op.attr(node, "num_outputs")
        return count if isinstance(count, int) and count > len(node.outputs) else len(node.outputs)
    if node.op_type != "BatchNormalization":
        return _COUNTS[node.op_type]
    if op.opset >= _TRAINING_MODE_SINCE:
        return 3 if op.attr(node, "training_mode") else 1
    require("training_mode" not in node.attributes, "it is written for a later opset")
    return 5 if len(node.outputs) > 1 else 1  # here the outputs themselves say that it trains


def _survivors(node: ir.Node, results: list[ir.Value], op: Builder) -> list[ir.Value]:
    """The results that the listed outputs stand for, in order."""
    earliest = _first_fits(list(node.outputs), results, op)
    if node.op_type == "Split":  # no part is more likely to be kept than another
        latest = _first_fits(list(node.outputs)[::-1], results[::-1], op)[::-1]
        require(earliest == latest, "nothing shows which parts were dropped; list them all, used or not")
    elif node.op_type == "TopK" and node.outputs[0].dtype is None and op.dtype(operand(node)) != DataType.INT64:
        is_index = any(
            at == 1 and user.op_type.startswith(("Gather", "Scatter")) for user, at in node.outputs[0].uses()
        )
        return results[1:] if is_index else earliest
    return earliest


def _first_fits(listed: list[ir.Value], results: list[ir.Value], op: Builder) -> list[ir.Value]:
    remaining = iter(results)
    reason = "its outputs are declared unlike any that it gives"
    return [require(next((each for each in remaining if _fits(value, each, op)), None), reason) for value in listed]


def _fits(declared: ir.Value, result: ir.Value, op: Builder) -> bool:
    fact = op.fact(result)
    pairs = zip(declared.shape or (), fact.shape or (), strict=False)
    has_other_size = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)
    return not has_other_size and (None in (declared.dtype, fact.dtype) or declared.dtype == fact.dtype)
