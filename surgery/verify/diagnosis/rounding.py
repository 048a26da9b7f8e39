"""A model that rounds on the CPU as it would on a GPU."""

from __future__ import annotations

import numpy as np
import onnx
import onnx_ir as ir

from ...graph import traits
from ..snapshot import Snapshot
from ..splice import Splice, spliced

FIRST_OPSET = 11
"""Older opsets lack the operators that the emulation is made of."""
_PRODUCTS = dict.fromkeys(traits.PRODUCTS, 2) | {"Attention": 3}
_SPLITTER = np.float32(2**13 + 1)  # float32 has 13 more bits than TF32 and float16


def has_float16(snapshot: Snapshot) -> bool:
    return ir.DataType.FLOAT16 in snapshot.all_types.values()


def in_true_float16(snapshot: Snapshot, sums_too: bool = False) -> Snapshot | None:
    """With each float16 value really stored as one; `None` if there is none, or the opset is too old.

    The CPU provider computes float16 nodes in float32, and drops the casts between them, the model's own too. It cannot
    drop the one before a sequence, whose type is fixed. With `sums_too`, a product is as far off as if each partial
    sum were rounded, which WebGPU does and CUDA does not.
    """
    if snapshot.opset < FIRST_OPSET or not has_float16(snapshot):
        return None

    def visit(splice: Splice, node: onnx.NodeProto) -> None:
        def stored(name: str, raw: str) -> str:
            if snapshot.all_types.get(name) != ir.DataType.FLOAT16 or node.op_type == "Constant":
                return raw
            if sums_too and node.op_type in ("Conv", "Gemm", "MatMul") and not node.domain:
                raw = _summed_in_float16(splice, node, raw)
            return splice.SequenceAt(splice.SequenceConstruct(raw), splice.constant(np.int64(0)))

        splice.keep(node, stored)

    return snapshot.variant(spliced(snapshot.proto, visit, in_bodies=True))


def _summed_in_float16(splice: Splice, node: onnx.NodeProto, result: str) -> str:
    """The roundings of a sum of K terms come to one that is sqrt(K / 2) times as coarse."""
    if node.op_type == "Conv":
        terms = splice.Div(
            splice.Size(node.input[1]), splice.Gather(splice.Shape(node.input[1]), splice.constant(np.int64(0)))
        )
    else:
        terms = splice.Gather(splice.Shape(node.input[0]), splice.constant(np.int64(-1)))
    root = splice.Sqrt(splice.Cast(terms, to=int(ir.DataType.FLOAT)))
    splitter = splice.Mul(root, splice.constant(np.float32(_SPLITTER / 2**0.5)))
    coarse = _shortened(splice, splice.Cast(result, to=int(ir.DataType.FLOAT)), splitter)
    return splice.Cast(coarse, to=int(ir.DataType.FLOAT16))


def _shortened(splice: Splice, value: str, splitter: str) -> str:
    """Veltkamp's split. It gives NaN for infinities and mask constants, which then stay as they are."""
    scaled = splice.Mul(value, splitter)
    high = splice.Sub(scaled, splice.Sub(scaled, value))
    return splice.Where(splice.IsNaN(high), value, high)


def with_short_products(snapshot: Snapshot, results_too: bool = False) -> Snapshot | None:
    """With the float32 operands of matrix products rounded to 10 bits of mantissa, as TF32 has them.

    With `results_too`, every float32 result is rounded so as well: float16's precision, without its range.
    """
    rounded = 0

    def shortened(splice: Splice, name: str, raw: str) -> str:
        nonlocal rounded
        if snapshot.all_types.get(name) != ir.DataType.FLOAT:
            return raw
        rounded += 1
        return _shortened(splice, raw, splice.constant(_SPLITTER))

    def visit(splice: Splice, node: onnx.NodeProto) -> None:
        for index, name in enumerate(node.input[: _PRODUCTS.get(node.op_type, 0)]):
            node.input[index] = shortened(splice, name, name)
        splice.keep(node, (lambda name, raw: shortened(splice, name, raw)) if results_too else None)

    if snapshot.opset < FIRST_OPSET:
        return None
    proto = spliced(snapshot.proto, visit, in_bodies=True)
    return snapshot.variant(proto) if rounded else None
