"""Verification takes each branch, and never counts one that it did not take as compared."""

import numpy as np
import pytest
from harness import parse

import surgery
from surgery.rulekit import EXACT, rule

EVERY = "The inputs took both branches of every If."


@rule("sine", root="Tanh", effect=EXACT)
def sine(node, op):
    """Wrong."""
    return op.Sin(node.inputs[0])


@rule("no-clamp", root="Min", effect=EXACT)
def no_clamp(node, op):
    """Right unless a value is huge."""
    return op.Abs(node.inputs[0])


def choice(condition, rare="p = Tanh(x)", usual="q = Neg(x)", name="y"):
    return f"""[gate_{name}] {name} = If({condition}) <
        then_branch = t () => (float[N,S] p) {{ {rare} }}, else_branch = e () => (float[N,S] q) {{ {usual} }}>"""


def model_of(body, inputs="", functions=""):
    return parse(f"g (float[N,S] x {inputs}) => (float[N,S] y) {{ {body} }} {functions}")


def number(name, value):
    return f"{name} = Constant <value_{type(value).__name__} = {value}> ()"


LENGTH = f"shape = Shape(x) {number('one', 1)} length = Gather(shape, one)"
IS_SEVEN = f"{number('k', 7)} c = Equal(mode, k)"
HUGE = f"top = ReduceMax <keepdims = 0> (x) {number('huge', 1e9)} c = Greater(top, huge)"
INNER = f"{number('j', 12)} d = Equal(level, j)" + choice("d", "p = Tanh(x)", name="r").replace(" p", " u").replace(
    " q", " v"
)
LOOP = f"""{number("trips", 2)} {IS_SEVEN}
    y = Loop(trips, "", x) <body = b (int64 i, bool on, float[N,S] s) => (bool go, float[N,S] z) {{
        go = Identity(on) {choice("c", name="r")} z = Add(s, r) }}>"""
FUNCTION = f'<domain: "local", opset_import: ["": 21]> f (x, mode) => (y) {{ {IS_SEVEN} {choice("c")} }}'
REACHABLE = {
    "a setting": model_of(IS_SEVEN + choice("c"), ", int64 mode"),
    "a threshold": model_of(f"{number('k', 40.0)} c = Greater(heat, k)" + choice("c"), ", float heat"),
    "two settings": model_of(
        f"{IS_SEVEN} {number('j', 12)} d = Equal(level, j) both = And(c, d)" + choice("both"),
        ", int64 mode, int64 level",
    ),
    "a length": model_of(f"{LENGTH} {number('k', 512)} c = Greater(length, k)" + choice("c")),
    "a remainder": model_of(
        f"{LENGTH} {number('k', 64)} {number('z', 0)} left = Mod(length, k) c = Equal(left, z)" + choice("c")
    ),
    "a branch in a branch": model_of(IS_SEVEN + choice("c", f"{INNER} p = Neg(r)"), ", int64 mode, int64 level"),
    "in a loop": model_of(LOOP, ", int64 mode"),
    "in a function": model_of("y = local.f(x, mode)", ", int64 mode", FUNCTION),
}


@pytest.mark.parametrize("model", REACHABLE.values(), ids=REACHABLE)
def test_inputs_are_found_for_a_rare_branch(model):
    result = surgery.fix(model, rules=[sine])
    assert (result.dropped, result.verdict) == (["sine"], "passed")
    assert "forced" not in result.findings[0].message


def voice_detector(narrow_band):
    """As silero-vad: the rate picks a network, and each network takes one length."""
    rows = "to = Constant <value_ints = [-1, %d]> () rows = Reshape(x, to) back = Shape(x) same = Reshape(rows, back)"
    body = choice("c", f"{rows % 512} p = Neg(same)", f"{rows % 256} q = {narrow_band}(same)")
    return model_of(f"{number('k', 16000)} c = Equal(sr, k) {body}", ", int64 sr")


def test_the_other_sample_rate_is_run():
    message = surgery.compare(voice_detector("Tanh"), voice_detector("Sin")).findings[0].message
    assert "The models differ" in message and "sr=8000" in message
    assert EVERY in surgery.compare(voice_detector("Tanh"), voice_detector("Tanh")).checked


def test_a_wrong_rule_is_dropped_where_no_input_leads():
    result = surgery.fix(model_of(HUGE + choice("c")), rules=[sine])
    assert result.dropped == ["sine"] and "with the then_branch of gate_y forced" in result.findings[0].message


CLAMPED = model_of(HUGE + choice("c", "a = Abs(x) p = Min(a, huge)"))


@pytest.mark.parametrize(
    "model",
    [CLAMPED, model_of(f"{HUGE} a = Abs(x) low = Min(a, huge)" + choice("c", "p = Neg(low)"))],
    ids=["inside", "read only there"],
)
def test_forcing_a_branch_does_not_verify_a_rule_of_the_user(model):
    result = surgery.fix(model, rules=[no_clamp])
    assert result.verdict == "unchecked" and "takes the then_branch of gate_y" in result.findings[0].message
    assert surgery.fix(model, rules=[no_clamp], samples={"x": np.full((1, 2), 2e9, np.float32)}).dropped


def test_forcing_a_branch_does_not_show_two_models_equal():
    assert surgery.compare(CLAMPED, model_of(HUGE + choice("c", "p = Abs(x)"))).verdict == "unchecked"
    same = surgery.compare(CLAMPED, CLAMPED)
    assert same.verdict == "passed" and EVERY not in same.checked


def test_a_branch_that_a_built_in_rule_tidied_is_forced_and_named():
    tidied = choice("c", "same = Cast <to = 1> (x) p = Sin(same)", "t = Tanh(x) q = Mul(t, zero)")
    body = f"{HUGE} {number('zero', 0.0)} {tidied}"
    for rules in ([], [rule("negate-twice", root="Tanh", effect=EXACT)(_negated_twice)]):
        result = surgery.fix(model_of(body), rules=rules)
        assert result.verdict == "passed" and EVERY not in result.checked
        assert any("takes the then_branch of gate_y. So it was forced" in line for line in result.checked)


def _negated_twice(node, op):
    """The product with zero hides it."""
    return op.Neg(op.Neg(node.inputs[0]))


def test_a_rule_that_removes_a_branch_is_not_verified_by_the_other():
    @rule("usual-way", root="If", effect=EXACT)
    def usual_way(node, op):
        """Wrong for huge values."""
        return op.inline(op.attr(node, "else_branch"))

    assert surgery.fix(CLAMPED, rules=[usual_way]).verdict == "unchecked"


def test_one_model_alone_is_searched_for_nan_in_each_branch():
    found = surgery.compare(model_of(IS_SEVEN + choice("c", "z = Sub(x, x) p = Div(z, z)"), ", int64 mode"))
    assert found.verdict == "failed" and "mode=7" in found.findings[0].message
    assert "No input was found that takes the then_branch of gate_y." in surgery.compare(CLAMPED).checked
