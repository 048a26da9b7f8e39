"""How a rule takes on a fault of onnxruntime-training, and the report of those that none could mend."""

import onnx_ir as ir

from surgery.rulekit import ANY, ERROR, EXACT, WARNING, Builder, GradientFault, Refusal, require, rule


def claim(node: ir.Node, op: Builder, *names: str) -> GradientFault:
    """Refuse unless the node has one of these faults, and report the one that it has."""
    fault = require(op.gradient_path().fault(node, op.opset_of(node), *names), "its gradient has no such fault")
    op.found(fault.message, WARNING if fault.is_silent else ERROR)
    return fault


@rule("untrainable", root=ANY, effect=EXACT, severity=ERROR, last=True)
def untrainable(node: ir.Node, op: Builder) -> None:
    """onnxruntime-training cannot differentiate this node rightly, and no rule can replace it.

    Only nodes between a trained weight and an output need a gradient, so freezing the weights before it helps.
    """
    op.found(claim(node, op).message, ERROR)
    raise Refusal("no rule avoids that; --freeze the weights that come before it, or use `surgery train`")
