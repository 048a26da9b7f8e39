"""Small graphs: the facts are as sharp as written here, and hold at every size at which onnxruntime runs."""

import contextlib
import itertools
import random
import re

import numpy as np
import pytest
from claims import Analysis, ones, parse

SIZES = (0, 1, 2, 3, 4, 7)
CONSTANTS = """
    int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 three = {3}, int64 minus = {-1}, bool yes = {1},
    int64[1] at0 = {0}, int64[1] at1 = {1}, int64[1] at2 = {2}, int64[1] at3 = {3}, int64[1] back1 = {-1},
    int64[1] back2 = {-2}, int64[1] far = {9223372036854775807}, int64[1] farback = {-9223372036854775807},
    int64[4] crop = {0, 0, 0, -1}, float[1,1,3] kernel = {1, 1, 1}
"""
X, XZ, SIGNAL = "float[a,b] x", "float[a,b] x, float[c] z", "float[1,1,n] x"
AB = "s = Shape(x) a = Gather(s, zero) b = Gather(s, one) a1 = Unsqueeze(a, at0) b1 = Unsqueeze(b, at0)"
C = "c1 = Shape(z)"


def loop_body(nodes):
    return f"""body = b (int64 i, bool go, float[p,q] v) => (bool next, float[?,?] w, float[?,?] each) {{
        next = Identity(go) {nodes} each = Identity(v) }}"""


def branches(then, otherwise):
    return f"then_branch = t () => (t) {{ t = {then} }}, else_branch = e () => (e) {{ e = {otherwise} }}"


