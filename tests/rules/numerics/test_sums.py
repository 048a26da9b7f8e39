import numpy as np
import pytest
from float16 import half, in_float32, in_half
from harness import operators, parse

import surgery

CONSTANTS = """<half two = {2}, half eps = {1e-3}, half one = {1}, half root = {-0.5}, half n = {256},
    half[1] gain = {1.5}, int64[1] last = {1}, int64[3] groups = {0, 2, -1}, half zero = {0},
    int64[1] first = {0}, int64[1] eight = {8}, half small = {0.02}>"""
MEAN = "ReduceMean <axes = [-1]>"
SPELLINGS = {
    "reciprocal": f"s = Mul(x, x)  m = {MEAN}(s)  e = Add(m, eps)  r = Sqrt(e)  i = Reciprocal(r)  y = Mul(x, i)",
    "one over": f"s = Pow(x, two)  m = {MEAN}(s)  r = Sqrt(m)  i = Div(one, r)  g = Mul(i, gain)  y = Mul(g, x)",
    "power": "s = Pow(x, two)  t = ReduceSum(s, last)  m = Div(t, n)  i = Pow(m, root)  y = Mul(i, x)",
    "layer norm": f"u = {MEAN}(x)  c = Sub(x, u)  s = Pow(c, two)  m = {MEAN}(s)  r = Sqrt(m)  y = Div(c, r)",
    "mean of squares less squared mean": f"u = {MEAN}(x)  uu = Mul(u, u)  s = Mul(x, x)  m = {MEAN}(s)"
    " v = Sub(m, uu)  r = Sqrt(v)  c = Sub(x, u)  y = Div(c, r)",
    "group norm": f"z = Shape(x)  g = Reshape(x, groups)  s = Mul(g, g)  m = {MEAN}(s)  r = Sqrt(m)  d = Div(g, r)"
    " y = Reshape(d, z)",
    "normalize": "b = Sum(x, x, x, x, x, x)  r = ReduceL2 <axes = [1]> (b)  c = Clip(r, eps)  z = Shape(b)"
    " e = Expand(c, z)  y = Div(b, e)",
    "visible on the CPU": "s = ReduceSumSquare <axes = [1]> (x)  c = Max(s, eps)  k = Min(c, c)  r = Sqrt(k)"
    " y = Div(x, r)",
    "cosine": "w = Abs(x)  p = Mul(x, w)  dot = ReduceSum(p, last)  a = ReduceL2 <axes = [1]> (x)"
    " b = ReduceL2 <axes = [1]> (w)  ab = Mul(a, b)  y = Div(dot, ab)",
    "mean pooling": "k = Sign(x)  a = Abs(k)  p = Mul(x, a)  t = ReduceSum(p, last)  c = ReduceSum(a, last)"
    " d = Clip(c, eps)  y = Div(t, d)",
    "epsilon by Sum": f"s = Mul(x, x)  m = {MEAN}(s)  e = Sum(m, eps)  r = Sqrt(e)  y = Div(x, r)",
    "short cosine": "v = Slice(x, first, eight, last)  w = Abs(v)  p = Mul(v, w)  dot = ReduceSum(p, last)"
    " a = ReduceL2 <axes = [1]> (v)  b = ReduceL2 <axes = [1]> (w)  ab = Mul(a, b)  y = Div(dot, ab)",
    "einsum": 's = Einsum <equation = "ij,ij->i"> (x, x)  u = Unsqueeze(s, last)  r = Sqrt(u)  y = Div(x, r)',
    "matmul": "a = Abs(x)  t = Transpose(a)  s = MatMul(a, t)  y = Sqrt(s)",
    "pooled": "u = Unsqueeze(x, last)  s = Mul(u, u)  m = GlobalAveragePool(s)  r = Sqrt(m)  q = Squeeze(r, last)"
    " y = Div(x, q)",
    "hypotenuse": "z = Add(x, n)  a = Mul(x, x)  b = Mul(z, z)  s = Add(a, b)  y = Sqrt(s)",
    "guarded root": "s = Mul(x, x)  t = ReduceSum(s, last)  b = Greater(t, zero)  w = Where(b, t, one)  r = Sqrt(w)"
    " y = Div(x, r)",
    "softmax": "v = Mul(x, small)  e = Exp(v)  s = ReduceSum(e, last)  y = Div(e, s)",
    "log-sum-exp": "v = Mul(x, small)  e = Exp(v)  s = ReduceSum(e, last)  y = Log(s)",
    "softplus": "v = Mul(x, small)  e = Exp(v)  s = Add(one, e)  y = Log(s)",
    "only the mean in float32": f"s = Mul(x, x)  w = Cast <to = 1> (s)  m = {MEAN}(w)  h = Cast <to = 10> (m)"
    " r = Sqrt(h)  y = Div(x, r)",
}
FEED = {"x": np.float16(np.random.default_rng(0).normal(600, 500, (2, 256)))}


