"""Small files that would cost gigabytes, hours or a deep stack if they were taken at their word."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

HUGE = 2**40
LAST = 2**63 - 1


def parse(body, functions="", inputs="float[N] x", output="float[N] y", opset=18):
    """`w` is there for `grad`, and `body` makes `z`."""
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": {opset}, "local": 1]>
        g ({inputs}) => ({output}) <float[1] w = {{2}}> {{ {body} \n y = Mul(z, w) }} {functions}""")


def ints(name, *numbers):
    return f"{name} = Constant<value = int64[{len(numbers)}] {{{', '.join(map(str, numbers))}}}>()\n"


def scalar(name, number, dtype="int64"):
    return f"{name} = Constant<value = {dtype} {{{number}}}>()\n"


def summed(body):
    """A model that adds the sum of `big` to its input."""
    return parse(f"{body} c = Cast<to = 1>(big) total = ReduceSum<keepdims = 0>(c) z = Add(x, total)")


def chain(count, line):
    """`line` makes `{b}` from `{a}`, from `v0` to `big`."""
    return "\n".join(line.format(a=f"v{i}", b=f"v{i + 1}") for i in range(count)) + f"\nbig = Identity(v{count})\n"


def function(name, body):
    return f'<domain: "local", opset_import: ["": 18, "local": 1]> {name} (a) => (b) {{ {body} }}\n'


def calls(depth, line):
    """Each function calls the next, which `line` knows as `{f}`."""
    functions = [function(f"F{i}", line.format(f=f"local.F{i + 1}")) for i in range(depth)]
    return parse("z = local.F0(x)", "".join(functions) + function(f"F{depth}", "b = Neg(a)"))


def loop(trips, start, result, step="{b} = Neg({a})", k=0):
    inner = step.format(a=f"s{k}", b=f"t{k}")
    return f"""{result} = Loop({trips}, yes, {start}) <body = b{k} (int64 i{k}, bool c{k}, float[?] s{k})
        => (bool d{k}, float[?] t{k}) {{ d{k} = Identity(c{k}) {inner} }}>\n"""


YES, ONE = scalar("yes", 1, "bool"), "one = Constant<value = float[1] {1}>()\n"


def nested_loops(depth, trips):
    text = f"t{depth - 1} = Mul(s{depth - 1}, w)"
    for k in reversed(range(depth)):
        start, result = (f"s{k - 1}", f"t{k - 1}") if k else ("x", "z")
        text = loop("n", start, result, text.replace("{", "{{").replace("}", "}}"), k)
    return parse(YES + scalar("n", trips) + text)


def widening_loops(depth):
    """Each Loop's state changes its size, so its body is inferred more than once."""
    text = ""
    for k in reversed(range(depth)):
        step = (
            text.replace("{", "{{").replace("}", "}}")
            + f"{{b}} = Concat<axis = 0>({{a}}, {f'r{k + 1}' if text else 'one'})"
        )
        text = loop("n", "one", f"r{k}" if k else "big", step, k)
    return summed(YES + ONE + scalar("n", 1) + text)


def nested_ifs(depth):
    model = parse("s = ReduceSum<keepdims = 0>(x) flag = Cast<to = 9>(s) z = If(flag)")
    node = model.graph.node[2]
    for k in range(depth):
        for name, op_type in (("else_branch", "Neg"), ("then_branch", "If" if k < depth - 1 else "Mul")):
            branch = node.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
            branch.name = name
            branch.output.append(helper.make_tensor_value_info(f"{name}{k}", 1, ["N"]))
            inner = branch.node.add(op_type=op_type, input=["flag" if op_type == "If" else "x"], output=[f"{name}{k}"])
        node = inner
    node.input.append("w")
    return model


def nested_type(depth):
    model = parse("z = Neg(x)")
    kind = model.graph.input.add(name="nest").type
    for _ in range(depth):
        kind = kind.sequence_type.elem_type
    kind.tensor_type.elem_type = 1
    return model


def stored(dims, **data):
    model = summed("")
    model.graph.initializer.add(name="big", data_type=1, dims=dims, **data)
    return model


def sparse(as_node):
    values, places = numpy_helper.from_array(np.ones(1, "f"), "big"), numpy_helper.from_array(np.zeros(1, "int64"))
    model, tensor = summed(""), helper.make_sparse_tensor(values, places, [2**20, 2**20])
    if as_node:
        model.graph.node.insert(0, helper.make_node("Constant", [], ["big"], sparse_value=tensor))
    else:
        model.graph.sparse_initializer.append(tensor)
    return model


def declared(*dims, body="z = Neg(x)"):
    shape = ", ".join(map(str, dims))
    return parse(body, inputs=f"float[{shape}] x", output=f"float[{shape}] y")


def image(body, opset=18):
    return parse(body, inputs="float[N, 1, 4, 4] x", output="float[?, ?, ?, ?] y", opset=opset)


def filled(size):
    return ints("s", size) + "big = ConstantOfShape<value = float[1] {1}>(s)\n"


