"""Sequences, of which only the element type is followed."""

from __future__ import annotations

from collections.abc import Callable

from onnx_ir import DataType

from ..fact import Fact
from ..site import Site


def _holding(index: int) -> Callable[[Site], Fact]:
    return lambda site: Fact(element_dtype=site.fact(index).dtype)


def _element(site: Site) -> Fact:
    return Fact(site.fact(0).element_dtype)


SEQUENCES: dict[str, Callable[[Site], Fact]] = {
    "ConcatFromSequence": _element,
    "SequenceAt": _element,
    "SequenceConstruct": _holding(0),
    "SequenceEmpty": lambda site: Fact(element_dtype=DataType(site.attribute("dtype") or DataType.FLOAT)),
    "SequenceErase": lambda site: Fact(element_dtype=site.fact(0).element_dtype),
    "SequenceInsert": _holding(1),
    "SplitToSequence": _holding(0),
}
