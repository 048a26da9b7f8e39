"""Casts around a node whose type has no kernel."""

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from surgery.rulekit import ANY, ERROR, NARROWING, ROUNDING, Builder, Cause, Refusal, made_by, require, rule

from ...lowering.retyping import CHOOSING, choices, results, retyped, wider_types
from ..faults import illegal, objection

_NARROWER = {DataType.DOUBLE: (DataType.FLOAT,), DataType.UINT64: (DataType.INT64,), DataType.INT64: (DataType.INT32,)}


@rule("widen-type", root=ANY, effect=ROUNDING, severity=ERROR, screen=objection)
def widen_type(node: ir.Node, op: Builder) -> list[ir.Value]:
    """The target has no kernel for this operator in this type, but has one for a wider type.

    The operands are cast up, and the results down again. Between such neighbours the casts cancel. Integers go
    through a float only where it holds them all, and int64 never does.
    """
    fault = illegal(node, op, Cause.NO_KERNEL_FOR_TYPE).message

    def widen(value: ir.Value, dtype: DataType) -> ir.Value:
        return op.cast(_before_own_cast(value, dtype, op), dtype)

    def restore(value: ir.Value, dtype: DataType) -> ir.Value:
        if node.op_type in ("ReduceMax", "ReduceMin") and dtype.is_integer():  # of nothing, they give the type's limit
            limits = np.iinfo(dtype.numpy())
            value = op.Clip(value, min=limits.min, max=limits.max)
        return op.cast(value, dtype)

    for types, own in choices(node, op, lambda dtype: wider_types(dtype, node)):
        if not objection(twin := retyped(node, types, op, widen), op):
            op.found(fault)
            return results(twin, own, op, restore)
    raise Refusal("no wider type has a kernel")


def _before_own_cast(value: ir.Value, dtype: DataType, op: Builder) -> ir.Value:
    """The wide result that `widen-type` cast down to make `value`, if that cast wraps nothing."""
    down = value.producer()
    wide = down.inputs[0] if down and down.op_type == "Cast" and made_by(down) == "widen-type" else None
    source = wide.producer() if wide else None
    if wide and source and made_by(source) == "widen-type" and op.fact(wide).dtype == dtype:
        is_exact = source.op_type in CHOOSING
        return wide if is_exact or op.dtype(value).is_floating_point() else value
    return value


@rule("narrow-type", root=ANY, effect=NARROWING, severity=ERROR, last=True, screen=objection)
def narrow_type(node: ir.Node, op: Builder) -> list[ir.Value]:
    """The target has a kernel for this operator only in a smaller type.

    As a last resort, float64 is computed in float32, uint64 in int64, or int64 in int32. The result loses precision
    or range, so each such step is a warning.
    """
    found = illegal(node, op, Cause.NO_KERNEL_FOR_TYPE, Cause.OBSERVED)
    fault, is_float = found.message, op.dtype(node.inputs[0]).is_floating_point()
    require(is_float or found.cause is not Cause.OBSERVED, "nothing shows that its integers are too wide")
    for types, own in choices(node, op, lambda dtype: _NARROWER.get(dtype, ())):
        if not objection(twin := retyped(node, types, op), op):
            names = " and ".join(dtype.name for dtype in types.values())
            op.found(f"{fault} The nearest is {names}, which has less precision or range.")
            return results(twin, own, op)
    raise Refusal("no smaller type has a kernel")
