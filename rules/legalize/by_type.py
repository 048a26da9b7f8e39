"""Exact ways around a missing kernel, in operators that do have one for the type."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from surgery.rulekit import ERROR, EXACT, Builder, Cause, require, rule

from .dtypes import results, retyped
from .faults import illegal, objection

_TRIVIAL_ON_INTEGERS = ("Ceil", "Floor", "IsInf", "IsNaN", "Round")
_SIGN_BIT = np.int64(-(2**63))


def _where(node: ir.Node, op: Builder) -> ir.Value:
    condition, yes, no = node.inputs
    require(op.dtype(yes) == DataType.BOOL, "it does not choose between booleans")
    return op.Or(op.And(condition, yes), op.And(op.Not(condition), no))


def _relu(node: ir.Node, op: Builder) -> ir.Value:
    x = node.inputs[0]
    require(op.dtype(x).is_integer(), "its input is not an integer")
    return op.Max(x, 0) if op.opset >= 12 else op.Where(op.Greater(x, 0), x, 0)


def _prelu(node: ir.Node, op: Builder) -> ir.Value:
    x, slope = node.inputs
    require(op.dtype(x).is_integer(), "its input is not an integer")
    return op.Where(op.Less(x, 0), op.Mul(x, slope), x)


def _gemm(node: ir.Node, op: Builder) -> ir.Value:
    a, b, c = (*node.inputs, None)[:3]
    alpha, beta = op.attr(node, "alpha"), op.attr(node, "beta")
    require(op.dtype(a).is_integer() and op.rank(a) == 2, "it is not a product of integer matrices")
    require(alpha.is_integer() and beta.is_integer(), "alpha or beta is a fraction")
    a, b = (op.Transpose(x) if op.attr(node, flag) else x for x, flag in ((a, "transA"), (b, "transB")))
    product = op.Mul(op.MatMul(a, b), int(alpha))
    return op.Add(product, op.Mul(c, int(beta))) if c else product


def _nonzero(node: ir.Node, op: Builder) -> ir.Value:
    require(op.dtype(node.inputs[0]) not in (DataType.BOOL, DataType.STRING), "its input is not a number")
    return op.NonZero(op.Cast(node.inputs[0], to=DataType.BOOL))


def _global_pool(node: ir.Node, op: Builder) -> ir.Value:
    x = node.inputs[0]
    require(op.dtype(x) == DataType.DOUBLE, "a wider type can stand in")
    reduction = "ReduceMax" if node.op_type == "GlobalMaxPool" else "ReduceMean"
    return op.node(reduction, x, axes=list(range(2, op.rank(x)))).outputs[0]


def _whole_already(node: ir.Node, op: Builder) -> ir.Value:
    x = require(node.inputs[0], "its input is left out")
    require(op.dtype(x).is_integer(), "its input is not an integer")
    return x if node.op_type in ("Ceil", "Floor", "Round") else op.Expand(op.constant(False), op.Shape(x))


def _in_signed_order(node: ir.Node, op: Builder) -> list[ir.Value]:
    """Moving uint64 down by 2**63 keeps its order in int64."""
    require(op.dtype(node.inputs[0]) == DataType.UINT64, "a wider type can stand in")
    variable = op.revision(node).input(0).variable
    twin = retyped(node, {variable: DataType.INT64}, op, lambda x, to: op.Add(op.Cast(x, to=to), _SIGN_BIT))
    require(not objection(twin, op), "int64 has no kernel either")
    return results(twin, {variable: DataType.UINT64}, op, lambda y, to: op.Cast(op.Add(y, _SIGN_BIT), to=to))


ROUTES: dict[str, Callable[[ir.Node, Builder], ir.Value | list[ir.Value]]] = {
    "Gemm": _gemm,
    "NonZero": _nonzero,
    "PRelu": _prelu,
    "Relu": _relu,
    "Where": _where,
    **dict.fromkeys(_TRIVIAL_ON_INTEGERS, _whole_already),
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool"), _global_pool),
    **dict.fromkeys(("ArgMax", "ArgMin", "Clip", "ReduceMax", "ReduceMin", "TopK", "Unique"), _in_signed_order),
}


@rule("rewrite-for-type", root=sorted(ROUTES), effect=EXACT, severity=ERROR)
def rewrite_for_type(node: ir.Node, op: Builder) -> ir.Value | list[ir.Value]:
    """The target has no kernel for this operator in this type, but other operators give the same result.

    A boolean Where becomes And and Or, and an int64 Relu becomes Max. No value passes through a type that cannot
    hold it.
    """
    fault = illegal(node, op, Cause.NO_KERNEL_FOR_TYPE, Cause.TYPES)
    is_plain = node.op_type in ("Relu", *_TRIVIAL_ON_INTEGERS)  # what they mean for an integer is beyond doubt
    require(fault.cause is Cause.NO_KERNEL_FOR_TYPE or is_plain, "its operands break the type rules")
    replacement = ROUTES[node.op_type](node, op)
    op.found(fault.message)
    return replacement
