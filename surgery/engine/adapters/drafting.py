"""What both kinds of foreign rule need to turn their own nodes into a plan."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable
from typing import Any

import onnx_ir as ir

from ...errors import Refusal
from ...facts import Fact
from ...graph import ORIGIN, nested, sources_of
from ..drafting.builder import Builder
from ..rule import require

Source = tuple[str, int]


def code_of(function: Any) -> Any:
    """The plain function behind a method, a partial or a decorated function."""
    while isinstance(function, functools.partial):
        function = function.func
    return inspect.unwrap(getattr(function, "__func__", function))


def source_of(function: Any) -> Source | None:
    code = getattr(code_of(function), "__code__", None)
    return (code.co_filename, code.co_firstlineno) if code else None


def refusal(reason: str, source: Source | None) -> Refusal:
    """No frame of the user's is in its traceback, so it says itself where to look."""
    refused = Refusal(reason)
    if source:
        refused.source = source  # type: ignore[attr-defined]
    return refused


def dimensions(fact: Fact) -> list[int | str] | None:
    """Sizes have the same name only where they are proved equal."""
    return None if fact.shape is None else [size if isinstance(size, int) else str(size) for size in fact.shape]


def draft_constant(op: Builder, foreign: ir.Value) -> ir.Value:
    constant = op.constant(require(foreign.const_value, f"nothing computes {foreign.name}"))
    constant.name = foreign.name or None
    return constant


def draft_node(op: Builder, foreign: ir.Node, values: dict[ir.Value, ir.Value]) -> ir.Node:
    """`values` says what stands for each value that it reads, and learns its outputs."""
    draft = op.clone(foreign, {value: values[value] for value in sources_of(foreign) if value in values})
    values.update(zip(foreign.outputs, draft.outputs, strict=True))
    for node in nested([draft]):
        del node.meta[ORIGIN]  # the foreign node was never in the model
        if not node.domain:
            op.revision(node)  # neither library asks whether the model's opset has the operator
    return draft


def import_domains(op: Builder, wanted: Iterable[tuple[str, int | None]]) -> None:
    is_in_function = op.imports is not op.model.graph.opset_imports
    for domain, version in wanted:
        present = op.imports.get(domain)
        is_clash = None not in (present, version) and present != version
        require(not is_clash, f"it wants version {version} of {domain or 'the opset'}, and the model has {present}")
        if present is None or (domain and is_in_function):
            op.set_opset(domain, present or version or 1)
