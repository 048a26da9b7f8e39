"""Shapes of elementwise operators, reductions and products."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from ...graph import traits
from ..fact import Shape
from ..site import Site, attempt, need, position, positions, replaced, require
from ..symbolic.sizes import Size
from ..symbolic.substitution import broadcast

ShapeRule = Callable[[Site], Shape | list[Shape | None]]
"""Gives the shape of the first output, or a list with one for each output."""


def broadcast_shapes(a: Shape, b: Shape) -> Shape:
    if a == b or not b:
        return a
    rank = max(len(a), len(b))
    return tuple(map(broadcast, (1,) * (rank - len(a)) + a, (1,) * (rank - len(b)) + b))


def matmul_shape(a: Shape, b: Shape) -> Shape:
    require(bool(a and b))
    return broadcast_shapes(a[:-2], b[:-2]) + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def reduced_axes(site: Site) -> Sequence[int]:
    rank = len(site.shape())
    axes = site.numbers(1, "axes") if site.is_given(1, "axes") else ()
    if axes or site.attribute("noop_with_empty_axes"):
        return positions(axes, rank)
    return range(rank)


def _elementwise(site: Site) -> Shape:
    if site.opset < 7 and site.attribute("broadcast"):
        return site.shape()
    return reduce(broadcast_shapes, [need(fact.shape) for fact in site.inputs])


def _reduce(site: Site) -> Shape:
    axes = attempt(reduced_axes, site)
    if axes is not None:
        return _collapse(site, axes)
    require(site.attribute("keepdims"))
    return tuple(1 if size == 1 else site.new_symbol() for size in site.shape())


def _collapse(site: Site, axes: Sequence[int]) -> Shape:
    if site.attribute("keepdims"):
        return tuple(1 if axis in axes else size for axis, size in enumerate(site.shape()))
    return tuple(size for axis, size in enumerate(site.shape()) if axis not in axes)


def _gemm(site: Site) -> Shape:
    has_any_rank = site.opset >= 29
    a = site.shape(0) if has_any_rank else site.fact(0).shape or site.unknown_shape(2)
    b = site.fact(1).shape or site.unknown_shape(2)
    require(len(b) == 2 and (len(a) == 2 or has_any_rank))
    rows = a[:-2] + a[-1:] if site.attribute("transA") and len(a) > 1 else a[:-1]
    return *rows, b[0 if site.attribute("transB") else 1]


def _einsum(site: Site) -> Shape:
    left, arrow, right = site.attribute("equation").replace(" ", "").replace("...", ".").partition("->")
    sizes: dict[str, Size] = {}
    batch: Shape = ()
    for labels, fact in zip(left.split(","), site.inputs, strict=True):
        shape = need(fact.shape)
        if "." in labels:
            start = labels.index(".")
            end = len(shape) - (len(labels) - start - 1)
            batch = broadcast_shapes(batch, shape[start:end])
            shape = shape[:start] + shape[end:]
        for label, size in zip(labels.replace(".", ""), shape, strict=True):
            sizes[label] = broadcast(sizes.get(label, 1), size)
    if not arrow:
        require(left == left.lower() or left == left.upper())  # Implementations order mixed cases differently.
        right = "." + "".join(sorted(label for label in sizes if left.count(label) == 1))
    require("." in right or not batch)
    return tuple(size for label in right for size in (batch if label == "." else (sizes[label],)))


def _layer_normalization(site: Site) -> list[Shape | None]:
    shape = site.shape()
    axis = site.axis(len(shape))
    statistics = shape[:axis] + (1,) * (len(shape) - axis)
    return [shape, statistics, statistics]


def _attention(site: Site) -> list[Shape | None]:
    query, key, value = (
        _with_heads(site.shape(index), site.attribute(heads))
        for index, heads in enumerate(("q_num_heads", "kv_num_heads", "kv_num_heads"))
    )
    (batch, heads, length, _), width = query, value[3]
    result = (batch, heads, length, width) if len(site.shape()) == 4 else (batch, length, heads * width)
    total = site.size_or_symbol(lambda: key[2] + (site.shape(4)[2] if site.has(4) else 0))
    return [result, replaced(key, 2, total), replaced(value, 2, total), (batch, heads, length, total)]


def _with_heads(shape: Shape, heads: int) -> Shape:
    return shape if len(shape) == 4 else (shape[0], heads, shape[1], shape[2] // heads)


def _top_k(site: Site) -> list[Shape | None]:
    shape = site.shape()
    count = site.size_or_symbol(lambda: site.items(1, "k")[0])
    return [replaced(shape, position(site.attribute("axis"), len(shape)), count)] * 2


# A later entry takes the place of its trait's.
MATH_SHAPES: dict[str, ShapeRule] = {
    **dict.fromkeys(traits.SAME_SHAPE, Site.shape),
    **dict.fromkeys(traits.BROADCASTING, _elementwise),
    **dict.fromkeys(traits.REDUCTIONS, _reduce),
    **dict.fromkeys(("ArgMax", "ArgMin"), lambda site: _collapse(site, [site.axis(len(site.shape()))])),
    **dict.fromkeys(("MatMul", "MatMulInteger"), lambda site: matmul_shape(site.shape(0), site.shape(1))),
    "QLinearMatMul": lambda site: matmul_shape(site.shape(0), site.shape(3)),
    "PRelu": lambda site: site.shape() if site.opset < 7 else _elementwise(site),  # onnxruntime broadcasts both ways.
    "Gemm": _gemm,
    "Einsum": _einsum,
    "BatchNormalization": lambda site: [site.shape(), *[site.fact(3).shape] * 2],
    "LayerNormalization": _layer_normalization,
    "Dropout": lambda site: [site.shape(), site.shape() if site.opset >= 12 else None],
    "DynamicQuantizeLinear": lambda site: [site.fact(0).shape, (), ()],
    "Attention": _attention,
    "TopK": _top_k,
}
