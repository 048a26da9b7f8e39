"""Wrong rules must be named and dropped, and the right steps kept."""

import numpy as np
import onnx_ir as ir
import pytest
from harness import assert_same_outputs, operators, parse

import surgery
from surgery.rulekit import EXACT, ROUNDING, require, rule

# The Identity and the no-op Cast are the right steps that must survive.
ATTENTION = """
g (float[batch,seq,4] x, int64[batch,seq] attention_mask) => (float[batch,seq,4] y)
  <float[4,4] w = ?, float one = {1}, float low = {-10000}, float half = {0.5}, int64[1] k = {1}, int64[1] z = {0}> {
  copy = Identity(x)
  q = MatMul(copy, w)
  keys = Transpose <perm = [0, 2, 1]> (x)
  scores = MatMul(q, keys)
  mask = Cast <to = 1> (attention_mask)
  hidden = Sub(one, mask)
  penalty = Mul(hidden, low)
  wide = Unsqueeze(penalty, k)
  [masking] masked = Add(scores, wide)
  [softmax] weights = Softmax <axis = 2> (masked)
  mixed = MatMul(weights, x)
  [mean] centre = ReduceMean(mixed, z)
  shifted = Sum(mixed, centre)
  same = Cast <to = 1> (shifted)
  [power] y = Div(same, half)
}"""


@rule("wrong-constant", root="Div", effect=ROUNDING)
def wrong_constant(node, op):
    """Off by a fifth of a percent."""
    return op.Mul(node.inputs[0], 2.004)


@rule("swapped-axis", root="Softmax", effect=EXACT)
def swapped_axis(node, op):
    """Normalizes the queries instead of the keys."""
    require(op.attr(node, "axis") == 2, "done")
    return op.Softmax(node.inputs[0], axis=1)


@rule("assumes-batch-one", root="ReduceMean", effect=EXACT)
def assumes_batch_one(node, op):
    """The mean of one row is that row."""
    return node.inputs[0]


@rule("forgets-padding", root="Add", effect=EXACT)
def forgets_padding(node, op):
    """A full mask adds nothing."""
    return node.inputs[0]


@rule("kills-the-runtime", root="Div", effect=EXACT)
def kills_the_runtime(node, op):
    """onnxruntime divides by the size of an empty axis in Einsum."""
    x = node.inputs[0]
    empty = op.Slice(x, starts=[0], ends=[0], axes=[2])
    return op.Sum(x, x, op.ReduceSum(op.Einsum(empty, empty, equation="bij,bkj->bik"), keepdims=0))


@rule("does-not-load", root="Div", effect=EXACT)
def does_not_load(node, op):
    """Names an axis that is not there."""
    return op.Concat(node.inputs[0], node.inputs[0], axis=9)


PLANTED = [
    (wrong_constant, "power", "instead of"),
    (swapped_axis, "softmax", "instead of"),
    (assumes_batch_one, "mean", "batch="),
    (forgets_padding, "masking", "instead of"),
    (kills_the_runtime, "power", "the runtime died"),
    (does_not_load, "power", "does not load"),
]


@pytest.mark.parametrize(("planted", "node", "words"), PLANTED, ids=[case[0].id for case in PLANTED])
def test_a_wrong_rule_is_named_and_dropped(planted, node, words):
    model = parse(ATTENTION)
    result = surgery.fix(model, rules=[planted])
    assert (result.verdict, result.dropped, result.ok) == ("passed", [planted.id], True)
    (finding,) = result.findings
    assert (finding.rule, finding.node, finding.severity) == (planted.id, node, "warning")
    assert words in finding.message
    assert sorted(step.rule for step in result.steps) == ["identity", "no-op-cast"]
    assert_same_outputs(model, result.model)


def test_several_wrong_rules_are_all_dropped_and_a_right_one_is_kept():
    @rule("right", root="Sub", effect=EXACT)
    def right(node, op):
        """a - b is a + -b."""
        return op.Sum(node.inputs[0], op.Neg(node.inputs[1]))

    result = surgery.fix(parse(ATTENTION), rules=[wrong_constant, right, swapped_axis])
    assert sorted(result.dropped) == ["swapped-axis", "wrong-constant"]
    assert result.verdict == "passed"
    assert "Neg" in operators(result.model)


def test_a_rule_that_loops_forever_is_stopped_by_the_time_limit():
    endless = parse("""
        g (float[N] x) => (float[N] y) <int64 n = {9000000000000}> {
          y = Loop(n, , x) <body = b (int64 i, bool go, float[N] s) => (bool on, float[N] t) {
            on = Identity(go)  t = Abs(s)
          }>
        }""")

    @rule("endless", root="Relu", effect=EXACT)
    def plant(node, op):
        """Never ends."""
        body = ir.from_proto(endless).graph[0].attributes["body"].value
        return op.Loop(np.int64(9 * 10**12), None, node.inputs[0], body=body)

    result = surgery.fix(parse("g (float[N] x) => (float[N] y) { y = Relu(x) }"), rules=[plant], time_limit=2)
    assert result.dropped == ["endless"]
    assert "no answer within 2 seconds" in result.findings[0].message


