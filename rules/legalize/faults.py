"""Whether a node may stay, at the opset where the model is going."""

import onnx_ir as ir

from surgery.rulekit import Builder, Cause, Objection, require, revision_of

# Causes that no cast or change of attributes can mend: the node has to be written in other operators.
NEEDS_OTHER_OPERATORS = (Cause.FORBIDDEN, Cause.UNKNOWN, Cause.NO_KERNEL, Cause.NO_KERNEL_FOR_TYPE)


def objection(node: ir.Node, op: Builder) -> Objection | None:
    own = op.objection(node)
    if own or node.domain or (goal := op.target.opset_for(op.opset_of(node))) == op.opset_of(node):
        return own
    if revision_of(node.op_type, goal) is None:
        return Objection(Cause.UNKNOWN, f"Opset {goal} has no operator {node.op_type}.")
    return None


def illegal(node: ir.Node, op: Builder, *causes: Cause) -> Objection:
    """Refuse unless the target objects to the node for one of these causes."""
    found = require(objection(node, op), "the target takes it")
    require(found.cause in causes, "its fault is of another kind")
    return found