# Inputs, nodes, the shape of y with ? for an opaque symbol, and the opset if it is not 18.
SHAPES = [
    (XZ, "y = Add(x, z)", "x[0], broadcast(x[1], z[0])"),
    (XZ, "t = Add(x, z) u = Mul(z, t) y = Sub(u, x)", "x[0], broadcast(x[1], z[0])"),
    ("float[a] x, float[3] z", "y = Add(x, z)", "3"),
    (X, "t = Slice(x, at0, at3, at1) y = Add(t, x)", "x[0], x[1]"),
    (X, "t = Slice(x, at0, at1, at1) y = Add(t, x)", "x[0], x[1]"),
    (X, "y = Slice(x, at1, far, at1)", "x[0], max(0, x[1]-1)"),
    (X, "y = Slice(x, at0, far, at1, at2)", "x[0], (x[1]+1)//2"),
    (X, "y = Slice(x, at0, back1, back1)", "x[0], max(0, x[1]-1)"),
    (X, "y = Slice(x, back2, far, at0)", "x[0]-max(0, x[0]-2), x[1]"),
    (X, "y = Slice(x, back1, farback, at1, back1)", "x[0], x[1]"),
    (X, "y = Slice(x, at3, at0, at1, back2)", "x[0], (max(0, min(3, x[1]-1))+1)//2"),
    (X, "y = Slice(x, farback, farback, at1, back1)", "x[0], min(0, x[1]-1)+1"),
    (X, "y = Slice(x, at1, far, at1, back1)", "x[0], ?"),
    (X, "y = Slice<starts=[0], ends=[2], axes=[1]>(x)", "x[0], min(2, x[1])", 9),
    (XZ, f"{C} y = Slice(x, at0, c1, at1)", "x[0], min(x[1], z[0])"),
    (XZ, f"{C} n = Neg(c1) y = Slice(x, n, far, at1)", "x[0], max(0, x[1]-max(0, min(1, z[0])*x[1]-z[0]))"),
    (X, f"{AB} e = Add(b1, at1) h = Div(e, at2) y = Slice(x, at0, h, at1)", "x[0], (x[1]+1)//2"),
    (X, "y = Reshape(x, back1)", "x[0]*x[1]"),
    (X, "t = Concat<axis=0>(at0, back1, at2) y = Reshape(x, t)", "x[0], x[1]//2, 2"),
    (X, f"{AB} t = Concat<axis=0>(a1, at1, b1) y = Reshape(x, t)", "x[0], 1, x[1]"),
    (X, f"{AB} t = Concat<axis=0>(b1, a1) y = Reshape<allowzero=1>(x, t)", "x[1], x[0]"),
    (XZ, f"{C} t = Concat<axis=0>(c1, back1) y = Reshape(x, t)", "or(z[0], x[0]), (x[0]*x[1])//or(z[0], x[0])"),
    (XZ, f"{C} d = Sub(c1, at1) t = Concat<axis=0>(d, at2) y = Reshape(x, t)", "?, 2"),
    (X, f"{AB} v = Pad(x, crop) d = Sub(b1, at1) t = Concat<axis=0>(a1, at1, d) y = Reshape(v, t)", "x[0], 1, x[1]-1"),
    ("float[a,b] x, int64[2] t", "y = Reshape(x, t)", "?, ?"),
    (X, "y = Flatten<axis=0>(x)", "1, x[0]*x[1]"),
    (X, "y = Squeeze(x)", None),
    ("float[1,3,1] x", "y = Squeeze(x)", "3"),
    (X, "y = Unsqueeze<axes=[-1, 0]>(x)", "1, x[0], x[1], 1", 11),
    (X, "y = Transpose(x)", "x[1], x[0]"),
    ("float[a,b] x, float[a,c] z", "y = Concat<axis=-1>(x, z)", "z[0], x[1]+z[1]"),
    (X, "y, t = Split<axis=1>(x)", "x[0], x[1]//2", 13),
    (X, "t, u, y = Split<axis=1, num_outputs=3>(x)", "x[0], x[1]-2*((x[1]+2)//3)"),
    (X, "t, y = Split<axis=1, split=[1, 2]>(x)", "x[0], 2", 11),
    (X, f"{AB} t = Concat<axis=0>(at2, a1) y = Tile(x, t)", "2*x[0], x[0]*x[1]"),
    (X, f"{AB} t = Concat<axis=0>(at1, b1, at0, at0) y = Pad(x, t)", "x[0]+1, 2*x[1]"),
    (X, "y = Pad<pads=[0, 1, 0, 2]>(x)", "x[0], x[1]+3", 10),
    (
        X,
        f"""{AB} r = Mod(b1, at3) d = Sub(at3, r) p = Mod(d, at3) t = Concat<axis=0>(at0, p)
        y = Pad(x, t, "", back1)""",
        "x[0], 3*((x[1]+2)//3)",
    ),
    (
        X,
        f"""{AB} t = Concat<axis=0>(b1, back1, back1) n = Shape(t) o = ConstantOfShape<value=int64[1] {{1}}>(n)
        m = Mul(o, minus) e = Equal(t, m) w = Where(e, o, t) y = Expand(x, w)""",
        "x[1], x[0], x[1]",
    ),
    (X, f"{AB} y = Range(zero, b, one)", "x[1]"),
    (X, f"{AB} y = Range(a, b, two)", "max(-((x[0]-x[1])//2), 0)"),
    (X, f"{AB} y = Range(b, minus, minus)", "x[1]+1"),
    (X, "t = NonZero(x) y = Concat<axis=1>(t, t)", "2, 2*?"),
    (X, "y = ReduceSum(x, back1)", "x[0], 1"),
    (X, "y = ReduceMax<keepdims=0>(x)", ""),
    (X, "y = ReduceMean<axes=[0], keepdims=0>(x)", "x[1]", 13),
    (X, "y = ReduceSum<noop_with_empty_axes=1>(x)", "x[0], x[1]"),
    (X, "y = ArgMax<axis=1>(x)", "x[0], 1"),
    (X, "y, i = TopK(x, at2)", "x[0], 2"),
    (X, "t, y, u = LayerNormalization(x, x)", "x[0], 1"),
    ("float[a,2,3] x, float[b,3,c] z", "y = MatMul(x, z)", "broadcast(x[0], z[0]), 2, z[2]"),
    ("float[a,b] x, float[b] z", "y = MatMul(x, z)", "x[0]"),
    (XZ, "y = PRelu(x, z)", "x[0], broadcast(x[1], z[0])"),
    (X, "y = Gemm<transA=1>(x, x)", "x[1], x[1]"),
    ("float[a,b,2] x", 'y = Einsum<equation="...id,...jd->...ij">(x, x)', "x[0], x[1], x[1]"),
    (X, 'y = Einsum<equation="ji">(x)', "x[1], x[0]"),
    (SIGNAL, "y = Conv<pads=[1, 1], strides=[2]>(x, kernel)", "1, 1, (x[2]+1)//2"),
    (SIGNAL, "y = Conv<strides=[3], dilations=[2]>(x, kernel)", "1, 1, (x[2]+1)//3-1"),
    (SIGNAL, 'y = Conv<auto_pad="SAME_LOWER", strides=[2]>(x, kernel)', "1, 1, (x[2]+1)//2"),
    (SIGNAL, "y = ConvTranspose<strides=[2], pads=[1, 1], output_padding=[1]>(x, kernel)", "1, 1, 2*x[2]"),
    (SIGNAL, 'y = ConvTranspose<strides=[2], auto_pad="SAME_UPPER">(x, kernel)', "1, 1, 2*x[2]"),
    (SIGNAL, 'y = ConvTranspose<strides=[4], auto_pad="SAME_UPPER">(x, kernel)', "1, 1, ?"),
    (SIGNAL, "y = MaxPool<kernel_shape=[3], strides=[2], pads=[1, 1]>(x)", "1, 1, (x[2]+1)//2"),
    (SIGNAL, "y = MaxPool<kernel_shape=[2], strides=[2]>(x)", "1, 1, ?"),
    (SIGNAL, "y = AveragePool<kernel_shape=[3]>(x)", "1, 1, x[2]-2"),
    (SIGNAL, 'y = AveragePool<kernel_shape=[3], strides=[2], auto_pad="SAME_UPPER">(x)', "1, 1, (x[2]+1)//2"),
    (SIGNAL, "y = MaxPool<kernel_shape=[3], strides=[2], pads=[1, 1], ceil_mode=1>(x)", "1, 1, x[2]//2+1"),
    (SIGNAL, "y = MaxPool<kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1>(x)", "1, 1, ?"),
    (X, 'k = Constant<value_floats=[2.0, 0.5]>() y = Resize(x, "", k)', "2*x[0], x[1]//2"),
    (X, 'k = Constant<value_floats=[1.0, 0.7]>() y = Resize(x, "", k)', "x[0], ?"),
    (XZ, f'{C} y = Resize<axes=[1]>(x, "", "", c1)', "x[0], z[0]"),
    (X, "t = SplitToSequence(x) y = SequenceAt(t, zero)", None),
    (X, "y = com.microsoft.Gelu(x)", "x[0], x[1]"),
    (X, "t = Cast<to=9>(x) u = Reshape(t, back1) y = Compress(x, u)", "?"),
    (X, f"y = If<{branches('Neg(x)', 'Transpose(x)')}>(yes)", "x[0], x[1]"),
    (X, f"{AB} c = Less(a, b) y = If<{branches('Neg(x)', 'Concat<axis=0>(x, x)')}>(c)", "?, x[1]"),
    (X, f"{AB} y, e = Loop<{loop_body('w = Neg(v)')}>(a, yes, x)", "x[0], x[1]"),
    (X, f"{AB} e, y = Loop<{loop_body('w = Neg(v)')}>(a, yes, x)", None),
    (X, f"e, y = Loop<{loop_body('w = Neg(v)')}>(three, yes, x)", "3, x[0], x[1]"),
    (X, f"y, e = Loop<{loop_body('w = Concat<axis=0>(v, x)')}>(one, yes, x)", "?, x[1]"),
    (X, f"y, e = Loop<{loop_body('w = Transpose(v)')}>(one, yes, x)", "?, ?"),
    (
        "float[a,b] x, float[b] z",
        """t, y = Scan<num_scan_inputs=1, scan_output_axes=[1], body = b (float[?] s, float[?] v) => (w, each) {
        w = Identity(s) each = Concat<axis=0>(v, v) }>(z, x)""",
        "2*x[1], x[0]",
    ),
]

