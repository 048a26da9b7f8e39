"""What the rules of this group have in common."""

from collections.abc import Callable, Iterable
from typing import Any

import onnx_ir as ir

from surgery.rulekit import ROUNDING, Builder, Effect, Refusal, Rule, operator_of, require, rule

_FUSED_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16)


def fast_rule(id: str, root: str | Iterable[str], effect: Effect = ROUNDING, **more: Any) -> Callable[..., Rule]:
    """onnxruntime-training has no gradients for fused operators."""
    return rule(id, root=root, effect=effect, for_training=False, **more)


def taken(draft: ir.Node, op: Builder) -> ir.Node:
    """Refuses a fused operator for which the target has no kernel."""
    if objection := op.objection(draft):
        raise Refusal(objection.message.rstrip("."))
    dtype = op.dtype(draft.inputs[0])
    require(not draft.domain or dtype in _FUSED_TYPES, f"onnxruntime has no {draft.op_type} for {dtype.name}")
    require(not (op.target.device and op.off_device(draft)), f"{operator_of(draft)} has no GPU kernel for this")
    return draft


def number_in(value: ir.Value | None, op: Builder) -> float | None:
    """The one number of a constant, whatever its rank."""
    constant = op.fact(value).constant
    return float(op.array(value).item()) if constant is not None and constant.size == 1 else None


def source_of(value: ir.Value | None, *operators: str) -> ir.Node | None:
    node = value.producer() if value else None
    return node if node and operator_of(node) in operators else None
