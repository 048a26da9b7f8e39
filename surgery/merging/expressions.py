"""The arithmetic of a condition: a few operators, each drafted as ONNX, and computed by numpy to check that."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from ..graph import dependency_order
from ..rulekit import Builder

T = TypeVar("T")
BOOL, INT, FLOAT, DOUBLE = ir.DataType.BOOL, ir.DataType.INT64, ir.DataType.FLOAT, ir.DataType.DOUBLE

_ON_NUMPY: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Cast": lambda x: x,
    "Div": np.divide,
    "Equal": np.equal,
    "Floor": np.floor,
    "Less": np.less,
    "Mod": np.mod,
    "Mul": np.multiply,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "ReduceMax": np.max,
    "ReduceMin": np.min,
    "ReduceSum": np.sum,
    "Sub": np.subtract,
    "Where": np.where,
}


@dataclass(frozen=True, eq=False)
class Expression:
    operator: str
    """One of ONNX; or `input`, `size` or `number`, whose `detail` is a name, an axis or the number."""
    dtype: ir.DataType
    operands: tuple[Expression, ...] = ()
    detail: Any = None
    is_array: bool = False

    def _parts(self) -> Iterator[Expression]:
        """From the leaves upwards, each once however often it is used."""
        return dependency_order([self], lambda part: part.operands)

    def reduce(self, step: Callable[[Expression, list[T]], T]) -> T:
        done: dict[Expression, T] = {}
        for part in self._parts():
            done[part] = step(part, [done[each] for each in part.operands])
        return done[self]

    def details(self, operator: str) -> list[Any]:
        """The inputs, axes or numbers that occur."""
        return list(dict.fromkeys(part.detail for part in self._parts() if part.operator == operator))

    def holds_for(self, feed: Mapping[str, Any]) -> bool | None:
        """`None` where it has no value, as for the maximum of nothing."""

        def compute(part: Expression, operands: list[Any]) -> Any:
            if part.operator == "input":
                return feed[part.detail]
            if part.operator == "size":
                return np.int64(np.shape(feed[part.detail[0]])[part.detail[1]])
            result = part.detail if part.operator == "number" else _ON_NUMPY[part.operator](*operands)
            return np.asarray(result).astype(part.dtype.numpy())

        try:
            with np.errstate(all="ignore", divide="raise"):
                return bool(self.reduce(compute).item())
        except (ValueError, FloatingPointError):
            return None

    def draft(self, op: Builder) -> ir.Value:
        inputs = {value.name: value for value in op.model.graph.inputs}

        def node(part: Expression, operands: list[ir.Value]) -> ir.Value:
            if part.operator == "input":
                return inputs[part.detail]
            if part.operator == "size":
                return op.scalar(op.dim(inputs[part.detail[0]], part.detail[1]))
            if part.operator == "number":
                return op.constant(part.detail, dtype=part.dtype)
            settings: dict[str, Any] = {"to": part.dtype} if part.operator == "Cast" else {}
            settings |= {"keepdims": 0} if part.operator.startswith("Reduce") else {}
            return op.node(part.operator, *operands, **settings).outputs[0]

        return self.reduce(node)


def number(value: int | float) -> Expression:
    dtype = DOUBLE if isinstance(value, float) else INT
    return Expression("number", dtype, detail=int(value) if value is True else value)


def apply(operator: str, *operands: Expression, dtype: ir.DataType | None = None) -> Expression:
    is_array = not operator.startswith("Reduce") and any(each.is_array for each in operands)
    return Expression(operator, dtype or operands[-1].dtype, operands, is_array=is_array)


def cast(x: Expression, dtype: ir.DataType) -> Expression:
    return x if x.dtype == dtype else apply("Cast", x, dtype=dtype)


def numeric(*operands: Expression, least: ir.DataType = INT) -> list[Expression]:
    """In one type. As in PyTorch, a written number takes the precision of the float tensor that it meets."""
    floats = [each for each in operands if each.dtype.is_floating_point()]
    stored = [each.dtype for each in floats if each.operator != "number"]
    dtype = least if not floats else FLOAT if stored and DOUBLE not in stored else DOUBLE
    return [cast(each, dtype) for each in operands]


def compared(operator: str, a: Expression, b: Expression) -> Expression:
    return apply(operator, *numeric(a, b), dtype=BOOL)


def floor_divided(a: Expression, b: Expression) -> Expression:
    a, b = numeric(a, b)
    if a.dtype == INT:
        return apply("Div", apply("Sub", a, apply("Mod", a, b)), b)
    return apply("Floor", apply("Div", a, b))


def remainder(a: Expression, b: Expression) -> Expression:
    a, b = numeric(a, b)
    return apply("Mod", a, b) if a.dtype == INT else apply("Sub", a, apply("Mul", floor_divided(a, b), b))