def test_a_wrong_rule_inside_a_branch_is_dropped():
    model = parse("""
        g (float[N] x, bool c) => (float[N] y) <float h = {0.5}> {
          y = If(c) <then_branch = t () => (float[N] p) { p = Neg(x) },
                     else_branch = e () => (float[N] q) { q = Div(x, h) }>
        }""")
    assert surgery.fix(model, rules=[wrong_constant]).dropped == ["wrong-constant"]


def amplifier(opset=21):
    """Rounding in the first MatMul is multiplied by a million before the Sin."""
    return parse(
        """
        g (float[N,8] x) => (float[N,8] y)
          <float[8,8] w = ?, float[8] s = ?, float big = {300000}, float half = {0.5}> {
          m = MatMul(x, w)
          scaled = Mul(m, s)
          soft = Abs(scaled)
          [halving] twice = Div(soft, half)
          angle = Mul(twice, big)
          y = Sin(angle)
        }""",
        opset,
    )


@pytest.mark.parametrize("opset", [11, 23])
def test_a_model_that_amplifies_rounding_passes_by_its_regions(opset):
    result = surgery.fix(amplifier(opset))
    assert (result.verdict, result.dropped) == ("passed", [])
    assert [step.rule for step in result.steps] == ["scale-into-layer"]
    assert any("amplifies rounding" in line for line in result.checked)


def test_a_region_may_read_a_folded_value_that_ir_3_lists_as_an_input():
    model = parse("""
        <ir_version: 3, opset_import: ["": 9]>
        g (float[N,8] x, float[8,8] w, float[8] s, float big) => (float[N,8] y)
          <float[8,8] w = ?, float[8] s = ?, float big = {600000}> {
          roots = Sqrt(s)
          m = MatMul(x, w)
          scaled = Mul(m, s)
          soft = Abs(scaled)
          angle = Mul(soft, big)
          wave = Sin(angle)
          copy = Identity(wave)
          y = Add(copy, roots)
        }""")
    result = surgery.fix(model)
    assert (result.verdict, result.dropped) == ("passed", [])
    assert any("amplifies rounding" in line for line in result.checked)


def test_a_wrong_rule_is_caught_where_amplified_rounding_hides_it_at_the_outputs():
    result = surgery.fix(amplifier(), rules=[wrong_constant])
    assert (result.verdict, result.dropped) == ("passed", ["wrong-constant"])
    assert "fed with the original's values" in result.findings[0].message
    assert [step.rule for step in result.steps] == ["scale-into-layer"]


def test_the_users_tolerance_is_never_widened():
    assert surgery.fix(amplifier(), rtol=1e-3).dropped == ["scale-into-layer"]


def test_a_wide_tolerance_accepts_a_small_error():
    assert surgery.fix(parse(ATTENTION), rules=[wrong_constant], rtol=1e-2).dropped == []


def test_dropping_a_tiny_guard_is_caught_on_zeros():
    @rule("approximate-zero", root="Add", effect=ROUNDING)
    def approximate_zero(node, op):
        """1e-9 is nearly nothing."""
        return node.inputs[0]

    model = parse("g (float[N] x) => (float[N] y) <float e = {1e-9}> { a = Abs(x)  b = Add(a, e)  y = Div(x, b) }")
    assert surgery.fix(model, rules=[approximate_zero]).dropped == ["approximate-zero"]


NOISE = """
g (float[N,4] x) => (float[N,4] y) {
  c = Identity(x)  a = RandomNormalLike(c)  b = RandomNormalLike(x)  y = Sub(a, b)
}"""


def test_random_operators_get_equal_draws_and_no_seed_is_left_behind():
    result = surgery.fix(parse(NOISE))
    assert (result.verdict, result.dropped, len(result.steps)) == ("passed", [], 1)
    assert not any(node.attribute for node in result.model.graph.node)


def test_merging_two_random_draws_is_caught():
    @rule("merges-draws", root="Sub", effect=EXACT)
    def merges_draws(node, op):
        """The two sides look alike."""
        return op.Add(node.inputs[0], op.Neg(node.inputs[0]))

    assert surgery.fix(parse(NOISE), rules=[merges_draws]).dropped == ["merges-draws"]


@rule("sine", root="Tanh", effect=EXACT)
def sine(node, op):
    """Alike near zero."""
    return op.Sin(node.inputs[0])


@pytest.mark.parametrize(
    "tail",
    ["y = Mul(t, tiny)", "none = Greater(x, huge)  y = Compress(t, none)"],
    ids=["tiny", "empty"],
)
def test_a_wrong_rule_is_caught_behind_an_output_that_shows_little(tail):
    text = "g (float[N] x) => (float[M] y, float[N] z) <float tiny = {1e-8}, float huge = {1e9}>"
    model = parse(f"{text} {{ z = Abs(x)  t = Tanh(x)  {tail} }}")
    assert surgery.fix(model, rules=[sine]).dropped == ["sine"]
