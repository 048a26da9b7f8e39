import numpy as np
import pytest
from harness import parse

import surgery
from surgery.verify.difference import Tolerance, differences

CHAIN = "g (float[N] x) => (float[N] y) { [first] a = Abs(x)  [second] b = Neg(a)  [third] y = Tanh(b) }"


def test_equal_models_pass():
    assert surgery.compare(parse(CHAIN), parse(CHAIN)).verdict == "passed"


def test_the_first_node_that_diverges_is_named():
    comparison = surgery.compare(parse(CHAIN), parse(CHAIN.replace("Neg", "Sqrt")))
    assert (comparison.verdict, comparison.ok) == ("failed", False)
    assert comparison.findings[0].node == "second"


def test_a_changed_weight_is_traced_to_its_reader():
    text = "g (float[N] x) => (float[N] y) <float w = {2}> { a = Abs(x)  [scale] b = Mul(a, w)  y = Neg(b) }"
    assert surgery.compare(parse(text), parse(text.replace("{2}", "{3}"))).findings[0].node == "scale"


def test_models_that_share_no_inner_name_are_said_to_be_beyond_locating():
    other = parse("g (float[N] x) => (float[N] y) { p = Abs(x)  q = Sqrt(p)  y = Tanh(q) }")
    (finding,) = surgery.compare(parse(CHAIN), other).findings
    assert finding.node == "" and "cannot be located" in finding.message


def test_few_shared_names_give_a_stretch_of_nodes():
    other = parse("g (float[N] x) => (float[N] y) { a = Abs(x)  q = Sqrt(a)  [end] y = Tanh(q) }")
    (finding,) = surgery.compare(parse(CHAIN), other).findings
    assert finding.node == "end" and "within the 2 nodes" in finding.message


def test_a_float16_copy_is_compared_node_by_node():
    other = parse("""g (float[N] x) => (float[N] y) {
        h = Cast <to = 10> (x)  a = Abs(h)  [second] b = Sqrt(a)  t = Tanh(b)  y = Cast <to = 1> (t) }""")
    assert surgery.compare(parse(CHAIN), other).findings[0].node == "second"


def test_the_first_node_that_is_not_finite_is_named():
    comparison = surgery.compare(parse(CHAIN.replace("Tanh(b)", "Tanh(c)").replace("[third]", "[root] c = Sqrt(b)")))
    assert (comparison.verdict, comparison.findings[0].node) == ("failed", "root")


def test_one_model_is_held_to_expected_outputs():
    x = np.float32([1, -2])
    assert surgery.compare(parse(CHAIN)).verdict == "unchecked"
    assert surgery.compare(parse(CHAIN), samples={"x": x, "y": np.tanh(-abs(x))}).verdict == "passed"
    assert surgery.compare(parse(CHAIN), samples={"x": x, "y": x}).verdict == "failed"


def test_models_with_other_inputs_cannot_be_compared():
    with pytest.raises(surgery.UsageError, match="different inputs"):
        surgery.compare(parse(CHAIN), parse(CHAIN.replace(" x)", " z)").replace("(x)", "(z)")))


@pytest.mark.parametrize(
    ("got", "wanted", "agree"),
    [
        ([1.00001, 1e-6], [1, 0], True),
        ([1.001, 0], [1, 0], False),
        ([np.nan, np.inf], [np.nan, np.inf], True),
        ([1, np.nan], [1, 2], False),
        ([1, -np.inf], [1, np.inf], False),
        ([1.01, -3e38, -3e38], [1, -3e38, -3e38], False),  # mask constants do not set the scale
        ([2e-5, 1e-5], [1e-5, 2e-5], False),
        ([1, 1], [1], False),
    ],
)
def test_float_agreement(got, wanted, agree):
    assert (not differences({"y": np.float32(got)}, {"y": np.float32(wanted)}, Tolerance())) == agree


def test_integers_sequences_and_maps_are_compared_exactly():
    big = np.int64([2**60])
    wanted = {"i": big, "s": [big, big], "m": [{"a": 0.5}]}
    got = {"i": big + 1, "s": [big], "m": [{"b": 0.5}]}
    assert [miss.output for miss in differences(got, wanted, Tolerance())] == ["i", "s", "m"]
    assert differences(wanted, wanted, Tolerance()) == []
