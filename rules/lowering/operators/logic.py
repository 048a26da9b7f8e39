"""Comparisons, and operators on booleans and on the bits of integers."""

import math

import numpy as np
import onnx_ir as ir

from surgery.rulekit import EXACT, Builder, require

from ...common.nodes import operand
from ..parts import integer_input
from ..registry import CUDA, TYPE, Outputs, decomposition

_LOGIC = {"BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor}


@decomposition("GreaterOrEqual", "LessOrEqual", effect=EXACT)
def _strictly_or_equal(node: ir.Node, op: Builder) -> Outputs:
    """Not(Less(a, b)) would be true of NaN."""
    strictly = op.Greater if node.op_type == "GreaterOrEqual" else op.Less
    return op.Or(strictly(*node.inputs), op.Equal(*node.inputs))


def _comparable(node: ir.Node, op: Builder) -> ir.Value:
    """The input, in a float type that Equal takes."""
    x = operand(node)
    return x if op.dtype(x) == ir.DataType.DOUBLE else op.cast(x, ir.DataType.FLOAT)


@decomposition("IsNaN", effect=EXACT)
def _is_nan(node: ir.Node, op: Builder) -> Outputs:
    x = _comparable(node, op)
    return op.And(op.Not(op.Less(x, 1)), op.Not(op.Greater(x, 0)))  # WebGPU has no Or


@decomposition("IsInf", effect=EXACT)
def _is_inf(node: ir.Node, op: Builder) -> Outputs:
    x = _comparable(node, op)
    largest = float(np.finfo(op.dtype(x).numpy()).max)
    above = op.Greater(x, largest if op.attr(node, "detect_positive") else math.inf)
    return op.Or(above, op.Less(x, -largest if op.attr(node, "detect_negative") else -math.inf))


@decomposition("IsInf", "IsNaN", effect=EXACT, serves=TYPE)
def _never_of_integers(node: ir.Node, op: Builder) -> Outputs:
    return op.Expand(op.constant(False), op.Shape(integer_input(node, op)))


@decomposition("Where", effect=EXACT, serves=TYPE)
def _boolean_where(node: ir.Node, op: Builder) -> ir.Value:
    condition, yes, no = node.inputs
    require(op.dtype(yes) == ir.DataType.BOOL, "it does not choose between booleans")
    return op.Or(op.And(condition, yes), op.And(op.Not(condition), no))


@decomposition("BitCast", effect=EXACT)
def _bit_cast(node: ir.Node, op: Builder) -> Outputs:
    """Cast keeps the bits of integers of one width."""
    x, to = operand(node), ir.DataType(op.attr(node, "to"))
    source = op.dtype(x)
    are_whole = all(each.is_integer() or each == ir.DataType.BOOL for each in (source, to))
    require(source == to or are_whole, "no other operator reads the bits of a float")
    require(source.bitwidth == to.bitwidth >= 8, "its types are not of one width in bytes")
    return op.cast(x, to)


@decomposition("BitwiseNot", effect=EXACT)
def _bitwise_not(node: ir.Node, op: Builder) -> Outputs:
    x = integer_input(node, op)
    return op.Sub(~np.zeros((), op.dtype(x).numpy()), x)


@decomposition(*_LOGIC, effect=EXACT)
def _bitwise(node: ir.Node, op: Builder) -> Outputs:
    """Each pair of hexadecimal digits is looked up in a table."""
    dtype = op.dtype(operand(node))
    require(dtype.is_integer(), "its inputs are not integers")
    shifts, digits = np.arange(0, dtype.bitwidth, 4, dtype=np.uint64), np.arange(16)

    def digits_of(x: ir.Value) -> ir.Value:
        shifted = op.BitShift(op.Unsqueeze(op.cast(x, ir.DataType.UINT64), axes=[-1]), shifts, direction="RIGHT")
        return op.cast(op.Mod(shifted, 16), ir.DataType.INT64)

    pairs = op.Add(op.Mul(digits_of(operand(node)), 16), digits_of(operand(node, 1)))
    table = _LOGIC[node.op_type].outer(digits, digits).ravel()
    place_values = (np.uint64(1) << shifts).astype(np.int64)[:, None]
    return op.cast(op.Squeeze(op.MatMul(op.Gather(table, pairs), place_values), axes=[-1]), dtype)


@decomposition("Or", effect=EXACT, serves=CUDA)
def _or(node: ir.Node, op: Builder) -> Outputs:
    return op.Not(op.And(*map(op.Not, node.inputs)))


@decomposition("BitShift", effect=EXACT)
def _bit_shift(node: ir.Node, op: Builder) -> Outputs:
    """A product or a quotient with a power of two."""
    dtype, is_right = op.dtype(integer_input(node, op)), op.attr(node, "direction") == "RIGHT"
    bits, keeps_sign = dtype.bitwidth, is_right and dtype.is_signed()
    wide = ir.DataType.INT32 if bits < 32 else ir.DataType.INT64 if dtype == ir.DataType.UINT32 else dtype
    x, shifts = op.cast(operand(node), wide), op.cast(operand(node, 1), ir.DataType.INT64)
    is_within = op.And(op.Greater(shifts, -1), op.Less(shifts, bits - keeps_sign))
    powers = (np.uint64(1) << np.arange(bits, dtype=np.uint64)).astype(wide.numpy())
    power = op.Gather(powers, op.Where(is_within, shifts, 0))
    if keeps_sign:  # rounded down, and the longest shifts leave only the sign
        quotient = op.Div(op.Sub(x, op.Mod(x, power)), power)
        return op.cast(op.Where(is_within, quotient, op.Neg(op.cast(op.Less(x, 0), wide))), dtype)
    y = op.Mul(op.Div(x, power) if is_right else op.Mul(x, power), op.cast(is_within, wide))
    if bits < 32 and not is_right:  # some runtimes saturate in a Cast
        y = op.Add(op.Mod(op.Sub(y, int(dtype.min)), 2**bits), int(dtype.min))
    return op.cast(y, dtype)
