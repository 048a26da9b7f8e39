"""Element types of outputs: from the schema's type variables, and a table for operators that choose theirs."""

from __future__ import annotations

from collections.abc import Callable

from onnx_ir import DataType

from ...graph import traits
from ..schemas import Revision
from ..site import Site, attempt, need


def output_dtype(site: Site, index: int) -> DataType | None:
    chooser = _CHOSEN.get((site.node.op_type, index))
    if chooser is not None:
        return attempt(chooser, site) or None
    revision = site.revision
    if revision is None or not revision.outputs:
        return None
    slot = revision.output(index)
    if len(slot.dtypes) == 1:
        return next(iter(slot.dtypes))
    return _bound_dtype(site, slot.variable, revision) if slot.variable and revision.inputs else None


def _bound_dtype(site: Site, variable: str, revision: Revision) -> DataType | None:
    found = None
    for index, fact in enumerate(site.inputs):
        if fact.dtype is not None and revision.input(index).variable == variable:
            if found is not None and found != fact.dtype:
                return None  # The node breaks the type rules; a repair may go either way.
            found = fact.dtype
    return found


def _cast(site: Site) -> DataType:
    target = site.attribute("to")
    return DataType[target.upper()] if isinstance(target, str) else DataType(target)


def _constant_of_shape(site: Site) -> DataType:
    value = site.attribute("value")
    return DataType.FLOAT if value is None else DataType(value.dtype)


def _dtype_or_input(site: Site) -> DataType:
    return DataType(site.attribute("dtype") or need(site.fact(0).dtype))


def _quantize(site: Site) -> DataType | None:
    return site.fact(2).dtype if site.has(2) else DataType(site.attribute("output_dtype") or DataType.UINT8)


def _dequantize(site: Site) -> DataType:
    return DataType(site.attribute("output_dtype") or need(site.fact(1).dtype))


_CHOSEN: dict[tuple[str, int], Callable[[Site], DataType | None]] = {
    ("Cast", 0): _cast,
    ("BitCast", 0): _cast,
    ("ConstantOfShape", 0): _constant_of_shape,
    ("QuantizeLinear", 0): _quantize,
    ("DequantizeLinear", 0): _dequantize,
    **{(name, 0): _dtype_or_input for name in (*traits.RANDOM, "EyeLike")},
    **{("LayerNormalization", index): lambda site: DataType(site.attribute("stash_type")) for index in (1, 2)},
}
