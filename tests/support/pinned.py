"""Small graphs, with the Memcpy nodes that onnxruntime 1.32's CUDA provider adds with optimizations off and on.

`python tests/support/real_provider.py pinned` measures them again.
"""

from harness import parse

SIZE = "s = Shape(x) n = Cast<to=1>(s)"
LOCAL = '<domain: "local", opset_import: ["": 18]> F (a) => (b) { c = Atan(a) b = Neg(c) }'


def graph(body, inputs="float[N] x", output="float", opset=18, weights="", functions=""):
    return parse(f"g ({inputs}) => ({output}[?] y) {weights and f'<{weights}>'} {{ {body} }} {functions}", opset)


def between(node, dtype="float", **options):
    """The node makes b from a, and has the GPU on either side."""
    return graph(f"a = Neg(x) {node} y = Neg(b)", f"{dtype}[N] x", dtype, **options)


def branches(then):
    return (
        f"If(c) <then_branch = t () => (float[?] p) {{ {then} }}, else_branch = e () => (float[?] q) {{ q = Abs(x) }}>"
    )


def recurrent(kind, gates, settings=""):
    weights = f"float[1,{gates},1] w = ?, int64[3] steps = {{-1,1,1}}, int64[1] flat = {{-1}}"
    node = f"r = Reshape(a, steps) h = {kind}<hidden_size=1{settings}>(r, w, w) b = Reshape(h, flat)"
    return between(node, weights=weights)


FLAGGED = "float[N] x, bool c"
HALF = "float16[N] x"
PINNED = {
    "size as a shape": (graph("s = Shape(x) y = Reshape(x, s)"), 0, 0),
    "size as data": (graph(f"{SIZE} a = Neg(x) y = Mul(a, n)"), 1, 1),
    "static size as data": (graph(f"{SIZE} a = Neg(x) y = Mul(a, n)", "float[4] x"), 1, 0),
    "twin sizes": (graph(f"{SIZE} m = Cast<to=1>(s) a = Neg(x) b = Mul(a, n) y = Add(b, m)"), 2, 1),
    "input read on both sides": (graph(f"{SIZE} y = Mul(x, n)"), 1, 1),
    "input as a shape": (graph("s = Abs(k) y = Expand(x, s)", "float[N] x, int64[1] k"), 1, 1),
    "large constant": (graph(f"{SIZE} y = Mul(w, n)", weights="float[400] w = ?"), 1, 1),
    "small constant": (graph(f"{SIZE} y = Mul(w, n)", weights="float[100] w = ?"), 0, 0),
    "half size": (graph("s = Shape(x) n = Cast<to=10>(s) y = Neg(n)", HALF, "float16"), 1, 1),
    "no kernel": (between("b = Atan(a)"), 2, 2),
    "no kernel for the type": (between("b = ReduceProd(a)", "int64"), 2, 2),
    "no kernel for the revision": (between("b = Elu(a)", opset=22), 2, 2),
    "attribute": (between("i = ArgMax<select_last_index=1>(a) j = Neg(i) b = Cast<to=1>(j)"), 2, 2),
    "half on the CPU": (between("c = Atan(a) b = Sinh(c)", "float16"), 2, 2),
    "cast that the runtime undoes": (graph("a = Cast<to=10>(x) y = Atan(a)", output="float16"), 0, 0),
    "casts that round": (graph("a = Atan(x) h = Cast<to=10>(a) f = Cast<to=1>(h) y = Atan(f)"), 2, 2),
    "casts that cancel": (graph("a = Atan(x) h = Cast<to=11>(a) f = Cast<to=1>(h) y = Atan(f)"), 0, 0),
    "half with a lapsed body": (between("b = Elu(a)", "float16", opset=22), 2, 2),
    "expanded operator": (between("b = Mish(a)"), 0, 0),
    "expanded after its input is placed": (graph(f"{SIZE} y = Mish(n)"), 1, 1),
    "local function": (between("c = local.F(a) b = local.F(c)", functions=LOCAL), 4, 4),
    "only on the device": (between("b = Softmax(a)", "bfloat16"), 0, 0),
    "condition from an input": (graph(f"y = {branches('p = Neg(x)')}", FLAGGED), 0, 0),
    "condition from data": (graph(f"c = Not(d) y = {branches('p = Neg(x)')}", "float[N] x, bool d"), 1, 1),
    "captured size": (graph(f"s = Shape(x) y = {branches('t = Abs(s) p = Expand(x, t)')}", FLAGGED), 1, 1),
    "captured on both sides": (graph(f"y = {branches('a = Atan(x) p = Add(a, x)')}", FLAGGED), 2, 2),
    "outer constant on both sides": (
        graph(f"y = {branches('a = Atan(w) p = Add(a, w)')}", FLAGGED, weights="float[2] w = ?"),
        2,
        0,
    ),
    "quantized": (between("q, s, z = DynamicQuantizeLinear(a) b = DequantizeLinear(q, s, z)"), 4, 4),
    "LSTM": (recurrent("LSTM", 4), 0, 0),
    "clipped LSTM": (recurrent("LSTM", 4, ", clip=1.0"), 2, 2),
    "plain GRU": (recurrent("GRU", 3), 2, 2),
    "torch's GRU": (recurrent("GRU", 3, ", linear_before_reset=1"), 0, 0),
}
