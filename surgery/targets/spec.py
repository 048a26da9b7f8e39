"""What ONNX's schemas allow, whatever the runtime."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import onnx
import onnx_ir as ir

from ..facts import Facts, Revision, revision_of
from .objections import Cause, Objection

Types = Sequence[ir.DataType | None]


def types_of(node: ir.Node, facts: Facts) -> tuple[Types, Types]:
    """The element types of the node's inputs and of its outputs."""
    inputs = tuple([facts[value].dtype if value else None for value in node.inputs])
    return inputs, tuple([facts[value].dtype if value.name != "" else None for value in node.outputs])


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
