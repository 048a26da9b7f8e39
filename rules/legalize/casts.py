"""Casts around a node whose type has no kernel."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from surgery.rulekit import ANY, ERROR, NARROWING, ROUNDING, Builder, Cause, Refusal, made_by, require, rule

from .dtypes import Types, cast, operands_by_variable, results, retyped
from .faults import illegal, objection

_T = DataType
_WIDER = {
    _T.BOOL: (_T.UINT8, _T.INT32, _T.INT64),
    _T.INT8: (_T.INT32, _T.INT64),
    _T.UINT8: (_T.INT32, _T.INT64),
    _T.INT16: (_T.INT32, _T.INT64),
    _T.UINT16: (_T.INT32, _T.INT64),
    _T.INT32: (_T.INT64,),
    _T.UINT32: (_T.INT64,),
    _T.FLOAT16: (_T.FLOAT,),
    _T.BFLOAT16: (_T.FLOAT,),
    _T.FLOAT: (_T.DOUBLE,),
}
_NARROWER = {_T.DOUBLE: (_T.FLOAT,), _T.UINT64: (_T.INT64,), _T.INT64: (_T.INT32,)}
# These only move elements, so any type that tells the values apart will do.
_MOVING = {
    *("Compress", "Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Pad"),
    *("Reshape", "ReverseSequence", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Trilu"),
    *("Unsqueeze", "Where", "OneHot", "EyeLike"),
}
# These also compare them, but make no new ones. So they never overflow, and a float that holds the integers will do.
_CHOOSING = _MOVING | {
    *("ArgMax", "ArgMin", "Clip", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "MaxPool"),
    *("Min", "ReduceMax", "ReduceMin", "Relu", "TopK", "Unique"),
}
# Sums and products wrap alike in int64 and uint64.
_WRAPPING = _MOVING | {"Add", "CumSum", "Einsum", "Equal", "MatMul", "Mul", "ReduceProd", "ReduceSum", "Sub"}
# Here the type is part of the meaning: it sets a range to saturate to, a width in bits, or the draws.
_TYPE_BOUND = (
    *("Bernoulli", "BitCast", "BitShift", "Cast", "ConvInteger", "MatMulInteger", "Optional", "Pack", "QLinear"),
    *("QuantizeLinear", "Random", "Sequence", "SplitToSequence", "Unpack"),
)


def wider_types(dtype: DataType, node: ir.Node) -> tuple[DataType, ...]:
    if dtype == _T.UINT64:
        return (_T.INT64,) if node.op_type in _WRAPPING else ()
    if dtype.is_floating_point():
        return _WIDER.get(dtype, ())
    if node.op_type in _CHOOSING and dtype in _WIDER:
        return (*_WIDER[dtype], *((_T.FLOAT,) if dtype.bitwidth <= 16 else ()), _T.DOUBLE)
    is_saturating = node.op_type in ("Resize", "GridSample") and node.attributes.get_string("mode") == "cubic"
    return () if is_saturating else _WIDER.get(dtype, ())


def choices(
    node: ir.Node, op: Builder, others: Callable[[DataType], tuple[DataType, ...]]
) -> Iterator[tuple[Types, Types]]:
    """Types to try, each with the node's own: those that change fewest variables first."""
    operands = operands_by_variable(node, op.revision(node))
    own = {variable: op.dtype(values[0]) for variable, values in operands.items()}
    for variable, values in operands.items():
        require(all(op.dtype(value) == own[variable] for value in values), "its operands differ in type")
    # Of an operator that is bound to its integer types, only the floats may change.
    is_bound = node.op_type.startswith(_TYPE_BOUND)
    is_free = node.op_type in ("QuantizeLinear", "QLinearMatMul")
    options = [
        (dtype, *(others(dtype) if not is_bound or (is_free and dtype.is_floating_point()) else ()))
        for dtype in own.values()
    ]
    changes = (
        {v: new for v, new in zip(own, choice, strict=True) if new != own[v]} for choice in itertools.product(*options)
    )
    for change in sorted(filter(None, changes), key=len):
        yield change, {variable: own[variable] for variable in change}


@rule("widen-type", root=ANY, effect=ROUNDING, severity=ERROR, screen=objection)
def widen_type(node: ir.Node, op: Builder) -> list[ir.Value]:
    """The target has no kernel for this operator in this type, but has one for a wider type.

    The operands are cast up, and the results down again. Between such neighbours the casts cancel. Integers go
    through a float only where it holds them all, and int64 never does.
    """
    fault = illegal(node, op, Cause.NO_KERNEL_FOR_TYPE).message

    def widen(value: ir.Value, dtype: DataType) -> ir.Value:
        return cast(_before_own_cast(value, dtype, op), dtype, op)

    def restore(value: ir.Value, dtype: DataType) -> ir.Value:
        if node.op_type in ("ReduceMax", "ReduceMin") and dtype.is_integer():  # of nothing, they give the type's limit
            limits = np.iinfo(dtype.numpy())
            value = op.Clip(value, min=limits.min, max=limits.max)
        return cast(value, dtype, op)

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
        is_exact = source.op_type in _CHOOSING
        return wide if is_exact or op.dtype(value).is_floating_point() else value
    return value


@rule("narrow-type", root=ANY, effect=NARROWING, severity=ERROR, last=True, screen=objection)
def narrow_type(node: ir.Node, op: Builder) -> list[ir.Value]:
    """The target has a kernel for this operator only in a smaller type.

    As a last resort, float64 is computed in float32, uint64 in int64, or int64 in int32. The result loses precision
    or range, so each such step is a warning.
    """
    fault = illegal(node, op, Cause.NO_KERNEL_FOR_TYPE).message
    for types, own in choices(node, op, lambda dtype: _NARROWER.get(dtype, ())):
        if not objection(twin := retyped(node, types, op), op):
            names = " and ".join(dtype.name for dtype in types.values())
            op.found(f"{fault} The nearest is {names}, which has less precision or range.")
            return results(twin, own, op)
    raise Refusal("no smaller type has a kernel")
