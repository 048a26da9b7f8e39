"""A node on its way from one revision of its operator to another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx
import onnx_ir as ir

from surgery.rulekit import Builder, Revision, require


@dataclass
class Form:
    """Adapters change it in place. The nodes that they draft around it are written for the final opset."""

    node: ir.Node
    op: Builder
    revision: Revision
    """The revision in which the fields below are written."""
    op_type: str
    inputs: list[ir.Value | None]
    attributes: dict[str, ir.Attr]
    outputs: int
    afterwards: list[Callable[[ir.Value], ir.Value]] = field(default_factory=list)
    """What to do with the first output. The last entry comes first."""
    results: Sequence[ir.Value] | None = None
    """Set by an adapter that wrote the node in other operators, which ends the journey."""

    def input(self, index: int) -> ir.Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def set_input(self, index: int, value: ir.Value | None) -> None:
        self.inputs += [None] * (index + 1 - len(self.inputs))
        self.inputs[index] = value
        self.inputs = trimmed(self.inputs)

    def get(self, name: str) -> Any:
        """An attribute's value, else its default, else `None`."""
        if given := self.attributes.get(name):
            require(not given.is_ref(), f"its {name} differs between calls of the function")
            return list(given.value) if isinstance(given.value, tuple) else given.value
        return default_of(self.revision, name)

    def set(self, name: str, value: Any, kind: ir.AttributeType | None = None) -> None:
        self.attributes[name] = ir.convenience.convert_attribute(name, value, kind)

    def pop(self, name: str) -> Any:
        value = self.get(name)
        self.attributes.pop(name, None)
        return value

    def is_as_written(self) -> bool:
        node = self.node
        return (
            (self.op_type, self.outputs, self.inputs) == (node.op_type, len(node.outputs), trimmed(node.inputs))
            and len(self.inputs) <= len(node.inputs) <= self.revision.schema.max_input
            and self.attributes.keys() == node.attributes.keys()
            and all(node.attributes[name] is each for name, each in self.attributes.items())
            and not self.afterwards
            and self.results is None
        )


Adapter = Callable[[Form], None]
Adapters = dict[tuple[str, int], Adapter]
"""By operator, and by the opset that brought the newer of the two revisions."""


def trimmed(given: Sequence[ir.Value | None]) -> list[ir.Value | None]:
    """The inputs without those that are left out at the end."""
    inputs = list(given)
    while inputs and inputs[-1] is None:
        inputs.pop()
    return inputs


def default_of(revision: Revision, name: str) -> Any:
    if name not in revision.attributes or not (default := revision.schema.attributes[name].default_value).type:
        return None
    value = onnx.helper.get_attribute_value(default)
    return value.decode() if isinstance(value, bytes) else value


def without(*names: str) -> Adapter:
    """For attributes that say nothing that the other revision needs to be told."""

    def adapt(form: Form) -> None:
        for name in names:
            form.attributes.pop(name, None)

    return adapt


def defaults(**values: Any) -> Adapter:
    """For what a node means without an attribute, where the other revision needs to be told."""

    def adapt(form: Form) -> None:
        for name, value in values.items():
            if name not in form.attributes:
                form.set(name, value)

    return adapt


def never(name: str, *values: Any) -> Adapter:
    """For values of an attribute that the other revision does not have."""

    def adapt(form: Form) -> None:
        require(form.get(name) not in values, f"it has no {name} '{form.get(name)}'")

    return adapt


def becomes(op_type: str) -> Adapter:
    """For an operator that only changed its name."""

    def adapt(form: Form) -> None:
        form.op_type = op_type

    return adapt
