"""What no rule could replace."""

import onnx_ir as ir

from surgery.rulekit import ANY, ERROR, EXACT, WARNING, Builder, Cause, Refusal, rule

from .faults import illegal, objection
from .remedies import command_for

_REMEDIES = {
    Cause.FORBIDDEN: "no rule writes it in the operators that are left; allow it, or write a rule for it",
    Cause.UNKNOWN: "no rule replaces it; export with an opset that has it, or write a rule for it",
    Cause.SIGNATURE: "no revision of the operator reads this way; export again, or correct the node",
    Cause.TYPES: "the intended type is unknown; cast the operands before exporting",
    Cause.NO_KERNEL: "no rule replaces it; try another release of onnxruntime, or write a rule for it",
    Cause.NO_KERNEL_FOR_TYPE: "no other type can stand in; cast the operands before exporting",
    Cause.REJECTED: "no rule avoids that; export without it, or try another release of onnxruntime",
    Cause.MISCOMPUTED: "no rule avoids that; export without it, or try another release of onnxruntime",
}


@rule("unsupported", root=ANY, effect=EXACT, severity=ERROR, last=True, screen=objection)
def unsupported(node: ir.Node, op: Builder) -> None:
    """The target does not take this node, and no rule can replace it.

    The finding gives the cause and the nearest remedy.
    """
    found = illegal(node, op, *_REMEDIES)
    op.found(found.message)
    raise Refusal(command_for(node, op) or _REMEDIES[found.cause])


@rule("custom-operator", root=ANY, effect=EXACT, severity=WARNING, last=True, screen=objection)
def custom_operator(node: ir.Node, op: Builder) -> None:
    """This operator belongs to a custom domain.

    It stays untouched. `--ops-library PATH` lets verification run it.
    """
    op.found(illegal(node, op, Cause.CUSTOM).message)
    raise Refusal("it stays as it is; pass that library with --ops-library to verify the model")
