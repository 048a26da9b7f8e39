import numpy as np
import pytest
from float16 import half
from harness import parse

import surgery
from surgery.files import Sample, load
from surgery.runtime import Backend, Runner
from surgery.verify import regions
from surgery.verify.snapshot import Seeds, Snapshot
from surgery.verify.survey import Health, survey

NORM = """g (half[N,2] x) => (half[N,2] y) {
    [square] s = Mul(x, x)  m = ReduceMean <axes = [1]> (s)  r = Sqrt(m)  y = Div(x, r) }"""


def first_finding(model, **feed):
    return surgery.compare(model, samples=feed or ()).findings[0]


@pytest.mark.parametrize(
    ("nodes", "x", "cause"),
    [
        ("[bad] b = Mul(x, low)", [0, 1], "0 * inf"),
        ("[bad] b = Sub(low, low)", [1, 1], "inf - inf"),
        ("m = Add(x, low)  [bad] b = Softmax(m)", [1, 2], "a fully masked row"),
        ("[bad] b = Log(x)", [-1, 2], "the logarithm of a negative"),
        ("[bad] b = Sqrt(x)", [-1, 2], "the square root of a negative"),
        ("[bad] b = Div(x, x)", [0, 2], "0 / 0"),
        ("[bad] b = Reciprocal(x)", [0, 2], "division by zero"),
        ("[bad] b = Exp(x)", [100, 2], "float32 overflow"),
    ],
)
def test_the_node_and_the_cause_are_named(nodes, x, cause):
    model = parse(f"g (float[2] x) => (float[2] y) <float low = {{-inf}}> {{ {nodes}  y = Add(b, x) }}")
    finding = first_finding(model, x=np.float32(x))
    assert (finding.node, finding.severity) == ("bad", "error")
    assert f"Likely cause: {cause}" in finding.message


def test_input_ranges_are_given_and_no_cure_is_invented():
    message = first_finding(parse("g (float[2] x) => (float[2] y) { y = Log(x) }"), x=np.float32([-3, 5])).message
    assert "x is from -3 to 5" in message and "cures" not in message


def test_the_constant_and_the_rule_that_cures_it_are_named():
    model = parse("""g (float[N,4] x, bool[N,4] keep) => (float[N,4] y) <float low = {-inf}> {
        m = Where(keep, x, low)  [attend] y = Softmax(m) }""")
    finding = first_finding(model)
    assert finding.node == "attend" and "comes from low" in finding.message and "rule infinite-mask" in finding.message


def test_nan_that_the_model_removes_is_not_blamed():
    model = parse("""g (float[2] x) => (float[2] y) {
        a = Sqrt(x)  n = IsNaN(a)  b = Where(n, x, a)  [bad] y = Log(b) }""")
    assert first_finding(model, x=np.float32([-1, 2])).node == "bad"


def test_an_overflow_is_named_before_the_nan_that_follows():
    model = parse("g (float[2] x) => (float[2] y) { [grow] e = Exp(x)  [ratio] y = Div(e, e) }")
    finding = first_finding(model, x=np.float32([100, 1]))
    assert finding.node == "grow" and "becomes NaN at ratio, by inf / inf" in finding.message


def test_a_logit_filter_is_only_a_warning():
    model = parse("g (float[N,4] x, bool[N,4] k) => (float[N,4] y) <float low = {-inf}> { y = Where(k, x, low) }")
    comparison = surgery.compare(model)
    assert comparison.ok and "takes that from low" in comparison.findings[0].message


def test_weights_that_hold_nan_are_named():
    model = parse(
        "g (float[2] x) => (float[2] y) <float[2] w = {1, nan}, float v = {1}> { a = Mul(x, w) y = Add(a, v) }"
    )
    assert "These weights hold NaN: w." in first_finding(model).message


def test_a_body_is_said_to_hide_the_cause():
    model = parse("""g (float[2] x, bool c) => (float[2] y) { [choice] y = If(c) <
        then_branch = t () => (float[2] a) { a = Log(x) }, else_branch = e () => (float[2] b) { b = Neg(x) }> }""")
    finding = first_finding(model, x=np.float32([-1, 1]), c=np.array(True))
    assert finding.node == "choice" and "inside the body of this If" in finding.message