ITEMS = [
    ("y = Shape<start=-1>(x)", "x[1]"),
    ("y = Size(x)", "x[0]*x[1]"),
    ("y = ReduceProd(s)", "x[0]*x[1]"),
    ("y = ReduceMax(s)", "max(x[0], x[1])"),
    ("y = Slice(s, back1, farback, at0, back1)", "x[1], x[0]"),
    ("t, y = Split<num_outputs=2>(s)", "x[1]"),
    ("y = Div(a, two)", "x[0]//2"),
    ("t = Neg(a) y = Div(t, two)", "-(x[0]//2)"),
    ("t = Sub(a, three) y = Div(t, two)", "max(0, x[0]-3)//2-(max(-x[0]+3, 0)//2)"),
    ("t = Sub(a, three) y = Mod(t, two)", "x[0]-2*((x[0]+1)//2)+1"),
    ("t = Neg(a) y = Mod<fmod=1>(t, two)", "2*(x[0]//2)-x[0]"),
    ("y = Pow(a, two)", "x[0]*x[0]"),
    ("y = Clip(a, one, three)", "min(3, max(1, x[0]))"),
    ("y = GreaterOrEqual(s, zero)", "1, 1"),
    ("y = Equal(a, b)", None),
    ("y = Cast<to=9>(a)", None),
    ("y = Cast<to=6>(s)", "x[0], x[1]"),
    ("y = Cast<to=3>(s)", None),
    ("k = Constant<value_int=4294967296>() t = Mul(a, k) y = Cast<to=6>(t)", "?"),
    ("t = Cast<to=10>(a) y = Cast<to=7>(t)", "?"),
    ("y = Add(far, at1)", "?"),
    ("y = Add(far, a1)", "?"),
    ("t = Cast<to=7>(x) u = ReduceSum<keepdims=0>(t) v = Unsqueeze(u, at0) y = Concat<axis=0>(v, a1)", "?, x[0]"),
    ("t = Unsqueeze(s, at0) u = Concat<axis=0>(t, t) y = Transpose(u)", "x[0], x[0], x[1], x[1]"),
]


