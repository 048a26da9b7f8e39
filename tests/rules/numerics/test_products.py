import numpy as np
import pytest
from float16 import half, in_float32, in_half

import surgery

FEED = {"x": np.float16(np.arange(12).reshape(3, 4) / 4 - 1), "keep": np.tri(3, 4, 1, np.float16)}
HEAD = """g (half[N,4] x, half[N,4] keep) => (half[N,M] y) <half one = {1}, half zero = {0}, half low = {-inf},
    half least = {-65504}, int64[1] last = {1}, half[4,4] eye = {1,0,0,0, 0,1,0,0, 0,0,1,0, 0,0,0,1}>"""
PRODUCT = "d = Sub(one, keep)  p = Mul(d, low)"
SELECTED = "k = Cast <to = 9> (keep)  p = Where(k, zero, low)"
SHIFT = "m = Add(x, p)  top = ReduceMax <axes = [1]> (m)  s = Sub(m, top)"
READERS = {
    "spelt-out softmax": f"{SHIFT}  e = Exp(s)  t = ReduceSum(e, last)  y = Div(e, t)",
    "maximum subtracted": f"{SHIFT}  y = Softmax(s)",
    "clamped": "m = Add(x, p)  s = Max(m, least)  y = Softmax(s)",
    "sigmoid": "m = Add(x, p)  y = Sigmoid(m)",
    "max pooling": "m = Add(x, p)  y = ReduceMax <axes = [1]> (m)",
    "argmax beside": "m = Add(x, p)  s = Softmax(m)  j = ArgMax <axis = 1> (m)  f = Cast <to = 10> (j)  y = Add(s, f)",
    "bias": "m = Gemm(x, eye, p)  y = Softmax(m)",
    "guarded": "m = Add(x, p)  s = Softmax(m)  bad = IsNaN(s)  y = Where(bad, zero, s)",
}
FUNCTION = '<domain: "local", opset_import: ["": 17]>'


def assert_repaired(model, reader):
    assert "warning" in {finding.severity for finding in surgery.check(model).findings}
    result = surgery.fix(model, samples=FEED)
    assert result.ok and not result.dropped
    wanted = in_float32(f"{HEAD} {{ {SELECTED} {reader} }}", FEED)
    np.testing.assert_allclose(in_half(result.model, FEED), wanted, atol=3e-3, equal_nan=False)
    assert surgery.fix(result.model, verify=False).steps == []
    return result


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
def test_kept_positions_get_their_values(reader):
    result = assert_repaired(half(f"{HEAD} {{ {PRODUCT} {reader} }}"), reader)
    assert [finding for finding in result.findings if finding.rule != "verify"] == []


def test_an_unknown_scale_after_the_mask():
    reader = "m = Add(x, p)  t = ReduceSum(keep, last)  s = Div(m, t)  y = Softmax(s)"
    assert_repaired(half(f"{HEAD} {{ {PRODUCT} {reader} }}"), reader)


@pytest.mark.parametrize(
    "text",
    [
        f"{{ {PRODUCT}  y = local.f(x, p) }} {FUNCTION} f (x, p)",
        f"{{ y = local.f(x, keep, one, low) }} {FUNCTION} f (x, keep, one, low)",
    ],
    ids=["the softmax", "the product too"],
)
def test_in_a_local_function(text):
    reader = "m = Add(x, p)  y = Softmax(m)"
    body = reader if PRODUCT in text else f"{PRODUCT} {reader}"
    header = '<ir_version: 10, opset_import: ["": 17, "local": 1]>'
    assert_repaired(half(f"{header} {HEAD} {text} => (y) {{ {body} }}"), reader)
