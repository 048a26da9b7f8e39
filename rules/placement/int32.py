"""Positions and masks that are computed in int64, on a GPU that has no such arithmetic."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from surgery.rulekit import (
    EXACT,
    MODEL,
    WARNING,
    Atom,
    Axis,
    Builder,
    Refusal,
    Size,
    axes_in,
    is_derived,
    operator_of,
    require,
    rule,
    traits,
)

from ..common.nodes import operand
from .sides import Sides, graphs_with_copies, reroute, small_shape
from .to_device import written_by_range

_INT32, _INT64 = DataType.INT32, DataType.INT64
_LENGTHS = (2**22, 2**15)  # the second is for a product of two sizes
_WHOLE_IN_FLOAT, _LARGEST_LOGARITHM = 2**24, 104
_MOST_SIZES, _LARGEST_TABLE = 8, 1 << 20
_OF_FIRST = {*traits.CARRIES_ALL, "Abs", "Neg", "Slice", "Trilu"} - {"CastLike"}
"""Their other inputs are read on the host."""
_GATHERS = ("Gather", "GatherElements")
# The largest magnitude of a result, from those of the inputs.
_GROWTH: dict[str, Callable[[Sequence[float]], float]] = {
    **dict.fromkeys((*_OF_FIRST, *_GATHERS), lambda given: given[0]),
    **dict.fromkeys((*traits.COMPARISONS, "And", "Not"), lambda given: 1),
    **dict.fromkeys(("Concat", "Max", "Min", "Range", "Where"), max),
    **dict.fromkeys(("Add", "Sub"), sum),
    "Log": lambda given: _LARGEST_LOGARITHM,
    "Mul": math.prod,
}


@rule("int32-on-device", root=MODEL, effect=EXACT, severity=WARNING, last=True)
def int32_on_device(model: ir.Model, op: Builder) -> Iterator[ir.Node]:
    """This node reads positions or a mask that the CPU computes on every run, since WebGPU has no int64 arithmetic.

    They are computed on the GPU in int32, where they follow from sizes and constants. The sizes up to which int32 holds
    them are stated as a limit. Token ids, whose range is unknown, stay in int64.
    """
    for sides in graphs_with_copies(op):
        with op.trial():
            require(op.off_device(op.node("Add", op.constant(1), 1)), "the GPU has int64 arithmetic")
        for value in reversed(sides.copied):
            if (
                sides.is_from_host(value)
                and (reads := sides.device_reads(value))
                and (found := _fitting(value, sides, op))
            ):
                twins = _Twins(value, sides, op, found.length)
                for axis in sorted(found.axes):
                    op.limit(axis, found.length, "the GPU computes positions in int32")
                yield from reroute(reads, functools.cache(twins.in_own_type), sides, op)
                return  # the sides have changed


def _fitting(value: ir.Value, sides: Sides, op: Builder) -> "_Twins | None":
    for length in _LENGTHS:
        with contextlib.suppress(Refusal), op.trial():
            (twins := _Twins(value, sides, op, length)).in_own_type(value)
            return twins
    return None


class _Twins:
    """Makes values once more on the device, with int32 for int64, for input axes up to a length."""

    def __init__(self, goal: ir.Value, sides: Sides, op: Builder, length: int) -> None:
        self._goal, self._sides, self._op, self.length = goal, sides, op, length
        self.axes: set[Axis] = set()
        self._of, self._reach = functools.cache(self._draft), functools.cache(self._largest)

    def in_own_type(self, value: ir.Value) -> ir.Value:
        return self._op.cast(self._of(value), self._op.dtype(value))

    def _are_sizes(self, value: ir.Value) -> bool:
        items = self._op.fact(value).items or ()
        return (
            0 < len(items) <= _MOST_SIZES
            and small_shape(value, self._op) is not None
            and self._op.dtype(value) == _INT64
        )

    def _largest(self, value: ir.Value) -> float:
        op, node = self._op, value.producer()
        if op.dtype(value) == DataType.BOOL:
            return 1
        if (tensor := op.fact(value).constant) is not None:
            require(tensor.size <= _LARGEST_TABLE, f"{value.name} is a large table")
            return float(np.abs(op.array(value).astype(np.float64)).max(initial=0))
        if self._are_sizes(value):
            return max(map(self._largest_size, op.items(value)))
        node = require(node, f"the range of {value.name} is unknown")
        if node.op_type == "ConstantOfShape":
            return abs(float(_filling(node, op).item()))
        if node.op_type == "Div":
            return self._reach(operand(node)) / require(
                float(np.abs(op.array(node.inputs[1])).min()), "it divides by zero"
            )
        growth = require(_GROWTH.get(operator_of(node)), f"the range of a {node.op_type} is unknown")
        return growth([self._reach(x) for x in node.inputs[: 1 if node.op_type in _OF_FIRST else None] if x])

    def _largest_size(self, size: Size) -> float:
        """No term can cancel another here. A quotient, a remainder or an extreme is no larger than its operands."""
        if isinstance(size, int):
            return abs(size)
        require(is_derived(size), "a size does not follow from the inputs' sizes")
        self.axes.update(axes_in(size))

        def of_atom(atom: Atom) -> float:
            return max(map(self._largest_size, atom.operands), default=self.length)

        return sum(abs(factor) * math.prod(map(of_atom, atoms)) for atoms, factor in size.terms)

    def _draft(self, value: ir.Value) -> ir.Value:
        op, node, is_wide = self._op, value.producer(), self._op.dtype(value) == _INT64
        require(not is_wide or self._reach(value) < 2**31 - 1, f"{value.name} may not fit int32")
        if op.fact(value).constant is not None:
            return op.constant(op.array(value), dtype=_INT32) if is_wide else value
        if not is_wide and not self._sides.is_from_host(value) and not self._sides.is_input(value):
            return value
        if self._are_sizes(value):
            return written_by_range(value, op, _INT32)
        try:
            return self._repeated(
                require(node if node and node.graph is op.graph else None, f"{value.name} is an input")
            )
        except Refusal:
            if is_wide or value is self._goal or value not in self._sides.copied:
                raise
            return value  # it is copied anyway

    def _repeated(self, node: ir.Node) -> ir.Value:
        op, inputs = self._op, list(node.inputs)
        if node.op_type == "ConstantOfShape":
            filling = _filling(node, op).reshape(())
            filling = filling.astype(np.int32) if filling.dtype == np.int64 else filling
            sizes = op.fact(inputs[0]).items or ()  # measuring the original would keep it alive
            shape = op.dims(*map(op.dim_of, sizes)) if sizes and all(map(is_derived, sizes)) else inputs[0]
            return self._on_device(op.node("Expand", filling, shape), node)
        if node.op_type == "Cast" and _is_choice(choice := operand(node).producer(), node, op) and choice:
            numbers = [op.constant(op.array(each), like=node.outputs[0]) for each in choice.inputs[1:]]
            return self._on_device(op.node("Where", self._of(operand(choice)), *numbers), node)
        require(operator_of(node) in _GROWTH, f"a {node.op_type} is not repeated")
        if node.op_type == "Range":
            dtype = _INT32 if op.dtype(inputs[0]) == _INT64 else op.dtype(inputs[0])
            return self._on_device(op.copy(node, *(op.cast(x, dtype) for x in inputs if x)), node)
        count = 1 if node.op_type in _OF_FIRST else len(inputs)
        inputs[:count] = (x and self._of(x) for x in inputs[:count])
        settings = {"to": _INT32} if node.op_type == "Cast" and op.dtype(node.outputs[0]) == _INT64 else {}
        return self._on_device(op.copy(node, *inputs, **settings), node)

    def _on_device(self, draft: ir.Node, original: ir.Node) -> ir.Value:
        """Some kernels take only floats, which hold small integers."""
        op, result = self._op, draft.outputs[0]
        if (
            op.off_device(draft)
            and draft.op_type in (*_OF_FIRST, *_GATHERS)
            and self._reach(original.outputs[0]) <= _WHOLE_IN_FLOAT
        ):
            draft = op.copy(draft, op.cast(operand(draft), DataType.FLOAT), *draft.inputs[1:])
        require(not op.off_device(draft) and not op.objection(draft), f"the GPU has no such {draft.op_type}")
        return op.cast(draft.outputs[0], op.dtype(result))


def _filling(node: ir.Node, op: Builder) -> np.typing.NDArray[np.generic]:
    value = op.attr(node, "value")
    return np.zeros(1, np.float32) if value is None else np.asarray(value.numpy())


def _is_choice(node: ir.Node | None, cast: ir.Node, op: Builder) -> bool:
    """Of a mask's two numbers, which dynamo makes in a wide type and then casts to a float."""
    is_where = node is not None and node.op_type == "Where" and op.dtype(cast.outputs[0]).is_floating_point()
    return bool(is_where and node and all(op.fact(each).constant is not None for each in node.inputs[1:]))
