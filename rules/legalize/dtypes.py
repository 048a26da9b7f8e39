"""Running a node in other element types."""

from collections.abc import Callable, Mapping

import onnx_ir as ir
from onnx_ir import DataType

from surgery.rulekit import Builder, Revision

Convert = Callable[[ir.Value, DataType], ir.Value]
Types = Mapping[str, DataType]
"""By the schema's type variable."""


def operands_by_variable(node: ir.Node, revision: Revision) -> dict[str, list[ir.Value]]:
    operands: dict[str, list[ir.Value]] = {}
    for index, value in enumerate(node.inputs):
        if value is not None and (variable := revision.input(index).variable):
            operands.setdefault(variable, []).append(value)
    return operands


def cast(value: ir.Value, dtype: DataType, op: Builder) -> ir.Value:
    return value if op.fact(value).dtype == dtype else op.Cast(value, to=dtype)


def retyped(node: ir.Node, types: Types, op: Builder, convert: Convert | None = None) -> ir.Node:
    """Draft the node with its operands cast."""
    revision, inputs = op.revision(node), list(node.inputs)
    for index, value in enumerate(inputs):
        if value is not None and (dtype := types.get(revision.input(index).variable)):
            inputs[index] = convert(value, dtype) if convert else cast(value, dtype, op)
    return op.copy(node, *inputs)


def results(twin: ir.Node, types: Types, op: Builder, convert: Convert | None = None) -> list[ir.Value]:
    """The outputs of a draft, cast."""
    revision, outputs = op.revision(twin), list(twin.outputs)
    for index, value in enumerate(outputs):
        if value.name != "" and (dtype := types.get(revision.output(index).variable)):
            outputs[index] = convert(value, dtype) if convert else cast(value, dtype, op)
    return outputs
