"""A result runs at the sizes that were asked for, or a limit says where it does not, or it is refused."""

import numpy as np
import pytest

import surgery
from surgery.engine.limits import Limit, from_metadata, in_metadata
from surgery.testing import parse

BLOCKS = "g (float[N,S] x) => (float[N,M,4] y) <int64[3] to = {0, -1, 4}> { y = Reshape(x, to) }"
PAIRS = "g (float[N,S,2] x) => (float[A,B] y) <int64[2] to = {2, -1}> { r = Reshape(x, to)  y = Softmax(r) }"


def fixed(text, **options):
    return surgery.fix(parse(text), **options or {"dynamic": True})


def said(result, rule):
    return [(each.node, each.message) for each in result.findings if each.rule == rule]


def stated(result):
    return {entry.key: entry.value for entry in result.model.metadata_props}.get("surgery.limits", "")


def test_a_sound_model_is_run_at_odd_sizes_and_row_by_row():
    result = fixed("g (float[N,2,H,W] x) => (float[N,2,H,W] y) { y = Tanh(x) }")
    assert (result.verdict, result.findings, stated(result)) == ("passed", [], "")
    assert "[N=3, H=9, W=11]" in result.checked[-1] and "equals the single runs" in result.checked[-1]


@pytest.mark.parametrize(
    ("text", "skip", "limit", "verdict"),
    [
        (BLOCKS, ["size-limit", "baked-entry"], "S must be a multiple of 4 (axis 1 of x)", "passed"),
        (
            "g (float[N,1,S] x) => (float[N,1,M] y) <float[1,1,3] w = ?> { y = Conv(x, w) }",
            "size-limit",
            "at least 3",
            "passed",
        ),
        ("g (float[N,A] x, float[N,B] z) => (float[N,A] y) { y = Add(x, z) }", (), "B must equal A", "passed"),
        (
            """g (float[N,S] x) => (float[S] y) <float[12] table = ?, int64 zero = {0}, int64 one = {1}> {
                sizes = Shape(x)  end = Gather(sizes, one)  at = Range(zero, end, one)  y = GatherElements(table, at)
            }""",
            (),
            "Axis 1 of x may be at most 12",
            "unchecked",
        ),
    ],
    ids=["multiple", "least", "equal", "most"],
)
def test_a_limit_that_no_rule_derives_is_found_by_running(text, skip, limit, verdict):
    result = fixed(text, dynamic=True, skip=skip)
    assert (result.ok, result.verdict) == (True, verdict), result.findings
    assert limit in stated(result) and [message for _, message in said(result, "limit")] == [stated(result)]
    assert surgery.fix(result.model, dynamic=True, skip=skip).steps == []


def test_a_model_that_runs_at_one_size_is_refused_with_a_node_and_a_remedy():
    text = "g (float[N,S] x) => (float[N,2] y) <float[7,2] w = ?> { t = Tanh(x)  [dense] y = MatMul(t, w) }"
    result = fixed(text, dynamic=True, skip=["traced-size", "baked-operand"])
    ((node, message),) = said(result, "verify")
    assert (result.verdict, node) == ("failed", "dense") and "keep the axis fixed" in message


def test_a_result_that_is_not_finite_elsewhere_is_refused_with_a_node():
    text = """g (float[1,4] x) => (float[1,1] y) <float room = {5}, int64[1] axis = {1}> {
        one = Equal(x, x)  ones = Cast<to=1>(one)  count = ReduceSum(ones, axis)  left = Sub(room, count)
        [root] y = Sqrt(left)
    }"""
    result = fixed(text, shapes=["x=1,S"], skip="baked-number")
    ((node, message),) = said(result, "verify")
    assert (result.verdict, node) == ("failed", "root") and "not finite" in message


def test_a_pinned_model_that_does_not_run_has_failed():
    assert fixed(BLOCKS, shapes=["x=1,8"]).verdict == "passed"
    result = fixed(BLOCKS, shapes=["x=1,6"])
    assert (result.ok, result.verdict) == (False, "failed")


def test_a_stated_limit_refuses_a_later_pin():
    result = surgery.fix(fixed(BLOCKS).model, shapes=["x=1,6"], verify=False)
    assert not result.ok and "must be a multiple of 4" in said(result, "pin-shape")[0][1]


def test_rows_that_only_a_reshape_mixes_are_a_doubt():
    result = fixed(PAIRS, dynamic=True, skip="baked-entry")  # which would repair it
    assert result.verdict == "unchecked" and "run alone differs" in said(result, "guess")[0][1]
    samples = [{"x": np.zeros((n, 3, 2), "f"), "y": np.full((2, 3 * n), 1 / (3 * n), "f")} for n in (2, 3)]
    assert fixed(PAIRS, dynamic=True, skip="baked-entry", samples=samples).verdict == "passed"


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax<axis=0>(x)",
        "zero = Constant<value=int64 {0}>()  first = Gather(x, zero)  y = Mul(x, first)",
        "t = Transpose(x)  pairs = MatMul(x, t)  y = MatMul(pairs, x)",
    ],
)
def test_rows_may_be_mixed_on_purpose(body):
    result = fixed(f"g (float[N,4] x) => (float[N,4] y) {{ {body} }}")
    assert result.verdict == "passed" and "affect each other" in result.checked[-1]


def test_limits_are_read_back_from_their_sentences():
    plain = Limit(("x.0", 2), "a node, a.b, says so", name="height")
    kinds = [{"least": 3}, {"equal_to": "width"}] + [
        {"multiple_of": 8, "remainders": each} for each in ((0,), (0, 1), (0, 6, 7), (2,), (1, 5))
    ]
    limits = (Limit(("x", 1), "so", most=9), *(Limit(**vars(plain) | kind) for kind in kinds))
    assert from_metadata(in_metadata(limits)) == limits
    assert from_metadata(f"Where x > 0: {limits[0]}") == ()
