"""What ONNX's schemas say about a node: its opset, its attributes' defaults, and how types flow through it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import onnx
import onnx_ir as ir

_VARIADIC = onnx.defs.OpSchema.FormalParameterOption.Variadic
_TENSOR_TYPES = {f"tensor({name.lower()})": dtype for name, dtype in ir.DataType.__members__.items()}


@dataclass(frozen=True)
class Slot:
    """A formal input or output. Slots with one `variable` must have one type."""

    name: str
    variable: str
    dtypes: frozenset[ir.DataType]


@dataclass(frozen=True, eq=False)
class Revision:
    """One version of an operator, as plain Python, since each access to a schema is slow."""

    schema: Any
    """An `onnx.defs.OpSchema`, whose type stub lacks many of its members."""
    since: int
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    attributes: Mapping[str, ir.AttributeType]
    required: frozenset[str]
    has_body: bool
    """Whether ONNX defines it as a function of other operators."""
    _defaults: Mapping[str, Any]

    @cached_property
    def _places(self) -> dict[str, int]:
        return {slot.name: index for index, slot in enumerate(self.inputs)}

    def input(self, index: int) -> Slot:
        return self.inputs[min(index, len(self.inputs) - 1)]

    def output(self, index: int) -> Slot:
        return self.outputs[min(index, len(self.outputs) - 1)]


def attribute(node: ir.Node, name: str, opset: int, default: Any = None) -> Any:
    """The attribute's Python value, else the schema's default, else `default`.

    A reference to an attribute of the enclosing function has no one value, and gives None.
    """
    given = node.attributes.data.get(name)
    if given is not None:
        return given.value
    found = latest_revision(node.op_type, opset, node.domain)
    return found._defaults.get(name, default) if found else default


def opsets(model: ir.Model, function: ir.Function | None = None) -> Mapping[str, int]:
    if function is None and "ai.onnx" not in model.opset_imports:
        return model.opset_imports
    imports = [*model.opset_imports.items(), *(function.opset_imports.items() if function is not None else ())]
    return {_plain(domain): version for domain, version in imports}


def dtypes_in(type_names: Sequence[str]) -> frozenset[ir.DataType]:
    return frozenset(_TENSOR_TYPES[name] for name in type_names if name in _TENSOR_TYPES)


@cache
def revision_of(op_type: str, opset: int, domain: str = "") -> Revision | None:
    """The operator as this opset has it, or `None` if it has not come yet or was withdrawn."""
    revision = latest_revision(op_type, opset, domain)
    return None if revision is None or revision.schema.deprecated else revision


@cache
def latest_revision(op_type: str, opset: int, domain: str) -> Revision | None:
    """The same, also if it was withdrawn."""
    if not 0 < opset < 2**31 or not onnx.defs.has(op_type, opset, _plain(domain)):
        return None
    schema: Any = onnx.defs.get_schema(op_type, opset, _plain(domain))
    if schema.since_version != opset:  # one object for each revision, so that `is` compares them
        return latest_revision(op_type, schema.since_version, domain)
    inputs, outputs = (tuple(map(_slot, formals)) for formals in (schema.inputs, schema.outputs))
    required = frozenset(name for name, attribute in schema.attributes.items() if attribute.required)
    attributes = {name: ir.AttributeType(attribute.type.value) for name, attribute in schema.attributes.items()}
    has_body = schema.has_function or schema.has_context_dependent_function
    defaults = {
        name: ir.serde.deserialize_attribute(formal.default_value).value
        for name, formal in schema.attributes.items()
        if formal.default_value.type
    }
    return Revision(schema, schema.since_version, inputs, outputs, attributes, required, has_body, defaults)


def _slot(formal: onnx.defs.OpSchema.FormalParameter) -> Slot:
    """The values of a heterogeneous list share a variable, but not a type."""
    is_mixed = formal.option == _VARIADIC and not formal.is_homogeneous
    return Slot(formal.name, "" if is_mixed else formal.type_str, dtypes_in(list(formal.types)))


def _plain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain
