"""What an argument holds, in whichever form an exporter wrote it."""

from typing import Any

import onnx_ir as ir

from surgery.rulekit import Builder, Refusal, operator_of, require

Argument = Any
"""`None`, a value of the graph, or a Python number, string or list."""

_NONES = ("Optional", "Constant", "prim::Constant", "prim::None", "prim::Undefined")
_CONSTANTS = ("Constant", "prim::Constant")
_LISTS = ("SequenceConstruct", "prim::ListConstruct")


def from_attribute(attribute: ir.Attr, op: Builder) -> Argument:
    require(not attribute.is_ref(), f"{attribute.name} differs between calls of the function")
    if attribute.type is ir.AttributeType.TENSOR:
        return op.constant(attribute.value)
    return list(attribute.value) if isinstance(attribute.value, tuple) else attribute.value


def from_input(value: ir.Value | None, op: Builder) -> Argument:
    source = value.producer() if value else None
    if source is None:
        return value
    operator = operator_of(source)
    if operator in _LISTS:
        return [from_input(item, op) for item in source.inputs]
    if operator in _NONES and not any(source.inputs) and source.attributes.keys() <= {"type"}:
        return None
    # PyTorch puts strings where Constant takes only tensors, so the facts cannot read them.
    held = source.attributes.get("value") if operator in _CONSTANTS else None
    if held and (source.domain or held.type is not ir.AttributeType.TENSOR):
        return from_attribute(held, op)
    return value


def plain(argument: Argument, op: Builder) -> Any:
    """The Python value of an argument, which must be constant."""
    if isinstance(argument, list):
        return [plain(item, op) for item in argument]
    value = op.array(argument).tolist() if isinstance(argument, ir.Value) else argument
    return value.decode() if isinstance(value, bytes) else value


def length(argument: Argument, op: Builder) -> int:
    """How many entries a list has. The entries need not be constant."""
    if not isinstance(argument, ir.Value):
        return len(argument) if isinstance(argument, list) else 1
    match op.shape(argument):
        case ():
            return 1
        case (int(count),):
            return count
    raise Refusal(f"{argument.name} has an unknown length")
