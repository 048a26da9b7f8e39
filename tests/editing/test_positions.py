import numpy as np
import pytest
from harness import assert_close, parse, run
from paths import ROOT

import surgery

X = np.random.default_rng(0).standard_normal((2, 5, 4), np.float32)
STORED = "float[4,4] w = ?, float[4] b = ?, int64[2] rows = {-1,4}, int64[1] one = {1}, int64[1] two = {2}"


def rows_of_products(model):
    """The sizes of what each matrix product gives, as onnx infers them for X."""
    fixed = surgery.fix(model, shapes=["x=2,5,4"], skip="fold", verify=False).model
    products = [node.output[0] for node in fixed.graph.node if node.op_type in ("Gemm", "MatMul")]
    exposed = surgery.edit(fixed, outputs=products, verify=False).model
    return [each.size // 8 for each in run(exposed, {"x": X})]


@pytest.mark.parametrize(
    ("body", "positions"),
    [
        ("h = MatMul(x, w)  a = Add(h, x)  n = LayerNormalization(a, b)  y = MatMul(n, w)", [1, 1]),
        ("s = Shape(x)  r = Reshape(x, rows)  h = Gemm(r, w, b)  t = Tanh(h)  y = Reshape(t, s)", [1]),
        ("h = MatMul(x, w)  s = Shape(h)  o = ConstantOfShape(s)  y = Add(h, o)", [1]),
        ("h = MatMul(x, w)  m = ReduceMean(h, two)  y = Sub(h, m)", [1]),
        ("h = MatMul(x, w)  m = ReduceMean(h, one)  d = Sub(h, m)  y = MatMul(d, w)", [5, 1]),
        ("h = MatMul(x, w)  p = Softmax<axis=1>(h)  y = MatMul(p, w)", [5, 1]),
        ("h = MatMul(x, w)  t = Transpose<perm=[0,2,1]>(h)  p = Softmax(t)  y = Transpose<perm=[0,2,1]>(p)", [5]),
        (
            "h = MatMul(x, w)  t = Transpose<perm=[1,0,2]>(h)  r = Reshape(t, rows)  s = Shape(x)  y = Reshape(r, s)",
            [5],
        ),
    ],
)
def test_the_cut_moves_up_as_far_as_positions_stay_apart(body, positions):
    model = parse(f"g (float[B,S,4] x) => (float[B,S,4] y) <{STORED}> {{ {body} }}")
    result = surgery.edit(model, last_position="y")
    assert (result.verdict, result.outputs[0].shape) == ("passed", ["B", 1, 4])
    assert_close(run(result.model, {"x": X}), [run(model, {"x": X})[0][:, -1:]])
    assert rows_of_products(result.model) == positions


def test_another_output_keeps_all_that_it_needs():
    model = parse(f"g (float[B,S,4] x) => (y, h, z) <{STORED}> {{ h = MatMul(x, w)  y = Tanh(h)  z = Neg(y) }}")
    y, h, z = run(model, {"x": X})
    result = surgery.edit(model, last_position="y", samples={"x": X, "y": y})
    assert result.verdict == "passed"
    assert_close(run(result.model, {"x": X}), [y[:, -1:], h, z])


@pytest.mark.parametrize("name", ["gpt2.eager.ts", "llama.sdpa.ts"])
def test_a_decoder_before_and_after_fusion(name):
    path = ROOT / f"fixtures/transformers/{name}.onnx"
    first = surgery.edit(surgery.fix(path, fast=True, verify=False).model, last_position="logits")
    second = surgery.fix(surgery.edit(path, last_position="logits", verify=False).model, fast=True)
    assert (first.verdict, second.verdict, second.operators_after["Softmax"]) == ("passed", "passed", 0)


@pytest.mark.parametrize(
    ("sizes", "node"), [("6,4,5", "ReduceSum<keepdims=0>(x, a)"), ("6,4", "LayerNormalization(x, w)")]
)
def test_rows_that_hold_the_batch_and_the_positions(sizes, node):
    stored = "int64[1] a = {2}, int64[3] s = {2,3,4}, float[1,4] w = ?"
    model = parse(f"g (float[{sizes}] x) => (float[2,3,4] y) <{stored}> {{ c = {node}  y = Reshape(c, s) }}")
    assert surgery.edit(model, last_position="y").verdict == "passed"


@pytest.mark.parametrize("rest", ["(float[N] y) { y = Relu(x) }", "(seq(float[N,4]) y) { y = SequenceConstruct(z) }"])
def test_an_output_without_positions_is_refused(rest):
    with pytest.raises(surgery.UsageError, match="is not computed as"):
        surgery.edit(parse(f"g (float[N] x, float[N,4] z) => {rest}"), last_position="y")
