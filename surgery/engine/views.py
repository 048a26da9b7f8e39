"""Nodes and steps as plain text, for the prompt and the report. A view stays true while the model moves on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from ..graph import label_of, nested, operator_of
from .journal import Change, put, store
from .sizing import Sizing
from .trace import Step, Trace

_MOST_NUMBERS = 8
_LONGEST_TEXT = 80
_NAME_TYPES = ("dtype", "output_datatype", "output_dtype", "precision", "softmax_precision", "stash_type", "to")
_TYPES = {dtype.value: dtype.name.lower() for dtype in ir.DataType if dtype}


@dataclass(frozen=True)
class Operand:
    name: str
    """Empty for an optional input that is left out."""
    constant: str = ""
    """For a stored tensor, its numbers if they are few, or else its type."""


@dataclass(frozen=True)
class NodeView:
    name: str
    operator: str
    inputs: tuple[Operand, ...]
    outputs: tuple[str, ...]
    attributes: tuple[tuple[str, str], ...]

    def __str__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self.attributes)
        inputs = ", ".join(f"{each.name} = {each.constant}" if each.constant else each.name for each in self.inputs)
        return f"{', '.join(self.outputs)} = {self.operator}{f'<{settings}>' if settings else ''}({inputs})"


@dataclass(frozen=True)
class StepView:
    """A node that only reads a replaced value is on both sides, and equal on both if that value kept its name."""

    step: Step
    before: list[NodeView]
    after: list[NodeView]
    notes: list[str]
    """The changes that are not to nodes: opsets, declared shapes, names, stored tensors."""


def view_node(node: ir.Node) -> NodeView:
    inputs = tuple(Operand(value.name or "", _stored(value)) if value else Operand("") for value in node.inputs)
    attributes = tuple((name, _setting(attribute)) for name, attribute in node.attributes.items())
    outputs = tuple(value.name or "" for value in node.outputs)
    return NodeView(label_of(node), operator_of(node), inputs, outputs, attributes)


def view_steps(trace: Trace, first: int, last: int) -> list[StepView]:
    """Of the steps with these numbers and those between. It leaves the model after the last."""
    views = []
    trace.go_to(first - 1)
    with trace.unsorted():
        for step in trace.steps[first - 1 : last]:
            edit, added = step._edit, set(nested(step._edit.added))
            before = _views(trace, (node for node in (*nested(edit.removed), *edit.rewired) if node not in added))
            trace.go_to(step.number)
            after = _views(trace, (*nested(edit.added), *edit.rewired))
            notes = _notes(edit.changes, added, has_nodes=bool(before or after))
            views.append(StepView(step, before, after, list(dict.fromkeys(notes))))
    return views


def _views(trace: Trace, nodes: Iterable[ir.Node]) -> list[NodeView]:
    return [view_node(node) for node in trace.in_order(nodes)]


def _notes(changes: list[Change], added: set[ir.Node], has_nodes: bool) -> Iterator[str]:
    for action, subject, before, after in changes:
        if action is put:
            name = "::".join(subject[1][:2]) if isinstance(subject[1], tuple) else subject[1] or "opset"
            yield f"{name}: removed" if after is None else f"{name}: {_short(before or 'none')} -> {_short(after)}"
        elif action is store and not has_nodes:
            yield f"{subject[1].name}: {'stored' if after else 'removed'}"
        elif action is setattr and isinstance(subject[0], Sizing) and subject[1] in ("traced", "right_at"):
            for (name, axis), size in after.items():
                if before.get((name, axis)) != size:
                    yield f"The original is right where axis {axis} of {name} is {size}."
        elif action is setattr and repr(before) != repr(after):
            target, name = subject
            if not (isinstance(target, ir.Value) and target.producer() in added):
                yield f"{name} of {getattr(target, 'name', 'the model')}: {_short(before)} -> {_short(after)}"


def _stored(value: ir.Value) -> str:
    return "" if value.const_value is None else tensor_text(value.const_value)


def tensor_text(tensor: ir.TensorProtocol) -> str:
    kind = f"{tensor.dtype.name.lower()}[{','.join(map(str, tensor.shape.dims))}]"
    if not 0 < tensor.size <= _MOST_NUMBERS:
        return kind
    try:
        numbers = np.array2string(tensor.numpy(), separator=",", formatter={"all": str})
    except ValueError:  # a file that is being repaired may hold too few bytes
        return kind
    return _short("".join(numbers.split()))


def _setting(attribute: ir.Attr) -> str:
    value = attribute.value
    if attribute.is_ref():
        return f"@{attribute.ref_attr_name}"
    if isinstance(value, ir.Graph):
        return f"graph of {len(value)} nodes"
    if attribute.type is ir.AttributeType.TENSOR:
        return tensor_text(value)
    if attribute.name in _NAME_TYPES and attribute.type is ir.AttributeType.INT and value in _TYPES:
        return _TYPES[value]
    if attribute.type is ir.AttributeType.FLOAT:
        return str(np.float32(value))
    return _short(f"[{','.join(map(str, value))}]" if isinstance(value, tuple | list) else value)


def _short(value: Any) -> str:
    words = str(value)
    return words if len(words) <= _LONGEST_TEXT else f"{words[: _LONGEST_TEXT - 3]}..."
