"""Read the text of `--when`. It is parsed as Python, and never run."""

from __future__ import annotations

import ast
import difflib
import functools
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import onnx_ir as ir

from ..errors import UsageError
from .expressions import BOOL, DOUBLE, INT, Expression, apply, cast, compared, floor_divided, number, numeric, remainder

_LONGEST_TEXT, _DEEPEST, _HIGHEST_POWER = 2000, 50, 8
_GRAMMAR = (
    "it may use sizes such as x.shape[1], numbers, + - * / // % **, comparisons, and, or, not, "
    "and sum, any, all, min, max and abs of an input"
)
Binary = Callable[[Expression, Expression], Expression]


def _or_equal(a: Expression, b: Expression) -> Expression:
    return apply("Or", compared("Less", a, b), compared("Equal", a, b))


def _count(x: Expression) -> Expression:
    return apply("ReduceSum", cast(x, INT))


_ARITHMETIC: dict[type, Binary] = {
    ast.Add: lambda a, b: apply("Add", *numeric(a, b)),
    ast.Sub: lambda a, b: apply("Sub", *numeric(a, b)),
    ast.Mult: lambda a, b: apply("Mul", *numeric(a, b)),
    ast.Div: lambda a, b: apply("Div", *numeric(a, b, least=DOUBLE)),
    ast.FloorDiv: floor_divided,
    ast.Mod: remainder,
}
_COMPARISONS: dict[type, Binary] = {
    ast.Lt: lambda a, b: compared("Less", a, b),
    ast.Gt: lambda a, b: compared("Less", b, a),
    ast.LtE: _or_equal,
    ast.GtE: lambda a, b: _or_equal(b, a),
    ast.Eq: lambda a, b: compared("Equal", a, b),
    ast.NotEq: lambda a, b: apply("Not", compared("Equal", a, b)),
}
_FUNCTIONS: dict[str, Callable[[Expression], Expression]] = {
    "sum": lambda x: apply("ReduceSum", *numeric(x)),
    "min": lambda x: apply("ReduceMin", *numeric(x)),
    "max": lambda x: apply("ReduceMax", *numeric(x)),
    "any": lambda x: cast(_count(cast(x, BOOL)), BOOL),
    "all": lambda x: apply("Not", cast(_count(apply("Not", cast(x, BOOL))), BOOL)),
    "abs": lambda x: apply("Abs", *numeric(x)),
}
_OF_SEVERAL: dict[str, Binary] = {
    "min": lambda a, b: apply("Where", compared("Less", b, a), *numeric(b, a)),
    "max": lambda a, b: apply("Where", compared("Less", a, b), *numeric(b, a)),
}


