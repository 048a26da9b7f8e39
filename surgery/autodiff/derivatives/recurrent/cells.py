"""Back-propagation through time, for one direction of each kind of cell.

The hidden states are known, so gates and slopes are computed for all steps at once. Only the recursion is in a Scan.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from ....engine.drafting.builder import Builder
from ...shapes import zeros_like
from ..control.bodies import placeholder, result, tidy
from .activations import Activation


@dataclass
class Sweep:
    """One direction. Sequences are [time, batch, features], in the order of computation, with any padding last."""

    node: ir.Node
    activations: Sequence[Activation]
    from_input: ir.Value
    """X W' + Wb."""
    previous: ir.Value
    """The hidden state that each step received."""
    weight: ir.Value
    bias: ir.Value | None
    """Rb."""
    zero: ir.Value
    """A state of zeros."""
    gradient: ir.Value
    """Of each hidden state, from Y and Y_h alone."""
    initial_cell: ir.Value | None = None
    peepholes: ir.Value | None = None
    last_cell_gradient: ir.Value | None = None
    cell_gradients: ir.Value | None = None
    """That of Y_c as a sequence instead, where the batch's members end at different steps."""


@dataclass
class Found:
    """The gradients of a sweep."""

    from_input: ir.Value
    from_state: ir.Value
    """Of H R' + Rb."""
    weight: ir.Value
    initial: ir.Value
    initial_cell: ir.Value | None = None
    peepholes: ir.Value | None = None


def summed_products(op: Builder, a: ir.Value, b: ir.Value) -> ir.Value:
    """A' B over all steps, which is the gradient of a weight."""
    return op.Gemm(op.Flatten(a, axis=2), op.Flatten(b, axis=2), transA=1)


def total(op: Builder, sequence: ir.Value) -> ir.Value:
    return op.ReduceSum(sequence, axes=[0, 1], keepdims=0)


def affine(op: Builder, x: ir.Value, weight: ir.Value, bias: ir.Value | None) -> ir.Value:
    product = op.MatMul(x, op.Transpose(weight, perm=[1, 0]))
    return op.Add(product, bias) if bias else product


def split(op: Builder, value: ir.Value, count: int, axis: int = -1) -> Sequence[ir.Value]:
    return op.node("Split", value, outputs=count, axis=axis, num_outputs=count if op.opset >= 18 else None).outputs


def _scan(
    op: Builder,
    states: Sequence[ir.Value],
    sequences: Sequence[ir.Value],
    step: Callable[..., Sequence[ir.Value]],
    backwards: bool = True,
) -> Sequence[ir.Value]:
    """`step` maps the states and a matrix of each sequence to the next states, and to matrices that are stacked."""
    dtype = op.dtype(states[0])
    with op.subgraph("step", [placeholder(dtype, 2) for _ in (*states, *sequences)]) as body:
        results = [result(op, value, dtype, 2) for value in step(*body.inputs)]
    body.outputs.extend(results)
    return op.node(
        "Scan",
        *states,
        *sequences,
        outputs=len(results),
        body=tidy(body),
        num_scan_inputs=len(sequences),
        scan_input_directions=[int(backwards)] * len(sequences),
        scan_output_directions=[int(backwards)] * (len(results) - len(states)),
    ).outputs


def rnn(op: Builder, sweep: Sweep) -> Found:
    hidden, times_slope = sweep.activations[0](op, _sums(op, sweep))
    slopes = times_slope(op.Expand(op.constant(1, like=hidden), op.Shape(hidden)))

    def step(later: ir.Value, direct: ir.Value, slope: ir.Value) -> list[ir.Value]:
        gate = op.Mul(op.Add(later, direct), slope)
        return [op.MatMul(gate, sweep.weight), gate]

    initial, gates = _scan(op, [sweep.zero], [sweep.gradient, slopes], step)
    return Found(gates, gates, summed_products(op, gates, sweep.previous), initial)


def _sums(op: Builder, sweep: Sweep) -> ir.Value:
    return op.Add(sweep.from_input, affine(op, sweep.previous, sweep.weight, sweep.bias))


def gru(op: Builder, sweep: Sweep) -> Found:
    return (_gru_reset_after if op.attr(sweep.node, "linear_before_reset") else _gru_reset_before)(op, sweep)


def _gru_reset_after(op: Builder, sweep: Sweep) -> Found:
    (f, g), previous = sweep.activations, sweep.previous
    xz, xr, xn = split(op, sweep.from_input, 3)
    hz, hr, hn = split(op, affine(op, previous, sweep.weight, sweep.bias), 3)
    (z, by_z), (r, by_r) = f(op, op.Add(xz, hz)), f(op, op.Add(xr, hr))
    n, by_n = g(op, op.Add(xn, op.Mul(r, hn)))
    n_slope = by_n(op.Sub(1, z))
    slopes = op.Concat(by_z(op.Sub(previous, n)), by_r(op.Mul(n_slope, hn)), op.Mul(n_slope, r), axis=2)

    def step(later: ir.Value, direct: ir.Value, slope: ir.Value, kept: ir.Value) -> list[ir.Value]:
        state = op.Add(later, direct)
        gate = op.Mul(op.Concat(state, state, state, axis=1), slope)
        return [op.Gemm(gate, sweep.weight, op.Mul(state, kept)), gate, state]

    initial, gates, states = _scan(op, [sweep.zero], [sweep.gradient, slopes, z], step)
    from_input = op.Concat(*split(op, gates, 3)[:2], op.Mul(states, n_slope), axis=2)
    return Found(from_input, gates, summed_products(op, gates, previous), initial)


