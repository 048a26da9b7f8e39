"""Where a gradient builder asks more of a node than ONNX does. A test shows each fault on the runtime itself."""

from __future__ import annotations

from .rows import FAILS, SILENT, Row, TrainedUse

_SUMMED = ("Add", "Div", "Expand", "Gemm", "MatMul", "Max", "Min", "Mul", "Sub")
_NO_OUTPUT = "(`i < node_->OutputDefs().size() was false`)"


def _never_drops(use: TrainedUse) -> bool:
    return not use.has_input(2) or use.input(2).items == (0,)


def _is_kept(use: TrainedUse) -> bool:
    """The runtime itself removes a Dropout that plainly does nothing, unless its mask is read."""
    ratio = use.input(1).constant
    is_plain = len(use.node.inputs) == 1 or (ratio is not None and not ratio.numpy().any())
    return not is_plain or any(mask.uses() or mask.is_graph_output() for mask in use.node.outputs[1:])


def _is_in_training_mode(use: TrainedUse) -> bool:
    return bool(use.attr("training_mode")) or len(use.node.outputs) > 1


def _stretches(use: TrainedUse) -> bool:
    return any(use.path.broadcasts.is_stretched(use.node, index) for index in use.path.broadcast_operands(use.node))


FAULTS: dict[str, Row] = {
    "norm-statistics": Row(
        ("LayerNormalization",),
        FAILS,
        f"{{op}} lacks its outputs Mean and InvStdDev {_NO_OUTPUT}",
        lambda use: not (use.has_output(1) and use.has_output(2)),
    ),
    "norm-bias": Row(
        ("LayerNormalization",),
        FAILS,
        "{op} has no bias (`i < node_->InputDefs().size() was false`)",
        lambda use: not use.has_input(2),
    ),
    "log-probabilities": Row(
        ("SoftmaxCrossEntropyLoss",),
        FAILS,
        f"{{op}} lacks its output log_prob {_NO_OUTPUT}",
        lambda use: not use.has_output(1),
    ),
    "dropout-mask": Row(
        ("Dropout",),
        FAILS,
        f"{{op}} lacks its mask output {_NO_OUTPUT}",
        lambda use: not use.has_output(1) and _is_kept(use),
    ),
    "idle-dropout": Row(
        ("Dropout",),
        SILENT,
        "{op} is not in training mode, and its gradient is scaled all the same",
        lambda use: _never_drops(use) and _is_kept(use),
    ),
    "switched-dropout": Row(
        ("Dropout",),
        SILENT,
        "the gradient of {op} is scaled even when its training mode is switched off",
        lambda use: not _never_drops(use) and use.input(2).items != (1,) and _is_kept(use),
    ),
    "fixed-statistics": Row(
        ("BatchNormalization",),
        SILENT,
        "{op} is in inference mode, and is trained on the batch's statistics all the same",
        lambda use: not _is_in_training_mode(use),
    ),
    "default-perm": Row(("Transpose",), FAILS, "{op} has no perm", lambda use: "perm" not in use.node.attributes),
    "unused-part": Row(
        ("Split",),
        SILENT,
        "the gradient of {op} leaves out a part that the loss does not depend on",
        lambda use: not all(map(use.receives, range(len(use.node.outputs)))),
    ),
    "unsummed-broadcast": Row(
        ("Pow", "Where"),
        SILENT,
        "the gradient of {op} is not summed over the axes along which an operand is broadcast",
        _stretches,
    ),
    "output-broadcast": Row(
        ("Add", "Div", "Max", "Min", "Mul", "Sub"),
        FAILS,
        "{op} broadcasts into an output, whose shape the runtime may lose (`GetShape(input_grad, input_grad_shape)`)",
        lambda use: (
            use.node.outputs[0].is_graph_output() and use.path.broadcasts.merges_names(use.node) and _stretches(use)
        ),
    ),
    "undeclared-broadcast": Row(
        _SUMMED,
        SILENT,
        "an operand of {op} is broadcast along an axis that is not declared as 1, so the gradient may lack its sum",
        lambda use: any(
            use.path.broadcasts.undeclared(use.node, index) for index in use.path.broadcast_operands(use.node)
        ),
    ),
    "occasional-broadcast": Row(
        _SUMMED,
        SILENT,
        "when a dynamic axis is 1 and {op} broadcasts along it, the gradient is not summed",
        lambda use: any(
            use.path.broadcasts.occasional(use.node, index) for index in use.path.broadcast_operands(use.node)
        ),
    ),
    "shared-frozen-operand": Row(
        ("BatchNormalization", "Concat", "LayerNormalization"),
        FAILS,
        "{op} shares an operand that is not trained with another such node (`Duplicate definition of name`)",
        lambda use: use.path.shared_frozen_operands(use.node),
    ),
    "branch": Row(("If",), FAILS, "onnxruntime-training cannot differentiate through {op}", lambda use: True),
}
