"""Faults inside local functions, which depend on the call."""

import numpy as np
import pytest
from float16 import half
from harness import assert_sound, operators, parse, run

import surgery

LOCAL = '<domain: "local", opset_import: ["": 17, "local": 1]>'
NORM = f"""{LOCAL} norm <axes> (x) => (y) {{
    s = Mul(x, x)  m = ReduceMean <axes: ints = @axes> (s)  r = Sqrt(m)  y = Div(x, r) }}
    {LOCAL} block <axes> (x) => (y) {{ n = local.norm <axes: ints = @axes> (x)  y = Neg(n) }}"""
DROP = f"""{LOCAL} drop <on> (x, ratio) => (y) {{ t = Constant <value: tensor = @on> ()  y = Dropout(x, ratio, t) }}"""
DROPPING = f"""g (float[N] x) => (float[N] y) <float r = {{0.5}}> {{
    a = local.drop <on = bool {{0}}> (x, r)  y = local.drop <on = bool {{1}}> (a, r) }} {DROP}"""


def repairs(result):
    return [step.rule for step in result.steps if step.severity != "info"]


def test_an_exact_route_comes_before_narrowing():
    model = parse(f"""g (int64[N] a, float[N] b) => (int64[N] c, float[N] d) {{
        c = local.outer(a)  d = local.outer(b) }}
        {LOCAL} outer (x) => (y) {{ y = local.inner(x) }}  {LOCAL} inner (x) => (y) {{ y = Relu(x) }}""")
    result = surgery.fix(model, verify=False)
    assert repairs(result) == ["inline-function", "inline-function", "rewrite-for-type"]
    feed = {"a": np.array([2**40 + 1, -3]), "b": np.float32([1, -1])}
    assert [each.tolist() for each in run(result.model, feed)] == [[2**40 + 1, 0], [1, 0]]


def test_only_the_float16_call_of_a_nested_norm_is_inlined():
    model = half(f"""g (half[N,8] a, float[N,8] b) => (half[N,8] c, float[N,8] d) {{
        c = local.block <axes = [1]> (a)  d = local.block <axes = [1]> (b) }} {NORM}""")
    result = assert_sound(model)
    assert repairs(result) == ["inline-for-repair", "inline-for-repair", "float16-sum"]
    assert [node.input[0] for node in result.model.graph.node if node.domain] == ["b"]


def test_healthy_calls_stay():
    model = half(f"g (float[N,8] b) => (float[N,8] d) {{ d = local.block <axes = [1]> (b) }} {NORM}")
    assert not surgery.fix(model, verify=False).steps


def test_a_norm_that_spans_several_calls_is_found():
    model = half(f"""g (half[N,8] x) => (half[N,8] y) {{
        s = local.mul(x, x)  m = local.mean(s)  r = Sqrt(m)  y = local.div(x, r) }}
        {LOCAL} mul (a, b) => (y) {{ y = Mul(a, b) }}  {LOCAL} div (a, b) => (y) {{ y = Div(a, b) }}
        {LOCAL} mean (a) => (y) {{ y = ReduceMean <axes = [1]> (a) }}""")
    assert repairs(assert_sound(model))[-1] == "float16-sum"


@pytest.mark.parametrize(
    "text",
    [
        "y = local.f(m) } {} f (x) => (y) { y = Softmax(x) }",
        "n = local.f(m)  y = Softmax(n) } {} f (x) => (y) { y = Add(x, x) }",
    ],
)
def test_a_mask_is_followed_through_a_call(text):
    head = "g (float[N,4] x, bool[N,4] keep) => (float[N,4] y) <float low = {-inf}> { m = Where(keep, x, low) "
    fixed = surgery.fix(half(head + text.replace("{}", LOCAL)), verify=False).model
    assert np.isfinite(run(fixed, {"x": np.ones((1, 4), np.float32), "keep": np.zeros((1, 4), bool)})).all()


def test_dropout_is_reported_at_the_call_that_turns_it_on():
    result = surgery.check(half(DROPPING))
    assert [(each.rule, each.node) for each in result.findings] == [("dropout-off", "y")]
    assert not surgery.fix(half(DROPPING), verify=False).steps


def test_dropout_is_removed_from_that_call():
    fixed = surgery.fix(half(DROPPING), rules=["dropout-off"], verify=False).model
    assert operators(fixed).count("drop") == 1
    x = np.ones(64, np.float32)
    np.testing.assert_array_equal(run(fixed, {"x": x})[0], x)


def test_a_fault_of_the_shared_body_is_reported_once():
    body = "r = Constant <value_float = 0.5> ()  t = Constant <value = bool {1}> ()  y = Dropout(x, r, t)"
    model = half(
        f"g (float[N] x) => (float[N] y) {{ a = local.f(x)  y = local.f(a) }} {LOCAL} f (x) => (y) {{ {body} }}"
    )
    assert [each.rule for each in surgery.check(model).findings] == ["dropout-off"]
