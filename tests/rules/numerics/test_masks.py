import numpy as np
import pytest
from float16 import half, in_half
from harness import parse, run

import surgery

KEEP = np.array([[1, 1, 0, 0], [0, 1, 1, 1], [0, 0, 0, 0]], bool)
SCORES = np.float16(np.arange(12).reshape(3, 4) - 40)
HEAD = "g (half[N,4] x, bool[N,4] keep) => (half[N,4] y)"
ZERO = "half zero = {0}"
SPELLINGS = {
    "constant node": ("infinite-mask", "{ low = Constant <value = half {-inf}> ()  m = Where(keep, x, low)"),
    "cast at run time": (
        "infinite-mask",
        "<float low = {-3.4028235e38}, float zero = {0}> { p = Where(keep, zero, low)  h = Cast <to = 10> (p)"
        " m = Add(x, h)",
    ),
    "scaled afterwards": (
        "infinite-mask",
        "<half low = {-inf}, half t = {0.125}, half e = {8}> { s = Div(x, e)  w = Where(keep, s, low)  m = Div(w, t)",
    ),
    "in a branch": (
        "infinite-mask",
        "<half low = {-inf}, bool yes = {1}> { m = If(yes) <"
        " then_branch = t () => (half[N,4] a) { a = Where(keep, x, low) },"
        " else_branch = e () => (half[N,4] b) { own = Constant <value = half {-inf}> ()  b = Where(keep, x, own) }>",
    ),
    "returned by a branch": (
        "infinite-mask",
        "<bool yes = {1}> { low = If(yes) <then_branch = t () => (half a) { a = Constant <value = half {-inf}> () },"
        " else_branch = e () => (half b) { b = Constant <value = half {0}> () }>  m = Where(keep, x, low)",
    ),
    "one constant, selected twice": (
        "infinite-mask",
        "<half low = {-inf}> { w = Where(keep, x, low)  m = Where(keep, w, low)",
    ),
    "tested for zero": (
        "infinite-mask",
        f"<half low = {{-inf}}, {ZERO}> {{ p = Where(keep, zero, low)  k = Equal(p, zero)  q = Where(k, p, low)"
        " m = Add(x, q)",
    ),
    "the type's minimum": (
        "mask-at-limit",
        f"<half low = {{-65504}}, {ZERO}> {{ p = Where(keep, zero, low) m = Add(x, p)",
    ),
    "added twice": (
        "mask-at-limit",
        f"<half low = {{-4e4}}, {ZERO}> {{ p = Where(keep, zero, low)  once = Add(x, p)  m = Add(once, p)",
    ),
    "two masks": (
        "mask-at-limit",
        f"<half low = {{-65504}}, half other = {{-inf}}, {ZERO}> {{ p = Where(keep, zero, low)"
        " q = Where(keep, zero, other)  m = Sum(x, p, q)",
    ),
}


def softmax(scores):
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


@pytest.mark.parametrize(("rule", "body"), SPELLINGS.values(), ids=SPELLINGS)
def test_a_fully_masked_row_is_finite_and_the_others_keep_their_values(rule, body):
    model, feed = half(f"{HEAD} {body}  y = Softmax(m) }}"), {"x": SCORES, "keep": KEEP}
    assert np.isnan(in_half(model, feed)).any()
    result = surgery.fix(model)
    assert (result.verdict, result.findings) == ("passed", [])
    assert rule in {step.rule for step in result.steps}
    got = in_half(result.model, feed)
    assert np.isfinite(got).all()
    np.testing.assert_allclose(got[:2], softmax(np.where(KEEP, SCORES, -np.inf)[:2]), atol=2e-3)
    assert surgery.fix(result.model, verify=False).steps == []


def test_check_warns():
    (finding,) = surgery.check(
        half(f"{HEAD} <half low = {{-inf}}> {{ m = Where(keep, x, low) y = Softmax(m) }}")
    ).findings
    assert (finding.rule, finding.severity) == ("infinite-mask", "warning")