def graph(body):
    return f"g (half[N,256] x) => (half[N,M] y) {CONSTANTS} {{ {body} }}"


@pytest.mark.parametrize("body", SPELLINGS.values(), ids=SPELLINGS)
def test_large_values_give_the_result_of_float32(body):
    model, wanted = half(graph(body)), in_float32(graph(body), FEED)
    assert not np.allclose(in_half(model, FEED), wanted, 5e-3, 5e-3)
    result = surgery.fix(model, samples=FEED)
    assert (result.verdict, result.findings) == ("passed", [])
    np.testing.assert_allclose(in_half(result.model, FEED), wanted, 5e-3, 5e-3)
    assert surgery.fix(result.model, verify=False).steps == []


@pytest.mark.parametrize("body", SPELLINGS.values(), ids=SPELLINGS)
def test_float32_is_left_alone(body):
    model = parse(graph(body).replace("half", "float").replace("to = 10", "to = 1"), 17)
    assert surgery.fix(model, skip=["all", "unshifted-softmax"], rules="numerics", verify=False).steps == []


@pytest.mark.parametrize(
    "body",
    [
        f"s = Mul(x, x)  m = {MEAN}(s)  e = Add(m, zero)  r = Sqrt(e)  y = Div(x, r)",
        "r = ReduceL2 <axes = [1]> (x)  c = Clip(r, zero)  y = Div(x, c)",
    ],
    ids=["added", "floor"],
)
def test_an_epsilon_that_was_rounded_to_zero_works_again(body):
    model, feed = half(graph(body)), {"x": FEED["x"] * np.float16([[0], [1]])}
    assert any("epsilon is 0" in finding.message for finding in surgery.check(model).findings)
    got = in_half(surgery.fix(model, samples=feed).model, feed)
    assert not got[0].any()
    np.testing.assert_allclose(got[1], in_float32(graph(body), feed)[1], 5e-3, 5e-3)


def test_casts_between_neighbours_cancel():
    body = "r = ReduceL2 <axes = [1]> (x)  a = Div(x, r)  s = ReduceL2 <axes = [0]> (a)  y = Div(a, s)"
    fixed = surgery.fix(half(graph(body)), verify=False).model
    assert operators(fixed) == ["Cast", "ReduceL2", "Div", "ReduceL2", "Div", "Cast"]


def test_what_follows_the_norm_stays_in_float16():
    body = "r = ReduceL2 <axes = [1]> (x)  a = Div(x, r)  y = Mul(a, gain)"
    assert operators(surgery.fix(half(graph(body)), verify=False).model)[-2:] == ["Cast", "Mul"]


def test_without_casts_the_fault_is_reported():
    (finding, *_) = surgery.fix(half(graph(SPELLINGS["normalize"])), forbid="Cast").findings
    assert finding.rule == "float16-sum" and "Cast is forbidden" in finding.message
