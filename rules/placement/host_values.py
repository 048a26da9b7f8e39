"""Forms of a value that the CUDA provider treats as shape arithmetic.

It leaves a node on the host if some input descends from Shape or Size, and each of the others does too, is a small
constant, or is an input of the graph.
"""

import math

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from surgery.rulekit import Builder, bounds

from ..lowering.opsets.form import trimmed

LARGEST_HOST_CONSTANT = 100


def pinned(value: ir.Value, flag: ir.Value, op: Builder) -> ir.Value:
    """An input of the graph or a small constant. `flag` is any boolean that descends from Shape."""
    return op.Where(flag, value, value)


def in_pieces(table: ir.Value, flag: ir.Value, op: Builder) -> ir.Value:
    """A constant that is too long to be read on the host in one piece."""
    array = op.array(table)
    cuts = range(LARGEST_HOST_CONSTANT, array.size, LARGEST_HOST_CONSTANT)
    first, *others = map(op.constant, np.split(array.ravel(), cuts))
    return op.Reshape(op.Concat(pinned(first, flag, op), *others, axis=0), shape=list(array.shape))


def downloaded(value: ir.Value, op: Builder) -> ir.Value:
    """A few integers from the device, in one copy: they become the sizes of an empty tensor, which Shape reads.

    No size is negative, so a negative number travels as two halves, of which even -2**63 has positive ones.
    """
    shape, items = [size for size in op.shape(value) if isinstance(size, int)], op.fact(value).items
    count, flat = math.prod(shape), op.Reshape(op.cast(value, DataType.INT64), shape=[-1])
    parts = [flat]
    if items is None or any(bounds(item)[0] < 0 for item in items):
        negative = op.Min(flat, 0)
        half = op.Div(negative, 2)
        parts = [op.Max(flat, 0), op.Neg(half), op.Sub(half, negative)]
    sizes = op.Shape(op.ConstantOfShape(op.Concat(op.constant([0]), *parts, axis=0)))
    total, *halves = (op.Gather(sizes, np.arange(count) + 1 + count * index) for index in range(len(parts)))
    for each in halves:
        total = op.Sub(total, each)
    return op.cast(op.Reshape(total, shape=shape), op.dtype(value))


def without_gaps(node: ir.Node, inputs: list[ir.Value | None], op: Builder) -> ir.Node:
    """A copy of a node on other inputs. An omitted input of Clip or Slice, which would send it away, is spelt out."""
    inputs = trimmed(inputs)
    if None not in inputs:
        return op.copy(node, *inputs)
    if node.op_type == "Clip":
        dtype = op.dtype(inputs[0])
        lowest = np.iinfo(dtype.numpy()).min if dtype.is_integer() else np.finfo(dtype.numpy()).min
        return op.copy(node, inputs[0], op.constant(lowest, dtype=dtype), inputs[2])
    axes = op.constant(np.arange(len(op.items(inputs[1]))), like=inputs[1])
    return op.copy(node, *inputs[:3], axes, inputs[4])