SIZE = "v0 = Shape(x)\n"
KERNEL = "k = Constant<value = float[1, 1, 1, 1] {2}>()\n"
MODELS = {
    "fill": lambda: summed(filled(HUGE)),
    "fill of 16 GB": lambda: summed(filled(2**32)),
    "expand": lambda: summed(ONE + ints("s", 2**20, 2**20) + "big = Expand(one, s)"),
    "tile": lambda: summed(ints("a", 1) + ints("s", HUGE) + "big = Tile(a, s)"),
    "range": lambda: summed(scalar("a", 0) + scalar("b", LAST) + scalar("d", 1) + "big = Range(a, b, d)"),
    "float range": lambda: summed(
        scalar("a", 0, "float") + scalar("b", 1, "float") + scalar("d", 1e-12, "float") + "big = Range(a, b, d)"
    ),
    "doubling": lambda: summed(ints("v0", 1) + chain(60, "{b} = Concat<axis = 0>({a}, {a})")),
    "slow product": lambda: summed(
        ints("s", 4096, 4096) + "v0 = ConstantOfShape<value = float[1] {0}>(s)" + chain(55, "{b} = MatMul({a}, {a})")
    ),
    "slow pool": lambda: summed(
        ints("s", 1, 1, 4096, 4096) + "a = ConstantOfShape(s) big = MaxPool<kernel_shape = [2048, 2048]>(a)"
    ),
    "non-zero": lambda: summed(
        ints("s", 2**23, *[1] * 400) + "a = ConstantOfShape<value = bool[1] {1}>(s) big = NonZero(a)"
    ),
    "sparse weight": lambda: sparse(False),
    "sparse constant": lambda: sparse(True),
    "huge input": lambda: declared(HUGE, HUGE),
    "huge empty input": lambda: declared(0, LAST, LAST),
    "huge dynamic input": lambda: declared("N", LAST),
    "negative input": lambda: declared(-5, -LAST),
    "input of rank 100": lambda: declared(*[1] * 100),
    "input of rank 20,000": lambda: declared(*(f"n{i}" for i in range(20_000)), body="s = Shape(x) z = Reshape(x, s)"),
    "formula": lambda: declared(
        "N", '"9**9**9**9"', '"N-99999999999999"', f'"{"(" * 500}N{")" * 500}"', f'"{"N+" * 5000}1"'
    ),
    "huge tensor": lambda: stored([HUGE, HUGE], raw_data=b"1234"),
    "huge empty tensor": lambda: stored([0, LAST, LAST]),
    "negative tensor": lambda: stored([-1, -1], raw_data=b"1234"),
    "tensor of rank 100": lambda: stored([1] * 100, raw_data=b"1234"),
    "doubling rank": lambda: summed("v0 = Constant<value = int64[1, 1] {0}>()" + chain(40, "{b} = Gather({a}, {a})")),
    "computed rank": lambda: summed(
        ints("n", HUGE) + "s = ConstantOfShape<value = int64[1] {1}>(n) big = Reshape(x, s)"
    ),
    "declared rank": lambda: parse(
        "a = Expand(x, s) z = ReduceSum<keepdims = 0>(a)", inputs=f"float[N] x, int64[{HUGE}] s", output="float[1] y"
    ),
    "squared size": lambda: summed(SIZE + chain(100, "{b} = Mul({a}, {a})")),
    "squared axis": lambda: summed("v0 = Neg(x)" + chain(100, "s{a} = Shape({a}) {b} = Tile({a}, s{a})")),
    "squared fixed axis": lambda: summed(ints("v0", 1, 2) + chain(100, "s{a} = Shape({a}) {b} = Tile({a}, s{a})")),
    "squared flat axis": lambda: summed(
        "v0 = Constant<value = float[2, 1] {1, 2}>()"
        + chain(60, "t{a} = Transpose({a}) m{a} = Add({a}, t{a}) {b} = Flatten<axis = 2>(m{a})")
    ),
    "nested size": lambda: summed(
        SIZE + ints("k", 3) + chain(100, "q{a} = Div({a}, k) m{a} = Max({a}, k) {b} = Add(q{a}, m{a})")
    ),
    "cycle": lambda: parse("a = Add(x, z) z = Neg(a)"),
    "cycle through a body": lambda: parse(YES + scalar("n", 2) + loop("n", "x", "z", "{b} = Add({a}, z)")),
    "30 nested Ifs": lambda: nested_ifs(30),
    "200 nested Ifs": lambda: nested_ifs(200),
    "25 nested Loops": lambda: nested_loops(25, 2),
    "25 widening Loops": lambda: widening_loops(25),
    "type nested 40 deep": lambda: nested_type(40),
    "type nested 200 deep": lambda: nested_type(200),
    "recursion": lambda: parse("z = local.F(x)", function("F", "b = local.G(a)") + function("G", "b = local.F(a)")),
    "1,100 nested calls": lambda: calls(1100, "b = {f}(a)"),
    "20 nested calls": lambda: calls(20, "b = {f}(a)"),
    "doubling calls": lambda: calls(30, "c = {f}(a) b = {f}(c)"),
    "endless Loop": lambda: parse(YES + loop('""', "x", "z", "{b} = Mul({a}, w)")),
    "long Loop": lambda: nested_loops(1, LAST),
    "constant Loop": lambda: summed(YES + ONE + scalar("n", LAST) + loop("n", "one", "big")),
    "doubling Loop": lambda: summed(
        YES + ONE + scalar("n", 60) + loop("n", "one", "big", "{b} = Concat<axis = 0>({a}, {a})")
    ),
    "axis": lambda: parse(
        f"a = Softmax<axis = {LAST}>(x) b = Flatten<axis = -{LAST}>(a) z = Transpose<perm = [{LAST}, 0]>(b)"
    ),
    "parts": lambda: parse(f"z, rest = Split<num_outputs = {HUGE}>(x)"),
    "pads": lambda: parse(ints("p", HUGE, LAST) + "a = Pad(x, p) z = Pad(a, p)"),
    "zero stride": lambda: image(KERNEL + "z = Conv<strides = [0, 0], dilations = [0, -1], group = 0>(x, k)"),
    "groups": lambda: image(KERNEL + f"z = ConvTranspose<group = {HUGE}, strides = [{HUGE}, {HUGE}]>(x, k)"),
    "window": lambda: image(
        f"a = Mul(x, w) z = AveragePool<kernel_shape = [{HUGE}, 2], pads = [{HUGE // 2}, 0, {HUGE // 2}, 0]>(a)"
    ),
    "neighbours": lambda: image(f"a = Mul(x, w) z = LRN<size = {HUGE + 1}>(a)"),
    "blocks": lambda: image(
        f"a = Mul(x, w) b = SpaceToDepth<blocksize = 0>(a) z = DepthToSpace<blocksize = {HUGE}>(b)"
    ),
    "scales": lambda: image('a = Mul(x, w) s = Constant<value = float[4] {1, 1, 1e30, inf}>() z = Resize(a, "", s)'),
    "max pool": lambda: image(f"a = Mul(x, w) z = MaxPool<kernel_shape = [{HUGE}, 2], dilations = [{HUGE}, 1]>(a)"),
    "lp pool": lambda: image(f"a = Mul(x, w) z = LpPool<kernel_shape = [{2**20}, {2**20}], p = {HUGE}>(a)"),
    "exponent": lambda: summed(SIZE + ints("e", LAST) + "big = Pow(v0, e)"),
    "depth": lambda: summed(SIZE + scalar("d", HUGE) + ints("v", 0, 1) + "big = OneHot(v0, d, v)"),
    "window function": lambda: summed(scalar("n", HUGE) + "big = HannWindow(n)"),
    "spectrum": lambda: image(scalar("n", HUGE) + "a = Mul(x, w) b = ReduceSum(a) z = DFT(b, n)"),
    "long sum": lambda: declared(HUGE, body=scalar("k", 0) + "a = Mul(x, w) z = CumSum(a, k)"),
    "long product": lambda: declared(HUGE, body="a = Mul(x, w) p = ReduceProd(a) z = Add(p, x)"),
    "long triangle": lambda: declared(HUGE, HUGE, body="a = Mul(x, w) z = Trilu(a)"),
    "long slice": lambda: declared(
        HUGE,
        body=ints("b", 0)
        + ints("e", LAST)
        + ints("d", 2)
        + "a = Mul(x, w) s = Slice(a, b, e, b, d) z = Concat<axis = 0>(s, s)",
    ),
    "long resize": lambda: declared(
        1,
        1,
        HUGE,
        2,
        body="a = Mul(x, w) s = Constant<value = float[4] {1, 1, 2, 1}>()"
        ' r = Resize<mode = "linear">(a, "", s) m = ReduceSum(r) z = Add(m, x)',
    ),
    "long recurrence": lambda: declared(
        HUGE,
        1,
        1,
        body="a = Mul(x, w) k = Constant<value = float[1, 1, 1] {2}>()"
        " s, h = RNN<hidden_size = 1>(a, k, k) z = Add(h, x)",
    ),
    "long determinant": lambda: declared(2**20, 2**20, body="a = Mul(x, w) d = Det(a) z = Add(d, x)"),
    "long sequence": lambda: declared(
        HUGE, body=scalar("k", 0) + "a = Mul(x, w) s = SplitToSequence(a) f = SequenceAt(s, k) z = Add(f, x)"
    ),
    "baked size": lambda: parse(
        ints("s", HUGE) + ints("b", 0) + "a = Reshape(x, s) c = Slice(a, b, s) z = Expand(c, s)"
    ),
    "baked operand": lambda: parse(filled(HUGE) + "z = Add(x, big)"),
    "baked range": lambda: parse(
        scalar("a", 0) + scalar("b", 2**31) + scalar("d", 1) + "r = Range(a, b, d) g = Gather(x, r) z = Add(g, x)"
    ),
    "type": lambda: parse(f"a = Cast<to = {HUGE}>(x) z = Cast<to = -1>(a)"),
    "opset": lambda: parse("z = Neg(x)", opset=HUGE),
}
