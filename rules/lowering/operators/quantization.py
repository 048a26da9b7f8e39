"""Quantized operators. The CUDA provider multiplies only int8 by int8, and wants zero points on the host."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir import DataType

from surgery.rulekit import EXACT, Builder, product, require

from ...common.nodes import operand, optional
from ..parts import axis_positions, filled, filled_like, fixed_size, integer_input, unsqueezed, widened
from ..registry import CUDA, GENERAL, Outputs, decomposition
from .arithmetic import clamped

_SIGNED_SHIFT = 128
_LEVELS = 255.0
_WHOLE_FLOATS = 2**24
_BYTES = np.arange(256)
_NIBBLES = np.arange(16)
_NON_LINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
_DOUBLED_FLOAT4 = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12])


@dataclass(frozen=True)
class Blocks:
    """The payload as int32, one row for each block. A method decodes the field at an offset, to float32."""

    op: Builder
    rows: ir.Value

    def _field(self, start: int, count: int) -> ir.Value:
        return self.op.Slice(self.rows, starts=[start], ends=[start + count], axes=[1])

    def looked_up(self, start: int, count: int, table: NDArray[Any]) -> ir.Value:
        return self.op.Gather(table.astype(np.float32), self._field(start, count))

    def half(self, start: int) -> ir.Value:
        bits = self.op.Add(self._field(start, 1), self.op.Mul(self._field(start + 1, 1), 256))
        every_half = np.arange(2**16, dtype=np.uint16).view(np.float16)
        return self.op.cast(self.op.Gather(every_half, bits), DataType.FLOAT)

    def nibbles(self, start: int, levels: NDArray[Any]) -> ir.Value:
        """The low halves of 16 bytes, then their high halves."""
        return self.op.Concat(
            *(self.looked_up(start, 16, levels[half]) for half in (_BYTES % 16, _BYTES // 16)), axis=1
        )

    def five_bits(self, start: int, levels: NDArray[Any]) -> ir.Value:
        """Four bytes of fifth bits, then the nibbles."""
        fifths = self.looked_up(start, 4, (_BYTES[:, None] >> np.arange(8)) % 2 * 16)
        return self.op.Add(self.op.Flatten(fifths), self.nibbles(start + 4, levels))

    def signed_bytes(self, start: int) -> ir.Value:
        return self.looked_up(start, 32, _BYTES.astype(np.int8))


# The bytes in a block, and its scale, levels and offset.
FORMATS: dict[str, tuple[int, Callable[[Blocks], tuple[ir.Value, ...]]]] = {
    "gguf:q4_0": (18, lambda block: (block.half(0), block.nibbles(2, _NIBBLES - 8))),
    "gguf:q4_1": (20, lambda block: (block.half(0), block.nibbles(4, _NIBBLES), block.half(2))),
    "gguf:q5_0": (22, lambda block: (block.half(0), block.five_bits(2, _NIBBLES - 16))),
    "gguf:q5_1": (24, lambda block: (block.half(0), block.five_bits(4, _NIBBLES), block.half(2))),
    "gguf:q8_0": (34, lambda block: (block.half(0), block.signed_bytes(2))),
    "gguf:q8_1": (36, lambda block: (block.half(0), block.signed_bytes(4))),
    "gguf:iq4_nl": (18, lambda block: (block.half(0), block.nibbles(2, _NON_LINEAR))),
    "gguf:mxfp4": (17, lambda block: (block.looked_up(0, 1, 2.0 ** (_BYTES - 128)), block.nibbles(1, _DOUBLED_FLOAT4))),
}


@decomposition("DequantizePacked", effect=EXACT)
def _dequantize_packed(node: ir.Node, op: Builder) -> Outputs:
    """For the formats with 32 elements and one scale in a block. Bytes are decoded by table."""
    name, shape, dtype = op.attr(node, "format"), op.attr(node, "shape"), DataType(op.attr(node, "output_dtype"))
    if 0 in shape:
        return op.constant(np.zeros(shape), dtype=dtype)
    size, decode = require(FORMATS.get(name), f"there is no decoder for the format {name}")
    scale, levels, *offset = decode(Blocks(op, op.Reshape(op.cast(operand(node), DataType.INT32), [-1, size])))
    y = op.Mul(scale, levels)
    return op.cast(op.Reshape(op.Add(y, *offset) if offset else y, list(shape)), dtype)


@decomposition("DequantizeLinear", "com.microsoft::DequantizeLinear", effect=EXACT, serves=CUDA)
def _dequantize(node: ir.Node, op: Builder) -> Outputs:
    """The CUDA kernels take at most 8 bits, so no bias. Those of onnxruntime's own operator take only float16."""
    x = integer_input(node, op)
    if op.dtype(x).bitwidth <= 8:
        return _as_standard(node, op)
    scale, zero_point = _along_axis(node, op)
    levels = op.Sub(op.cast(x, DataType.INT32), op.cast(zero_point, DataType.INT32)) if zero_point else x
    return op.cast(op.Mul(op.cast(levels, DataType.FLOAT), widened(op, scale)), op.dtype(node.outputs[0]))


