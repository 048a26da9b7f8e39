import json

import numpy as np
import pytest
from lossy import feed_forward, normal, outputs_of, with_weights

import surgery
from surgery.testing import parse

SAMPLE = {"x": normal(64, 64)}


def chain(*noises):
    text = """g (float[N,64] x) => (float[N,64] y) {
        [first] a = MatMul(x, u)  [second] b = MatMul(a, v)  [third] y = MatMul(b, w) }"""
    weights = (normal(64, 64, seed=at) / 8 + noise * normal(64, 64, seed=at + 5) / 8 for at, noise in enumerate(noises))
    return with_weights(text, **dict(zip("uvw", weights, strict=True)))


def test_a_sound_conversion_passes_only_with_a_budget():
    model, half = feed_forward(), surgery.fix(feed_forward(), precision="float16").model
    assert "give --max-error" in surgery.compare(model, half).findings[0].message
    comparison = surgery.compare(model, half, max_error=0.01, samples=SAMPLE)
    (error,) = comparison.errors
    assert comparison.verdict == "passed" and 1e-4 < error.error < 2e-3 and error.cosine > 0.9999 and error.top1 > 0.9


def test_the_node_that_adds_most_is_named_and_not_the_first():
    comparison = surgery.compare(chain(0, 0, 0), chain(0.002, 0.1, 0.01), max_error=0.04, samples=SAMPLE)
    assert comparison.verdict == "failed" and "over 0.04" in comparison.findings[0].message
    assert comparison.sources[0].node == "second" and comparison.sources[0].added == pytest.approx(0.1, rel=0.2)


def test_overflow_that_the_cpu_hides_fails():
    text = """g (float[N,64] x) => (float[N,64] y) {{
        h = Cast<to={0}>(x)  a = Mul(h, k)  b = Div(a, k)  y = Cast<to=1>(b) }}"""
    wide, half = (with_weights(text.format(to), k=np.array(6e4, t)) for to, t in ((1, "f"), (10, "e")))
    comparison = surgery.compare(wide, half, max_error=0.02, samples=SAMPLE)
    assert "true float16" in comparison.findings[0].message and "is not finite" in comparison.findings[0].message
    assert json.loads(json.dumps(comparison.to_json(), allow_nan=False))["errors"][0]["error"] is None


DETECTOR = """g (float[N,6,20] x) => (float[N,6,20] y)
    <float[6,1] sizes = {{640, 640, 640, 640, 1, 1}}, float step = {{2.5}}> {{
    s = Sigmoid(x)  {} }}"""


def test_scores_that_share_a_scale_with_boxes_are_noticed():
    exact = parse(DETECTOR.format("y = Mul(s, sizes)"))
    shared = parse(DETECTOR.format("m = Mul(s, sizes)  q = QuantizeLinear(m, step)  y = DequantizeLinear(q, step)"))
    feed = {"x": normal(1, 6, 20)}
    for models, samples in (((exact, shared), feed), ((shared,), feed | {"y": outputs_of(exact, feed)[0]})):
        comparison = surgery.compare(*models, max_error=0.04, samples=samples)
        assert comparison.verdict == "failed" and comparison.errors[0].error < 0.01
        assert "its small values at 4 to 5 along axis 1" in comparison.findings[0].message


def test_padded_positions_do_not_count():
    text = (
        """g (float[B,S] x, int64[B,S] attention_mask) => (float[B,S] y) {{ m = Cast<to=1>(attention_mask)  y = {} }}"""
    )
    first, second = (parse(text.format(node)) for node in ("Mul(x, m)", "Identity(x)"))
    feed = {"x": normal(2, 4), "attention_mask": np.array([[1, 1, 0, 0], [1, 1, 1, 1]])}
    assert surgery.compare(first, second, max_error=0.01, samples=feed).errors[0].error == 0


def test_one_bad_sample_is_not_averaged_away():
    first, second = (parse(f"g (float[N] x) => (float[N] y) {{ y = {op}(x) }}") for op in ("Identity", "Relu"))
    samples = [{"x": np.ones(100, "f")}] * 20 + [{"x": np.float32([1] * 99 + [-1])}]
    comparison = surgery.compare(first, second, max_error=0.05, samples=samples)
    assert comparison.verdict == "failed" and comparison.errors[0].sample == "sample 21"


def test_a_lone_model_without_expected_outputs_is_unchecked():
    assert surgery.compare(feed_forward(), max_error=0.1).verdict == "unchecked"
    with pytest.raises(surgery.UsageError, match="takes the place of --rtol"):
        surgery.compare(feed_forward(), max_error=0.1, rtol=0.1)


def test_an_additive_mask_does_not_hide_the_error_of_the_other_entries():
    text = """g (float[N,64] x) => (float[N,64] y) <float zero = {0}, float low = {-10000}> {
        s = MatMul(x, w)  c = Less(x, zero)  m = Where(c, low, zero)  y = Add(s, m) }"""
    first, second = (with_weights(text, w=normal(64, 64, seed=seed) / 8) for seed in (3, 4))
    assert surgery.compare(first, second, max_error=0.01, samples=SAMPLE).errors[0].error > 1


def test_a_sequence_must_keep_its_structure():
    text = "g (float[4,6] x) => (seq(float[?,?]) y) {{ y = SplitToSequence<axis={}>(x) }}"
    first, second = (parse(text.format(axis)) for axis in (0, 1))
    assert surgery.compare(first, second, max_error=9, samples={"x": normal(4, 6)}).verdict == "failed"
