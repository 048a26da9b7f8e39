"""Signatures such as `self, target, int reduction=1`, and their arguments, in whichever form an exporter wrote them."""

import ast
import enum
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from surgery.rulekit import Builder, Refusal, operator_of, require

Argument = Any
"""`None`, a value of the graph, or a Python number, string or list."""

_NONES = ("Optional", "Constant", "prim::Constant", "prim::None", "prim::Undefined")
_CONSTANTS = ("Constant", "prim::Constant")
_LISTS = ("SequenceConstruct", "prim::ListConstruct")
_REQUIRED = object()


class Kind(enum.StrEnum):
    REAL = "real"
    """An operand of float arithmetic. A parameter that names no kind is one."""
    NUMBER = "number"
    """An operand that may stay an integer."""
    LIKE = "like"
    """A tensor or number that takes the operands' type, and has no say in it."""
    INDEX = "index"
    """A tensor or number that becomes int64."""
    TENSOR = "tensor"
    """A tensor that keeps its type."""
    INT = "int"
    FLOAT = "float"
    BOOL = "bool"
    STR = "str"
    LIST = "list"
    LENGTH = "length"
    """A list of which only the length matters."""
    UNUSED = "unused"
    """Known to have no effect on the result."""


_PYTHON_TYPES: dict[Kind, tuple[type, ...]] = {
    Kind.INT: (int,),
    Kind.FLOAT: (float, int),
    Kind.BOOL: (bool, int),
    Kind.STR: (str,),
    Kind.LIST: (list,),
}
SETTINGS = (*_PYTHON_TYPES, Kind.LENGTH)
"""The kinds that must be known before the model runs."""


@dataclass(frozen=True, eq=False)
class Parameter:
    kind: Kind
    name: str
    default: Any


def parameters_of(signature: str) -> list[Parameter]:
    parameters = []
    for text in signature.split(","):
        head, _, default = text.partition("=")
        *kind, name = head.split()
        value = ast.literal_eval(default) if default else _REQUIRED
        parameters.append(Parameter(Kind(*kind or [Kind.REAL]), name, value))
    return parameters


def bind(node: ir.Node, op: Builder, signature: str, labels: Collection[str]) -> dict[Parameter, Argument]:
    """Attributes go by name, and inputs fill the other parameters in order. `labels` are no arguments."""
    parameters = parameters_of(signature)
    given = {name: from_attribute(each, op) for name, each in node.attributes.items() if name not in labels}
    unknown = sorted(given.keys() - {each.name for each in parameters})
    require(not unknown, f"it has the unknown argument {', '.join(unknown)}")
    vacant = [each.name for each in parameters if each.name not in given]
    inputs = [from_input(value, op) for value in node.inputs]
    require(all(extra is None for extra in inputs[len(vacant) :]), "it has more inputs than are known")
    given.update(zip(vacant, inputs, strict=False))
    return {each: _argument(each, given.get(each.name), op) for each in parameters if each.kind is not Kind.UNUSED}


def _argument(parameter: Parameter, given: Argument, op: Builder) -> Argument:
    if given is None:
        require(parameter.default is not _REQUIRED, f"its argument {parameter.name} is missing")
        given = parameter.default
    if given is None or parameter.kind not in SETTINGS:
        return given
    if parameter.kind is Kind.LENGTH:
        return length(given, op)
    try:
        value = plain(given, op)
    except Refusal:
        raise Refusal(f"its argument {parameter.name} is not a constant") from None
    types = _PYTHON_TYPES[parameter.kind]
    value = [value] if parameter.kind is Kind.LIST and isinstance(value, int | float) else value
    require(isinstance(value, types), f"its argument {parameter.name} is no {parameter.kind}")
    return types[0](value)


def from_attribute(attribute: ir.Attr, op: Builder) -> Argument:
    require(not attribute.is_ref(), f"{attribute.name} differs between calls of the function")
    if attribute.type is ir.AttributeType.TENSOR:
        return op.constant(attribute.value)
    return list(attribute.value) if isinstance(attribute.value, tuple) else attribute.value


def setting(node: ir.Node, op: Builder, name: str, default: Argument = "") -> Argument:
    return from_attribute(node.attributes[name], op) if name in node.attributes else default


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