@decomposition("QuantizeLinear", "com.microsoft::QuantizeLinear", effect=EXACT, serves=CUDA)
def _quantize(node: ir.Node, op: Builder) -> Outputs:
    x, dtype = operand(node), op.dtype(node.outputs[0])
    if dtype.bitwidth <= 8:
        return _as_standard(node, op)
    scale, zero_point = _along_axis(node, op)
    is_single = op.dtype(x) == op.dtype(scale) == DataType.FLOAT and not op.attr(node, "precision", 0)
    require(is_single and dtype.bitwidth == 16, "it does not take float32 to 16 bits")
    levels = op.Round(op.Div(x, scale))
    levels = op.Add(levels, op.cast(zero_point, DataType.FLOAT)) if zero_point else levels
    return op.cast(op.Clip(levels, min=float(dtype.min), max=float(dtype.max)), dtype)


def _as_standard(node: ir.Node, op: Builder) -> Outputs:
    require(node.domain, "it is not wider than 8 bits")
    axis = {} if product(op.shape(operand(node, 1))) == 1 else {"axis": op.attr(node, "axis", 1)}
    require(op.opset >= (13 if axis else 10), "the standard operator needs a later opset")
    return op.node(node.op_type, *filter(None, node.inputs), **axis).outputs


def _along_axis(node: ir.Node, op: Builder) -> tuple[ir.Value, ir.Value | None]:
    """The scale and any zero point, shaped to broadcast against the input."""
    require(not op.attr(node, "block_size", 0), "it has a scale for each block")
    zero_point = optional(node, 2)
    return _broadcastable(node, op, operand(node, 1)), zero_point and _broadcastable(node, op, zero_point)


def _broadcastable(node: ir.Node, op: Builder, value: ir.Value) -> ir.Value:
    if product(op.shape(value)) == 1:
        return op.Reshape(value, shape=[]) if op.rank(value) else value
    rank = op.rank(operand(node))
    return unsqueezed(op, value, range(1, rank - op.attr(node, "axis", 1) % rank))


@decomposition("DynamicQuantizeLinear", effect=EXACT, serves=(GENERAL, CUDA))
def _dynamic_quantize(node: ir.Node, op: Builder) -> Outputs:
    """As onnxruntime computes it. Unlike ONNX's function body, it has a scale of 1 where all is zero or empty."""
    x = operand(node)
    with_zero = op.Concat(op.constant([0.0]), op.Reshape(x, shape=[-1]), axis=0)
    low, high = op.ReduceMin(with_zero, keepdims=0), op.ReduceMax(with_zero, keepdims=0)
    scale = op.Where(op.Greater(high, low), op.Div(op.Sub(high, low), _LEVELS), 1)
    zero_point = op.cast(op.Round(op.Clip(op.Div(op.Neg(low), scale), min=0.0, max=_LEVELS)), DataType.UINT8)
    return op.QuantizeLinear(x, scale, zero_point), scale, zero_point


