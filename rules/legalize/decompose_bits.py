"""Operators on the bits of integers."""

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Builder, require

from ..common.nodes import operand
from .decompose_parts import Outputs, Way, cast

_LOGIC = {"BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor}


def _bit_cast(node: ir.Node, op: Builder) -> Outputs:
    """Cast keeps the bits of integers of one width."""
    x, to = operand(node), ir.DataType(op.attr(node, "to"))
    source = op.dtype(x)
    are_whole = all(each.is_integer() or each == ir.DataType.BOOL for each in (source, to))
    require(source == to or are_whole, "no other operator reads the bits of a float")
    require(source.bitwidth == to.bitwidth >= 8, "its types are not of one width in bytes")
    return cast(op, x, to)


def _bitwise_not(node: ir.Node, op: Builder) -> Outputs:
    x = operand(node)
    require(op.dtype(x).is_integer(), "its input is not an integer")
    return op.Sub(~np.zeros((), op.dtype(x).numpy()), x)


def _bitwise(node: ir.Node, op: Builder) -> Outputs:
    """Each pair of hexadecimal digits is looked up in a table."""
    dtype = op.dtype(operand(node))
    require(dtype.is_integer(), "its inputs are not integers")
    shifts, digits = np.arange(0, dtype.bitwidth, 4, dtype=np.uint64), np.arange(16)

    def digits_of(x: ir.Value) -> ir.Value:
        shifted = op.BitShift(op.Unsqueeze(cast(op, x, ir.DataType.UINT64), axes=[-1]), shifts, direction="RIGHT")
        return cast(op, op.Mod(shifted, 16), ir.DataType.INT64)

    pairs = op.Add(op.Mul(digits_of(operand(node)), 16), digits_of(operand(node, 1)))
    table = _LOGIC[node.op_type].outer(digits, digits).ravel()
    place_values = (np.uint64(1) << shifts).astype(np.int64)[:, None]
    return cast(op, op.Squeeze(op.MatMul(op.Gather(table, pairs), place_values), axes=[-1]), dtype)


BITS: dict[str, Way] = {"BitCast": _bit_cast, "BitwiseNot": _bitwise_not, **dict.fromkeys(_LOGIC, _bitwise)}