def test_a_shared_constant_stays_infinite_where_it_is_meant():
    model = parse("""g (float[N,4] x, bool[N,4] keep) => (float[N,4] y, float[N,4] logits) <float low = {-inf}> {
        m = Where(keep, x, low)  y = Softmax(m)  logits = Where(keep, x, low) }""")
    y, logits = run(surgery.fix(model).model, {"x": np.float32(SCORES), "keep": KEEP})
    assert np.isfinite(y).all() and np.isneginf(logits[~KEEP]).all()


def test_infinity_still_outweighs_a_finite_mask():
    model = half("""g (half[N,4] x, bool[N,4] keep) => (half[N,4] y)
        <half[4] causal = {0, 0, -inf, -inf}, half low = {-1e4}, half zero = {0}> {
        p = Where(keep, zero, low)  m = Sum(x, p, causal)  y = Softmax(m) }""")
    result = surgery.fix(model)
    assert "infinite-mask" in {step.rule for step in result.steps}
    assert not in_half(result.model, {"x": SCORES, "keep": ~KEEP})[:, 2:].any()


def test_bfloat16_cannot_hold_the_minimum_of_float32():
    model = parse("""g (bfloat16[N,4] x, bool[N,4] keep) => (bfloat16[N,4] y) <float low = {-3.4028235e38}> {
        h = Cast <to = 16> (low)  m = Where(keep, x, h)  y = Softmax(m) }""")
    result = surgery.fix(model, skip="all", rules="numerics", verify=False)
    assert [step.rule for step in result.steps] == ["infinite-mask"]


def test_an_integer_output_that_was_made_from_nan_may_change():
    model = parse("""g (float[N,4] x, bool[N,4] keep) => (int64[N,1] y) <float low = {-inf}, float zero = {0}> {
        m = Where(keep, x, low)  p = Softmax(m)  y = ArgMax <axis = 1, select_last_index = 1> (p) }""")
    result = surgery.fix(model)
    assert (result.verdict, result.dropped) == ("passed", [])


def test_a_guarded_model_gets_no_warning():
    model = half(f"""{HEAD} <half low = {{-inf}}, {ZERO}> {{
        m = Where(keep, x, low)  p = Softmax(m)  bad = IsNaN(p)  y = Where(bad, zero, p) }}""")
    assert surgery.check(model).findings == []


def test_a_guard_is_still_known_once_its_test_for_nan_is_decomposed():
    model = parse("""g (float[N,4] x, bool[N,4] keep) => (float[N,4] y) <float low = {-inf}, float zero = {0}> {
        m = Where(keep, x, low)  p = Softmax(m)  bad = IsNaN(p)  y = Where(bad, zero, p) }""")
    lowered = surgery.fix(model, forbid=["IsNaN"], verify=False)
    assert "infinite-mask" not in {step.rule for step in lowered.steps}
    assert surgery.check(lowered.model).findings == []


def with_table(dtype, entries):
    text = f"g (half[N,4] x) => (half[N,4] y) <{dtype}[4] table = {{{entries}}}> {{ k = Cast <to = 10> (table)"
    return half(text + " m = Add(x, k)  y = Softmax(m) }")


@pytest.mark.parametrize(
    ("dtype", "entries", "rules"),
    [
        ("half", "0, 12000, 16000, -inf", ["infinite-mask"]),
        ("half", "-30000, -12000, -16000, -inf", ["infinite-mask"]),
        ("float", "-24000, -12000, -16000, -1e9", ["infinite-mask"]),
        ("half", "-20000, -12000, -16000, -65504", ["mask-at-limit"]),
        ("half", "-65504, -65504, -65504, -inf", ["mask-at-limit", "infinite-mask"]),
        ("half", "0, 59968, 60000, 30000", []),
    ],
)
def test_only_the_masking_entries_of_a_table_change(dtype, entries, rules):
    model = with_table(dtype, entries)
    result = surgery.fix(model, verify=False)
    assert [step.rule for step in result.steps if "mask" in step.rule] == rules
    feed = {"x": np.zeros((1, 4), np.float16)}
    np.testing.assert_array_equal(run(result.model, feed), run(model, feed))


def test_a_table_whose_biases_leave_no_room_is_reported():
    finding = surgery.fix(with_table("half", "-45000, -44000, 0, -inf"), verify=False).findings[0]
    assert finding.rule == "infinite-mask" and "no finite value outweighs" in finding.message
