import numpy as np
import onnx
from lossy import checked, error_of, feed_forward, normal, operators_in, with_weights
from onnx.reference import ReferenceEvaluator

import surgery

SAMPLE, UNSEEN = {"x": normal(8, 64)}, {"x": normal(50, 64, seed=2)}


def true_error(model, result, feed):
    """The reference evaluator really computes in float16."""
    return error_of(*(ReferenceEvaluator(each).run(None, feed)[0] for each in (result, model)))


def types_made_by(operator, model):
    typed = onnx.shape_inference.infer_shapes(model).graph
    types = {each.name: each.type.tensor_type.elem_type for each in (*typed.value_info, *typed.output)}
    return [onnx.TensorProto.DataType.Name(types[n.output[0]]) for n in typed.node if n.op_type == operator]


def test_casts_stand_only_at_the_ends():
    model = feed_forward()
    result = checked(surgery.fix(model, precision="float16", samples=SAMPLE))
    assert operators_in(result) == ["Cast", "MatMul", "Relu", "Gemm", "Cast"]
    assert result.ByteSize() < 0.55 * model.ByteSize() and 1e-4 < true_error(model, result, UNSEEN) < 0.02


def test_a_stretch_that_overflows_and_a_norms_statistics_stay_in_float32():
    text = """g (float[N,64] x) => (float[N,64] y) <float two = {2}, float eps = {1e-12}> {
        h = MatMul(x, up)  a = Relu(h)  [down] big = MatMul(a, w)  s = Add(x, big)
        p = Pow(s, two)  m = ReduceMean<axes=[-1]>(p)  e = Add(m, eps)  r = Sqrt(e)  n = Div(s, r)
        y = MatMul(n, v) }"""
    model = with_weights(text, up=normal(64, 64) * 20, w=normal(64, 64, seed=3) * 8, v=(64, 64))
    result = surgery.fix(model, precision="float16", samples=SAMPLE)
    assert types_made_by("MatMul", checked(result)) == ["FLOAT16", "FLOAT", "FLOAT16"]
    (wide,) = result.precision.wide
    assert (wide.node, wide.form) == ("down", "float16 weights") and "float16 ends at 65504" in wide.why
    assert true_error(model, result.model, {"x": UNSEEN["x"] * 3}) < 0.02


def test_a_mask_stays_finite_though_no_sample_has_padding():
    text = """g (float[B,S,64] x, int64[B,S] attention_mask) => (float[B,S,64] y)
        <float one = {1}, float lowest = {-1e30}, int64[1] at = {1}> {
        f = Cast<to=1>(attention_mask)  hidden = Sub(one, f)  penalty = Mul(hidden, lowest)
        mask = Unsqueeze(penalty, at)
        q = MatMul(x, w)  k = Transpose<perm=[0,2,1]>(x)  s = MatMul(q, k)  t = Add(s, mask)
        p = Softmax(t)  y = MatMul(p, x) }"""
    model = with_weights(text, w=normal(64, 64) / 64)
    feed = {"x": normal(2, 6, 64), "attention_mask": np.ones((2, 6), np.int64)}
    result = checked(surgery.fix(model, precision="float16", samples=feed))
    assert types_made_by("Softmax", result) == ["FLOAT"]
    assert true_error(model, result, feed | {"attention_mask": np.array([[1, 1, 1, 0, 0, 0], [0] * 6])}) < 0.02


def test_positions_are_not_rounded():
    text = """g (float[N,64] x, int64[N,1] position_ids) => (float[N,64] y) {
        p = Cast<to=1>(position_ids)  angle = Mul(p, rates)  c = Cos(angle)  h = MatMul(x, w)  y = Mul(h, c) }"""
    model = with_weights(text, w=(64, 64), rates=np.linspace(0.1, 1, 64))
    result = checked(surgery.fix(model, precision="float16", samples=SAMPLE | {"position_ids": np.arange(8)[:, None]}))
    assert true_error(model, result, UNSEEN | {"position_ids": np.arange(50)[:, None] + 70_000}) < 0.02


def test_a_product_that_float16_rounds_too_coarsely_is_widened():
    text = """g (float[N,64] x) => (float[N,64] y) { h = MatMul(x, w)  a = Tanh(h)  [sharp] b = MatMul(x, u)  s = Sin(b)
        y = Add(a, s) }"""
    model = with_weights(text, w=(64, 64), u=normal(64, 64) * 4)
    result = surgery.fix(model, precision="float16", samples=SAMPLE)
    assert [each.node for each in result.precision.wide] == ["sharp"]
    assert true_error(model, checked(result), UNSEEN) < 0.02
