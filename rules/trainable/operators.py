"""Write an operator in others, where onnxruntime-training has no gradient for it or for this use of it."""

from functools import partial

import onnx_ir as ir

from surgery.rulekit import ANY, ERROR, ROUNDING, Builder, bodies_of, operator_of, require, rule

from ..lowering.gradient_parts import lowered
from ..lowering.operators import (
    activations,
    arithmetic,
    convolutions,
    indexing,
    layout,
    pools,
    products,
    recurrent,
    reductions,
)
from ..lowering.registry import GRADIENT, Decomposition, Outputs, candidates, decompose
from .faults import claim

# By the target's name for the fault. Of several faults in one node, the first here is mended first.
WORKAROUNDS: dict[str, Decomposition] = {
    "no-kernel": partial(decompose, serves=GRADIENT),
    "automatic-padding": pools.explicit_pads,
    "grouped-convolution": convolutions.groups_safely,
    "average-pool-sizes": pools.differentiable_average,
    "average-pool-windows": pools.differentiable_average,
    "max-pool-sizes": pools.max_pool_by_gather,
    "max-pool-order": pools.max_pool_by_gather,
    "scatter-reduction": indexing.scatter_into_zeros,
    "vector-product": products.product_of_matrices,
    "zero-factor": products.factors_apart,
    "backward-slice": layout.slice_by_gather,
    "half-slice": layout.slice_by_gather,
    "pad-mode": layout.pad_by_gather,
    "pad-axes": layout.pad_every_axis,
    "pad-value": layout.pad_by_selection,
    "clip-bounds": activations.clip_by_selection,
    "exponent-type": arithmetic.exponent_in_base_type,
    "trained-exponent": arithmetic.power_by_logarithm,
    "zero-exponent": arithmetic.power_of_guarded_base,
    "idle-reduction": reductions.over_no_axes,
    "dropped-axes": reductions.keeping_axes,
    "negative-leak": activations.leaking,
    "approximate-gelu": lowered,
    "sequence": indexing.around_sequence,
    "cell-settings": recurrent.plain_cells,
    "cell-inputs": recurrent.plain_cells,
    "peepholes": recurrent.plain_cells,
}


@rule("missing-gradient", root=ANY, effect=ROUNDING, severity=ERROR)
def missing_gradient(node: ir.Node, op: Builder) -> Outputs:
    """onnxruntime-training has no gradient for this operator.

    It is written in operators that have one, with the same outputs and the same gradient. Dynamic axes stay dynamic.
    CumSum becomes a product with a square matrix, and a rounding passes through integers, so that its gradient is zero.
    """
    require(not bodies_of(node) and node.op_identifier() not in op.model.functions, "it has a body")
    # These have no general decomposition, or one whose gradient is NaN or wrong at some point.
    if candidates(operator_of(node), GRADIENT):
        claim(node, op, "no-builder")
        return decompose(node, op, GRADIENT)
    require(op.gradient_path().fault(node, op.opset_of(node), "no-builder"), "its gradient has no such fault")
    outputs = lowered(node, op)
    claim(node, op, "no-builder")  # only now, as `untrainable` reports what has no other form
    return outputs


@rule("partial-gradient", root=ANY, effect=ROUNDING, severity=ERROR)
def partial_gradient(node: ir.Node, op: Builder) -> Outputs:
    """onnxruntime-training's gradient for this operator fails or is wrong with these attributes or inputs.

    The node takes a form whose gradient is right. Automatic padding becomes explicit, ConvTranspose a Conv, a
    reflecting Pad or a backward Slice a Gather, and a bidirectional LSTM two forward ones. An interpolating Resize, and
    an AveragePool over dynamic axes, become a product with a matrix for each axis, which needs finite inputs.
    """
    return WORKAROUNDS[claim(node, op, *WORKAROUNDS).name](node, op)
