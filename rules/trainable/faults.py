"""How a rule takes on a fault of onnxruntime-training, and the report of those that none could mend."""

import onnx_ir as ir

from surgery.rulekit import (
    ANY,
    ERROR,
    EXACT,
    WARNING,
    Builder,
    GradientFault,
    Refusal,
    backward,
    require,
    rule,
    sources_of,
    upstream,
)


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
    before = {value for each in (node, *upstream(sources_of(node))) for value in sources_of(each)}
    can_freeze = any(weight not in before for weight in op.target.trained or ())
    remedies = ["--freeze the weights that come before it"] * can_freeze + ["use `surgery train`"] * _is_ours(node, op)
    raise Refusal(f"no rule avoids that; {', or '.join(remedies) or 'export the model without it'}")


def _is_ours(node: ir.Node, op: Builder) -> bool:
    """Whether our own backward pass gets through it."""
    varies = op.gradient_path().varies
    try:
        with op.trial():
            backward(op, {y: y for y in node.outputs if y.name and varies(y)}, list(filter(varies, sources_of(node))))
    except Refusal:
        return False
    return True