def parse_condition(text: str, inputs: Mapping[str, ir.Value]) -> Expression:
    if not isinstance(text, str) or len(text) > _LONGEST_TEXT:
        raise UsageError(f"--when must be a text of at most {_LONGEST_TEXT} characters")
    try:
        tree = ast.parse(text.strip(), mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise UsageError(f"--when is not an expression ({getattr(error, 'msg', error)}); {_GRAMMAR}") from error
    if _depth(tree) > _DEEPEST:
        raise UsageError(f"--when is nested more than {_DEEPEST} deep")
    condition = _Parser(inputs).truth(tree.body)
    if not condition.details("input") and not condition.details("size"):
        raise UsageError("--when names no input, so one branch would never be taken")
    return condition


def _depth(tree: ast.AST) -> int:
    depth, level = 0, [tree]
    while level:
        depth, level = depth + 1, [child for node in level for child in ast.iter_child_nodes(node)]
    return depth


def _reject(node: ast.AST, why: str = f"is not supported; {_GRAMMAR}") -> NoReturn:
    raise UsageError(f"--when: `{ast.unparse(node)[:80]}` {why}")


class _Parser:
    def __init__(self, inputs: Mapping[str, ir.Value]) -> None:
        self._inputs = inputs

    def truth(self, node: ast.expr) -> Expression:
        if isinstance(node, ast.BoolOp):
            return _folded("And" if isinstance(node.op, ast.And) else "Or", [self.truth(each) for each in node.values])
        return cast(self._scalar(node), BOOL)

    def _scalar(self, node: ast.expr) -> Expression:
        if (result := self._read(node)).is_array:
            _reject(node, "has many elements; reduce it with sum, any, all, min or max")
        return result

    def _read(self, node: ast.expr) -> Expression:
        match node:
            case ast.Constant(value=int() | float() as value):
                return number(value) if abs(value) < 2**63 and not math.isnan(value) else _reject(node, "is too large")
            case ast.Name() | ast.Constant(value=str()):
                name, tensor = self._input(node)
                is_array = tensor.shape is None or any(size != 1 for size in tensor.shape)
                return Expression("input", tensor.dtype or BOOL, detail=name, is_array=is_array)
            case ast.Subscript(value=ast.Attribute(value=source, attr="shape"), slice=index):
                return self._size(source, index)
            case ast.BoolOp():
                return self._joined(node)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return apply("Not", self.truth(operand))
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as op, operand=operand):
                x, sign = self._read(operand), -1 if isinstance(op, ast.USub) else 1
                return number(sign * x.detail) if x.operator == "number" else _ARITHMETIC[ast.Mult](x, number(sign))
            case ast.BinOp():
                return self._arithmetic(node)
            case ast.Compare(left=left, ops=ops, comparators=others) if all(type(op) in _COMPARISONS for op in ops):
                pairs = itertools.pairwise(map(self._read, (left, *others)))
                return _folded("And", [_COMPARISONS[type(op)](*pair) for op, pair in zip(ops, pairs, strict=True)])
            case ast.Call(func=ast.Attribute(value=source, attr=name), args=arguments, keywords=[]):
                return self._call(node, name, [source, *arguments], is_method=True)
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                return self._call(node, name, arguments, is_method=False)
        _reject(node)

    def _joined(self, node: ast.BoolOp) -> Expression:
        """As an operand. Python's `2 or 3` is 2, not true."""
        operands = [self._scalar(each) for each in node.values]
        if any(each.dtype != BOOL for each in operands):
            _reject(node, "joins numbers; compare each first, as in `n != 0`")
        return _folded("And" if isinstance(node.op, ast.And) else "Or", operands)

    def _arithmetic(self, node: ast.BinOp) -> Expression:
        left, right = self._read(node.left), self._read(node.right)
        if isinstance(node.op, ast.Pow):
            if right.operator != "number" or right.detail not in range(1, _HIGHEST_POWER + 1):
                _reject(node, f"needs a whole exponent from 1 to {_HIGHEST_POWER}")
            return _folded("Mul", numeric(left) * int(right.detail))
        if isinstance(node.op, ast.Div | ast.FloorDiv | ast.Mod) and right.operator == "number" and not right.detail:
            _reject(node, "divides by zero")
        return _ARITHMETIC.get(type(node.op), lambda *_: _reject(node))(left, right)

    def _call(self, node: ast.Call, name: str, arguments: list[ast.expr], is_method: bool) -> Expression:
        match name, arguments:
            case "len", [source] if not is_method:
                return self._size(source, ast.Constant(0))
            case "size", [source, index] if is_method:
                return self._size(source, index)
            case _, [source] if name in _FUNCTIONS:
                return _FUNCTIONS[name](self._read(source))
            case _, [_, _, *_] if name in _OF_SEVERAL and not is_method:
                return functools.reduce(_OF_SEVERAL[name], map(self._scalar, arguments))
        _reject(node)

    def _input(self, node: ast.expr) -> tuple[str, ir.Value]:
        """A name that is no identifier is written in quotes."""
        name: Any = node.id if isinstance(node, ast.Name) else getattr(node, "value", None)
        if not isinstance(name, str) or name not in self._inputs:
            known = ", ".join(map(repr, difflib.get_close_matches(str(name), self._inputs, n=5, cutoff=0)))
            _reject(node, f"is not an input of the model, which has {known or 'none'}")
        value = self._inputs[name]
        if not isinstance(value.type, ir.TensorType) or value.dtype == ir.DataType.STRING:
            _reject(node, "is not a tensor of numbers")
        return name, value

    def _size(self, source: ast.expr, index: ast.expr) -> Expression:
        (name, value), axis = self._input(source), self._read(index)
        rank = len(value.shape or ())
        if axis.operator != "number" or axis.dtype != INT or not -rank <= axis.detail < rank:
            _reject(index, f"is not an axis of {name}, which has {rank}")
        return Expression("size", INT, detail=(name, axis.detail % rank))


def _folded(operator: str, operands: list[Expression]) -> Expression:
    return functools.reduce(functools.partial(apply, operator), operands)
