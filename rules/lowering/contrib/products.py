"""Convolutions and matrix products that are fused with a transpose, a factor or an activation."""

from collections.abc import Sequence

import onnx_ir as ir

from surgery.rulekit import Builder, require

from ...common.nodes import operand, optional
from ..operators.products import gemm
from ..parts import plus, transposed, widened
from ..registry import Outputs
from .signatures import contrib

_CONV = "auto_pad dilations group kernel_shape pads strides"
# The settings of each activation, in the order in which a fused node lists them.
_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
    "HardSwish": (),
    "Selu": ("alpha", "gamma"),
}


def _settings_of(activation: str) -> Sequence[str]:
    require(activation in _ACTIVATIONS, f"its activation {activation} is not implemented")
    return _ACTIVATIONS[activation]


def _activated(op: Builder, x: ir.Value, activation: str, numbers: Sequence[float | None]) -> ir.Value:
    names = _settings_of(activation)
    require(len(numbers) >= len(names) and None not in numbers, f"it lacks a parameter of {activation}")
    if activation == "HardSwish":  # which has no operator before opset 14
        return op.Mul(x, op.HardSigmoid(x, alpha=1 / 6, beta=0.5))
    return op.node(activation, x, outputs=1, **dict(zip(names, numbers, strict=False))).outputs[0]


@contrib("FusedConv", 4, f"{_CONV} activation activation_params")
def _fused_conv(node: ir.Node, op: Builder) -> Outputs:
    settings = {name: op.attr(node, name) for name in _CONV.split() if name in node.attributes}
    y = plus(op, op.Conv(*filter(None, node.inputs[:3]), **settings), optional(node, 3))
    activation = op.attr(node, "activation")
    return _activated(op, y, activation, op.attr(node, "activation_params", ())) if activation else y


@contrib("FusedGemm", 3, "alpha beta transA transB activation activation_alpha activation_beta activation_gamma")
def _fused_gemm(node: ir.Node, op: Builder) -> Outputs:
    y, activation = gemm(node, op), op.attr(node, "activation")
    if not activation:
        return y
    return _activated(op, y, activation, [op.attr(node, f"activation_{name}") for name in _settings_of(activation)])


@contrib("FusedMatMul", 2, "alpha transA transB transBatchA transBatchB")
def _fused_matmul(node: ir.Node, op: Builder) -> Outputs:
    def factor(index: int, letter: str) -> ir.Value:
        x = widened(op, operand(node, index))
        swaps, rolls = op.attr(node, f"trans{letter}"), op.attr(node, f"transBatch{letter}")
        if not (swaps or rolls) or op.rank(x) < 2:
            return x
        order = list(range(op.rank(x)))
        if rolls:
            order = [*order[1:-1], 0, order[-1]]
        return transposed(op, x, [*order[:-2], order[-1], order[-2]] if swaps else order)

    y, alpha = op.MatMul(factor(0, "A"), factor(1, "B")), op.attr(node, "alpha", 1.0)
    return op.cast(y if alpha == 1 else op.Mul(y, alpha), op.dtype(operand(node)))
