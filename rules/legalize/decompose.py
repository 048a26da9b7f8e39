"""Write one standard operator in others. No entry leads back to itself, however many hops follow."""

import onnx_ir as ir

from surgery.rulekit import ERROR, EXACT, ROUNDING, Builder, operator_of, rule

from .decompose_attention import attention, rotary_embedding
from .decompose_bits import BITS
from .decompose_einsum import einsum
from .decompose_elementwise import ARITHMETIC, COMPARISONS
from .decompose_indexing import scatter_mean, tensor_scatter, trilu
from .decompose_norms import NORMS
from .decompose_optimizers import OPTIMIZERS
from .decompose_packed import dequantize_packed
from .decompose_parts import Outputs, Way
from .decompose_pools import average_pool, global_lp_pool, max_unpool
from .decompose_products import cumulative_product, gemm
from .faults import NEEDS_OTHER_OPERATORS, illegal

EXACT_WAYS: dict[str, Way] = {
    **BITS,
    **COMPARISONS,
    "DequantizePacked": dequantize_packed,
    "MaxUnpool": max_unpool,
    "TensorScatter": tensor_scatter,
    "Trilu": trilu,
}
ROUNDING_WAYS: dict[str, Way] = {
    **ARITHMETIC,
    **NORMS,
    **OPTIMIZERS,
    "Attention": attention,
    "AveragePool": average_pool,
    "CumProd": cumulative_product,
    "Einsum": einsum,
    "Gemm": gemm,
    "GlobalLpPool": global_lp_pool,
    "RotaryEmbedding": rotary_embedding,
    "ScatterElements": scatter_mean,
    "ScatterND": scatter_mean,
}


@rule("decompose", root=EXACT_WAYS, effect=EXACT, severity=ERROR)
def decompose(node: ir.Node, op: Builder) -> Outputs:
    """This operator is forbidden, is missing from the opset, or has no kernel.

    It is written in simpler operators that give the same results. Dynamic axes stay dynamic.
    """
    return _decomposed(node, op, EXACT_WAYS)


@rule("decompose-arithmetic", root=ROUNDING_WAYS, effect=ROUNDING, severity=ERROR)
def decompose_arithmetic(node: ir.Node, op: Builder) -> Outputs:
    """This arithmetic operator is forbidden, is missing from the opset, or has no kernel.

    It is written in simpler operators, which round differently. Dynamic axes stay dynamic. As in a kernel, 16-bit
    floats are computed in float32. Normalizations centre before they square, and Einsum becomes MatMul.
    """
    return _decomposed(node, op, ROUNDING_WAYS)


def _decomposed(node: ir.Node, op: Builder, ways: dict[str, Way]) -> Outputs:
    found = illegal(node, op, *NEEDS_OTHER_OPERATORS)
    outputs = ways[operator_of(node)](node, op)
    op.found(found.message)  # only now, as another rule may serve where this one refuses
    return outputs
