"""Write an operator in others, where onnxruntime-training has no gradient for it or for this use of it."""

import onnx_ir as ir

from surgery.rulekit import ANY, ERROR, ROUNDING, Builder, ancestors, bodies_of, operator_of, require, rule, sources_of

from ..legalize.attributes import explicit_pads
from ..legalize.decompose_parts import Outputs, Way
from . import ways_elementwise as elementwise
from . import ways_images as images
from . import ways_indexing as indexing
from . import ways_reductions as reductions
from .faults import claim
from .ways_recurrent import plain_cells


def _lowered(node: ir.Node, op: Builder) -> Outputs:
    outputs = op.lower(node)
    drafts = ancestors(filter(None, outputs), set(sources_of(node)))
    require(not any(map(bodies_of, drafts)), "it is written with a loop or a branch")
    return outputs


def _average_pool(node: ir.Node, op: Builder) -> Outputs:
    """Unlike the pool, a Conv refuses an image that is smaller than its kernel."""
    is_fixed = all(isinstance(size, int) for size in op.shape(node.inputs[0])[2:])
    return _lowered(node, op) if is_fixed else images.average_by_axis(node, op)


# Any other operator is lowered. These have no lowering, or one whose gradient is NaN or wrong at some point.
WAYS: dict[str, Way] = {
    **elementwise.ELEMENTWISE,
    **images.IMAGES,
    **indexing.INDEXING,
    **reductions.REDUCTIONS,
    "RNN": plain_cells,
}
_WITHOUT_KERNEL: dict[str, Way] = {"ConvTranspose": images.transposed_as_convolution, "Resize": images.resize_by_axis}

# By the target's name for the fault.
ROUTES: dict[str, Way] = {
    "no-kernel": lambda node, op: _WITHOUT_KERNEL[node.op_type](node, op),
    "automatic-padding": explicit_pads,
    "grouped-convolution": images.groups_safely,
    "average-pool-sizes": _average_pool,
    "average-pool-windows": _average_pool,
    "max-pool-sizes": indexing.max_pool_by_gather,
    "max-pool-order": indexing.max_pool_by_gather,
    "scatter-reduction": indexing.scatter_into_zeros,
    "vector-product": reductions.product_of_matrices,
    "zero-factor": reductions.factors_apart,
    "backward-slice": indexing.slice_by_gather,
    "half-slice": indexing.slice_by_gather,
    "pad-mode": indexing.pad_by_gather,
    "pad-axes": indexing.pad_every_axis,
    "pad-value": indexing.pad_by_selection,
    "clip-bounds": elementwise.clip_by_selection,
    "exponent-type": elementwise.exponent_in_base_type,
    "trained-exponent": elementwise.power_by_logarithm,
    "zero-exponent": elementwise.power_of_guarded_base,
    "idle-reduction": reductions.over_no_axes,
    "dropped-axes": reductions.keeping_axes,
    "negative-leak": elementwise.leaking,
    "approximate-gelu": _lowered,
    "sequence": indexing.around_sequence,
    "cell-settings": plain_cells,
    "cell-inputs": plain_cells,
    "peepholes": plain_cells,
}


@rule("missing-gradient", root=ANY, effect=ROUNDING, severity=ERROR)
def missing_gradient(node: ir.Node, op: Builder) -> Outputs:
    """onnxruntime-training has no gradient for this operator.

    It is written in operators that have one, with the same outputs and the same gradient. Dynamic axes stay dynamic.
    CumSum becomes a product with a square matrix, and a rounding passes through integers, so that its gradient is zero.
    """
    require(not bodies_of(node) and node.op_identifier() not in op.model.functions, "it has a body")
    if way := WAYS.get(operator_of(node)):
        claim(node, op, "no-builder")
        return way(node, op)
    require(op.gradient_path().fault(node, op.opset_of(node), "no-builder"), "its gradient has no such fault")
    outputs = _lowered(node, op)
    claim(node, op, "no-builder")  # only now, as `untrainable` reports what has no other form
    return outputs


@rule("partial-gradient", root=ANY, effect=ROUNDING, severity=ERROR)
def partial_gradient(node: ir.Node, op: Builder) -> Outputs:
    """onnxruntime-training's gradient for this operator fails or is wrong with these attributes or inputs.

    The node takes a form whose gradient is right. Automatic padding becomes explicit, ConvTranspose a Conv, a
    reflecting Pad or a backward Slice a Gather, and a bidirectional LSTM two forward ones. An interpolating Resize, and
    an AveragePool over dynamic axes, become a product with a matrix for each axis, which needs finite inputs.
    """
    return ROUTES[claim(node, op, *ROUTES).name](node, op)