def test_overflow_is_found_though_every_output_is_finite():
    finding = first_finding(half(NORM), x=np.float16([[300, 400]]))
    assert (finding.node, finding.severity) == ("square", "error")
    assert all(words in finding.message for words in ("float16 overflow", "stay finite", "rule float16-sum"))


def test_the_cured_model_is_clear():
    fixed = surgery.fix(half(NORM), verify=False).model
    comparison = surgery.compare(fixed, samples={"x": np.float16([[300, 400]])})
    assert not any(finding.node == "square" for finding in comparison.findings)


def test_nan_that_the_cpu_hides_is_found_inside_a_body_too():
    model = half("""g (half[2] x, bool c) => (half[2] y) { [choice] y = If(c) <
        then_branch = t () => (half[2] a) { s = Mul(x, x)  a = Div(s, s) },
        else_branch = e () => (half[2] b) { b = Neg(x) }> }""")
    finding = first_finding(model, x=np.float16([300, 1]), c=np.array(True))
    assert finding.node == "choice" and "The CPU provider hides this" in finding.message


def test_overflow_that_saturates_is_harmless():
    model = half("g (half[2] x) => (half[2] y) { s = Mul(x, x)  y = Tanh(s) }")
    assert [each.node for each in surgery.compare(model, samples={"x": np.float16([300, 1])}).findings] == [""]


def test_an_old_opset_is_said_not_to_be_emulated():
    assert "--opset 11" in first_finding(half("g (half[2] x) => (half[2] y) { y = Neg(x) }", opset=9)).message


def test_a_survey_returns_no_inner_tensor():
    model = load(parse("g (float[N] x) => (float y) { a = Exp(x)  b = Sub(a, a)  y = ReduceSum <keepdims = 0> (b) }"))
    with Runner() as runner:
        sample = Sample("", {"x": np.full(1000, 100, np.float32)})
        (found,) = survey(Snapshot(model.model, runner, Seeds()), [sample], Backend.PLAIN)
    assert found.health == {"a": Health.INFINITE, "b": Health.NAN, "y": Health.NAN}
    assert found.bytes == {"a": 4000, "b": 4000, "y": 4} and list(found.outputs) == ["y"]


def test_two_models_are_compared_in_chunks_of_bounded_size(monkeypatch):
    def chain(step, last):
        nodes = " ".join(f"v{index + 1} = {step}(v{index})" for index in range(12))
        return parse(f"g (float[1000] v0) => (float[1000] y) {{ {nodes}  [last] y = {last}(v12) }}")

    chunks, compare = [], regions.Regions._compare
    monkeypatch.setattr(regions, "_BYTES_AT_ONCE", 50_000)
    monkeypatch.setattr(regions.Regions, "_compare", lambda *each: chunks.append(each[1:3]) or compare(*each))
    assert surgery.compare(chain("Identity", "Abs"), chain("Sum", "Neg")).findings[0].node == "last"
    assert len(chunks) > 1 and all(len(names) * len(samples) * 4000 <= 50_000 for names, samples in chunks)


def test_a_rule_that_only_moves_the_fault_is_no_cure():
    message = first_finding(half(NORM), x=np.float16([[0, 0]])).message
    assert "0 / 0" in message and "cures" not in message


def test_nan_on_a_generated_empty_mask_alone_is_a_warning():
    model = parse("""g (float[N,T] x, int64[N,T] attention_mask) => (float[N,T] y) <int64[1] last = {1}> {
        k = Cast <to = 1> (attention_mask)  n = ReduceSum(k, last)  p = Mul(x, k)  [mean] y = Div(p, n) }""")
    finding = first_finding(model)
    assert (finding.node, finding.severity) == ("mean", "warning")
    assert first_finding(model, x=np.ones((1, 2), np.float32), attention_mask=[[0, 0]]).severity == "error"
