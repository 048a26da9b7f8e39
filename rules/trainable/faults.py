"""How a rule takes on a fault of onnxruntime-training."""

import onnx_ir as ir

from surgery.rulekit import ERROR, WARNING, Builder, GradientFault, require


def claim(node: ir.Node, op: Builder, *names: str) -> GradientFault:
    """Refuse unless the node has one of these faults, and report the one that it has."""
    fault = require(op.gradient_path().fault(node, op.opset_of(node), *names), "its gradient has no such fault")
    op.found(fault.message, WARNING if fault.is_silent else ERROR)
    return fault
