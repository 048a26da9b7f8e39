"""onnxruntime-training differentiates Dropout and BatchNormalization as if they were always in training mode."""

import onnx_ir as ir

from surgery.rulekit import EXACT, ROUNDING, WARNING, Builder, rule

from .faults import claim


@rule("idle-dropout", root="Dropout", effect=EXACT, severity=WARNING)
def idle_dropout(node: ir.Node, op: Builder) -> list[ir.Value | None]:
    """This Dropout is not in training mode, and onnxruntime-training's gradient takes it to be.

    It is removed.
    """
    claim(node, op, "idle-dropout")
    claim(node, op)  # without its mask it does not even build
    x = node.inputs[0]
    return [x, op.Expand(op.constant(True), op.Shape(x))]


@rule("switched-dropout", root="Dropout", effect=EXACT, severity=WARNING)
def switched_dropout(node: ir.Node, op: Builder) -> ir.Node:
    """An input switches this Dropout on and off, and onnxruntime-training's gradient takes it to be always on.

    It stays on, and the switch sets its ratio to 0 instead.
    """
    claim(node, op, "switched-dropout")
    x, ratio, is_on = node.inputs
    ratio = ratio or op.constant(0.5)
    return op.copy(node, x, op.Mul(ratio, op.Cast(is_on, to=op.dtype(ratio))), op.constant(True))


@rule("fixed-statistics", root="BatchNormalization", effect=ROUNDING, severity=WARNING)
def fixed_statistics(node: ir.Node, op: Builder) -> list[ir.Value | None]:
    """This BatchNormalization uses its stored statistics, and onnxruntime-training would use those of the batch.

    It is written as arithmetic. Its scale and bias still train, and its statistics stay as they are.
    """
    claim(node, op, "fixed-statistics")
    return op.lower(node)
