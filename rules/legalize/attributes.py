"""Routes around the quirks of onnxruntime's kernels, by the names that the target gives them."""

import math

import numpy as np
import onnx_ir as ir

from surgery.rulekit import CORRECTIVE, ERROR, ROUNDING, WARNING, Builder, Cause, Keeps, is_used, require, rule

from ..common.nodes import operand, optional
from .decompose_attention import attention, lengthened
from .decompose_parts import Length, Outputs, Way, cast, filled, length, unsqueezed, vector
from .decompose_pools import max_unpool, ones_for_one_channel, pads_of, spatially_padded, windows_of
from .faults import illegal

_CONVOLUTIONS = ("Conv", "ConvInteger", "QLinearConv")
_POOLS = ("AveragePool", "LpPool", "MaxPool")


def explicit_pads(node: ir.Node, op: Builder) -> Outputs:
    pads = pads_of(node, op)
    if not all(isinstance(pad, int) for pad in pads):
        return _padded_in_front(node, op, pads)
    return op.copy(node, *node.inputs, auto_pad=None, ceil_mode=None, pads=pads).outputs


def _pads_beyond_kernel(node: ir.Node, op: Builder) -> Outputs:
    rounds_up = op.attr(node, "ceil_mode") and any(window.stride > 1 for window in windows_of(node, op))
    require(not rounds_up, "with ceil_mode, a Pad in front would add windows")
    return _padded_in_front(node, op, pads_of(node, op))


def _padded_in_front(node: ir.Node, op: Builder, pads: list[Length]) -> Outputs:
    require(not any(map(is_used, node.outputs[1:])), "a Pad in front would shift its indices")

    def slid(x: ir.Value) -> ir.Value:
        # VALID also stops onnxruntime's optimizer from folding the Pad back in.
        inputs = spatially_padded(op, x, pads, _neutral(node, op)), *node.inputs[1:]
        return op.copy(node, *inputs, auto_pad="VALID", ceil_mode=None, pads=None).outputs[0]

    y = slid(operand(node))
    if node.op_type == "AveragePool" and not op.attr(node, "count_include_pad"):
        return op.Div(y, slid(ones_for_one_channel(op, operand(node), len(pads) // 2)))
    return y


def _neutral(node: ir.Node, op: Builder) -> float | ir.Value:
    """What the operator pads with."""
    if zero_point := op.input(node, "x_zero_point"):
        return zero_point
    if node.op_type != "MaxPool":
        return 0.0
    dtype = op.dtype(operand(node))
    return -math.inf if dtype.is_floating_point() else np.iinfo(dtype.numpy()).min


def _time_first(node: ir.Node, op: Builder) -> Outputs:
    batch_first = [index for index in (0, 5, 6) if optional(node, index)]  # X, initial_h and initial_c
    inputs = [op.Transpose(x, perm=[1, 0, 2]) if index in batch_first else x for index, x in enumerate(node.inputs)]
    results = op.copy(node, *inputs, layout=None).outputs
    orders = [2, 0, 1, 3], [1, 0, 2], [1, 0, 2]
    return [
        op.Transpose(new, perm=order) if is_used(old) else None
        for old, new, order in zip(node.outputs, results, orders, strict=False)
    ]


def _zero_points_apart(node: ir.Node, op: Builder) -> Outputs:
    """x * (w - z) is x * w - z * (x * 1), exactly so in integers."""
    x, w, x_zero, w_zero = operand(node), operand(node, 1), optional(node, 2), operand(node, 3)
    products, sums = (op.copy(node, x, each, x_zero).outputs[0] for each in (w, filled(op, op.Shape(w), 1, w)))
    by_channel = unsqueezed(op, cast(op, w_zero, ir.DataType.INT32), range(1, op.rank(w) - 1))
    return op.Sub(products, op.Mul(sums, by_channel))


def _reduce_as_integers(node: ir.Node, op: Builder) -> Outputs:
    """Of no integers, the maximum is negative and the minimum positive."""
    return op.Greater(op.copy(node, cast(op, operand(node), ir.DataType.INT32), *node.inputs[1:]).outputs[0], 0)


def _whole_mask(node: ir.Node, op: Builder) -> Outputs:
    q, k, mask, past = operand(node), operand(node, 1), operand(node, 3), optional(node, 4)
    total = length(op, k, -2)
    if past:
        total = op.Add(vector(op, total), length(op, past, 2))
    mask = lengthened(op, mask, total, False if op.dtype(mask) == ir.DataType.BOOL else -math.inf)
    mask = op.Expand(mask, vector(op, length(op, q, -2), total))
    return op.copy(node, *node.inputs[:3], mask, *node.inputs[4:]).outputs


ROUTES: dict[str, Way] = {
    "attention-mask-shape": _whole_mask,
    "attention-masked-scores": attention,
    "attention-single-query": attention,
    "batch-first": _time_first,
    "conv-dilated-same": explicit_pads,
    "conv-sparse-same": explicit_pads,
    "empty-boolean-reduction": _reduce_as_integers,
    "per-channel-zero-points": _zero_points_apart,
    "pool-dilated-same": explicit_pads,
    "pool-wide-pads": _pads_beyond_kernel,
    "unpool-rank": max_unpool,
}


@rule(
    "rejected-attributes",
    root=(*_CONVOLUTIONS, *_POOLS, "Attention", "GRU", "LSTM", "MaxUnpool", "ReduceMax", "ReduceMin", "RNN"),
    effect=ROUNDING,
    severity=ERROR,
)
def rejected_attributes(node: ir.Node, op: Builder) -> Outputs:
    """ONNX allows this node, but onnxruntime's kernel rejects its attributes or the shapes of its inputs.

    The node is put in a form that the kernel takes: automatic padding becomes explicit, a batch-first recurrent layer
    goes between transposes, and an attention mask gets its whole shape.
    """
    return _routed(node, op, Cause.REJECTED)


@rule(
    "miscomputed-attributes",
    root=("Attention", "Conv", *_POOLS),
    effect=CORRECTIVE,
    keeps=Keeps.MEANING,
    severity=WARNING,
)
def miscomputed_attributes(node: ir.Node, op: Builder) -> Outputs:
    """onnxruntime runs this node, but its result is not the one that ONNX defines.

    The node is put in a form that onnxruntime computes rightly, so the outputs change. Automatic padding becomes
    explicit, and Attention is written in simpler operators.
    """
    return _routed(node, op, Cause.MISCOMPUTED)


def _routed(node: ir.Node, op: Builder, cause: Cause) -> Outputs:
    found = illegal(node, op, cause)
    route = require(ROUTES.get(found.quirk), "no route avoids its fault")
    outputs = route(node, op)
    op.found(found.message)  # only now, as `unsupported` reports what has no route
    return outputs
