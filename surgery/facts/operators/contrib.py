"""The common operators of onnxruntime's own, which have no schema in onnx. All are deterministic."""

from __future__ import annotations

import functools
from collections.abc import Callable

from onnx_ir import DataType

from ..fact import UNKNOWN, Fact, Shape
from ..site import Site, attempt, position, replaced, require

_MICROSOFT = "com.microsoft"
_SAME_SHAPE = (
    *("BiasAdd", "BiasGelu", "BiasSoftmax", "FastGelu", "Gelu", "GroupNorm", "QLinearLeakyRelu", "QLinearSigmoid"),
    *("QuickGelu", "RotaryEmbedding"),
)
_SAME_TYPE = (
    *(
        "DecoderAttention",
        "DynamicQuantizeLSTM",
        "LongformerAttention",
        "MatMulBnb4",
        "MoE",
        "NhwcConv",
        "PackedAttention",
    ),
    *("PackedMultiHeadAttention", "QMoE", "RestorePadding", "SkipGroupNorm"),
)


def _like_input(site: Site) -> list[Fact]:
    return [Fact(site.fact(0).dtype, site.fact(0).shape)]


def _typed_like(index: int) -> Callable[[Site], list[Fact]]:
    return lambda site: [Fact(site.fact(index).dtype)]


def _ranked_like(*indices: int, typed_like: int = 0) -> Callable[[Site], list[Fact]]:
    """With as many axes as the one of these inputs that has the most."""

    def infer(site: Site) -> list[Fact]:
        shape = attempt(lambda: site.unknown_shape(max(len(site.shape(index)) for index in indices)))
        return [Fact(site.fact(typed_like).dtype, shape)]

    return infer


def _product(typed_like: int) -> Callable[[Site], list[Fact]]:
    def infer(site: Site) -> list[Fact]:
        def shape() -> Shape:
            a, b = site.shape(0), site.shape(1)
            require(min(len(a), len(b)) >= 2)
            is_plain = not any(site.attribute(f"trans{name}", 0) for name in ("A", "B", "BatchA", "BatchB"))
            return (*a[:-1], b[1]) if is_plain and len(b) == 2 else site.unknown_shape(max(len(a), len(b)))

        return [Fact(site.fact(typed_like).dtype, attempt(shape))]

    return infer


def _embedding(site: Site) -> list[Fact]:
    embedded = Fact(site.fact(2).dtype, attempt(lambda: (*site.shape(), *site.shape(2)[1:])))
    return [embedded, Fact(DataType.INT32, attempt(lambda: site.shape()[:1])), embedded]


def _gathered_blocks(site: Site) -> list[Fact]:
    def shape() -> Shape:
        rank = len(site.shape())
        axis = position(site.attribute("gather_axis", 0), rank)
        return replaced(site.unknown_shape(rank), axis, *site.shape(1))

    return [Fact(site.fact(2).dtype, attempt(shape))]


def _quantized_gemm(site: Site) -> list[Fact]:
    return [Fact(site.fact(8).dtype if site.has(8) else None if site.has(7) else DataType.FLOAT, site.unknown_shape(2))]


def _skip_normalization(site: Site) -> list[Fact]:
    return [*_like_input(site), UNKNOWN, UNKNOWN, *_like_input(site)]


def _quantized(site: Site) -> list[Fact]:
    return [Fact(site.fact(2).dtype if site.has(2) else DataType.UINT8, site.fact(0).shape)]


def _attention(site: Site) -> list[Fact]:
    return [Fact(site.fact(0).dtype, attempt(lambda: (*site.shape()[:2], site.new_symbol())))]


def _multi_head(site: Site) -> list[Fact]:
    def shape() -> Shape:
        value = site.shape(2)
        return (*site.shape()[:2], value[2] if len(value) == 3 else value[1] * value[3])

    def present(index: int) -> Shape:
        (batch, length, _), (_, heads, before, width) = site.shape(index), site.shape(index + 5)
        return batch, heads, before + length, width

    if not site.has(2) or not site.fact(2).shape:
        return _attention(site)
    grows = site.has(6) and site.has(7) and not site.has(8) and len(site.fact(2).shape or ()) == 3
    presents = [attempt(functools.partial(present, index)) if grows else None for index in (1, 2)]
    return [Fact(site.fact(0).dtype, each) for each in (attempt(shape), *presents)]


def _quantized_matmul(site: Site) -> list[Fact]:
    return [Fact(site.fact(0).dtype, attempt(lambda: (*site.shape()[:-1], site.attribute("N") + 0)))]


CONTRIB: dict[tuple[str, str], Callable[[Site], list[Fact]]] = {
    **{(_MICROSOFT, name): _like_input for name in _SAME_SHAPE},
    **{(_MICROSOFT, name): _typed_like(0) for name in _SAME_TYPE},
    **{(_MICROSOFT, name): _attention for name in ("Attention", "GroupQueryAttention")},
    (_MICROSOFT, "MultiHeadAttention"): _multi_head,
    (_MICROSOFT, "DequantizeLinear"): lambda site: [Fact(site.fact(1).dtype, site.fact(0).shape)],
    (_MICROSOFT, "QuantizeLinear"): _quantized,
    (_MICROSOFT, "GatherBlockQuantized"): _gathered_blocks,
    **{(_MICROSOFT, name): _ranked_like(0) for name in ("BiasSplitGelu", "FusedConv", "FusedGemm")},
    **{(_MICROSOFT, name): _product(0) for name in ("DynamicQuantizeMatMul", "FusedMatMul")},
    **{(_MICROSOFT, name): _ranked_like(0, 3) for name in ("QLinearAdd", "QLinearMul")},
    (_MICROSOFT, "QLinearConcat"): _ranked_like(2, typed_like=1),
    (_MICROSOFT, "QLinearGlobalAveragePool"): _ranked_like(0),
    (_MICROSOFT, "QGemm"): _quantized_gemm,
    (_MICROSOFT, "QAttention"): _typed_like(2),
    (_MICROSOFT, "EmbedLayerNormalization"): _embedding,
    (_MICROSOFT, "MatMulIntegerToFloat"): _product(2),
    (_MICROSOFT, "MatMulNBits"): _quantized_matmul,
    (_MICROSOFT, "SkipLayerNormalization"): _skip_normalization,
    (_MICROSOFT, "SkipSimplifiedLayerNormalization"): _skip_normalization,
    ("", "SimplifiedLayerNormalization"): lambda site: [Fact(site.fact(1).dtype, site.fact(0).shape)],
}
