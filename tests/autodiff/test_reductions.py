import numpy as np
import pytest
from formulas import assert_formulas, gradients_at, graph
from harness import parse, run

import surgery

KINDS = ["Sum", "Mean", "SumSquare", "L1", "L2", "LogSum", "LogSumExp", "Max", "Min", "Prod"]


def apart(x):
    """Distinct numbers near 1 in the same order, so that a small step changes no maximum."""
    return 0.6 + np.argsort(np.argsort(x, axis=None)).reshape(x.shape) / x.size


@pytest.mark.parametrize("kind", KINDS)
def test_each_way_to_give_axes(kind):
    ways = ["(x)", "<keepdims=0>(x)", "(x, last)", "<keepdims=0>(x, outer)", "<noop_with_empty_axes=1>(x, none)"]
    constants = "int64[1] last = {-1}, int64[2] outer = {-1, 0}, int64[0] none = {}"
    assert_formulas("float[N,M,2] x", [f"Reduce{kind}{way}" for way in ways], constants, "double", prepare=apart)


def test_axes_as_attributes():
    formulas = [f"Reduce{kind}<axes=[0], keepdims=0>(x)" for kind in KINDS[1:]]
    assert_formulas("float[N,M] x", formulas, opset=13, prepare=apart)


@pytest.mark.parametrize("flags", ["keepdims=0", "keepdims=1", "keepdims=0, noop_with_empty_axes=1"])
def test_axes_at_run_time(flags):
    x = apart(np.random.default_rng(0).random((2, 3, 2)))
    feeds = [{"x": x, "axes": np.array(axes, np.int64)} for axes in ([1], [-1, 0], [])]
    formulas = [f"Reduce{kind}<{flags}>(x, axes)" for kind in ("Sum", "Mean", "Max", "Prod")]
    assert_formulas("float[2,3,2] x, int64[K] axes", formulas, dtype="double", inputs=feeds)


@pytest.mark.parametrize(
    ("kind", "x", "slopes"),
    [
        ("Max", [[1, 3, 3], [-np.inf, 0, -1]], [[0, 0.5, 0.5], [0, 1, 0]]),
        ("L1", [[-2, 0, 2]], [[-1, 0, 1]]),
        ("L2", [[0, 0, 0], [-3, 0, 4]], [[0, 0, 0], [-0.6, 0, 0.8]]),
        ("Prod", [[2, 0, -3], [0, 0, 5], [1, 2, -3]], [[0, -6, 0], [0, 0, 0], [-6, -3, 2]]),
        ("LogSumExp", [[-np.inf, 100, 100]], [[0, 0.5, 0.5]]),
    ],
)
def test_ties_and_zeros(kind, x, slopes):
    (gradient,) = gradients_at(graph("float[N,3] x", [f"Reduce{kind}<axes=[1]>(x)"]), 13, x=x)
    np.testing.assert_allclose(gradient, slopes, atol=1e-5)


@pytest.mark.parametrize(("kind", "size"), [("Mean", "N"), ("Mean", "80000"), ("Max", "N")])
def test_a_count_that_float16_cannot_hold(kind, size):
    text = graph(f"float[{size}] x", [f"Reduce{kind}<axes=[0]>(x)"], dtype="float16")
    (gradient,) = gradients_at(text, 13, weight=10000, x=np.ones(80000))
    assert gradient.dtype == np.float16 and (gradient == 0.125).all()


def test_cumulative_sums():
    formulas = [f"CumSum<exclusive={a}, reverse={b}>(x, axis)" for a in (0, 1) for b in (0, 1)]
    assert_formulas("float[2,N,M] x, int64 axis", formulas)


@pytest.mark.parametrize("dtype", ["float", "double"])
def test_softmax(dtype):
    formulas = [f"{name}{axis}(x)" for name in ("Softmax", "LogSoftmax") for axis in ("", "<axis=0>", "<axis=-2>")]
    assert_formulas("float[N,M,3] x", formulas, dtype=dtype)


def test_an_old_softmax_spans_the_later_axes():
    model = parse("""<ir_version: 7, opset_import: ["": 11, "ai.onnx.preview.training": 1]>
        g (float[1,2,2] x) => (float[1,2,2] dx) <float[1,2,2] w = {4, 0, 0, 0}> {
        p = Softmax(x)
        y = Mul(p, w)
        dx = ai.onnx.preview.training.Gradient<xs=["x"], y="y">(x) }""")
    (gradient,) = run(surgery.fix(model, verify=False).model, {"x": np.zeros((1, 2, 2), np.float32)})
    assert gradient.ravel().tolist() == [0.75, -0.25, -0.25, -0.25]


def test_softmax_under_a_mask():
    text = """g (float[2,2] x) => (float[2,2] y) <float zero = {0}, float[2] w = {1, 2}> {
        p = Softmax(x)
        empty = IsNaN(p)
        safe = Where(empty, zero, p)
        y = Mul(safe, w) }"""
    assert gradients_at(text, x=[[-np.inf, -np.inf], [-np.inf, 1]])[0].tolist() == [[0, 0], [0, 0]]
