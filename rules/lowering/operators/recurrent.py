"""LSTM, GRU and RNN."""

import numpy as np
import onnx_ir as ir

from surgery.rulekit import ROUNDING, Builder, is_used, require

from ...common.nodes import operand, optional
from ..parts import END, axis_positions, filled, padded
from ..registry import GRADIENT, Outputs, decomposition

_USUAL = {"GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"], "RNN": ["tanh"]}
_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_BIAS, _LENGTHS, _INITIAL, _INITIAL_CELL, _PEEPHOLES = range(3, 8)
_SATURATED = 100.0


def time_first(node: ir.Node, op: Builder) -> Outputs:
    batch_first = [index for index in (0, 5, 6) if optional(node, index)]  # X, initial_h and initial_c
    inputs = [op.Transpose(x, perm=[1, 0, 2]) if index in batch_first else x for index, x in enumerate(node.inputs)]
    results = op.copy(node, *inputs, layout=None).outputs
    orders = [2, 0, 1, 3], [1, 0, 2], [1, 0, 2]
    return [
        op.Transpose(new, perm=order) if is_used(old) else None
        for old, new, order in zip(node.outputs, results, orders, strict=False)
    ]


@decomposition("RNN", effect=ROUNDING, serves=GRADIENT)
def plain_cells(node: ir.Node, op: Builder) -> Outputs:
    """One plain forward cell, as onnxruntime-training has them, for each direction, with every state given."""
    directions = require(_BACKWARDS.get(op.attr(node, "direction")), "its direction is unknown")
    _require_usual(node, op, len(directions))
    results = [_direction(node, op, index, backwards) for index, backwards in enumerate(directions)]
    joined = zip(node.outputs, zip(*results, strict=True), (1, 0, 0), strict=False)
    return [
        (op.Concat(*parts, axis=axis) if len(parts) > 1 else parts[0]) if is_used(old) else None
        for old, parts, axis in joined
    ]


def _require_usual(node: ir.Node, op: Builder, directions: int) -> None:
    usual = _USUAL[node.op_type] * directions
    names = [name.lower() for name in op.attr(node, "activations") or usual][: len(usual)]
    require(names == usual, "its activations are not the usual ones")
    for setting in ("clip", "input_forget", "layout"):
        require(not op.attr(node, setting), f"it sets {setting}")
    require(not (peepholes := optional(node, _PEEPHOLES)) or not op.array(peepholes).any(), "it has peepholes")
    reads_cell = any(map(is_used, node.outputs[2:]))
    require(not (reads_cell and optional(node, _LENGTHS)), "its last cell state is read, and depends on sequence_lens")


def _direction(node: ir.Node, op: Builder, index: int, backwards: bool) -> list[ir.Value]:
    x, given = operand(node), optional(node, _LENGTHS)
    lengths = given and op.cast(given, ir.DataType.INT64)

    def turned(sequence: ir.Value) -> ir.Value:
        if backwards and lengths:
            return op.ReverseSequence(sequence, op.Max(lengths, 1), time_axis=0, batch_axis=1)
        return op.Slice(sequence, [-1], [-END], [0], [-1]) if backwards else sequence

    if not lengths:
        states, *last = _cell(node, op, index, turned(x))
        return [turned(states), *last]
    # The cell runs on through the padding, and what it computes there is dropped.
    counts, ends = op.Unsqueeze(op.Add(axis_positions(op, x, 0), 1), axes=[1, 2]), op.Unsqueeze(lengths, axes=[1])
    is_padding = op.Greater(counts, ends)
    states = op.Squeeze(_cell(node, op, index, op.Where(is_padding, 0, turned(x)))[0], axes=[1])
    final = op.ReduceSum(op.Where(op.Equal(counts, ends), states, 0), axes=[0])
    return [op.Unsqueeze(op.Where(is_padding, 0, turned(states)), axes=[1]), final]


def _cell(node: ir.Node, op: Builder, index: int, x: ir.Value) -> list[ir.Value]:
    def own(slot: int) -> ir.Value | None:
        value = optional(node, slot)
        return op.Gather(value, [index]) if value and op.attr(node, "direction") == "bidirectional" else value

    size = require(op.attr(node, "hidden_size"), "it has no hidden_size")
    zeros = filled(op, op.dims(1, op.dim(x, 1), size), 0, x)
    weights, initial = [own(1), own(2), own(_BIAS)], own(_INITIAL) or zeros
    if node.op_type == "LSTM":
        cell = op.node("LSTM", x, *weights, None, initial, own(_INITIAL_CELL) or zeros, outputs=3, hidden_size=size)
    else:
        weights = _as_gated(op, weights, size, x) if node.op_type == "RNN" else weights
        order = op.attr(node, "linear_before_reset")
        cell = op.node("GRU", x, *weights, None, initial, outputs=2, hidden_size=size, linear_before_reset=order)
    return list(cell.outputs)


def _as_gated(op: Builder, weights: list[ir.Value | None], size: int, like: ir.Value) -> list[ir.Value | None]:
    """A GRU whose update gate is always 0 and whose reset gate is always 1 is an RNN."""
    *matrices, bias = weights
    gates = op.constant(np.repeat([[-_SATURATED, _SATURATED, 0, 0, 0, 0]], size, axis=1), like=like)
    if bias:
        halves = padded(op, op.Reshape(bias, [2, size]), [0, 2 * size, 0, 0], 0.0)
        gates = op.Add(gates, op.Reshape(halves, [1, 6 * size]))
    return [*(each and padded(op, each, [0, 2 * size, 0, 0, 0, 0], 0.0) for each in matrices), gates]
