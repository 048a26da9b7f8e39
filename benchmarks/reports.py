"""Small models after twenty public bug reports, each fixed and then held against numpy.

    python benchmarks/reports.py [-v] [WORD ...]

Each graph is written from the report's description, and is not the reporter's file. Where a model is valid and only
its author knows that it is wrong, the fix gets the first feed with its right outputs as a sample.

    mended     the result is right on every feed
    told       no model was written, or a finding is a warning or an error; `-v` shows whether it gives the remedy
    WRONG      the result is wrong, and nothing says so
"""

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import surgery

RNG = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return RNG.standard_normal(shape).astype(dtype)


def floats(*rows):
    return np.array(rows, np.float32)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


@dataclass
class Report:
    source: str
    graph: str
    feeds: list[tuple]
    right: Callable
    opset: int = 17
    weights: dict = field(default_factory=dict)
    functions: str = ""
    needs_sample: bool = False

    def model(self):
        imports = f'"": {self.opset}, "ai.onnx.ml": 3, "com.microsoft": 1, "local": 1'
        model = onnx.parser.parse_model(f"<ir_version: 8, opset_import: [{imports}]> g {self.graph} {self.functions}")
        used = {"", *(node.domain for node in model.graph.node)}
        kept = [each for each in model.opset_import if each.domain in used]
        model.ClearField("opset_import")
        model.opset_import.extend(kept)
        model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in self.weights.items())
        return model


W, R = normal(1, 12, 4), normal(1, 12, 3)
SLOPE, KERNEL = normal(3), normal(4, 3)
CODES, SCALES = RNG.integers(-100, 100, (4, 3)).astype(np.int8), floats(0.1, 0.02, 0.3, 0.004)
STATS = {name: np.abs(normal(2, 3)) + 0.5 for name in ("s", "b", "m", "v")}
TREE = """ai.onnx.ml.TreeEnsembleRegressor<n_targets=1, nodes_treeids=[0,0,0], nodes_nodeids=[0,1,2],
    nodes_featureids=[0,0,0], nodes_modes=["BRANCH_LEQ","LEAF","LEAF"], nodes_values=[0.5,0.0,0.0],
    nodes_truenodeids=[1,0,0], nodes_falsenodeids=[2,0,0], nodes_missing_value_tracks_true=[0,0,0],
    target_treeids=[0,0], target_nodeids=[1,2], target_ids=[0,0], target_weights=[1.0,2.0]>"""


def lstm(x):
    h = c = np.zeros((x.shape[1], 3), np.float32)
    for row in x:
        i, o, f, g = np.split(row @ W[0].T + h @ R[0].T, 4, -1)
        c = c / (1 + np.exp(-f)) + np.tanh(g) / (1 + np.exp(-i))
        h = np.tanh(c) / (1 + np.exp(-o))
    return h[None]


def accumulated(x, i, u):
    np.add.at(y := x.copy(), i[:, 0], u)
    return y


def assigned(x, i, u):
    (y := x.copy())[i[:, 0]] = u
    return y


def masked_attention(x, m):
    return np.where(m.any(-1, keepdims=True), softmax(np.where(m, x, -1e30)), 0).astype(np.float32)


def half_pixel(x):
    for axis in (2, 3):
        at = (np.arange(2 * x.shape[axis]) + 0.5) / 2 - 0.5
        x = np.apply_along_axis(lambda row, at=at: np.interp(at, np.arange(len(row)), row), axis, x)
    return x.astype(np.float32)


