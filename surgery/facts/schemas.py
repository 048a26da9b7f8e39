"""What ONNX's schemas say about a node: its opset, its attributes' defaults, and how types flow through it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import onnx
import onnx_ir as ir

_VARIADIC = onnx.defs.OpSchema.FormalParameterOption.Variadic


@dataclass(frozen=True)
class Signature:
    """The parts of a schema that inference reads, as plain Python, since each access to a schema is slow."""

    schema: onnx.defs.OpSchema
    defaults: dict[str, Any]
    input_types: tuple[str, ...]
    """The type variable of each input; the last one repeats."""
    output_types: tuple[str, ...]
    sole_types: dict[str, ir.DataType]
    """The type variables that allow one element type only."""


def attribute(node: ir.Node, name: str, opset: int, default: Any = None) -> Any:
    """The attribute's Python value, else the schema's default, else `default`.

    A reference to an attribute of the enclosing function has no one value, and gives None.
    """
    given = node.attributes.get(name)
    if given is not None:
        return given.value
    found = signature(node.domain, node.op_type, opset)
    return found.defaults.get(name, default) if found else default


def opsets(model: ir.Model, function: ir.Function | None = None) -> dict[str, int]:
    imports = [*model.opset_imports.items(), *(function.opset_imports.items() if function is not None else ())]
    return {_plain(domain): version for domain, version in imports}


@cache
def signature(domain: str, op_type: str, opset: int | None) -> Signature | None:
    try:
        schema = onnx.defs.get_schema(op_type, opset or 0, _plain(domain))
    except (onnx.defs.SchemaError, TypeError):
        return None
    defaults = {
        name: ir.serde.deserialize_attribute(formal.default_value).value
        for name, formal in schema.attributes.items()
        if formal.default_value.type
    }
    sole_types = {
        formal.type_str: ir.DataType[only.removeprefix("tensor(").removesuffix(")").upper()]
        for formal in schema.outputs
        for only in formal.types
        if len(formal.types) == 1 and only.startswith("tensor(")
    }
    inputs, outputs = (tuple(map(_type_variable, formals)) for formals in (schema.inputs, schema.outputs))
    return Signature(schema, defaults, inputs, outputs, sole_types)


def _type_variable(formal: onnx.defs.OpSchema.FormalParameter) -> str:
    """The values of a heterogeneous list share a variable, but not a type."""
    return "" if formal.option == _VARIADIC and not formal.is_homogeneous else formal.type_str


def _plain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain
