import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from harness import operators, run
from tracing import assert_acts_like, trace, weight

import surgery


def by_length(op, batch, seq):
    h = op.Tanh(op.MatMul("x", weight(0, 4, 64)))
    if seq > 8:
        h = op.Reshape(op.MatMul(op.Reshape(h, [batch * seq, 64]), weight(1, 64, 64)), [batch, seq, 64])
    else:
        h = op.Add(op.MatMul(op.Sigmoid(op.MatMul(h, weight(2, 64, 64))), weight(1, 64, 64)), h)
    return op.MatMul(h, weight(3, 64, 4))


def long_and_short():
    return trace(by_length, 2, 12), trace(by_length, 3, 5)


def scaled(factor, opset=18):
    return trace(lambda op, batch, seq: op.Mul("x", factor), 2, 5, dynamic=True, opset=opset)


def test_static_traces_are_freed_and_share_what_they_have_in_common():
    result = surgery.merge(*long_and_short(), when="x.shape[1] > 8")
    assert (result.verdict, result.dropped) == ("passed", [])
    assert_acts_like(result.model, by_length, [(1, 1), (4, 8), (1, 9), (3, 20)])
    outside = [node.op_type for node in result.model.graph.node]
    assert (outside.count("MatMul"), outside.count("Tanh"), outside[-1]) == (2, 1, "MatMul")
    assert operators(result.model).count("MatMul") == 5
    assert sum(len(tensor.dims) == 2 for tensor in result.model.graph.initializer) == 4


def test_a_branch_that_is_skipped():
    def residual(taken):
        return lambda op, *_: op.Mul(op.Add(h := op.Tanh("x"), op.Relu(h)) if taken else op.Tanh("x"), op.Tanh("x"))

    result = surgery.merge(trace(residual(True), 2, 5), trace(residual(False), 3, 7), when="len(x) < 3")
    assert_acts_like(result.model, residual(True), [(1, 4)])
    assert_acts_like(result.model, residual(False), [(4, 2)])


CONDITIONS = [
    "x.sum() > 0",
    "2 < x.shape[-2] <= 5 and not len(x) == 1",
    "x.shape[1] % 2 != 0 or -x.shape[0] // 2 >= -1",
    "x.shape[0] * x.shape[1] ** 2 / 4 - 1 > 6.5",
    "(x > 1).any() and max(x.shape[0], x.shape[1]) > 2",
    "x.all() and x.max() - x.min() > 1.5",
    "abs(x).sum() // 2 % 3 == 1",
]


@pytest.mark.parametrize("when", CONDITIONS)
def test_a_condition_means_what_it_does_in_python(when):
    model = surgery.merge(scaled(2.0), scaled(3.0), when=when, verify=False).model
    seen = set()
    for seed, (batch, seq) in enumerate((batch, seq) for batch in (1, 2, 4) for seq in (1, 3, 5, 6)):
        x = weight(seed, batch, seq, 4)
        seen.add(holds := bool(eval(when, {"x": x})))
        np.testing.assert_allclose(run(model, {"x": x})[0], x * (2 if holds else 3))
    assert seen == {True, False}


def test_both_sides_of_a_condition_on_data_are_verified():
    result = surgery.merge(scaled(2.0, opset=13), scaled(3.0, opset=13), when="max(x) >= 1000")
    assert result.verdict == "passed" and "trace 1 on" in result.checked[0] and "trace 2 on" in result.checked[0]


def test_a_side_that_no_input_reaches_is_unchecked():
    result = surgery.merge(scaled(2.0), scaled(3.0), when="x.min() > x.max()")
    assert result.verdict == "unchecked" and "Not verified against trace 1" in result.findings[0].message


def test_traces_in_the_wrong_order_are_refused():
    result = surgery.merge(*long_and_short()[::-1], when="x.shape[1] > 8")
    assert not result.ok and "true side first" in result.findings[0].message


def test_equal_traces_are_refused():
    result = surgery.merge(scaled(2.0), scaled(2.0), when="x.any()")
    assert not result.ok and "compute the same" in result.findings[0].message


@pytest.mark.parametrize(
    ("when", "words"),
    [
        ("", "not an expression"),
        ("x.sum() >", "not an expression"),
        ("x\0", "not an expression"),
        ("y.sum() > 0", "is not an input"),
        ("x > 0", "has many elements"),
        ("x.shape[3] > 0", "is not an axis"),
        ("x.mean() > 0", "is not supported"),
        ("print(x)", "is not supported"),
        ("len(x) in (1, 2)", "is not supported"),
        ("len(x) % 0 == 1", "divides by zero"),
        ("len(x) > 9 ** 9 ** 9", "whole exponent"),
        ("len(x) > 1e999", "too large"),
        ("1 < 2", "names no input"),
        ("-" * 1500 + "len(x)", "nested more than"),
        ("(" * 900 + "x" + ")" * 900, "not an expression"),
        ("len(x) + " * 10_000 + "1", "at most 2000"),
    ],
    ids=lambda text: text[:20].replace("\0", ""),
)
def test_bad_conditions(when, words):
    with pytest.raises(surgery.UsageError, match=words):
        surgery.merge(scaled(2.0), scaled(3.0), when=when)


def test_the_command_writes_over_a_trace_and_spares_the_other(tmp_path):
    paths = [tmp_path / "long.onnx", tmp_path / "short.onnx"]
    for model, path in zip(long_and_short(), paths, strict=True):
        onnx.save(model, path, save_as_external_data=True, location=f"{path.name}.data")
    command = [sys.executable, "-m", "surgery", "merge", *paths, "-o", paths[0], "--json"]
    refused = subprocess.run(command, capture_output=True, text=True)
    assert (refused.returncode, json.loads(refused.stdout)["written"]) == (1, None)
    done = subprocess.run([*command, "--when", "x.shape[1] > 8"], capture_output=True, text=True)
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (0, "passed")
    assert_acts_like(onnx.load(paths[0]), by_length)
    assert_acts_like(onnx.load(paths[1]), by_length, [(3, 5)])
