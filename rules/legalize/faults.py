"""Whether a node may stay, at the opset where the model is going."""

import onnx_ir as ir

from surgery.rulekit import Builder, Cause, Objection, Refusal, require, revision_of

from ..lowering.opsets.conversion import lost_kernel
from ..lowering.opsets.revisions import TypeObstacle, respell, written_in

# Causes that no cast or change of attributes can mend: the node has to be written in other operators.
NEEDS_OTHER_OPERATORS = (Cause.FORBIDDEN, Cause.UNKNOWN, Cause.NO_KERNEL, Cause.NO_KERNEL_FOR_TYPE)


def objection(node: ir.Node, op: Builder) -> Objection | None:
    """A node that has no spelling in the goal's opset is at fault too, so that rules replace it beforehand."""
    own = op.objection(node)
    if node.domain or (goal := op.target.opset_for(opset := op.opset_of(node))) == opset:
        return own
    is_early = own and own.cause is Cause.UNKNOWN and revision_of(node.op_type, goal) and written_in(node, op)
    if own and not is_early:
        return own
    try:
        with op.trial():
            respell(node, op, goal)
    except Refusal as refusal:
        if revision_of(node.op_type, goal) is None:
            return Objection(Cause.UNKNOWN, f"Opset {goal} has no operator {node.op_type}.")
        cause = Cause.NO_KERNEL_FOR_TYPE if isinstance(refusal, TypeObstacle) else Cause.UNKNOWN
        return Objection(cause, f"This {node.op_type} cannot be written in opset {goal}, where {refusal}.")
    return lost_kernel(node, op, goal)


def illegal(node: ir.Node, op: Builder, *causes: Cause) -> Objection:
    """Refuse unless the target objects to the node for one of these causes."""
    found = require(objection(node, op), "the target takes it")
    require(found.cause in causes, "its fault is of another kind")
    return found
