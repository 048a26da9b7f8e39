"""Quantized weights in a backward pass. Each waits for a zero that is made of the gradient that needs it.

Else the runtime would decode them all as it loads the graph, and keep them.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

import onnx_ir as ir

from ..engine.drafting.builder import Builder
from ..graph import operator_of
from ..runtime.install import series

_FEWEST_PACKED, _MOST_AT_ONCE = 1 << 12, 1 << 20
_DECODES_RIGHTLY = (1, 32)  # 1.23 does not


def lowered_late(
    op: Builder, node: ir.Node, gradient: ir.Value | None, wanted: Collection[ir.Value]
) -> tuple[ir.Node, Sequence[ir.Value | None]]:
    """The node, or a twin that waits, and what stands for its outputs in other operators."""
    tensors = [op.fact(value).constant if value else None for value in node.inputs]
    are_packed = [each is not None and each.dtype.bitwidth == 8 and each.size >= _FEWEST_PACKED for each in tensors]
    if not any(are_packed) or not node.domain or gradient is None:
        return node, op.lower(node)
    largest = op.ReduceMax(gradient, keepdims=0)
    zero = op.Less(largest, largest)
    pairs = zip(node.inputs, are_packed, strict=True)
    twin = op.copy(node, *(op.Add(x, op.cast(zero, op.dtype(x))) if is_packed else x for x, is_packed in pairs))
    is_plain = operator_of(node) == "com.microsoft::MatMulNBits" and list(wanted) == [node.inputs[0]]
    return twin, [y] if is_plain and (y := _by_one_kernel(op, twin)) else op.lower(twin)


def _by_one_kernel(op: Builder, node: ir.Node) -> ir.Value | None:
    """Looking up all rows of a quantized table decodes them in a quarter of the time that standard operators take."""
    x, weights, scales, zeros, order = [*node.inputs, None, None][:5]
    count, depth, block, bits = (op.attr(node, name, 4) for name in ("N", "K", "block_size", "bits"))
    is_usual = bits in (4, 8) and not order and not op.attr(node, "weight_prepacked", 0) and not depth % block
    is_float = op.dtype(x) == ir.DataType.FLOAT and (not zeros or op.dtype(zeros) == ir.DataType.UINT8)
    if not (is_usual and is_float and series(op.target.kernels.release) >= _DECODES_RIGHTLY):
        return None
    data, *others = (op.Reshape(each, [count, -1]) for each in (weights, scales, zeros) if each)
    step, products = max(_MOST_AT_ONCE // depth, 1), []
    for first in range(0, count, step):
        rows = op.Range(op.constant(first), min(first + step, count), 1)
        lookup = op.node("com.microsoft::GatherBlockQuantized", data, rows, *others, bits=bits, block_size=block)
        decoded = op.Reshape(lookup.outputs[0], [min(step, count - first), depth])
        products.append(op.MatMul(x, op.Transpose(decoded, perm=[1, 0])))
    return op.Concat(*products, axis=-1) if products[1:] else products[0]
