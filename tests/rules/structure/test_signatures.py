"""Wrong ranks, lost outputs and empty detections: the runtime fails on the original, and the result is numpy's."""

import numpy as np
import pytest
from harness import parse, run

import surgery

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) % 7 - 2
SIZE = "s = Shape(x)  n = Gather(s, zero)"
LOOP = """y = Loop(two, go, x) <body = b (int64 i, bool c, float[A,3,4] v) => (bool d, float[A,3,4] w) {
  d = Identity(c)  w = Add(v, v) }>"""
CHANNELS = np.float32([1, 2, 4]).reshape(3, 1)
RUNNING = "float[3] mean = {0,0,0}, float[3] variance = {1,1,1}"
BOXES = "float[3,4] boxes = {0,0,2,2, 0,0,2,2.1, 5,5,6,6}, float[3] scores = {0.5,0.9,0.7}, int64 most = {5}"


def standardized(x):
    return (x - x.mean((0, 2), keepdims=True)) / np.sqrt(x.var((0, 2), keepdims=True) + 1e-5) * CHANNELS + CHANNELS


# Further constants, nodes, and the right result.
FAULTS = [
    ("int64[1] rest = {12}", f"{SIZE}  t = Concat<axis=0>(n, rest)  y = Reshape(x, t)", X.reshape(2, 12)),
    ("int64 rest = {-1}", f"{SIZE}  t = Concat<axis=0>(rest, n)  y = Reshape(x, t)", X.reshape(12, 2)),
    ("int64[1,1] a = {-1}, int64[2] b = {3,2}", "t = Concat<axis=0>(a, b)  y = Reshape(x, t)", X.reshape(4, 3, 2)),
    ("", "m = Gather<axis=1>(x, zero)  y = Concat<axis=1>(x, m)", X[:, [0, 1, 2, 0]]),
    ("", "y = Slice(x, zero, two, two)", X[..., :2]),
    ("", "y, i = TopK(x, two)", -np.sort(-X)[..., :2]),
    ("float[1,1] low = {0}", "y = Clip(x, low)", X.clip(0)),
    ("int64[1,6] pads = {0,0,1,0,0,0}", "y = Pad(x, pads)", np.pad(X, [(0, 0), (0, 0), (1, 0)])),
    ("int64 all = {-1}", "y = Reshape(x, all)", X.ravel()),
    ("int64[3,1] times = {1,2,1}", "y = Tile(x, times)", np.tile(X, (1, 2, 1))),
    ("", "y = ReduceSum(x, two)", X.sum(2, keepdims=True)),
    ("", f"{SIZE}  y = ConstantOfShape(n)", np.zeros(2)),
    ("bool[1] go = {1}", LOOP, X * 4),
    ("float[3,1] s = {1,2,4}", "y = QuantizeLinear(x, s)", np.rint(X / CHANNELS).clip(0)),
    ("int8 z = {1}", "y = QuantizeLinear(x, c, z)", np.rint(X / CHANNELS) + 1),
    ("float[1,1,1] s = {2}, int8[1,1] z = {0}", "y = QuantizeLinear(x, s, z)", np.rint(X / 2)),
    ("float[3,1,1] w = {1,2,4}, float[1,3,1] b = {1,2,4}", "y = Conv<group=3>(x, w, b)", X * CHANNELS + CHANNELS),
    ("float[1,2,1,1] w = {1,1}", "v = Gather(x, pair)  y = Conv(v, w)", X.sum(0, keepdims=True)),
    ("float[1,4] w = {1,1,1,1}", "y = Gemm<transB=1, alpha=2.0>(x, w)", X.sum(2, keepdims=True) * 2),
    ("", "y = PRelu(x, c)", np.where(X < 0, X * CHANNELS, X)),
    (f"{BOXES}, float iou = {{0.5}}", "y = NonMaxSuppression(boxes, scores, most, iou)", [[0, 0, 1], [0, 0, 2]]),
    (RUNNING, "y = BatchNormalization<training_mode=1>(x, c, c, mean, variance)", standardized(X)),
    (RUNNING, "y, m = BatchNormalization<training_mode=1>(x, c, c, mean, variance)", standardized(X)),
    ("", "y, m, v = BatchNormalization<epsilon=0.0>(x, c, c, c, c)", (X - CHANNELS) * CHANNELS**0.5 + CHANNELS),
    ("int64[1] k = {1}", "y = TopK(x, k)", X.max(2, keepdims=True)),
    ("int64[1] k = {1}", '"", y = TopK(x, k)', X.argmax(2)[..., None]),
    ("int64[1] k = {1}", "i = TopK(x, k)  y = GatherElements<axis=2>(x, i)", X.max(2, keepdims=True)),
    ("", "y = DynamicQuantizeLinear(c)", [64, 127, 255]),
    ("int64[2] parts = {1,3}, float[A,3,3] v", "v = Split<axis=2>(x, parts)  y = Neg(v)", -X[..., 1:]),
]


