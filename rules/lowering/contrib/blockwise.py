"""Weights of a few bits, with a scale for each block. Nodes decode them, so they stay as small in the file."""

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from surgery.rulekit import Builder, require

from ...common.nodes import operand, optional
from ..parts import DimLike, axis_positions, merge_axes, plus, sliced, widened
from ..registry import Outputs
from .signatures import contrib, require_defaults


def _bits(node: ir.Node, op: Builder) -> int:
    bits: int = op.attr(node, "bits", 4)
    require(bits in (2, 4, 8), f"it has weights of {bits} bits")
    return bits


def _unpacked(op: Builder, packed: ir.Value, bits: int) -> ir.Value:
    """The numbers in the bytes of the last axis, as float32. The low bits come first."""
    if bits == 8:
        return op.cast(packed, DataType.FLOAT)
    table = (np.arange(256)[:, None] >> np.arange(0, 8, bits)) % 2**bits
    return merge_axes(op, op.Gather(table.astype(np.float32), op.cast(packed, DataType.INT32)), op.rank(packed) - 1)


def _first(op: Builder, x: ir.Value, axis: int, count: DimLike) -> ir.Value:
    return x if isinstance(count, int) and op.shape(x)[axis] == count else sliced(op, x, axis, 0, count)


@contrib("MatMulNBits", 6, "K N accuracy_level bits block_size weight_prepacked")
def _matmul_n_bits(node: ir.Node, op: Builder) -> Outputs:
    """The activations stay floats. `accuracy_level` allows a kernel to round them, and does not oblige it to."""
    require_defaults(node, op, weight_prepacked=0)
    require(not optional(node, 4), "its blocks are reordered by g_idx")
    depth, width, block = (require(op.attr(node, name), f"it lacks {name}") for name in ("K", "N", "block_size"))
    bits, blocks, zeros = _bits(node, op), -(-depth // block), optional(node, 3)
    levels = _unpacked(op, op.Reshape(operand(node, 1), [width, blocks, block * bits // 8]), bits)
    if zeros and op.dtype(zeros) == DataType.UINT8:
        zeros = _first(op, _unpacked(op, op.Reshape(zeros, [width, -1]), bits), 1, blocks)

    def by_block(values: ir.Value) -> ir.Value:
        return op.cast(op.Reshape(values, [width, blocks, 1]), DataType.FLOAT)

    weights = op.Mul(op.Sub(levels, by_block(zeros) if zeros else 2 ** (bits - 1)), by_block(operand(node, 2)))
    weights = op.Transpose(_first(op, op.Reshape(weights, [width, blocks * block]), 1, depth), perm=[1, 0])
    y = plus(op, op.MatMul(widened(op, operand(node)), weights), optional(node, 5))
    return op.cast(y, op.dtype(operand(node)))


@contrib("GatherBlockQuantized", 4, "bits block_size gather_axis quantize_axis")
def _gather_block_quantized(node: ir.Node, op: Builder) -> Outputs:
    """Only the rows that are asked for are decoded, unless the type is one that Gather does not take."""
    data, indices, scales, zeros = operand(node), operand(node, 1), operand(node, 2), optional(node, 3)
    rank, block, is_packed = op.rank(data), op.attr(node, "block_size", 128), op.dtype(data) == DataType.UINT8
    axis, along = op.attr(node, "gather_axis", 0) % rank, op.attr(node, "quantize_axis", 1) % rank
    require(op.dtype(data).is_integer() and block > 0, "its weights are not integers in blocks")
    require(is_packed or op.opset >= 21, "Cast takes 4-bit types only from opset 21")
    bits = _bits(node, op) if is_packed else 8
    require(bits == 8 or axis != along == rank - 1, "its bytes are not packed along the axis of its blocks")

    def decoded(x: ir.Value, rows: ir.Value) -> ir.Value:
        return _unpacked(op, op.Gather(x if is_packed else op.cast(x, DataType.INT8), rows, axis=axis), bits)

    levels, rows = decoded(data, indices), indices
    if axis == along:
        rows = op.Gather(op.Div(axis_positions(op, data, axis), block), indices)

    def spread(x: ir.Value) -> ir.Value:
        if axis == along:
            return x
        place = along if along < axis else along + op.rank(indices) - 1
        return op.Gather(x, op.Div(axis_positions(op, levels, place), block), axis=place)

    zero = spread(decoded(zeros, rows)) if zeros else 2 ** (bits - 1) * is_packed
    y = op.Mul(op.Sub(levels, zero), spread(widened(op, op.Gather(scales, rows, axis=axis))))
    return op.cast(y, op.dtype(scales))
