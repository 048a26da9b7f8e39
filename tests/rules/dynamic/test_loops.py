import functools

import numpy as np
import pytest
from harness import operators
from tracing import assert_acts_like, sample, trace, weight

import surgery
from surgery.rulekit import CORRECTIVE, Keeps, rule

FREE = ["x=batch,seq,4"]


def at(op, t, source="x"):
    return op.Gather(source, t, axis=1)


def zeros(op, batch):
    return np.zeros((batch, 4), np.float32)


def cell(op, x, h, seed=0):
    return op.Tanh(op.Add(op.MatMul(x, weight(seed, 4, 4)), op.MatMul(h, weight(seed + 1, 4, 4))))


def states(op, inputs, h, seed=0):
    found = []
    for x in inputs:
        found.append(h := cell(op, x, h, seed))
    return found


def forwards(op, batch, seq):
    return op.stack(states(op, [at(op, t) for t in range(seq)], zeros(op, batch)))


def backwards(op, batch, seq):
    return op.stack(states(op, [at(op, t) for t in reversed(range(seq))], zeros(op, batch))[::-1])


def negative_positions(op, batch, seq):
    return op.stack(states(op, [at(op, -1 - t) for t in range(seq)], zeros(op, batch)))


def final_state_only(op, batch, seq):
    return op.Relu(states(op, [at(op, t) for t in range(seq)], zeros(op, batch))[-1])


def two_states_from_slices(op, batch, seq):
    h, c, found = zeros(op, batch), zeros(op, batch), []
    for t in range(seq):
        gate = cell(op, op.Squeeze(op.Slice("x", [t], [t + 1], [1]), [1]), h)
        c = op.Add(op.Mul(gate, c), gate)
        found.append(h := op.Tanh(c))
    return op.Add(op.stack(found), op.Unsqueeze(c, [1]))


def unbound_with_folded_first_step(op, batch, seq):
    pieces = op.Split("x", [1] * seq, axis=1, outputs=seq) if seq > 1 else ["x"]
    first, *others = (op.Squeeze(piece, [1]) for piece in pieces)
    h = op.Tanh(op.MatMul(first, weight(0, 4, 4)))
    return op.stack([h, *states(op, others, h)])


def backwards_with_folded_first_step(op, batch, seq):
    h = op.Tanh(at(op, seq - 1))
    return op.stack([h, *states(op, [at(op, t) for t in reversed(range(seq - 1))], h)][::-1])


def running_mean_of_two_inputs(op, batch, seq):
    gates, h = op.Sigmoid("x"), zeros(op, batch)
    for t in range(seq):
        h = op.Add(h, op.Div(op.Sub(op.Mul(at(op, t), at(op, t, gates)), h), t + 1.0))
    return h


def two_layers(op, batch, seq):
    lower = states(op, [at(op, t) for t in range(seq)], zeros(op, batch))
    return op.stack(states(op, lower, zeros(op, batch), seed=2))


def backward_layer_on_forward_layer(op, batch, seq):
    lower = states(op, [at(op, t) for t in range(seq)], zeros(op, batch))
    return op.stack(states(op, lower[::-1], zeros(op, batch), seed=2)[::-1])


def both_ways_on_shared_reads(op, batch, seq):
    reads = [at(op, t) for t in range(seq)]
    there, back = states(op, reads, zeros(op, batch)), states(op, reads[::-1], zeros(op, batch), seed=2)
    return op.stack([op.Concat(a, b, axis=1) for a, b in zip(there, back[::-1], strict=True)])


def encoder_then_decoder(op, batch, seq):
    reads = [at(op, t) for t in range(seq)]
    return op.stack(states(op, reads, states(op, reads, zeros(op, batch))[-1], seed=2))


def no_state(op, batch, seq):
    return op.Concat(*(op.Tanh(at(op, t)) for t in range(seq)), axis=1)


def with_last_input(op, batch, seq):
    return op.Add(final_state_only(op, batch, seq), at(op, seq - 1))


MODULES = [
    forwards,
    backwards,
    negative_positions,
    final_state_only,
    two_states_from_slices,
    unbound_with_folded_first_step,
    backwards_with_folded_first_step,
    running_mean_of_two_inputs,
    two_layers,
    backward_layer_on_forward_layer,
    both_ways_on_shared_reads,
    encoder_then_decoder,
    no_state,
    with_last_input,
]


def messages(report, rule="unrolled-loop"):
    return [finding.message for finding in report.findings if finding.rule == rule]


@pytest.mark.parametrize("module", MODULES)
def test_a_static_trace_works_at_any_size(module):
    result = surgery.fix(trace(module, 2, 5), shapes=FREE, verify=False)
    assert [finding for finding in result.findings if finding.rule != "verify"] == []
    assert "Loop" in operators(result.model)
    assert_acts_like(result.model, module)


