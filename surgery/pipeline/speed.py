"""What a job says about the speed of its result."""

from __future__ import annotations

import onnx_ir as ir

from ..engine import Finding, Severity
from ..graph import downstream, operator_of

FAST = "fast"
HIDDEN_ATTENTION = Finding(
    "other-tools",
    Severity.INFO,
    "",
    "onnxruntime's transformer optimizer will not find the attention in the result. Use --fast, which fuses it.",
)


def is_fusable_by_others(model: ir.Model) -> bool:
    """onnxruntime's tool knows an attention by its mask: an input, two Unsqueeze nodes, and soon a Sub from 1."""
    firsts = [node for value in model.graph.inputs for node in value.consumers() if operator_of(node) == "Unsqueeze"]
    masks = [node.outputs[0] for each in firsts for node in each.successors() if operator_of(node) == "Unsqueeze"]
    later = downstream(masks, lambda node: operator_of(node) in ("Add", "Cast", "Expand", "Mul", "Sub", "Where"))
    return {"Softmax", "Sub"} <= set(map(operator_of, later))