def mended(model):
    assert any(finding.severity != "info" for finding in surgery.check(model).findings)
    result = surgery.fix(model)
    assert (result.dropped, result.verdict != "failed") == ([], True), result.findings
    assert [finding for finding in result.findings if finding.rule != "verify"] == []
    return result.model


@pytest.mark.parametrize(("constants", "nodes", "right"), FAULTS)
def test_a_wrong_rank_or_number_of_outputs(constants, nodes, right):
    shared = "int64 zero = {0}, int64 two = {2}, int64[2] pair = {0,1}, float[3] c = {1,2,4}"
    model = parse(f"g (float[A,3,4] x) => (y) <{', '.join(filter(None, [shared, constants]))}> {{ {nodes} }}", opset=17)
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run(model, {"x": X})
    np.testing.assert_allclose(run(mended(model), {"x": X}, optimize=True)[0], right, atol=1e-5)


@pytest.mark.parametrize("opset", [13, 18])
@pytest.mark.parametrize(
    ("target", "shape"),
    [
        ("n, rest", lambda n: (n, 12)),
        ("n, rest, two", lambda n: (n, 6, 2)),
        ("one, n, rest", lambda n: (1, n, 12)),
        ("rest, n", lambda n: (12, n)),
        ("twice, rest", lambda n: (2 * n, 6)),
    ],
)
@pytest.mark.parametrize("sizes", ["2,3,4", "N,3,W"])
def test_a_reshape_of_no_detections(sizes, target, shape, opset):
    model = parse(
        f"""g (float[{sizes}] x, bool[K] keep) => (y) <int64[1] zero = {{0}}, int64[1] one = {{1}},
            int64[1] two = {{2}}, int64[1] rest = {{-1}}> {{
          at = NonZero(keep)  rows = Transpose(at)  found = GatherND(x, rows)  s = Shape(found)  n = Gather(s, zero)
          twice = Mul(n, two)  to = Concat<axis=0>({target})  y = Reshape(found, to) }}""",
        opset=opset,
    )
    result = surgery.fix(model, verify=False)
    if "twice" in target and "W" in sizes:  # nothing proves that a row has an even length
        assert any("write the size for -1" in each.message for each in result.findings)
        return
    fixed = result.model
    for keep in np.array([[False, False], [False, True], [True, True]]):
        (y,) = run(fixed, {"x": X, "keep": keep}, optimize=True)
        np.testing.assert_array_equal(y, X[keep].reshape(shape(keep.sum())), strict=True)


def test_a_recurrent_layer_over_no_detections():
    model = parse(
        """g (float[2,3,4] x, bool[3] keep) => (y, h) <float[1,8,4] w = ?, float[1,8,2] r = ?, float[1,3,2] a = ?,
            int32[3] lengths = {2,1,2}> {
          found = Compress<axis=1>(x, keep)  start = Compress<axis=1>(a, keep)  l = Compress(lengths, keep)
          y, h = LSTM<hidden_size=2>(found, w, r, "", l, start) }"""
    )
    fixed, some = mended(model), {"x": X, "keep": np.array([True, True, False])}
    for got, right in zip(run(fixed, some), run(model, some), strict=True):
        np.testing.assert_array_equal(got, right)
    assert [each.shape for each in run(fixed, {"x": X, "keep": np.zeros(3, bool)})] == [(2, 1, 0, 2), (1, 0, 2)]


@pytest.mark.parametrize("settings", ['locale="en_XX.UTF-8"', 'locale="de-XX", stopwords=["ÜBER"]'])
def test_a_missing_locale_still_changes_the_case_of_every_letter(settings):
    model = parse(
        f'g (string[N] x) => (string[M] y) {{ y = StringNormalizer<case_change_action="LOWER", {settings}>(x) }}'
    )
    words = np.array(["Über", "ÉTÉ", "Iris"], object)
    result = surgery.fix(model, samples=[{"x": words}])
    assert (result.dropped, result.verdict != "failed") == ([], True), result.findings
    assert run(result.model, {"x": words})[0].tolist() == ["über", "été", "iris"]["stopwords" in settings :]
