"""What no rule could make trainable."""

import onnx_ir as ir

from surgery.rulekit import ANY, ERROR, EXACT, Builder, Refusal, rule

from .faults import claim


@rule("untrainable", root=ANY, effect=EXACT, severity=ERROR, last=True)
def untrainable(node: ir.Node, op: Builder) -> None:
    """onnxruntime-training cannot differentiate this node rightly, and no rule can replace it.

    Only nodes between a trained weight and an output need a gradient, so freezing the weights before it helps.
    """
    op.found(claim(node, op).message, ERROR)
    raise Refusal("no rule avoids that; --freeze the weights that come before it, or use `surgery train`")
