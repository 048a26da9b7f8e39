"""What ONNX's schemas allow, whatever the runtime."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir

from ..facts import Facts
from .objections import Cause, Objection

_VARIADIC = onnx.defs.OpSchema.FormalParameterOption.Variadic
Types = Sequence[ir.DataType | None]


@dataclass(frozen=True)
class Slot:
    """A formal input or output. Slots with one `variable` must have one type."""

    name: str
    variable: str
    dtypes: frozenset[ir.DataType]


@dataclass(frozen=True, eq=False)
class Revision:
    """One version of an operator."""

    schema: Any
    """An `onnx.defs.OpSchema`, whose type stub lacks many of its members."""
    since: int
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    attributes: Mapping[str, ir.AttributeType]
    required: frozenset[str]
    has_body: bool
    """Whether ONNX defines it as a function of other operators."""

    def input(self, index: int) -> Slot:
        return self.inputs[min(index, len(self.inputs) - 1)]

    def output(self, index: int) -> Slot:
        return self.outputs[min(index, len(self.outputs) - 1)]


def types_of(node: ir.Node, facts: Facts) -> tuple[Types, Types]:
    """The element types of the node's inputs and of its outputs."""
    inputs = tuple(facts[value].dtype if value else None for value in node.inputs)
    return inputs, tuple(facts[value].dtype if value.name != "" else None for value in node.outputs)


def dtypes_in(type_names: Sequence[str]) -> frozenset[ir.DataType]:
    names = (name.removeprefix("tensor(").removesuffix(")").upper() for name in type_names)
    return frozenset(ir.DataType[name] for name in names if name in ir.DataType.__members__)


@functools.cache
def revision_of(op_type: str, opset: int, domain: str = "") -> Revision | None:
    """The operator as this opset has it, or `None` if it has not come yet or was withdrawn."""
    if not 0 < opset < 2**31 or not onnx.defs.has(op_type, opset, domain):
        return None
    schema: Any = onnx.defs.get_schema(op_type, opset, domain)
    if schema.deprecated:
        return None
    if schema.since_version != opset:  # one object for each revision, so that `is` compares them
        return revision_of(op_type, schema.since_version, domain)
    inputs, outputs = (tuple(map(_slot, formals)) for formals in (schema.inputs, schema.outputs))
    required = frozenset(name for name, attribute in schema.attributes.items() if attribute.required)
    attributes = {name: ir.AttributeType(attribute.type.value) for name, attribute in schema.attributes.items()}
    has_body = schema.has_function or schema.has_context_dependent_function
    return Revision(schema, schema.since_version, inputs, outputs, attributes, required, has_body)


@functools.cache
def body_version(op_type: str, opset: int, domain: str = "") -> int | None:
    """Which of the operator's function bodies onnxruntime takes in this opset, if any."""
    revision = revision_of(op_type, opset, domain)
    if revision is None:
        return None
    schema = revision.schema
    versions = [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]
    version: int | None = max((each for each in versions if each <= opset), default=None)
    if version not in schema.function_opset_versions:
        return version
    # A fixed body lapses when one of its operators is revised.
    body = onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
    used = (revision_of(node.op_type, opset, domain) for node in body.node if node.domain == domain)
    return version if version and all(each and each.since <= version for each in used) else None


def _slot(formal: onnx.defs.OpSchema.FormalParameter) -> Slot:
    is_mixed = formal.option == _VARIADIC and not formal.is_homogeneous
    return Slot(formal.name, "" if is_mixed else formal.type_str, dtypes_in(list(formal.types)))


def signature_objection(node: ir.Node, revision: Revision, opset: int) -> Objection | None:
    schema = revision.schema
    if extra := [name for name in node.attributes if name not in revision.attributes and not name.startswith("__")]:
        fault = f"has no attribute {extra[0]}"
    elif missing := sorted(revision.required - node.attributes.keys()):
        fault = f"needs the attribute {missing[0]}"
    elif not schema.min_input <= len(node.inputs) <= schema.max_input:
        fault = f"does not take {len(node.inputs)} inputs"
    else:
        return None
    return Objection(Cause.SIGNATURE, f"In opset {opset}, {node.op_type} {fault}.")


def type_objection(op_type: str, revision: Revision, opset: int, dtypes: Types) -> Objection | None:
    bound: dict[str, ir.DataType] = {}
    for index, dtype in enumerate(dtypes):
        if dtype is None:
            continue
        slot = revision.input(index)
        if dtype not in slot.dtypes:
            return Objection(Cause.TYPES, f"In opset {opset}, {op_type} does not take {dtype.name} as {slot.name}.")
        if slot.variable and (first := bound.setdefault(slot.variable, dtype)) != dtype:
            return Objection(Cause.TYPES, f"{op_type} has operands of different types, {first.name} and {dtype.name}.")
    return None
