"""What a tensor does for the node that reads it."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir._core import Usage

from ..engine.parameters import keeps_statistics
from ..graph import traits
from .weights import Weight, is_stored, reads_of, source_of

STATISTICS = "running statistics"
QUANTIZATION = "a quantization scale"
SETTING = "a setting"
NO_GRADIENT = "no gradient reaches it"

PRODUCTS = traits.PRODUCTS | {"FusedMatMul", "FusedGemm", "FusedConv"}
RECURRENT = {"LSTM", "GRU", "RNN"}
NORMS = {
    *("LayerNormalization", "BatchNormalization", "InstanceNormalization", "GroupNormalization"),
    *("RMSNormalization", "SimplifiedLayerNormalization"),
}

# Which inputs of an operator are a layer's parameters, and what PyTorch calls them.
_LAYERS: dict[str, dict[int, str]] = {
    **{op: {0: "weight", 1: "weight", 2: "bias"} for op in PRODUCTS},
    **{op: {1: "weight", 2: "bias"} for op in NORMS},
    **{op: {1: "weight_ih", 2: "weight_hh", 3: "bias", 7: "peepholes"} for op in RECURRENT},
    "Gather": {0: "weight"},
    "PRelu": {1: "weight"},
}

# From which input on an operator takes what is never a parameter, whatever its name.
_FIXED_FROM: dict[str, tuple[int, str]] = {
    "BatchNormalization": (3, STATISTICS),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear", "MatMulNBits"), (1, QUANTIZATION)),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul", "QGemm"), (0, QUANTIZATION)),
    **dict.fromkeys(("Resize", "Upsample", "Dropout", "CastLike", "OneHot", "NonMaxSuppression"), (1, NO_GRADIENT)),
    **dict.fromkeys(traits.MEASURES | traits.COMPARISONS | {"IsNaN", "IsInf", "ArgMax", "ArgMin"}, (0, NO_GRADIENT)),
    **dict.fromkeys(("Range", "NonZero", "RandomNormalLike", "RandomUniformLike"), (0, NO_GRADIENT)),
}

# The same for what is a parameter only if the user named it, as with a learned exponent or initial state.
_SETTINGS_FROM = {"Clip": 1, "Pad": 2, "Pow": 1, "RotaryEmbedding": 1, "STFT": 2, **dict.fromkeys(RECURRENT, 5)}


def slot_of(read: Usage) -> str:
    """`weight`, `bias` or the like for a parameter of a standard layer, and otherwise nothing."""
    if read.node.op_type == "Add":
        return "bias" if product_beside(read) else ""
    return _LAYERS.get(read.node.op_type, {}).get(read.idx, "")


def statistic_of(read: Usage) -> str:
    """PyTorch's name for a running statistic, and otherwise nothing."""
    return {3: "running_mean", 4: "running_var"}.get(read.idx, "") if read.node.op_type == "BatchNormalization" else ""


def is_renewed(read: Usage) -> bool:
    """A running statistic that each step changes."""
    return bool(statistic_of(read)) and keeps_statistics(read.node)


def fixed_role(read: Usage) -> str:
    first, reason = _FIXED_FROM.get(read.node.op_type, (0, ""))
    if read.node.op_type == "Mul" and (other := producer_beside(read)) and other.op_type == "DynamicQuantizeLinear":
        return QUANTIZATION
    return reason if read.idx >= first else ""


def is_setting(read: Usage) -> bool:
    return read.idx >= _SETTINGS_FROM.get(read.node.op_type, len(read.node.inputs)) and not slot_of(read)


def is_filler(read: Usage) -> bool:
    """The scale or bias of the InstanceNormalization with which PyTorch spells GroupNorm."""
    before = read.node.inputs[0].producer() if read.node.inputs[0] else None
    if read.node.op_type != "InstanceNormalization" or before is None or before.op_type != "Reshape":
        return False
    return all(node.op_type == "Reshape" for node in read.node.outputs[0].consumers())


def normalizes_input(read: Usage) -> bool:
    """In `(x - mean) / std`, or `(x - mean) * scale`, on an input of the model."""
    if read.node.op_type not in ("Sub", "Div", "Mul") or read.idx != 1:
        return False
    steps, value = {read.node.op_type}, source_of(read.node.inputs[0])
    while value and (node := value.producer()) and node.op_type in ("Sub", "Div", "Mul") and is_stored(node.inputs[1]):
        steps.add(node.op_type)
        value = source_of(node.inputs[0])
    return steps != {"Mul"} and value is not None and value.is_graph_input() and value.const_value is None


def producer_beside(read: Usage) -> ir.Node | None:
    other = read.node.inputs[1 - read.idx] if len(read.node.inputs) == 2 else None
    return other.producer() if other else None


def product_beside(read: Usage) -> ir.Node | None:
    """The product with a stored matrix to which an Add adds the tensor."""
    node = producer_beside(read)
    if node is not None and node.op_type == "Reshape" and node.inputs[0]:
        node = node.inputs[0].producer()
    if node is None or node.op_type not in PRODUCTS or any(node.inputs[2:]):
        return None
    return node if any(map(is_stored, node.inputs)) else None


def bias_beside(read: Usage) -> ir.Value | None:
    """The bias of the layer that has the tensor as its matrix, as its consumer names it."""
    if read.node.op_type not in PRODUCTS or read.idx > 1:
        return None
    if any(read.node.inputs[2:]):
        return read.node.inputs[2] if is_stored(read.node.inputs[2]) else None
    adds = [use for use in read.node.outputs[0].uses() if use.node.op_type == "Add"]
    others = [use.node.inputs[1 - use.idx] for use in adds]
    return next((value for value in others if is_stored(value)), None)


def is_table(weight: Weight) -> bool:
    return len(weight.shape) == 2 and any(read.node.op_type == "Gather" and read.idx == 0 for read in weight.reads)


def is_quantized(value: ir.Value) -> bool:
    """A stored matrix of integers, or of very short floats, that stands for real numbers."""
    tensor = value.const_value
    if tensor is None or tensor.dtype.bitwidth > 8 or tensor.dtype == ir.DataType.BOOL or len(tensor.shape) < 2:
        return False
    marks = ("Integer", "QLinear", "QGemm", "NBits", "uantize", "Gather")
    return any(mark in read.node.op_type for read in reads_of(value.uses()) for mark in marks)