@decomposition("MatMulInteger", effect=EXACT, serves=CUDA)
def _signed_matmul(node: ir.Node, op: Builder) -> Outputs:
    """With a and b in int8, (a + p) @ (b + q) is a @ b + p * (1 @ b) + q * ((a + p) @ 1), exactly so in int32."""
    require(min(op.rank(operand(node)), op.rank(operand(node, 1))) >= 2, "an operand is a vector")
    a_zero = optional(node, 2)
    require(not a_zero or product(op.shape(a_zero)) == 1, "its first operand has a zero point for each row")
    (a, p), (b, q) = _signed(operand(node), a_zero, op), _signed(operand(node, 1), optional(node, 3), op)
    depth = op.dim(b, -2)
    total = op.MatMulInteger(a, b)
    if p:
        column_sums = op.MatMulInteger(filled(op, op.dims(1, depth), 1, a), b)
        total = op.Add(total, op.Mul(column_sums, p))
    if q:
        row_sums = op.MatMulInteger(a, filled(op, op.dims(depth, 1), 1, a))
        if p:
            row_sums = op.Add(row_sums, op.Mul(p, op.cast(op.dims(depth), DataType.INT32)))
        total = op.Add(total, op.Mul(row_sums, q))
    return total


def _signed(x: ir.Value, zero_point: ir.Value | None, op: Builder) -> tuple[ir.Value, ir.Value | None]:
    """The tensor in int8, and what must be added to that to give `x - zero_point`, unless it is zero."""
    shift = _SIGNED_SHIFT if op.dtype(x) == DataType.UINT8 else 0
    if shift and op.fact(x).constant is not None:
        require(all(each.op_type == "MatMulInteger" for each in x.consumers()), f"{x.name} would be stored twice")
        x = op.constant((op.array(x) ^ np.uint8(shift)).view(np.int8), named_after=x)
    elif shift:
        x = op.cast(op.Sub(op.cast(x, DataType.INT32), shift), DataType.INT8)
    if zero_point and op.fact(zero_point).constant is None:
        return x, op.Sub(shift, op.cast(zero_point, DataType.INT32))
    offset = shift - (op.array(zero_point).astype(np.int32) if zero_point else 0)
    return x, op.constant(offset, dtype=DataType.INT32) if np.any(offset) else None


def zero_points_apart(node: ir.Node, op: Builder) -> Outputs:
    """x * (w - z) is x * w - z * (x * 1), exactly so in integers."""
    x, w, x_zero, w_zero = operand(node), operand(node, 1), optional(node, 2), operand(node, 3)
    products, sums = (op.copy(node, x, each, x_zero).outputs[0] for each in (w, filled_like(op, w, 1)))
    by_channel = unsqueezed(op, op.cast(w_zero, DataType.INT32), range(1, op.rank(w) - 1))
    return op.Sub(products, op.Mul(sums, by_channel))


# For any target. These come last, so that CUDA keeps its integer kernels where it can.


def _by_element(node: ir.Node, op: Builder, value: ir.Value, dtype: DataType) -> ir.Value:
    """A scale or a zero point in this type, shaped to broadcast against the input."""
    x, value, block = operand(node), op.cast(value, dtype), op.attr(node, "block_size", 0)
    if not block:
        return _broadcastable(node, op, value)
    axis = op.attr(node, "axis") % op.rank(x)
    return op.Gather(value, op.Div(axis_positions(op, x, axis), block), axis=axis)


@decomposition("DequantizeLinear", "com.microsoft::DequantizeLinear", effect=EXACT)
def _dequantize_in_floats(node: ir.Node, op: Builder) -> Outputs:
    x, zero_point = operand(node), optional(node, 2)
    require(op.dtype(x).bitwidth >= 8 or op.opset >= 21, "Cast takes 4-bit types only from opset 21")
    exact = DataType.INT32 if op.dtype(x) == DataType.INT32 else DataType.FLOAT
    levels = op.Sub(op.cast(x, exact), _by_element(node, op, zero_point, exact)) if zero_point else x
    y = op.Mul(op.cast(levels, DataType.FLOAT), _by_element(node, op, operand(node, 1), DataType.FLOAT))
    return op.cast(y, op.dtype(node.outputs[0]))


