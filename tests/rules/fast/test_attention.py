"""Spellings of attention. Each must become one operator that computes the same, also in rows that see nothing."""

import numpy as np
import pytest
from harness import assert_close, operators, parse, run
from paths import ROOT

import surgery

HEADS = "float[B,4,S,8] q, float[B,4,T,8] k, float[B,4,T,8] v, bool[B,1,S,T] m"
GROUPS = HEADS.replace("4,T", "2,T")
CONSTANTS = """float c = {0.35}, float zero = {0}, float never = {-inf}, float lowest = {-3.4028235e38},
    float low = {-10000}, float cap = {3}, float[4,1,1] heat = {1,2,3,4}, int64[1] last = {-1}, int64[1] two = {2},
    int64[5] wide = {1,1,2,1,1}, int64[1] four = {4}, int64[1] first = {0}"""
SCORES = "t = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, t)"
END = "p = Softmax(z)  y = MatMul(p, v)"
GUARDED = "p = Softmax(z)  n = IsNaN(p)  w = Where(n, zero, p)  y = MatMul(w, v)"
ADDED = f"{SCORES}  u = Mul(s, c)  b = Where(m, zero, LOW)  z = Add(u, b)"
REPEAT = """X1 = Unsqueeze(X0, two)  X2 = Expand(X1, wide)  Xa = Shape<end=1>(X0)  Xb = Shape<start=2>(X0)
    Xs = Concat<axis=0>(Xa, four, Xb)  X = Reshape<allowzero=1>(X2, Xs)"""
SHARED = GROUPS.replace(" k,", " k0,").replace(" v,", " v0,"), REPEAT.replace("X", "k") + " " + REPEAT.replace("X", "v")
CAPPED = f"{SCORES}  d = Div(s, cap)  h = Tanh(d)  u = Mul(h, cap)  b = Where(m, zero, never)  z = Add(u, b)  {GUARDED}"
SPELLINGS = {
    "eager": (HEADS, f"{ADDED.replace('LOW', 'lowest')}  {END}"),
    "sdpa": (HEADS, f"{ADDED.replace('LOW', 'never')}  {GUARDED}"),
    "filled": (HEADS, f"{SCORES}  z = Where(m, s, lowest)  {END}"),
    "filled weakly": (HEADS, f"{SCORES}  z = Where(m, low, s)  {END}"),
    "scaled after the mask": (HEADS, f"{SCORES}  u = Where(m, s, lowest)  z = Mul(c, u)  {END}"),
    "expand_as": (HEADS, f"{SCORES}  o = Shape(s)  e = Expand(m, o)  z = Where(e, lowest, s)  {END}"),
    "floored": (HEADS, f"{ADDED.replace('LOW', 'lowest').replace('z =', 'a =')}  z = Max(a, lowest)  {END}"),
    "shifted": (HEADS, f"{SCORES}  top = ReduceMax(s, last)  z = Sub(s, top)  {END}"),
    "temperatures": (HEADS, f"{SCORES}  z = Mul(s, heat)  {END}"),
    "grouped": (SHARED[0], f"{SHARED[1]}  {ADDED.replace('LOW', 'never')}  {GUARDED}"),
    "grouped with a bias for each head": (
        f"{SHARED[0]}, float[1,4,1,T] b",
        f"{SHARED[1]} {SCORES} z = Add(b, s) {END}",
    ),
    "one shared head": (HEADS.replace("4,T", "1,T"), f"{ADDED.replace('LOW', 'never')}  {GUARDED}"),
    "learned queries": (HEADS.replace("B,4,S", "1,4,S"), f"{SCORES}  z = Identity(s)  {END}"),
    "values of a larger batch": (
        HEADS.replace("B,4,S", "1,4,S").replace("B,4,T,8] k", "1,4,T,8] k"),
        f"{SCORES} z = Identity(s) {END}",
    ),
    "one head of queries": (SHARED[0].replace("B,4,S", "B,1,S"), f"{SHARED[1]}  {SCORES}  z = Identity(s)  {END}"),
    "wider values": (HEADS.replace("8] v", "5] v"), f"{ADDED.replace('LOW', 'lowest')}  {END}"),
    "no heads": (HEADS.replace("4,", "").replace("1,", ""), f"{ADDED.replace('LOW', 'never')}  {GUARDED}"),
    "windows": (HEADS.replace("B,4", "B,3,4").replace("B,1", "3,1"), f"{ADDED.replace('LOW', 'never')}  {GUARDED}"),
    "einsum": (
        "float[B,S,4,8] q, float[B,T,4,8] k, float[B,T,4,8] v",
        'z = Einsum<equation="bjhd,bihd->bhij">(k, q)  p = Softmax(z)  y = Einsum<equation="bhij,bjhd->bihd">(p, v)',
    ),
}
ORDERS = {"no heads": "0,2,1", "windows": "0,1,2,4,3"}


