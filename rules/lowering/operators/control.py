"""Scan, and operators whose choice is known before the model runs."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from surgery.rulekit import EXACT, Builder, is_used, operator_of, require

from ...common.nodes import is_in_training_mode, operand, optional
from ..parts import END, fixed_size, picked, transposed
from ..registry import Outputs, decomposition

_MOST_UNROLLED = 32


@decomposition("Scan", effect=EXACT)
def _scan_as_loop(node: ir.Node, op: Builder) -> Outputs:
    require(op.target.allows("Loop"), "Loop is ruled out too")
    states, scanned = _scan_inputs(node, op)
    length = op.dim(*scanned[0])
    require(not isinstance(length, int) or length, "a Loop that never runs does not know the shapes of its outputs")
    old: ir.Graph = op.attr(node, "body")
    step, going = (
        ir.Value(type=ir.TensorType(dtype), shape=ir.Shape([])) for dtype in (ir.DataType.INT64, ir.DataType.BOOL)
    )
    carried = [_declared_like(op, ir.Value(), each) for each in old.inputs[: len(states)]]
    with op.subgraph("step", [step, going, *carried]) as body:
        results = op.inline(old, [*carried, *(op.Gather(x, step, axis=axis) for x, axis in scanned)])
        for result, like in zip([going, *results], [going, *old.outputs], strict=True):
            body.outputs.append(op.Identity(result))
            if like is not going:
                _declared_like(op, body.outputs[-1], like)
    loop = op.node("Loop", op.scalar(length), op.constant(True), *states, outputs=len(results), body=body)
    return _scan_outputs(node, op, loop.outputs[: len(states)], loop.outputs[len(states) :])


@decomposition("Scan", effect=EXACT)
def _scan_unrolled(node: ir.Node, op: Builder) -> Outputs:
    states, scanned = _scan_inputs(node, op)
    length, body, count = fixed_size(op, *scanned[0]), op.attr(node, "body"), len(states)
    require(length <= _MOST_UNROLLED, f"it takes more than {_MOST_UNROLLED} steps")
    rows = []
    for step in range(length):
        results = op.inline(body, [*states, *(picked(op, x, axis, step) for x, axis in scanned)])
        states = results[:count]
        rows.append([op.Unsqueeze(each, axes=[0]) for each in results[count:]])
    stacks = [op.Concat(*column, axis=0) for column in zip(*rows, strict=True)]
    return _scan_outputs(node, op, states, stacks if rows else [_no_rows(op, each) for each in body.outputs[count:]])


def _declared_like(op: Builder, new: ir.Value, old: ir.Value) -> ir.Value:
    new.type, shape = ir.TensorType(op.dtype(old)), op.fact(old).shape
    new.shape = None if shape is None else ir.Shape([size if isinstance(size, int) else None for size in shape])
    return new


def _no_rows(op: Builder, row: ir.Value) -> ir.Value:
    return op.constant(np.zeros([0, *(fixed_size(op, row, axis) for axis in range(op.rank(row)))]), like=row)


def _backwards(op: Builder, x: ir.Value, axis: int) -> ir.Value:
    return op.Slice(x, starts=[-1], ends=[-END], axes=[axis], steps=[-1])


def _scan_inputs(node: ir.Node, op: Builder) -> tuple[list[ir.Value], list[tuple[ir.Value, int]]]:
    """The first states, and each scanned input with its axis, in the order in which it is read."""
    require(op.opset_of(node) >= 9, "in opset 8 it has a batch axis")
    inputs, count = [operand(node, index) for index in range(len(node.inputs))], op.attr(node, "num_scan_inputs")
    axes, directions = (op.attr(node, f"scan_input_{name}") or [0] * count for name in ("axes", "directions"))
    scanned = zip(inputs[-count:], axes, directions, strict=True)
    return inputs[:-count], [(_backwards(op, x, axis) if back else x, axis) for x, axis, back in scanned]


def _scan_outputs(node: ir.Node, op: Builder, states: Sequence[ir.Value], stacks: Sequence[ir.Value]) -> Outputs:
    axes, directions = (op.attr(node, f"scan_output_{name}") or [0] * len(stacks) for name in ("axes", "directions"))
    outputs = list(states)
    for stack, axis, back in zip(stacks, axes, directions, strict=True):
        y = _backwards(op, stack, 0) if back else stack
        if axis:
            rank = op.rank(node.outputs[len(outputs)])
            y = transposed(op, y, [*range(1, axis % rank + 1), 0, *range(axis % rank + 1, rank)])
        outputs.append(y)
    return outputs


@decomposition("Dropout", effect=EXACT)
def _idle_dropout(node: ir.Node, op: Builder) -> Outputs:
    require(not is_in_training_mode(node, op), "it is in training mode")
    x = operand(node)
    if not any(map(is_used, node.outputs[1:])):
        return x
    require(op.opset_of(node) >= 12, "before opset 12, its mask is not defined outside training")
    return [x, op.Expand(op.constant(True), op.Shape(x))]


@decomposition("OptionalGetElement", "OptionalHasElement", effect=EXACT)
def _known_optional(node: ir.Node, op: Builder) -> Outputs:
    x = optional(node, 0)
    if x and (source := x.producer()) and operator_of(source) == "Optional":
        x = optional(source, 0)
    require(x is None or op.fact(x).dtype, "its input is not proved to be a plain tensor")
    if node.op_type == "OptionalHasElement":
        return op.constant(x is not None)
    return require(x, "its input is empty")