REPORTS = [
    Report(
        "pytorch/pytorch#34585: softmax exported as Exp over its sum gives NaN",
        "(float[N,4] x) => (float[N,4] y) { e = Exp(x) s = ReduceSum<axes=[1]>(e) y = Div(e, s) }",
        [(normal(2, 4),), (normal(3, 4) * 200,)],
        softmax,
        opset=11,
    ),
    Report(
        "pytorch/pytorch#61034: index_put with accumulate loses repeated indices",
        """(float[N] x, int64[K,1] i, float[K] u) => (float[N] y)
        { n = Shape(x) z = ConstantOfShape(n) s = ScatterND(z, i, u) y = Add(x, s) }""",
        [(normal(4), np.array([[0], [2], [0]]), normal(3)), (normal(5), np.array([[1], [1]]), normal(2))],
        accumulated,
        opset=13,
    ),
    Report(
        "microsoft/onnxscript#2479: attention gives NaN for a row that is masked whole",
        """(float[N,4] x, bool[N,4] m) => (float[N,4] y) <float zero = {0}, float low = {-inf}>
        { a = Where(m, zero, low) s = Add(x, a) y = Softmax(s) }""",
        [(normal(2, 4), np.array([[1, 1, 0, 0], [0, 0, 0, 0]], bool))],
        lambda x, m: np.where(m.any(-1, keepdims=True), masked_attention(x, m), np.nan),
    ),
    Report(
        "open-mmlab/mmdeploy#875: an LSTM's first state holds the traced batch",
        "(float[T,N,4] x) => (float[1,N,3] y) { all, y = LSTM<hidden_size=3>(x, w, r, , , h, h) }",
        [(normal(5, 1, 4),), (normal(4, 3, 4),)],
        lstm,
        weights={"w": W, "r": R, "h": np.zeros((1, 1, 3), np.float32)},
    ),
    Report(
        "microsoft/onnxruntime#11830: unsorting a packed sequence holds the traced batch",
        """(float[N,4] x, int64[N] n) => (float[N,4] y) <int64[2] places = {0, 1}>
        { k = Shape(n) sorted, order = TopK(n, k) rows = Gather(x, order) t = Tanh(rows)
          z = ConstantOfShape<value=int64[1] {0}>(k) back = ScatterElements(z, order, places) y = Gather(t, back) }""",
        [(normal(2, 4), np.array([1, 3])), (normal(3, 4), np.array([2, 5, 3]))],
        lambda x, n: np.tanh(x),
    ),
    Report(
        "pytorch/pytorch#22906: bilinear Upsample of opset 9 is not PyTorch's",
        '(float[1,1,H,W] x) => (float[1,1,A,B] y) <float[4] s = {1,1,2,2}> { y = Upsample<mode="linear">(x, s) }',
        [(normal(1, 1, 3, 3),), (normal(1, 1, 4, 2),)],
        half_pixel,
        opset=9,
        needs_sample=True,
    ),
    Report(
        "pytorch/pytorch#125753: Floor of int64 inside a function",
        "(int64[N] x, int64[N] d) => (int64[N] y) { y = local.floor_divide(x, d) }",
        [(np.array([7, 9, 4]), np.array([2, 3, 5]))],
        lambda x, d: x // d,
        functions='<domain: "local", opset_import: ["": 17]> floor_divide (a, b) => (c) { q = Div(a, b) c = Floor(q) }',
    ),
    Report(
        "onnx/tensorflow-onnx#2174: FloorDiv of negative integers rounds toward zero",
        "(int32[N] x, int32[N] d) => (int32[N] y) { [floordiv] y = Div(x, d) }",
        [(np.int32([-7, 9, -4]), np.int32([2, 2, 5])), (np.int32([-1, 5]), np.int32([3, -2]))],
        lambda x, d: x // d,
        needs_sample=True,
    ),
    Report(
        "onnx/tensorflow-onnx#1988: Select written with Mul and Add turns infinity into NaN",
        """(bool[N] c, float[N] a, float[N] b) => (float[N] y)
        { n = Not(c) p = Cast<to=1>(c) q = Cast<to=1>(n) l = Mul(p, a) r = Mul(q, b) y = Add(l, r) }""",
        [(np.array([True, False]), floats(1, np.inf), floats(-np.inf, 2))],
        np.where,
    ),
    Report(
        "onnx/sklearn-onnx#1253: a tree sends missing values the wrong way",
        f"(float[N,1] x) => (float[N,1] y) {{ y = {TREE}(x) }}",
        [(floats([0], [np.nan], [1]),), (floats([np.nan]),)],
        lambda x: np.where(x > 0.5, 2, 1).astype(np.float32),
        needs_sample=True,
    ),
    Report(
        "onnx/sklearn-onnx#1074: a tree's output is declared double",
        f"(double[N,1] x) => (double[N,1] y) {{ y = {TREE}(x) }}",
        [(np.array([[0.0], [1.0]]),)],
        lambda x: np.where(x > 0.5, 2.0, 1.0),
    ),
    Report(
        "microsoft/onnxruntime#24267: com.microsoft.Solve does not exist",
        "(float[3,3] a, float[3,2] b) => (float[3,2] y) { y = com.microsoft.Solve(a, b) }",
        [(normal(3, 3) + 3 * np.eye(3, dtype=np.float32), normal(3, 2))],
        np.linalg.solve,
    ),
    Report(
        "PaddlePaddle/Paddle2ONNX#198: ScatterND in a model of opset 9",
        "(float[N] x, int64[K,1] i, float[K] u) => (float[N] y) { s = ScatterND(x, i, u) y = Relu(s) }",
        [(normal(4), np.array([[0], [2]]), normal(2))],
        lambda *feed: np.maximum(assigned(*feed), 0),
        opset=9,
    ),
    Report(
        "onnx/models#242: BatchNormalization with spatial=0 and statistics for each channel",
        "(float[N,3,2,2] x) => (float[N,3,2,2] y) { y = BatchNormalization<spatial=0>(x, s, b, m, v) }",
        [(normal(2, 3, 2, 2),)],
        lambda x: (
            (x - STATS["m"][0, :, None, None]) * (STATS["s"] / np.sqrt(STATS["v"] + 1e-5))[0, :, None, None]
            + STATS["b"][0, :, None, None]
        ),
        opset=8,
        weights={name: each[0] for name, each in STATS.items()},
    ),
    Report(
        "microsoft/onnxruntime#3205: PRelu's slope is a flat vector for the channels",
        "(float[N,3,4,5] x) => (float[N,3,4,5] y) { y = PRelu(x, s) }",
        [(normal(2, 3, 4, 5),)],
        lambda x: np.where(x > 0, x, x * SLOPE[:, None, None]),
        opset=9,
        weights={"s": SLOPE},
    ),
    Report(
        "microsoft/onnxruntime#17718: DequantizeLinear with a scale for each row lacks axis=0",
        "(float[N,4] x) => (float[N,3] y) { w = DequantizeLinear(q, s) y = MatMul(x, w) }",
        [(normal(2, 4),)],
        lambda x: x @ (CODES * SCALES[:, None]),
        weights={"q": CODES, "s": SCALES},
    ),
    Report(
        "microsoft/onnxruntime#22020: a quantized bias is clipped to int32",
        """(float[N,4] x) => (float[N,3] y) <int32[3] q = {2147483647, 1000000000, -2147483648}, float s = {1e-10}>
        { b = DequantizeLinear(q, s) y = Gemm(x, w, b) }""",
        [(normal(2, 4),), (normal(3, 4),)],
        lambda x: x @ KERNEL + floats(0.9, 0.1, -0.7),
        weights={"w": KERNEL},
        needs_sample=True,
    ),
    Report(
        "microsoft/onnxconverter-common#239: RandomUniformLike keeps float32 in a float16 model",
        """(float16[N] x) => (float16[N] y) <float16[N] r>
        { r = RandomUniformLike<dtype=1, low=1.0, high=1.0001>(x) y = Mul(x, r) }""",
        [(normal(4, dtype=np.float16),)],
        lambda x: x,
    ),
    Report(
        "onnx/onnx#3844: an output was renamed, and its producer was not",
        "(float[N] x) => (float[N] probabilities) { r = Relu(x) y = Sigmoid(r) }",
        [(normal(4),)],
        lambda x: 1 / (1 + np.exp(-np.maximum(x, 0))),
    ),
    Report(
        "aadhithya/onnx-typecast#3: Reshape's target was converted to int32",
        "(float[N,2,3] x) => (float[N,6] y) <int32[2] s = {-1, 6}> { y = Reshape(x, s) }",
        [(normal(2, 2, 3),)],
        lambda x: x.reshape(-1, 6),
    ),
]


