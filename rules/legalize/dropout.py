"""Dropout that was exported in training mode."""

import onnx_ir as ir

from surgery.rulekit import CORRECTIVE, WARNING, Builder, require, rule


@rule("dropout-off", root="Dropout", effect=CORRECTIVE, severity=WARNING, default=False, for_training=False)
def dropout_off(node: ir.Node, op: Builder) -> list[ir.Value | None]:
    """This Dropout is in training mode and zeroes random values, so identical inputs give different outputs.

    The fix removes it. It is opt-in, because some models sample this way on purpose. onnxruntime's default
    optimizations may remove it too, so the outputs also depend on the optimization level.
    """
    require(op.attr(node, "training_mode"), "it is not in training mode")
    ratio = op.input(node, "ratio")
    require(not (ratio and op.fact(ratio).constant and op.attr(node, "ratio") == 0), "it drops nothing")
    x = node.inputs[0]
    return [x, op.Expand(op.constant(True), op.Shape(x))]
