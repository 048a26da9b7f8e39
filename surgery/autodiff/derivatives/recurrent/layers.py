"""LSTM, GRU and RNN: directions, lengths and the operators' packed inputs. The fused forward kernel stays."""

import functools

import onnx_ir as ir

from ....engine.drafting.builder import Builder
from ....engine.rule import require
from ...shapes import zeros_like
from ...table import ZERO, Gradient, Gradients, Site, derivative
from ..control.bodies import flipped
from .activations import Activation, activations
from .cells import Sweep, affine, gru, lstm, rnn, split, summed_products, total

_CELLS = {"GRU": gru, "LSTM": lstm, "RNN": rnn}
_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_X, _W, _R, _B, _LENGTHS, _INITIAL, _INITIAL_CELL, _PEEPHOLES = range(8)


class _Time:
    """Puts sequences into the order in which one direction computes them."""

    def __init__(self, op: Builder, s: Site, is_reversed: bool) -> None:
        self._op, self._is_reversed = op, is_reversed
        given, length = s.optional(_LENGTHS), op.Gather(op.Shape(s.x), 0)
        self.lengths = given and op.Cast(given, to=ir.DataType.INT64)
        ends = op.Unsqueeze(self.lengths, axes=[1]) if self.lengths else length
        counts = op.Unsqueeze(op.Range(1, op.Add(length, 1), 1), axes=[1, 2])
        self._is_real, self._is_last = op.LessOrEqual(counts, ends), op.Equal(counts, ends)

    def turned(self, sequence: ir.Value) -> ir.Value:
        """Into that order, or back."""
        op = self._op
        if self._is_reversed and self.lengths:
            return op.ReverseSequence(sequence, op.Max(self.lengths, 1), time_axis=0, batch_axis=1)
        return flipped(op, sequence) if self._is_reversed else sequence

    def ordered(self, sequence: ir.Value) -> ir.Value:
        """With zeros for the padding, which may hold anything."""
        return self._op.Where(self._is_real, self.turned(sequence), 0) if self.lengths else self.turned(sequence)

    def at_end(self, state: ir.Value) -> ir.Value:
        """A sequence that is zero but for the last step of each member of the batch."""
        return self._op.Where(self._is_last, state, 0)


@derivative(*_CELLS)
def recurrent(op: Builder, s: Site) -> Gradients:
    require(not op.attr(s.node, "layout"), "onnxruntime does not run its batch-first layout")
    directions = require(_REVERSED.get(op.attr(s.node, "direction")), "its direction is unknown")
    functions = activations(op, s.node, len(directions))
    found = [_direction(op, s, index, _Time(op, s, each), functions[index]) for index, each in enumerate(directions)]
    gradients: list[Gradient] = [ZERO] * len(s.node.inputs)
    gradients[_X] = functools.reduce(op.Add, [each[_X] for each in found])
    for slot in range(_W, len(gradients)):
        if slot != _LENGTHS and s.optional(slot):
            parts = [op.Unsqueeze(each[slot], axes=[0]) for each in found]
            gradients[slot] = op.Concat(*parts, axis=0) if len(parts) > 1 else parts[0]
    return gradients


def _direction(op: Builder, s: Site, index: int, time: _Time, functions: list[Activation]) -> list[ir.Value | None]:
    """The gradients of one direction, in the order of the inputs."""
    x, weight = time.ordered(s.x), op.Gather(s.input(_W), index)
    found = _CELLS[s.node.op_type](op, _sweep(op, s, index, time, functions, x, weight))
    return [
        time.turned(op.MatMul(found.from_input, weight)),
        summed_products(op, found.from_input, x),
        found.weight,
        op.Concat(total(op, found.from_input), total(op, found.from_state), axis=0),
        None,
        found.initial,
        found.initial_cell,
        found.peepholes,
    ]


def _sweep(
    op: Builder, s: Site, index: int, time: _Time, functions: list[Activation], x: ir.Value, weight: ir.Value
) -> Sweep:
    def own(value: ir.Value | None) -> ir.Value | None:
        return value and op.Gather(value, index)

    hidden = time.turned(op.Gather(s.y, index, axis=1))
    zero = zeros_like(op, op.Gather(hidden, 0))
    first = op.Unsqueeze(own(s.optional(_INITIAL)) or zero, axes=[0])
    biases = own(s.optional(_B))
    input_bias, state_bias = split(op, biases, 2) if biases else (None, None)
    of_all, of_last, of_cell = [*s.gradients, None, None][:3]
    parts = [time.ordered(op.Gather(of_all, index, axis=1))] if of_all else []
    parts += [time.at_end(op.Gather(of_last, index))] if of_last else []
    return Sweep(
        s.node,
        functions,
        from_input=affine(op, x, weight, input_bias),
        previous=op.Concat(first, op.Slice(hidden, starts=[0], ends=[-1], axes=[0]), axis=0),
        weight=op.Gather(s.input(_R), index),
        bias=state_bias,
        zero=zero,
        gradient=functools.reduce(op.Add, parts) if parts else zeros_like(op, hidden),
        initial_cell=own(s.optional(_INITIAL_CELL)),
        peepholes=own(s.optional(_PEEPHOLES)),
        last_cell_gradient=None if time.lengths else own(of_cell),
        cell_gradients=time.at_end(op.Gather(of_cell, index)) if time.lengths and of_cell else None,
    )