def is_right(model, report):
    """A NaN among the right outputs stands for any finite number."""
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString())
        names = [value.name for value in model.graph.input]
        pairs = [
            (session.run(None, dict(zip(names, feed, strict=True)))[0], report.right(*feed)) for feed in report.feeds
        ]
    except Exception:  # onnxruntime's exceptions share no other base.
        return False
    return all(
        got.shape == right.shape and np.allclose(got, np.where(np.isnan(right), got, right), 1e-3, 1e-4)
        for got, right in pairs
    )


def judge(report, folder):
    model, sample = report.model(), folder / "sample.npz"
    assert not is_right(model, report), f"{report.source} does not fail"
    names = [value.name for value in (*model.graph.input, *model.graph.output)]
    np.savez(sample, **dict(zip(names, (*report.feeds[0], report.right(*report.feeds[0])), strict=True)))
    try:
        result = surgery.fix(model, samples=[sample] * report.needs_sample)
    except surgery.ModelError as error:
        return "told", [str(error)]
    told = [f"{each.rule}: {each.message}" for each in result.findings if each.severity != "info"]
    if result.ok and is_right(result.model, report):
        return "mended", [result.verdict, *told]
    return "told" if told or not result.ok else "WRONG", [result.verdict, *told]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", default=[""], help="parts of the reports' titles")
    parser.add_argument("-v", action="store_true", help="show each verdict, with the warnings and errors")
    args, counts = parser.parse_args(), Counter()
    onnxruntime.set_default_logger_severity(4)
    with tempfile.TemporaryDirectory() as folder:
        for report in REPORTS:
            if any(word in report.source for word in args.words):
                outcome, remarks = judge(report, Path(folder))
                counts[outcome] += 1
                print(f"{outcome:7}{report.source}", *remarks * args.v, sep="\n         ", flush=True)
    print(", ".join(f"{count} {name}" for name, count in counts.most_common()))
    return bool(counts["WRONG"])


if __name__ == "__main__":
    sys.exit(main())
