import numpy as np
import pytest
from gradients import assert_gradients, refusal
from harness import feeds, operators, parse


def choice(then, otherwise, condition="c", output="y"):
    """An If whose branches compute `{output}1` and `{output}2`."""
    return f"""{output} = If({condition}) <
        then_branch = one () => ({output}1) {{ {then} }}, else_branch = other () => ({output}2) {{ {otherwise} }}>"""


def graph(nodes, result="float[N,3] y"):
    return f"g (bool c, float[N,3] x, float[3] w) => ({result}) {{ {nodes} }}"


SQUARE = "t = Mul(x, w)\n u = Mul(t, t)\n y1 = Mul(u, t)"
NESTED = "s = ReduceSum<keepdims=0>(w)\n zero = Constant<value=float {0}>()\n d = Less(s, zero)\n t = Mul(x, w)\n"
BRANCHES = {
    "recomputed": graph(choice(SQUARE, "y2 = Div(x, w)")),
    "read in one branch": graph(choice(SQUARE, "y2 = Neg(x)")),
    "constant branch": graph(choice(SQUARE, "s = Shape(x)\n y2 = ConstantOfShape(s)")),
    "outer value returned": graph("v = Mul(x, x)\n" + choice(SQUARE, "y2 = Identity(v)")),
    "ranks differ": graph(
        choice(SQUARE, "p = Mul(x, w)\n y2 = ReduceSum<keepdims=0>(p)").replace("y =", "v =") + "\n y = Mul(v, x)"
    ),
    "nested": graph(choice(NESTED + choice("y11 = Mul(t, t)", "y12 = Mul(t, x)", "d", "y1"), "y2 = Neg(x)")),
    "several outputs": graph(
        """y, n, unused, z = If(c) <
            then_branch = one () => (a, b, d, e) { a = Mul(x, w) b = Shape(x) d = Neg(x) e = Mul(a, a) },
            else_branch = other () => (f, h, i, j) { f = Neg(x) h = Shape(x) i = Neg(w) j = Identity(f) }>""",
        "float[N,3] y, float[N,3] z",
    ),
    "own initializer": graph(choice(SQUARE, "y2 = Mul(x, k)").replace("(y2) {", "(y2) <float[3] k = ?> {")),
}


@pytest.mark.parametrize("name", BRANCHES)
@pytest.mark.parametrize("opset", [13, 26])
def test_if(name, opset):
    assert_gradients(BRANCHES[name], opset, prepare=lambda x: x + np.sign(x))


def test_a_branch_that_is_never_taken_needs_no_derivative():
    nodes = "no = Constant<value=bool {0}>()\n" + choice("y1 = RandomNormalLike(x)", "y2 = Mul(x, w)", "no")
    assert operators(assert_gradients(graph(nodes))).count("If") <= 1


def loop(body, controls='n, ""', condition="go2 = Identity(go)", counter="int64"):
    return f"""g (int64 n, bool c, float[N,3] x, float[3] w) => (float[N,3] y, float[K,N,3] all) {{
        y, all = Loop({controls}, x) <body = b ({counter} i, bool go, float[N,3] h) => (bool go2, h2, float[N,3] out) {{
            {condition}\n {body}\n out = Mul(h2, h) }}> }}"""


STEP = "t = Mul(h, w)\n h2 = Add(t, x)"
LOOPS = {
    "counted": loop(STEP),
    "reads its counter": loop("f = Cast<to=1>(i)\n t = Mul(w, f)\n h2 = Mul(h, t)"),
    "counter of rank one": loop(
        "one = Constant<value_ints=[1]>()\n j = Reshape(i, one)\n f = Cast<to=1>(j)\n h2 = Mul(h, f)",
        counter="int64[1]",
    ),
    "stops early": loop(STEP, "n, c", "one = Constant<value=int64 {1}>()\n go2 = Less(i, one)"),
    "with a branch": loop(choice("h21 = Mul(h, w)", "h22 = Mul(h, x)", output="h2")),
    "nested": loop("""h2 = Loop(i, "", h) <body = inner (int64 j, bool on, float[N,3] k) => (bool on2, k2) {
        on2 = Identity(on)\n k2 = Mul(k, w) }>"""),
    "batch of another input": """g (int64 n, bool c, float[N,3] x, float[N,3] start) => (float[N,3] y) {
        y = Loop(n, "", start) <body = b (int64 i, bool go, h) => (on, h2) {
            on = Identity(go)\n t = Add(h, x)\n h2 = Tanh(t) }> }""",
    "varies from the second iteration": """g (int64 n, bool c, float[3] w) => (float[3] y) <float[3] k = ?> {
        m, a, y = Loop(n, "", n, k, k) <
            body = b (int64 i, bool go, int64 j, float[3] p, float[3] q) => (on, j2, p2, q2) {
                on = Identity(go)\n j2 = Add(j, j)\n f = Cast<to=1>(j)
                t = Mul(p, w)\n p2 = Add(t, f)\n q2 = Mul(q, p) }> }""",
}


@pytest.mark.parametrize("name", LOOPS)
def test_loop(name):
    text = LOOPS[name]
    trips = zip(feeds(parse(text)), (0, 1, 4), (True, False, True), strict=True)
    inputs = [feed | {"n": np.array(count), "c": np.array(go)} for feed, count, go in trips]
    assert_gradients(text, 13 if name == "counted" else 21, inputs=inputs, step=1e-3)


@pytest.mark.parametrize(
    ("attributes", "a", "stacked", "opset"),
    [
        ("", "T,N,3", "T,N,3", 13),
        ("scan_input_directions=[1,0], scan_output_directions=[1],", "T,N,3", "T,N,3", 21),
        ("scan_input_axes=[-1,0], scan_input_directions=[1,1], scan_output_axes=[1],", "N,3,T", "N,T,3", 26),
    ],
)
def test_scan(attributes, a, stacked, opset):
    text = f"""g (float[N,3] x, float[{a}] a, float[T] b, float[3] w) => (float[N,3] y, float[{stacked}] all) {{
        y, all = Scan(x, a, b) <num_scan_inputs=2, {attributes}
            body = step (float[N,3] h, float[N,3] p, float q) => (float[N,3] h2, float[N,3] out) {{
                t = Mul(h, w)\n u = Mul(p, q)\n h2 = Add(t, u)\n out = Mul(h, p) }}> }}"""
    assert_gradients(text, opset)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (graph(choice("r = RandomNormalLike(x)\n y1 = Mul(x, r)", "y2 = Mul(x, w)")), "RandomNormalLike at r may draw"),
        (loop("r = RandomUniformLike(h)\n h2 = Mul(h, r)"), "RandomUniformLike at r may draw"),
        (
            """g (int64 n, float[N] x) => (float[M] y) { y = Loop(n, "", x) <
                body = b (int64 i, bool go, h) => (on, h2) { on = Identity(go)\n h2 = Concat<axis=0>(h, x) }> }""",
            "h is not proved to keep its shape",
        ),
    ],
)
def test_refusals(text, reason):
    assert reason in refusal(text)
