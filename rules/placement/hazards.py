"""Where a GPU kernel exists, but gives other results than the CPU's or fails. No rule sends a node there.

docs/reference/cuda-rules.md says what was read in the kernels' source.
"""

from collections.abc import Callable

import onnx_ir as ir
from onnx_ir import DataType

from surgery.rulekit import Builder, traits

_MOST_AXES = 8
_MOST_AXES_OF_CONVOLUTION = 5
_WITHOUT_STRIDES = traits.RESHAPES | traits.MEASURES | traits.UNARY | traits.CASTS | {"Constant", "Identity"}
_IN_TF32 = {"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"}
_MADE_OF_PRODUCTS = traits.PRODUCTS | _IN_TF32 | {"GRU", "LSTM", "RNN"}
_LAYER_WORDS = ("Attention", "Conv", "Gemm", "MatMul")  # for the operators of other domains


def _dtype(node: ir.Node, op: Builder) -> DataType | None:
    return op.fact(node.inputs[0]).dtype


def _rank(node: ir.Node, op: Builder) -> int:
    return max(len(op.fact(value).shape or ()) for value in (*node.inputs, *node.outputs) if value)


def _rounds_integers(node: ir.Node, op: Builder) -> bool:
    """A float holds the least or greatest of small integers, but not their sums."""
    if node.op_type not in traits.REDUCTIONS or ((dtype := _dtype(node, op)) and dtype.is_floating_point()):
        return False
    return not (dtype and dtype.bitwidth <= 16 and node.op_type in ("ReduceMax", "ReduceMin"))


def _interpolates_integers(node: ir.Node, op: Builder) -> bool:
    interpolates = node.op_type == "Resize" and op.attr(node, "mode") != "nearest"
    return interpolates and not ((dtype := _dtype(node, op)) and dtype.is_floating_point())


def _has_too_many_axes(node: ir.Node, op: Builder) -> bool:
    most = _MOST_AXES_OF_CONVOLUTION if node.op_type in ("Conv", "ConvTranspose") else _MOST_AXES
    return node.op_type not in _WITHOUT_STRIDES and _rank(node, op) > most


_HAZARDS: dict[str, Callable[[ir.Node, Builder], bool]] = {
    "does not take the first of tied values": lambda node, op: node.op_type == "TopK",
    "may reduce integers in float32": _rounds_integers,
    "rounds interpolated integers in its own way": _interpolates_integers,
    "does not take so many axes": _has_too_many_axes,
}


def hazard_of(node: ir.Node, op: Builder) -> str | None:
    """What the node's GPU kernel would get wrong."""
    return next((what for what, applies in _HAZARDS.items() if applies(node, op)), None)


def brings_tf32(draft: ir.Node, replaced: ir.Node, op: Builder) -> bool:
    """By default, float32 products keep 11 bits of their operands. Users expect that only of a layer."""
    is_layer = replaced.op_type in _MADE_OF_PRODUCTS or any(word in replaced.op_type for word in _LAYER_WORDS)
    return draft.op_type in _IN_TF32 and _dtype(draft, op) == DataType.FLOAT and not is_layer
