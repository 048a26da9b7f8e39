import dataclasses
import sys

import pytest
from on_device_checks import assert_trains, fixed

import surgery
from surgery.rulekit import EXACT, require, rule
from surgery.runtime import side

PLAIN = "g (float[N,3] x) => (float[N,2] y) <float[3,2] w = ?> { z = MatMul(x, w)\n y = Tanh(z) }"


def test_a_sound_model_passes():
    assert assert_trains(PLAIN).requires_grad == ["w"]


def test_a_gradient_that_the_runtime_gets_wrong_fails():
    text = """g (float[N,3] x) => (float[N,3] y) <float[3,6] w = ?, int64[2] parts = {3,3}> {
        z = MatMul(x, w)
        unused, y = Split<axis=1>(z, parts) }"""
    result = fixed(text, skip="all")
    assert result.verdict == "failed" and "gets 1 of 1 gradients wrong" in result.findings[0].message


def test_a_rule_that_keeps_outputs_but_not_gradients_is_dropped():
    @rule("staircase", root="Tanh", effect=EXACT)
    def staircase(node, op):
        """Adds a rounding error, which is too small to see but has a slope of 1."""
        require(not node.metadata_props, "done")
        x = node.inputs[0]
        rounded = op.Div(op.Cast(op.Cast(op.Mul(x, 2.0**40), to=7), to=1), 2.0**40)
        return op.Add(op.Tanh(x), op.Sub(x, rounded))

    result = fixed(PLAIN, rules=[staircase])
    assert (result.verdict, result.dropped) == ("passed", ["staircase"])


@pytest.mark.parametrize("rest", ["y = Mul(x, w2)", "size = Shape(z)\n y = Expand(w2, size)"])
def test_a_weight_with_no_gradient_is_left_out(rest):
    text = f"g (float[N,2] x) => (float[N,2] y) <float[2] w = ?, float[2] w2 = ?> {{ z = Mul(x, w)\n {rest} }}"
    result = assert_trains(text)
    assert result.requires_grad == ["w2"] and "No output depends on w," in result.findings[0].message


def test_a_model_in_which_no_weight_has_a_gradient_fails():
    result = fixed("g (float[N,2] x) => (float[N,2] y) <float[2] w = ?> { z = Mul(x, w)\n y = Floor(z) }")
    assert result.verdict == "failed" and "no output has a gradient for w" in result.findings[0].message


def test_dropout_is_compared_at_ratio_zero():
    text = """g (float[N,3] x) => (float[N,2] y) <float[3,2] w = ?, float ratio = {0.5}, bool on = {1}> {
        z = MatMul(x, w)
        y, mask = Dropout(z, ratio, on) }"""
    assert "dropout at ratio 0" in assert_trains(text).checked[-1]


def test_without_an_environment_the_gradients_are_unchecked(tmp_path, monkeypatch):
    monkeypatch.setattr(side.platformdirs, "user_cache_path", lambda _: tmp_path)
    monkeypatch.setattr(side, "_TRAINING", dataclasses.replace(side._TRAINING, pythons=("2.0",)))
    result = fixed(PLAIN)
    assert result.verdict == "unchecked" and "needs Python 2.0" in result.findings[0].message


def test_a_python_that_lacks_the_training_build():
    with pytest.raises(surgery.UsageError, match="does not start"):
        fixed(PLAIN, training_python=sys.executable)
    with pytest.raises(surgery.UsageError, match="is not a program"):
        fixed(PLAIN, training_python="no-such-python")
