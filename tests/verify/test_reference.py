"""Doubts, and the evidence that settles them: samples with expected outputs, and the user's own model."""

import contextlib
import json
import re
import sys
import types

import numpy as np
import onnx
import pytest
from harness import assert_close, parse, run

import surgery
from surgery.cli import main

FREE = ["x=batch,seq,4"]
STATIC = "g (float[2,10,4] x) => (float[?,?,?] y) "
DIVIDED = STATIC + "<float ten = {10}> { y = Div(x, ten) }"
CUT = STATIC + "<int64[1] start = {0}, int64[1] end = {10}, int64[1] axis = {1}> { y = Slice(x, start, end, axis) }"


def by_length(x):
    return x / x.shape[1]


def by_ten(x):
    return x / 10


def data(batch, seq):
    return np.random.default_rng(seq).normal(size=(batch, seq, 4)).astype(np.float32)


def samples_of(function, *sizes):
    return [{"x": data(*size), "y": function(data(*size))} for size in sizes]


def freed(text, **options):
    return surgery.fix(parse(text), shapes=FREE, **options)


def said(result, rule):
    return [finding for finding in result.findings if finding.rule == rule]


def assert_passed_as(result, function):
    assert (result.verdict, said(result, "guess")) == ("passed", [])
    for x in (data(3, 6), data(1, 27)):
        assert_close(run(result.model, {"x": x}), [function(x)])


def test_an_open_doubt_names_its_node_and_leaves_the_result_unchecked():
    result = freed(DIVIDED)
    assert (result.ok, result.verdict, [each.node for each in said(result, "guess")]) == (True, "unchecked", ["y"])
    assert not freed(DIVIDED, strict=True).ok


def test_a_model_with_nothing_to_doubt_passes():
    assert_passed_as(freed(STATIC + "<float half = {0.5}> { y = Mul(x, half) }"), lambda x: x / 2)


@pytest.mark.parametrize(("text", "function"), [(DIVIDED, by_ten), (CUT, lambda x: x)])
def test_samples_at_the_advised_sizes_settle_it(text, function):
    (advice,) = said(freed(text), "verify")
    sizes = [tuple(map(int, pair)) for pair in re.findall(r"batch=(\d+), seq=(\d+)", advice.message)]
    assert_passed_as(freed(text, samples=samples_of(function, *sizes)), function)


@pytest.mark.parametrize("sizes", [[(2, 10)], [(3, 10)], [(2, 10), (3, 7)]])
def test_samples_that_do_not_tell_the_readings_apart_settle_nothing(sizes):
    result = freed(CUT, samples=samples_of(lambda x: x[:, :10], *sizes))
    assert (result.verdict, len(said(result, "guess"))) == ("unchecked", 1)


def test_an_answer_that_was_fitted_to_one_size_must_hold_at_another():
    def first_ten(x):
        return x[:, :10]

    fitted = freed(CUT, samples=samples_of(first_ten, (2, 13)))
    assert fitted.verdict == "unchecked"
    assert_close(run(fitted.model, {"x": data(1, 15)}), [first_ten(data(1, 15))])
    assert_passed_as(freed(CUT, samples=samples_of(first_ten, (2, 13), (1, 7))), first_ten)


@pytest.mark.parametrize(
    ("text", "function"),
    [(DIVIDED, by_length), (DIVIDED, by_ten), (CUT, lambda x: x), (CUT, lambda x: x[:, :10])],
)
def test_a_reference_decides_between_modules_that_export_alike(text, function):
    assert_passed_as(freed(text, reference=function), function)


def test_many_doubts_are_fitted_one_after_another():
    """Each of the six numbers has several readings, which is beyond trying all combinations."""
    text = """g (float[2,10,4] x) => (float[?,?,?] y)
        <float n = {10}, float less = {9}, float more = {11}> {
        a = Div(x, n)  b = Mul(a, less)  c = Add(b, n)  d = Sub(c, more)  e = Div(d, less)  y = Mul(e, more) }"""

    def module(x):
        n = x.shape[1]
        return ((x / n * (n - 1) + 10 - (n + 1)) / 9) * (n + 1)

    assert_passed_as(freed(text, reference=module), module)


