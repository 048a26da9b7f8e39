"""The common operators of onnxruntime's own, which have no schema in onnx. All are deterministic."""

from __future__ import annotations

from collections.abc import Callable

from onnx_ir import DataType

from ..fact import UNKNOWN, Fact
from ..site import Site, attempt

_MICROSOFT = "com.microsoft"
_SAME_SHAPE = ("BiasGelu", "BiasSoftmax", "FastGelu", "Gelu", "GroupNorm", "QuickGelu", "RotaryEmbedding")
_SAME_TYPE = (
    *("BiasAdd", "BiasSplitGelu", "DecoderAttention", "DynamicQuantizeLSTM", "DynamicQuantizeMatMul", "FusedConv"),
    *("FusedGemm", "FusedMatMul", "LongformerAttention", "MatMulBnb4", "MoE", "NhwcConv", "PackedAttention"),
    *("PackedMultiHeadAttention", "QMoE", "RestorePadding", "SkipGroupNorm"),
)


def _like_input(site: Site) -> list[Fact]:
    return [Fact(site.fact(0).dtype, site.fact(0).shape)]


def _typed_like(index: int) -> Callable[[Site], list[Fact]]:
    return lambda site: [Fact(site.fact(index).dtype)]


def _skip_normalization(site: Site) -> list[Fact]:
    return [*_like_input(site), UNKNOWN, UNKNOWN, *_like_input(site)]


def _quantized(site: Site) -> list[Fact]:
    return [Fact(site.fact(2).dtype if site.has(2) else DataType.UINT8, site.fact(0).shape)]


def _attention(site: Site) -> list[Fact]:
    return [Fact(site.fact(0).dtype, attempt(lambda: (*site.shape()[:2], site.new_symbol())))]


def _quantized_matmul(site: Site) -> list[Fact]:
    return [Fact(site.fact(0).dtype, attempt(lambda: (*site.shape()[:-1], site.attribute("N") + 0)))]


CONTRIB: dict[tuple[str, str], Callable[[Site], list[Fact]]] = {
    **{(_MICROSOFT, name): _like_input for name in _SAME_SHAPE},
    **{(_MICROSOFT, name): _typed_like(0) for name in _SAME_TYPE},
    **{(_MICROSOFT, name): _attention for name in ("Attention", "GroupQueryAttention", "MultiHeadAttention")},
    (_MICROSOFT, "DequantizeLinear"): lambda site: [Fact(site.fact(1).dtype, site.fact(0).shape)],
    (_MICROSOFT, "QuantizeLinear"): _quantized,
    (_MICROSOFT, "GatherBlockQuantized"): _typed_like(2),
    (_MICROSOFT, "QAttention"): _typed_like(2),
    (_MICROSOFT, "EmbedLayerNormalization"): lambda site: [Fact(site.fact(2).dtype), Fact(DataType.INT32)],
    (_MICROSOFT, "MatMulIntegerToFloat"): _typed_like(2),
    (_MICROSOFT, "MatMulNBits"): _quantized_matmul,
    (_MICROSOFT, "SkipLayerNormalization"): _skip_normalization,
    (_MICROSOFT, "SkipSimplifiedLayerNormalization"): _skip_normalization,
    ("", "SimplifiedLayerNormalization"): lambda site: [Fact(site.fact(1).dtype, site.fact(0).shape)],
}
