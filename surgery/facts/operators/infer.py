"""The facts of one plain node's outputs, put together from the tables."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from ...graph import traits
from ..fact import UNKNOWN, Fact, Shape
from ..integers import MAX_ITEMS, RANGES, entry_symbol_count, item_count
from ..site import Site, attempt
from ..sources import constant_fact
from ..symbolic.sizes import MAX_WEIGHT, Expr, Size, weight
from .arithmetic import MATH_SHAPES
from .contrib import CONTRIB
from .dtypes import output_dtype
from .fallback import infer_with_onnx
from .items import ITEMS, Items, split_items
from .layout import LAYOUT_SHAPES
from .sequences import SEQUENCES
from .spatial import SPATIAL_SHAPES

_SHAPES = MATH_SHAPES | LAYOUT_SHAPES | SPATIAL_SHAPES
_STANDARD_DOMAINS = ("", "ai.onnx.ml")


def infer_operator(site: Site) -> list[Fact]:
    """Facts for the first outputs, or all. Nothing is known of the rest."""
    node = site.node
    if not _is_standard(site):
        contrib = CONTRIB.get((node.domain, node.op_type))
        return (attempt(contrib, site) if contrib else None) or []
    if node.op_type == "Constant":
        return [attempt(constant_fact, site) or UNKNOWN]
    fixed = _has_fixed_inputs(site) and is_repeatable(site)
    if node.op_type == "Identity" and (site.fact(0).element_dtype or _is_weight(site.fact(0))):
        return [site.fact(0)]
    if node.op_type in SEQUENCES:
        found = attempt(SEQUENCES[node.op_type], site) or UNKNOWN
        return [Fact(found.dtype, element_dtype=found.element_dtype, fixed=fixed)]
    dtypes = [output_dtype(site, index) for index in range(len(node.outputs))]
    shapes = _output_shapes(site, dtypes)
    return [
        Fact(dtype, shape, _items(site, index, dtype, shapes), fixed=fixed)
        for index, (dtype, shape) in enumerate(zip(dtypes, shapes, strict=True))
    ]


def _is_weight(fact: Fact) -> bool:
    """An Identity that names another parameter stays in the graph, and must not hide the numbers from rules."""
    return fact.constant is not None and fact.constant.dtype.is_floating_point()


def is_repeatable(site: Site) -> bool:
    """Whether the operator itself, leaving its subgraphs aside, gives equal results for equal inputs."""
    node = site.node
    if not _is_standard(site):
        return (node.domain, node.op_type) in CONTRIB
    if node.op_type != "Dropout":
        return node.op_type not in traits.RANDOM
    if site.opset < 7:
        return bool(attempt(site.attribute, "is_test"))
    return not site.has(2) or site.fact(2).items == (0,)


def _is_standard(site: Site) -> bool:
    return site.revision is not None and site.node.domain in _STANDARD_DOMAINS


def _has_fixed_inputs(site: Site) -> bool:
    for index, fact in enumerate(site.inputs):
        if not fact.fixed and site.has(index):
            return False
    return all(attribute.value is not None for attribute in site.attributes.values())


def _output_shapes(site: Site, dtypes: list[ir.DataType | None]) -> list[Shape | None]:
    """One shape for each output. Fills the gaps in `dtypes` where onnx's inference is asked."""
    shapes: list[Shape | None]
    rule = _SHAPES.get(site.node.op_type)
    if rule is not None:
        found = attempt(rule, site)
        shapes = found if isinstance(found, list) else [found]
    else:
        facts = attempt(infer_with_onnx, site) or []
        shapes = [fact.shape for fact in facts]
        for index, fact in enumerate(facts):
            dtypes[index] = dtypes[index] or fact.dtype
    return [_tidy(site, shapes[index]) if index < len(shapes) else None for index in range(len(dtypes))]


def _tidy(site: Site, shape: Shape | None) -> Shape | None:
    """Drops the shapes of malformed nodes, and replaces sizes that grew too large."""
    if shape is None or len(shape) > MAX_ITEMS:  # each Gather can double the rank
        return None
    is_heavy = False
    for size in shape:
        if isinstance(size, Expr):
            is_heavy = is_heavy or size.weight > MAX_WEIGHT
        elif not isinstance(size, int) or not 0 <= size < 2**63:
            return None
    return tuple(site.new_symbol() if weight(size) > MAX_WEIGHT else size for size in shape) if is_heavy else shape


def _items(site: Site, index: int, dtype: ir.DataType | None, shapes: Sequence[Shape | None]) -> Shape | None:
    shape = shapes[index]
    if dtype not in RANGES or dtype is None or shape is None or (count := item_count(shape)) is None:
        return None
    entries: Items | None = None
    if site.node.op_type == "Split":
        entries = attempt(split_items, site, shapes, index)
    elif site.node.op_type in ITEMS:
        entries = attempt(ITEMS[site.node.op_type], site, shape, dtype)
    if entries is None or len(entries) != count or (count and entries.count(None) == count):
        if not entry_symbol_count(dtype, shape):
            return None
        entries = [None] * count
    return tuple(_entry(site, entry, dtype) for entry in entries)


def _entry(site: Site, entry: Size | None, dtype: ir.DataType) -> Size:
    return site.new_symbol(*RANGES[dtype]) if entry is None or weight(entry) > MAX_WEIGHT else entry