def analyse(inputs, nodes, opset=18):
    return Analysis(parse(f"g ({inputs}) => (y) <{CONSTANTS}> {{ {nodes} }}", opset))


def spelled(sizes):
    return None if sizes is None else re.sub(r"\?\d+", "?", ", ".join(map(str, sizes)))


def successful_runs(analysis):
    names = sorted({dim.value for v in analysis.model.graph.inputs for dim in v.shape if not isinstance(dim, int)})
    crashes_if_empty = any(node.op_type in ("Einsum", "Scan") for node in analysis.model.graph)
    run, found = analysis.runner(), []
    for numbers in itertools.product(SIZES[1:] if crashes_if_empty else SIZES, repeat=len(names)):
        sizes = dict(zip(names, numbers, strict=True))
        with contextlib.suppress(Exception):  # onnxruntime's errors share no other base.
            found.append((sizes, run(ones(analysis.model, sizes))))
    return found


def assert_holds_at_all_sizes(analysis):
    runs = successful_runs(analysis)
    assert runs
    for sizes, values in runs:
        assert analysis.refuted(values) == [], sizes


@pytest.mark.parametrize("case", SHAPES, ids=lambda case: " ".join(case[1].split())[-70:])
def test_shape(case):
    inputs, nodes, expected, *opset = case
    analysis = analyse(inputs, nodes, *opset)
    assert_holds_at_all_sizes(analysis)
    assert analysis["y"].dtype is not None
    assert spelled(analysis["y"].shape) == expected


@pytest.mark.parametrize(("nodes", "expected"), ITEMS)
def test_items(nodes, expected):
    analysis = analyse(X, f"{AB} {nodes}")
    assert_holds_at_all_sizes(analysis)
    assert spelled(analysis["y"].items) == expected


def test_an_empty_cache_of_another_batch_size_does_not_decide_concat():
    analysis = analyse("float[a,b] past, float[c,d] x", "y = Concat<axis=1>(past, x)")
    values = analysis.runner()(ones(analysis.model, {"a": 1, "b": 0, "c": 3, "d": 2}))
    assert analysis.refuted(values) == []


def test_the_comparison_notices_a_wrong_claim():
    analysis = analyse(X, "t = NonZero(x) y = Neg(t)")
    values = analysis.runner()(ones(analysis.model, {"a": 2, "b": 3}))
    assert analysis.refuted(values | {"y": np.ones((2, 5), np.int64)})
    assert analysis.refuted(values | {"y": np.ones((2, 6), np.int32)})


def random_window(rng):
    operator = rng.choice(("AveragePool", "Conv", "ConvTranspose", "LpPool", "MaxPool"))
    length, stride = rng.randint(1, 4), rng.randint(1, 4)
    mode = rng.choice(("NOTSET", "NOTSET", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"))
    options = f'kernel_shape=[{length}], strides=[{stride}], dilations=[{rng.choice((1, 1, 2))}], auto_pad="{mode}"'
    if mode == "NOTSET":
        options += f", pads=[{rng.randrange(length)}, {rng.randrange(length)}]"
    if "Pool" in operator:
        return f"y = {operator}<{options}, ceil_mode={rng.randrange(2)}>(x)"
    if operator == "ConvTranspose":
        options += f", output_padding=[{rng.randrange(stride)}]"
    return f"w = Constant<value=float[1,1,{length}] {{{', '.join('1' * length)}}}>() y = {operator}<{options}>(x, w)"


def test_random_windows_on_dynamic_and_fixed_sizes():
    rng, compared = random.Random(0), 0
    for _ in range(150):
        nodes = random_window(rng)
        dynamic = analyse(SIGNAL, nodes, 22)
        for size, values in successful_runs(dynamic):
            fixed = analyse(f"float[1,1,{size['n']}] x", nodes, 22)
            assert dynamic.refuted(values) == fixed.refuted(values) == [], (nodes, size)
            compared += 1
    assert compared > 400