@pytest.mark.parametrize(("batch", "seq"), [(1, 3), (2, 2), (4, 4)])
def test_short_traces_and_sizes_that_collide(batch, seq):
    result = surgery.fix(trace(two_states_from_slices, batch, seq), shapes=FREE)
    assert (result.verdict, result.dropped) == ("passed", [])
    assert_acts_like(result.model, two_states_from_slices)


def test_a_declared_axis_is_reported_and_then_verified_at_its_traced_length():
    model = trace(backwards_with_folded_first_step, 2, 6, dynamic=True)
    (message,) = messages(surgery.check(model))
    assert "holds only where axis 1 of x is 6" in message and "--dynamic" in message
    result = surgery.fix(model, dynamic=True)
    assert result.verdict == "unchecked" and any("traced size" in line and "x6x4" in line for line in result.checked)
    assert messages(surgery.check(result.model)) == []
    longer = sample(backwards_with_folded_first_step, 2, 9)
    assert surgery.fix(model, dynamic=True, samples=[longer]).verdict == "passed"


def first_five(op, batch, seq):
    return states(op, [at(op, t) for t in range(5)], at(op, 0))[-1]


def test_samples_show_that_a_loop_has_a_fixed_count():
    samples = [sample(first_five, 2, 9), sample(first_five, 3, 7), sample(first_five, 1, 12)]
    result = surgery.fix(trace(first_five, 2, 8, dynamic=True), dynamic=True, samples=samples)
    assert result.verdict == "passed" and "Loop" not in operators(result.model)


def row_by_row(op, batch, seq):
    return op.stack([op.Softmax(op.Gather("x", row, axis=0), axis=0) for row in range(batch)], axis=0)


def test_a_loop_over_a_batch_of_two_is_a_guess():
    model = trace(row_by_row, 2, 5, dynamic=True)
    result = surgery.fix(model, dynamic=True)
    assert result.verdict == "unchecked"
    assert_acts_like(result.model, row_by_row)
    assert surgery.fix(model, dynamic=True, samples=[sample(row_by_row, 3, 7)]).verdict == "passed"


def test_an_initial_state_shows_the_traced_batch_size():
    assert_acts_like(surgery.fix(trace(forwards, 3, 5, dynamic=True), dynamic=True).model, forwards)


def test_opset_11():
    old = surgery.fix(trace(forwards, 2, 5), opset=11, verify=False).model
    assert_acts_like(surgery.fix(old, shapes=FREE, verify=False).model, forwards)


def test_a_loop_that_stops_short_is_a_guess():
    def all_but_the_last(op, batch, seq):
        return final_state_only(op, batch, seq - 1)

    result = surgery.fix(trace(all_but_the_last, 2, 5), shapes=FREE)
    assert any("Guessed: to 1 before the end" in message for message in messages(result, "guess"))
    assert_acts_like(result.model, all_but_the_last, [(1, 2), (3, 9)])


def middle_step_used(op, batch, seq):
    found = states(op, [at(op, t) for t in range(seq)], zeros(op, batch))
    return op.Mul(found[-1], found[seq // 2])


def decaying(op, batch, seq):
    return op.stack([op.Mul(at(op, t), 0.5**t) for t in range(seq)])


def share_of_the_length(op, batch, seq):
    return op.stack([op.Add(at(op, t), t / seq) for t in range(seq)])


def unlike_steps(op, batch, seq):
    return op.stack([(op.Relu if t == seq - 3 else op.Tanh)(at(op, t)) for t in range(seq)])


@pytest.mark.parametrize(
    ("module", "reason"),
    [
        (middle_step_used, "from a step in the middle"),
        (decaying, "no linear function"),
        (share_of_the_length, "divided by the length"),
        (unlike_steps, "differs from the last"),
    ],
)
def test_a_loop_that_cannot_be_rolled_is_an_error(module, reason):
    result = surgery.fix(trace(module, 2, 7), shapes=FREE, verify=False)
    assert not result.ok and reason in messages(result)[0]


def pooled(op, batch, seq):
    return op.Sub(at(op, 0), at(op, -1))


def query_key_value(op, batch, seq):
    packed = op.Reshape(op.MatMul("x", weight(0, 4, 12)), [0, 0, 3, 4])
    return functools.reduce(op.Mul, (op.Gather(packed, index, axis=2) for index in range(3)))


def halves(op, batch, seq):
    return op.Add(*op.Split("x", axis=1, num_outputs=2, outputs=2))


@pytest.mark.parametrize("module", [pooled, query_key_value, halves])
def test_healthy_models_get_no_finding(module):
    assert messages(surgery.check(trace(module, 2, 6, dynamic=True))) == []


def test_a_dynamic_rule_that_is_dropped_fails_the_fix():
    @rule("wrong-repair", root="Tanh", effect=CORRECTIVE, keeps=Keeps.TRACED, group="dynamic")
    def wrong_repair(node, op):
        """It changes the outputs at the traced size too."""
        return op.Relu(node.inputs[0])

    result = surgery.fix(trace(forwards, 2, 5), shapes=FREE, rules=[wrong_repair])
    assert result.dropped == ["wrong-repair"] and not result.ok