def model_of(inputs, body, order="0,1,3,2"):
    return parse(f"g ({inputs}) => (y) <{CONSTANTS}> {{ {body.replace('0,1,3,2', order)} }}", 18)


def assert_same(before, after):
    rng = np.random.default_rng(0)
    for sizes in ({"B": 2, "S": 5, "T": 7}, {"B": 1, "S": 1, "T": 3}):
        feed = {}
        for value in before.graph.input:
            shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in value.type.tensor_type.shape.dim]
            feed[value.name] = 3 * rng.standard_normal(shape, np.float32)
        if "m" in feed:
            feed["m"] = feed["m"] > 0
            feed["m"][0, ..., 0, :], feed["m"][-1, ..., -1, :] = True, False
        assert_close(run(after, feed, optimize=True), run(before, feed))


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_is_fused(name, target):
    model = model_of(*SPELLINGS[name], *[ORDERS[name]] if name in ORDERS else ())
    result = surgery.fix(model, fast=True, target=target, verify=False)
    assert {"MatMul", "Einsum", "Softmax", "IsNaN"}.isdisjoint(operators(result.model)), result.findings
    assert target == "cpu" or result.memcpy.counts == {"unoptimized": 0, "default": 0}
    assert_same(model, result.model)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_soft_cap_with_groups(target):
    model = model_of(SHARED[0], f"{SHARED[1]}  {CAPPED}")
    left = operators((fixed := surgery.fix(model, fast=True, target=target, verify=False)).model)
    assert ("Attention" in left, "Softmax" in left, "IsNaN" in left) == (target == "cuda", target == "cpu", False)
    assert "Expand" not in left
    assert_same(model, fixed.model)


def test_onnxs_operator_keeps_a_row_of_the_lowest_float():
    model = model_of(HEADS, f"{SCORES}  h = Tanh(s)  z = Where(m, h, lowest)  {END}")
    fixed = surgery.fix(model, fast=True, opset=23, verify=False).model
    assert "Attention" in operators(fixed)
    assert_same(model, fixed)


@pytest.mark.parametrize(
    "body",
    [
        f"{SCORES}  u = Where(m, s, low)  n = Not(m)  z = Where(n, u, low)  {END}",
        f"{SCORES}  b = Where(m, low, zero)  u = Add(s, b)  z = Where(m, u, low)  {END}",
        f"{SCORES}  u = Where(m, s, low)  b = Where(m, low, zero)  z = Add(u, b)  {END}",
    ],
)
def test_two_masks_through_which_the_scores_would_show_stay(body):
    assert "Softmax" in operators(surgery.fix(model_of(HEADS, body), fast=True, verify=False).model)


def test_float64_has_no_fused_operator():
    model = parse(f"g ({HEADS.replace('float', 'double')}) => (y) {{ {SCORES}  z = Identity(s)  {END} }}")
    result = surgery.fix(model, fast=True)
    assert (result.verdict, result.dropped, result.operators_after["Softmax"]) == ("passed", [], 1)


def test_a_target_without_the_operator_gets_standard_ones():
    model = model_of(*SPELLINGS["grouped"])
    fixed = surgery.fix(model, fast=True, forbid="com.microsoft::MultiHeadAttention", verify=False).model
    assert not any(node.domain for node in fixed.graph.node) and {"Expand", "IsNaN"}.isdisjoint(operators(fixed))
    assert_same(model, fixed)


def test_in_the_branch_of_an_if():
    inputs, body = SPELLINGS["sdpa"]
    branches = (
        f"then_branch = a () => (x) {{ {body.replace('y =', 'x =')} }}, else_branch = e () => (r) {{ r = Neg(q) }}"
    )
    result = surgery.fix(model_of(f"{inputs}, bool on", f"y = If(on) <{branches}>"), fast=True, target="cuda")
    assert (result.verdict, result.dropped, result.operators_after["Softmax"]) == ("passed", [], 0)


EXPORTS = [*ROOT.glob("fixtures/transformers/*.onnx"), *ROOT.glob("fixtures/exports/[dgmt]*.onnx")]


@pytest.mark.parametrize("path", sorted(EXPORTS), ids=lambda path: path.stem)
def test_a_real_export(path):
    result = surgery.fix(path, fast=True, target="cuda")
    assert (result.verdict, result.dropped, result.operators_after["Softmax"]) == ("passed", [], 0), result.findings
    assert result.memcpy.counts == {"unoptimized": 0, "default": 0}
    assert surgery.fix(result.model, fast=True, target="cuda", verify=False).steps == []
