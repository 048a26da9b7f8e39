import numpy as np
import pytest
from float16 import half, in_half
from harness import parse
from onnx import numpy_helper

import surgery

RNG = np.random.default_rng(0)
X, W = np.float32(RNG.normal(size=(2, 8, 64)))
MASKED = """g (float[N,T,2] x, int64[N,T] attention_mask) => (float[N,T,2] y) <int64[1] last = {2}, float a = {%s}> {
    k = Cast <to = 9> (attention_mask)  u = Unsqueeze(k, last)  s = %s(x)  y = Where(u, s, a) }"""


def tf32(array):
    return ((array.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


def product():
    model = parse("g (float[N,64] x) => (float[N,8] y) { p = MatMul(x, w)  y = Sin(p) }")
    model.graph.initializer.append(numpy_helper.from_array(W.T, "w"))
    return model


@pytest.mark.parametrize("command", [surgery.compare, surgery.fix])
def test_tf32_is_recognised_and_its_setting_named(command):
    (finding,) = command(product(), samples={"x": X, "y": np.sin(tf32(X) @ tf32(W).T)}).findings
    assert "of the size that TF32 rounding explains" in finding.message and "use_tf32=0" in finding.message


def test_a_difference_that_passes_is_explained_too():
    comparison = surgery.compare(product(), samples={"x": X, "y": np.sin(tf32(X) @ tf32(W).T)}, atol=0.1)
    assert comparison.verdict == "passed" and "TF32 rounding explains" in comparison.checked[-1]


def test_a_wrong_model_is_not_excused():
    (finding,) = surgery.compare(product(), samples={"x": X, "y": np.sin(X @ W.T + 0.5)}).findings
    assert "too large for rounding to explain" in finding.message


def test_a_reference_made_in_float16_is_recognised():
    model = parse("g (float[N,64] x) => (float[N,64] y) { s = Exp(x)  y = Sin(s) }")
    expected = np.sin(np.float32(np.float16(np.exp(X))))
    assert (
        "that float16 rounding explains" in surgery.compare(model, samples={"x": X, "y": expected}).findings[0].message
    )


def test_a_float16_model_is_held_to_its_true_rounding():
    model, feed = half("g (half[N,64] x) => (half[N,64] y) { s = Mul(x, x)  y = Sin(s) }"), {"x": np.float16(X * 8)}
    comparison = surgery.compare(model, samples=feed | {"y": in_half(model, feed)}, rtol=1e-3)
    assert "that float16 rounding explains" in comparison.findings[0].message


def test_differences_only_at_padded_positions_are_a_warning():
    comparison = surgery.compare(parse(MASKED % (0, "Neg")), parse(MASKED % (1, "Neg")))
    (finding,) = comparison.findings
    assert (comparison.verdict, finding.severity) == ("passed", "warning") and "padded positions" in finding.message


def test_padded_positions_are_reported_apart_from_the_rest():
    error, warning = surgery.compare(parse(MASKED % (0, "Neg")), parse(MASKED % (1e3, "Abs"))).findings
    assert "1000" in warning.message and "1000" not in error.message


@pytest.mark.parametrize(("position", "verdict"), [(2, "passed"), (1, "failed")])
def test_expected_outputs_may_differ_at_padded_positions(position, verdict):
    x, y = np.ones((1, 3, 2), np.float32), np.float32([[[-1, -1], [-1, -1], [0, 0]]])
    y[0, position] = 7
    comparison = surgery.compare(parse(MASKED % (0, "Neg")), samples={"x": x, "attention_mask": [[1, 1, 0]], "y": y})
    assert comparison.verdict == verdict and len(comparison.findings) == 1
