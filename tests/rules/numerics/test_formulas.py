"""The exporters' formulas at their edges, against numpy."""

import math

import numpy as np
import pytest
from harness import parse, run

import surgery

ATAN2 = """slope = Div(a, b)  angle = Atan(slope)  up = Add(angle, pi)  down = Sub(angle, pi)
above = Greater(a, zero)  turned = Where(above, up, down)  left = Less(b, zero)  y = Where(left, turned, angle)"""
NUMBERS = np.float32([0, -0.0, 1, -2, 12, 30, -30, 200, -200, np.nan])
INFINITIES = np.float32([*NUMBERS, np.inf, -np.inf])


def erfcx(a, _):
    return np.array([math.exp(x * x) * math.erfc(x) for x in a])


FORMULAS = [
    (ATAN2, NUMBERS, np.arctan2),
    ("p = Sigmoid(a)  y = Log(p)", INFINITIES, lambda a, _: -np.logaddexp(0, -a)),
    ("p = Sigmoid(a)  q = Sub(one, p)  y = Log(q)", INFINITIES, lambda a, _: -np.logaddexp(0, a)),
    ("c = Exp(a)  d = Exp(b)  s = Add(c, d)  y = Log(s)", INFINITIES, np.logaddexp),
    (
        "c = Pow(two, a)  d = Pow(two, b)  s = Add(c, d)  l = Log(s)  n = Log(two)  y = Div(l, n)",
        NUMBERS,
        np.logaddexp2,
    ),
    ("s = Pow(a, two)  e = Exp(s)  f = Erf(a)  t = Sub(one, f)  y = Mul(e, t)", np.float32([0, 1, 9.5, 20]), erfcx),
]


@pytest.mark.parametrize(("nodes", "numbers", "function"), FORMULAS)
def test_finite_results_stay_and_the_others_become_right(nodes, numbers, function):
    constants = "float zero = {0}, float one = {1}, float two = {2}, float pi = {3.14159265}"
    model = parse(f"g (float[N] a, float[N] b) => (float[N] y) <{constants}> {{ {nodes} }}", opset=13)
    a, b = (each.ravel() for each in np.meshgrid(numbers, numbers))
    (before,), (after,) = (run(each, {"a": a, "b": b}) for each in (model, surgery.fix(model, verify=False).model))
    with np.errstate(all="ignore"):
        right = function(a.astype(float), b.astype(float))
    kept = np.isfinite(before)
    assert np.isfinite(right[~kept]).any()
    np.testing.assert_array_equal(after[kept], before[kept])
    np.testing.assert_allclose(after[~kept], right[~kept], rtol=1e-6)
