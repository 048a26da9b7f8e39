import math

import numpy as np
import pytest
from tracing import assert_acts_like, sample, trace, weight

import surgery
from surgery.merging.formulas import fit, settling_point

THREE = [(2, 7), (3, 10), (5, 13)]


def attention(op, batch, seq):
    heads = op.Reshape(op.Transpose(op.Reshape("x", [batch, seq, 2, 2]), perm=[0, 2, 1, 3]), [batch * 2, seq, 2])
    scores = op.Div(op.MatMul(heads, op.Transpose(heads, perm=[0, 2, 1])), math.sqrt(seq))
    masked = op.Where(np.tril(np.ones((seq, seq), bool)), scores, -1e9)
    return op.Reshape(op.MatMul(op.Softmax(masked), heads), [batch, 2, seq * 2])


def mean(op, batch, seq):
    return op.Div(op.ReduceSum(op.MatMul("x", weight(0, 4, 4)), [1], keepdims=0), float(seq))


def blocks(op, batch, seq):
    return op.ReduceMax(op.Reshape(op.Pad("x", [0, 0, 0, 0, -seq % 4, 0]), [batch, -1, 4, 4]), [2])


def colliding(op, batch, seq):
    return op.Add(op.Mul("x", float(batch)), float(seq))


def recurrence(op, batch, seq):
    h = op.Gather("x", 0, axis=1)
    for t in range(1, seq):
        h = op.Tanh(op.Add(h, op.Gather("x", t, axis=1)))
    return h


def merged(module, sizes=THREE, dynamic=False, **options):
    return surgery.merge(*(trace(module, *size, dynamic) for size in sizes), **options)


def said(result, words, severity="warning", rule="merge"):
    return any((each.rule, each.severity) == (rule, severity) and words in each.message for each in result.findings)


@pytest.mark.parametrize(
    ("module", "sizes"),
    [
        (attention, THREE),
        (blocks, [*THREE, (6, 18)]),
        (colliding, [(2, 3), (6, 6), (3, 5)]),
        (recurrence, [(2, 5), (3, 7)]),
    ],
)
def test_the_result_works_at_other_sizes(module, sizes):
    result = merged(module, sizes)
    assert (result.ok, result.verdict, result.dropped) == (True, "passed", [])
    assert all(f"trace {number} on" in result.checked[0] for number in range(1, len(sizes) + 1))
    assert_acts_like(result.model, module)


@pytest.mark.parametrize(
    ("numbers", "formula"),
    [
        ((8, 12, 20), "4*batch"),
        ((14, 30, 65), "batch*seq"),
        ((8, 11, 14), "seq+1"),
        ((9, 13, 18), "batch+seq"),
        ((1, 2, 3), "(-seq%4)"),
        ((7**-0.5, 10**-0.5, 13**-0.5), "1/sqrt(seq)"),
    ],
)
def test_formulas(numbers, formula):
    points = [{"batch": batch, "seq": seq} for batch, seq in THREE]
    assert formula in map(str, fit(numbers, points, 3e-7 * isinstance(numbers[0], float))[:2])


def test_the_suggested_trace_settles_an_ambiguity():
    points = [{"batch": 2, "seq": 4}, {"batch": 3, "seq": 6}]
    rivals = fit((4, 6), points, 0)
    assert [str(formula) for formula in rivals[:2]] == ["seq", "2*batch"]
    further = settling_point(rivals, points)
    assert len({formula.at(further) for formula in rivals}) == len(rivals)


def test_formulas_that_are_equally_simple_leave_the_result_unchecked():
    result = merged(blocks)
    assert (result.ok, result.verdict) == (True, "unchecked")
    assert said(result, "A further trace at batch=6, seq=18", rule="guess")
    assert_acts_like(result.model, blocks)


def test_an_ambiguity_is_reported_and_a_sample_decides_it():
    def by_batch(op, batch, seq):
        return op.Mul("x", 2.0 * batch)

    assert said(merged(by_batch, [(2, 4), (3, 6)]), "A further trace at batch=", rule="guess")
    assert_acts_like(merged(by_batch, [(2, 4), (3, 6)], samples=[sample(by_batch, 2, 9)]).model, by_batch)


def test_sizes_that_are_only_guessed_leave_the_result_unchecked():
    result = merged(mean, [(2, 5), (2, 7)], dynamic=True)
    assert (result.ok, result.verdict) == (True, "unchecked") and said(result, "seq = 5, 7", rule="guess")
    assert_acts_like(result.model, mean)


def test_samples_tell_the_sizes_of_declared_traces():
    def unbiased(op, batch, seq):
        return op.Add(op.Div("x", seq - 1.0), math.sqrt(seq))

    assert said(merged(unbiased, dynamic=True), "sizes of the traces are unknown", "error")
    result = merged(unbiased, dynamic=True, samples=[sample(unbiased, *size) for size in THREE])
    assert result.verdict == "passed"
    assert_acts_like(result.model, unbiased, [(1, 2), (3, 20)])


@pytest.mark.parametrize(
    ("module", "words"),
    [
        (lambda op, batch, seq: op.MatMul("x", weight(seq, 4, 32)), "different weights"),
        (lambda op, batch, seq: op.Mul("x", math.sin(seq)), "fits no formula"),
        (lambda op, batch, seq: (op.Relu if seq > 8 else op.Tanh)("x"), "give its condition with --when"),
    ],
)
@pytest.mark.parametrize("verify", [True, False])
def test_what_the_traces_do_not_explain_is_refused(module, words, verify, tmp_path):
    result = merged(module, verify=verify)
    assert said(result, words, "error")
    with pytest.raises(surgery.RejectedError):
        result.save(tmp_path / "merged.onnx")


def test_bad_usage():
    one, other = trace(mean, 2, 5), trace(mean, 3, 7)
    with pytest.raises(surgery.UsageError, match="at least two"):
        surgery.merge(one)
    with pytest.raises(surgery.UsageError, match="cannot pin"):
        surgery.merge(one, other, shapes=["x=2,seq,4"])
    other.graph.input[0].type.tensor_type.shape.dim.add(dim_value=1)
    with pytest.raises(surgery.UsageError, match="different inputs"):
        surgery.merge([one, other])