def _gru_reset_before(op: Builder, sweep: Sweep) -> Found:
    (f, g), previous = sweep.activations, sweep.previous
    xz, xr, xn = split(op, op.Add(sweep.from_input, sweep.bias) if sweep.bias else sweep.from_input, 3)
    rz, rr, rn = split(op, sweep.weight, 3, axis=0)
    rzr = op.Concat(rz, rr, axis=0)
    hz, hr = split(op, affine(op, previous, rzr, None), 2)
    (z, by_z), (r, by_r) = f(op, op.Add(xz, hz)), f(op, op.Add(xr, hr))
    reset = op.Mul(r, previous)
    n, by_n = g(op, op.Add(xn, affine(op, reset, rn, None)))
    sequences = [sweep.gradient, by_z(op.Sub(previous, n)), by_r(previous), by_n(op.Sub(1, z)), z, r]

    def step(later: ir.Value, *now: ir.Value) -> list[ir.Value]:
        direct, z_slope, r_slope, n_slope, kept, passed = now
        state = op.Add(later, direct)
        candidate = op.Mul(state, n_slope)
        of_reset = op.MatMul(candidate, rn)
        gate = op.Concat(op.Mul(state, z_slope), op.Mul(of_reset, r_slope), axis=1)
        return [op.Gemm(gate, rzr, op.Add(op.Mul(state, kept), op.Mul(of_reset, passed))), gate, candidate]

    initial, gates, candidates = _scan(op, [sweep.zero], sequences, step)
    weight = op.Concat(summed_products(op, gates, previous), summed_products(op, candidates, reset), axis=0)
    both = op.Concat(gates, candidates, axis=2)
    return Found(both, both, weight, initial)


def lstm(op: Builder, sweep: Sweep) -> Found:
    f, g, h = sweep.activations
    si, so, sf, sc = split(op, _sums(op, sweep), 4)
    pi, po, pf = split(op, sweep.peepholes, 3) if sweep.peepholes else (None, None, None)
    candidate, by_c = g(op, sc)
    before, after = _cells(op, sweep, [si, sf, candidate], pi, pf)
    i, by_i = f(op, _plus_product(op, si, before, pi))
    o, by_o = f(op, _plus_product(op, so, after, po))
    squashed, by_cell = replace(h, clip=None)(op, after)  # onnxruntime clips only the gates
    if op.attr(sweep.node, "input_forget"):
        forget, i_slope, f_slope = op.Sub(1, i), by_i(op.Sub(candidate, before)), zeros_like(op, i)
    else:
        forget, by_f = f(op, _plus_product(op, sf, before, pf))
        i_slope, f_slope = by_i(candidate), by_f(before)
    o_slope = by_o(squashed)
    initial, initial_cell, gates = _lstm_recursion(
        op,
        sweep,
        slopes=op.Concat(i_slope, o_slope, f_slope, by_c(i), axis=2),
        into_cell=_plus_product(op, by_cell(o), o_slope, po),
        through_cell=_plus_product(op, _plus_product(op, forget, i_slope, pi), f_slope, pf),
    )
    watched = zip(split(op, gates, 4), (before, after, before), strict=False)
    peepholes = op.Concat(*(total(op, op.Mul(gate, cell)) for gate, cell in watched), axis=0)
    return Found(gates, gates, summed_products(op, gates, sweep.previous), initial, initial_cell, peepholes)


def _plus_product(op: Builder, value: ir.Value, factor: ir.Value, peephole: ir.Value | None) -> ir.Value:
    return op.Add(value, op.Mul(factor, peephole)) if peephole else value


def _cells(
    op: Builder, sweep: Sweep, sums: Sequence[ir.Value], pi: ir.Value | None, pf: ir.Value | None
) -> Sequence[ir.Value]:
    """The cell state before and after each step, of which the operator gives only the last."""
    f, start = sweep.activations[0], sweep.initial_cell or sweep.zero

    def terms(si: ir.Value, sf: ir.Value, candidate: ir.Value) -> list[ir.Value]:
        i = f(op, si)[0]
        return [op.Sub(1, i) if op.attr(sweep.node, "input_forget") else f(op, sf)[0], op.Mul(i, candidate)]

    def step(cell: ir.Value, forget: ir.Value, written: ir.Value) -> list[ir.Value]:
        following = op.Add(op.Mul(cell, forget), written)
        return [following, cell, following]

    def watching_step(cell: ir.Value, si: ir.Value, sf: ir.Value, candidate: ir.Value) -> list[ir.Value]:
        # The cast tells the type of a body's input, which the activations' constants take.
        known = [op.Cast(_plus_product(op, x, cell, p), to=op.dtype(start)) for x, p in ((si, pi), (sf, pf))]
        return step(cell, *terms(known[0], known[1], candidate))

    if sweep.peepholes:
        return _scan(op, [start], sums, watching_step, backwards=False)[1:]
    return _scan(op, [start], terms(*sums), step, backwards=False)[1:]


def _lstm_recursion(
    op: Builder, sweep: Sweep, slopes: ir.Value, into_cell: ir.Value, through_cell: ir.Value
) -> Sequence[ir.Value]:
    def step(later: ir.Value, later_cell: ir.Value, *now: ir.Value) -> list[ir.Value]:
        direct, slope, into, through, *direct_cell = now
        state = op.Add(later, direct)
        cell = op.Sum(later_cell, op.Mul(state, into), *direct_cell)
        gate = op.Mul(op.Concat(cell, state, cell, cell, axis=1), slope)
        return [op.MatMul(gate, sweep.weight), op.Mul(cell, through), gate]

    sequences = [sweep.gradient, slopes, into_cell, through_cell, *filter(None, [sweep.cell_gradients])]
    return _scan(op, [sweep.zero, sweep.last_cell_gradient or sweep.zero], sequences, step)