@decomposition("QuantizeLinear", "com.microsoft::QuantizeLinear", effect=EXACT)
def _quantize_in_floats(node: ir.Node, op: Builder) -> Outputs:
    """Like onnxruntime, it divides 16-bit floats in float32."""
    x, zero_point, dtype = operand(node), optional(node, 2), op.dtype(node.outputs[0])
    require(dtype.is_integer() and dtype.bitwidth <= 16, "it does not give integers of at most 16 bits")
    require(dtype.bitwidth >= 8 or op.opset >= 21, "Cast gives 4-bit types only from opset 21")
    require(op.attr(node, "precision", 0) in (0, DataType.FLOAT), "it divides in another precision than float32")
    levels = op.Round(op.Div(op.cast(x, DataType.FLOAT), _by_element(node, op, operand(node, 1), DataType.FLOAT)))
    levels = op.Add(levels, _by_element(node, op, zero_point, DataType.FLOAT)) if zero_point else levels
    return op.cast(clamped(op, levels, float(dtype.min), float(dtype.max)), dtype)


@decomposition("MatMulInteger", effect=EXACT)
def _matmul_in_int32(node: ir.Node, op: Builder) -> Outputs:
    def centred(index: int) -> ir.Value:
        x, zero_point = op.cast(operand(node, index), DataType.INT32), optional(node, 2 + index)
        if not zero_point:
            return x
        is_by_row = index == 0 and op.rank(zero_point) == 1 and op.rank(x) > 1
        return op.Sub(x, unsqueezed(op, op.cast(zero_point, DataType.INT32), [1] if is_by_row else []))

    return op.MatMul(centred(0), centred(1))


def may_saturate(node: ir.Node, op: Builder) -> bool:
    """Whether it is a MatMulInteger of uint8 and int8 in which two neighbouring products may overflow 16 bits."""
    if node.op_type != "MatMulInteger" or [op.dtype(x) for x in node.inputs[:2]] != [DataType.UINT8, DataType.INT8]:
        return False
    weights = operand(node, 1)
    if op.fact(weights).constant is None or op.rank(weights) < 2:
        return True
    rows = np.moveaxis(op.array(weights), -2, 0)
    sums = rows[:-1:2].astype(np.int16) + rows[1::2]
    return bool(np.abs(sums).max(initial=0) * _LEVELS >= 2**15)


@decomposition("ConvInteger", effect=EXACT)
def _conv_in_floats(node: ir.Node, op: Builder) -> Outputs:
    """Conv takes only floats. Where float32 would not hold a sum, the operands are convolved digit by digit."""
    rank = op.rank(operand(node, 1))
    terms = math.prod(fixed_size(op, operand(node, 1), axis) for axis in range(1, rank))
    require(terms * 16 * 16 <= _WHOLE_FLOATS, "its sums are too long to be exact in float32")

    def digits(index: int, splits: bool) -> list[tuple[ir.Value, int]]:
        x = op.cast(operand(node, index), DataType.FLOAT)
        if zero_point := optional(node, 2 + index):
            x = op.Sub(x, op.Reshape(op.cast(zero_point, DataType.FLOAT), [-1, *[1] * (rank - 1)]))
        if not splits:
            return [(x, 1)]
        high = op.Floor(op.Div(x, 16))
        return [(high, 16), (op.Sub(x, op.Mul(high, 16)), 1)]

    settings = {name: op.attr(node, name) for name in node.attributes}
    pairs = itertools.product(digits(0, terms * 255 * 255 > _WHOLE_FLOATS), digits(1, terms * 16 * 255 > _WHOLE_FLOATS))
    sums = ((op.cast(op.Round(op.Conv(x, w, **settings)), DataType.INT32), a * b) for (x, a), (w, b) in pairs)
    return functools.reduce(op.Add, (total if unit == 1 else op.Mul(total, unit) for total, unit in sums))
