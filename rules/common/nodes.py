"""Reading one node's operands and settings."""

import onnx_ir as ir

from surgery.rulekit import Builder, require


def operand(node: ir.Node, index: int = 0) -> ir.Value:
    return require(optional(node, index), "an input is left out")


def optional(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def permutation(transpose: ir.Node, op: Builder) -> list[int]:
    order = list(op.attr(transpose, "perm") or reversed(range(op.rank(transpose.inputs[0]))))
    require(sorted(order) == list(range(len(order))), "perm is no permutation")
    return order


def known_branch(node: ir.Node, op: Builder) -> ir.Graph:
    """The branch that an If with a constant condition takes."""
    condition = op.array(node.inputs[0])
    require(condition.size == 1, "the condition is not one value")
    branch: ir.Graph = op.attr(node, "then_branch" if condition.item() else "else_branch")
    return branch
