"""Reading one node's operands and settings."""

import onnx_ir as ir

from surgery.rulekit import Builder, Fact, require, traits


def operand(node: ir.Node, index: int = 0) -> ir.Value:
    return require(optional(node, index), "an input is left out")


def optional(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def permutation(transpose: ir.Node, op: Builder) -> list[int]:
    order = list(op.attr(transpose, "perm") or reversed(range(op.rank(transpose.inputs[0]))))
    require(sorted(order) == list(range(len(order))), "perm is no permutation")
    return order


def operand_orders(node: ir.Node) -> list[tuple[ir.Value | None, ir.Value | None]]:
    """The two operands, and then the two swapped if the operator commutes."""
    left, right = node.inputs
    return [(left, right), (right, left)] if node.op_type in traits.COMMUTATIVE else [(left, right)]


def slice_ranges(node: ir.Node, op: Builder) -> dict[int, tuple[int, int, int]]:
    """The start, end and step of a Slice with constant bounds, by axis."""
    starts, ends = require(op.attr(node, "starts"), "it cuts no axis"), op.attr(node, "ends")
    axes, steps = op.attr(node, "axes") or range(len(starts)), op.attr(node, "steps") or [1] * len(starts)
    rank = op.rank(node.inputs[0])
    return {axis % rank: (start, end, step) for axis, start, end, step in zip(axes, starts, ends, steps, strict=True)}


def adds_products(node: ir.Node, op: Builder) -> bool:
    return [source.op_type for source in node.predecessors()] == ["Mul", "Mul"]


def is_in_training_mode(node: ir.Node, op: Builder) -> bool:
    return bool(op.attr(node, "training_mode") or not op.attr(node, "is_test", 1))


def holds_numbers(fact: Fact) -> bool:
    """Whether the contents are known, and depend on no size."""
    return fact.items is not None and all(isinstance(item, int) for item in fact.items)


def known_branch(node: ir.Node, op: Builder) -> ir.Graph:
    """The branch that an If with a constant condition takes."""
    condition = op.array(node.inputs[0])
    require(condition.size == 1, "the condition is not one value")
    branch: ir.Graph = op.attr(node, "then_branch" if condition.item() else "else_branch")
    return branch