def test_a_model_that_no_reading_makes_right_fails():
    result = freed(DIVIDED, reference=lambda x: x / 10 + np.sin(x.shape[1] - 10))
    assert (result.ok, result.verdict) == (False, "failed")


def test_an_exception_means_that_the_reference_does_not_take_that_size():
    def multiples_of_five(x):
        assert x.shape[1] % 5 == 0
        return by_length(x)

    assert_passed_as(freed(DIVIDED, reference=multiples_of_five), by_length)


def test_a_reference_that_takes_nothing_leaves_the_result_unchecked():
    result = freed(STATIC + "{ y = Relu(x) }", reference=lambda x, mask: x)
    assert result.verdict == "unchecked" and "TypeError" in said(result, "verify")[0].message


TWO = "g (float[N,4] x, int64[N] k) => (float[N,4] y, int64[N] z) { y = Neg(x)  z = Abs(k) }"


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: (-x, abs(k)),
        lambda x, k: [[-x.astype(np.float64)], None, abs(k)],
        lambda x, k: {"z": abs(k), "y": -x},
        lambda x, k: {"y": np.negative(x, out=x)},
        lambda x, k: {"first": -x, "second": abs(k)},
    ],
)
def test_the_forms_that_a_reference_returns(function):
    for outcome in (surgery.fix(parse(TWO), reference=function), surgery.compare(parse(TWO), reference=function)):
        assert outcome.verdict == "passed" and any("The reference gave" in line for line in outcome.checked)


def test_compare_finds_a_size_at_which_the_export_is_wrong():
    model = parse(DIVIDED.replace("[2,10,4]", "[batch,seq,4]"))
    assert surgery.compare(model, reference=by_length).verdict == "failed"
    assert surgery.compare(model, reference=by_ten).verdict == "passed"


def test_the_reference_answers_the_users_own_inputs_too():
    seen = []
    freed(DIVIDED, samples=[{"x": data(5, 3)}], reference=lambda x: seen.append(x.shape) or by_ten(x))
    assert (5, 3, 4) in seen


def test_a_module_gets_tensors_in_evaluation_mode_and_keeps_its_own_mode(monkeypatch):
    class Module:
        training = True
        parameters = buffers = staticmethod(tuple)

        def modules(self):
            return [self]

        def eval(self):
            self.training = False
            return self

        def __call__(self, tensor):
            return by_length(tensor.array) + self.training

    torch = types.SimpleNamespace(
        nn=types.SimpleNamespace(Module=Module),
        no_grad=contextlib.nullcontext,
        as_tensor=lambda array, device: types.SimpleNamespace(array=array),
    )
    monkeypatch.setitem(sys.modules, "torch", torch)
    assert_passed_as(freed(DIVIDED, reference=(module := Module())), by_length)
    assert module.training


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(DIVIDED), "model.onnx")
    (tmp_path / "mine.py").write_text(
        "print('loading')\nclass Net: ...\ndef right(x):\n    print('running')\n    return x / x.shape[1]\n"
        "def pair(x):\n    return x, x\ndef text(x):\n    return object()\n"
    )


def test_the_command_keeps_what_the_reference_prints_out_of_the_json(folder, capsys):
    status = main(["fix", "model.onnx", "-o", "out.onnx", "--shape", *FREE, "--reference", "mine.py:right", "--json"])
    assert (status, json.loads(capsys.readouterr().out)["verdict"]) == (0, "passed")
    assert_close(run(onnx.load("out.onnx"), {"x": data(1, 3)}), [by_length(data(1, 3))])


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        ("mine.py", "FILE.py:FUNCTION"),
        ("gone.py:right", "cannot read"),
        ("mine.py:wrong", "no function"),
        ("mine.py:Net", "no function"),
        ("mine.py:pair", "returns 2 arrays"),
        ("mine.py:text", "not an array"),
        (3, "FILE.py:FUNCTION"),
    ],
)
def test_a_bad_reference_is_a_usage_error(folder, reference, words):
    with pytest.raises(surgery.UsageError, match=words):
        surgery.fix("model.onnx", reference=reference)


def test_the_debugger_starts_from_the_fitted_reading():
    with surgery.debug(parse(DIVIDED), shapes=FREE, reference=by_length) as debugger:
        assert "baked-number" in [step.rule for step in debugger.steps]
        assert debugger.bisect()[0].verdict == "passed"
