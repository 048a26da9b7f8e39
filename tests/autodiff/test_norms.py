import numpy as np
import pytest
from formulas import assert_formulas, gradients_at, graph
from gradients import assert_gradients, refusal

CHANNELS = "float[4] scale, float[4] bias"


@pytest.mark.parametrize("dtype", ["float", "double"])
def test_layer_and_rms_norm(dtype):
    formulas = [
        "LayerNormalization(x, scale, bias)",
        "LayerNormalization<epsilon=0.5>(x, scale)",
        "LayerNormalization<axis=1>(x, plane, plane)",
        "LayerNormalization<axis=-2>(x, scale, bias)",
        "RMSNormalization(x, scale)",
        "RMSNormalization<axis=1, epsilon=0.5>(x, plane)",
    ]
    assert_formulas(f"float[N,3,4] x, float[3,4] plane, {CHANNELS}", formulas, dtype=dtype, opset=23)


def test_layer_norm_is_not_computed_twice():
    model = assert_formulas(f"float[N,4] x, {CHANNELS}", ["LayerNormalization(x, scale, bias)"], opset=17)
    assert [len(node.output) for node in model.graph.node if node.op_type in ("LayerNormalization", "Sqrt")] == [3]


@pytest.mark.parametrize("operator", ["LayerNormalization", "RMSNormalization"])
def test_float16_squares_do_not_overflow(operator):
    point = {"x": [[900, -700, 300, 0]], "scale": [1, 2, 3, 4], "weight": 100}
    texts = (graph("float[1,4] x, float[4] scale", [f"{operator}(x, scale)"], dtype=t) for t in ("float16", "float"))
    for half, single in zip(*(gradients_at(text, 23, **point) for text in texts), strict=True):
        assert half.dtype == np.float16
        np.testing.assert_allclose(half, single, 2e-3)


@pytest.mark.parametrize("shape", ["N,4,5", "N,4,M,3"])
def test_norms_over_channels(shape):
    formulas = [
        "InstanceNormalization<epsilon=0.1>(x, scale, bias)",
        "GroupNormalization<num_groups=2>(x, scale, bias)",
        "GroupNormalization<num_groups=1, epsilon=0.5>(x, scale, bias)",
    ]
    assert_formulas(f"float[{shape}] x, {CHANNELS}", formulas)


@pytest.mark.parametrize(("shape", "dtype"), [("5,4", "double"), ("N,4,M,3", "float")])
@pytest.mark.parametrize("outputs", ["y = BatchNormalization<", "y, m, v = BatchNormalization<training_mode=1, "])
def test_batch_norm(shape, dtype, outputs):
    text = f"""g (float[{shape}] x, {CHANNELS}, float[4] mean, float[4] root) => (float[{shape}] y) {{
        variance = Mul(root, root)
        centre = Neg(mean)
        {outputs}epsilon=0.3>(x, scale, bias, centre, variance) }}"""
    assert_gradients(text.replace("float", dtype))


def test_running_statistics_pass_no_gradient():
    text = """g (float[3,1] x) => (float[1] m) <float[1] a = {1}, float[1] b = {2}, float[1] c = {3}> {
        y, m, v = BatchNormalization<training_mode=1>(x, a, a, b, c) }"""
    assert not gradients_at(text, x=[[1], [2], [4]])[0].any()


def test_other_norms():
    formulas = [f"LpNormalization<p={p}, axis={axis}>(x)" for p in (1, 2) for axis in (1, -1)]
    formulas += ["MeanVarianceNormalization(x)", "MeanVarianceNormalization<axes=[1,3]>(x)"]
    formulas += ["LRN<size=3, alpha=0.5, beta=0.6, bias=2.0>(x)"]
    assert_formulas("float[N,4,M,3] x", formulas, prepare=lambda x: x + np.sign(x) / 4)


def test_a_norm_of_zero():
    assert not gradients_at(graph("float[1,2] x", ["LpNormalization(x)"]), x=[[0, 0]])[0].any()


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("g (float[N,4] x, float[4] w) => (float[N,1] m) { y, m = LayerNormalization(x, w) }", "other than its first"),
        ("g (float[N] x, float[1] w) => (float[N] y) { y = BatchNormalization(x, w, w, w, w) }", "no channel axis"),
    ],
)
def test_refusals(text, reason):
    assert reason in refusal(text)
