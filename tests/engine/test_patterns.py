"""A pattern matches what its formula says, and nothing else."""

import itertools

import onnx_ir as ir
import pytest
from drafts import op_at
from harness import parse

import surgery
from surgery.rulekit import EXACT, Refusal, pattern, require, rule

CONSTANTS = """
    float two = {2}, float[1] two1 = {2}, float[1,1,1] two3 = {2}, float[3] twos = {2,2,2}, float[3] w = {1,2,3},
    int64 zero = {0}, int64[1] zero1 = {0}, int64[1] one1 = {1}, int64[1] last = {-1}, int64[2] both = {1,0}
"""


def graph(body, constants="", outputs=""):
    inputs = "float[N,3] a, float[N,3] b, float[N,3] c, bool flag, int64[1] dynamic"
    return f"g ({inputs}) => (float[N,3] y{outputs}) <{CONSTANTS}{constants and ', '}{constants}> {{ {body} }}"


def matched(formula, body, at="y", opset=21, check=None, **parts):
    """The names or the settings that the variables stand for, or else the refusal."""
    op, node = op_at(body if body.startswith(("<", "g (")) else graph(body, **parts), at, opset)
    try:
        found = op.match(node, pattern(formula), check)
    except Refusal as refusal:
        return str(refusal)
    return tuple(each.name if isinstance(each, ir.Value) else each for each in found)


def refused(*arguments, **options):
    return isinstance(matched(*arguments, **options), str)


def test_python_operators_stand_for_nodes():
    body = "m = MatMul(a, b) n = Neg(m) s = Sub(two, n) d = Div(two, s) e = Pow(two, d) y = Pow(e, c)"
    assert matched(lambda p, u, v, w: (2 ** (2 / (2 - -(u @ v)))) ** w, body) == ("a", "b", "c")


@pytest.mark.parametrize("operator", ["Add", "Mul", "Equal", "Sub", "Div", "Pow", "MatMul", "Max", "Less"])
def test_only_operators_that_commute_are_swapped(operator):
    def formula(p, u, v):
        return p.node(operator, p.Relu(u), v)

    assert matched(formula, f"r = Relu(a) y = {operator}(r, b)") == ("a", "b")
    assert refused(formula, f"r = Relu(a) y = {operator}(b, r)") == (operator not in ("Add", "Mul", "Equal"))


def test_the_broadcasting_of_opset_6_is_not_the_formulas():
    body = "r = Relu(w) y = Add <broadcast = 1> (a, r)"
    assert "broadcast=1" in matched(lambda p, u, v: u + v, body, opset=6)
    assert refused(lambda p, u, v: p.Add(p.Relu(u), v, ...), body, opset=6)


def test_a_later_mismatch_takes_back_an_earlier_choice():
    assert matched(lambda p, u, v: (u * v) / u, "m = Mul(a, b) y = Div(m, b)") == ("b", "a")
    assert refused(lambda p, u, v: (u * v) / u, "m = Mul(a, b) y = Div(m, c)")


def test_an_alternative_that_fails_binds_nothing():
    def formula(p, u, v):
        return p.Relu(u) - u | p.Relu(v) - 2

    assert matched(formula, "r = Relu(a) y = Sub(r, a)") == ("a", None)
    assert matched(formula, "r = Relu(a) y = Sub(r, two)") == (None, "a")


def test_a_term_that_is_used_twice_is_one_value():
    def formula(p, u):
        once = p.Relu(u)
        return once * once

    twice = "r = Relu(a) s = Relu(a) y = Mul(r, s)"
    assert matched(formula, "r = Relu(a) y = Mul(r, r)") == ("a",)
    assert refused(formula, twice)
    assert matched(lambda p, u: p.Relu(u) * p.Relu(u), twice) == ("a",)


def test_a_condition_holds_wherever_its_term_is_used():
    def formula(p, u, v):
        return p.constant(u) - p.constant(v)

    assert matched(formula, "y = Sub(w, two)") == ("w", "two")
    assert matched(formula, "y = Sub(w, a)") == "a is not a constant"
    assert matched(lambda p, u, v: u * p.scalar(v), "y = Mul(two, w)") == ("w", "two")


def test_a_condition_sees_only_values_that_fit_its_term():
    def formula(p, u):
        return -p.Relu(u).where(lambda value, op: op.array(value.producer().inputs[0]).all(), "has zeros")

    assert matched(formula, "y = Neg(a)") == "a does not come from Relu"
    assert matched(formula, "r = Relu(a) y = Neg(r)") == "a is not a constant"


def test_a_variable_can_name_an_inner_value():
    assert matched(lambda p, inner, u: -(inner & p.Relu(u)), "r = Relu(a) y = Neg(r)") == ("r", "a")


@pytest.mark.parametrize("order", list(itertools.permutations(["r", "b", "two"])))
def test_a_product_has_its_factors_in_any_order(order):
    def formula(p, u, v):
        return p.product(p.Relu(u), v, 2)

    assert matched(formula, "r = Relu(a) m = Mul({}, {}) y = Mul({}, m)".format(*order)) == ("a", "b")
    assert refused(formula, "r = Relu(a) m = Mul({}, {}) y = Add({}, m)".format(*order))


def test_a_product_of_four_may_be_two_pairs():
    body = "m = Mul(a, two) n = Mul(a, a) y = Mul(m, n)"
    assert matched(lambda p, u: p.product(u, u, u, 2), body) == ("a",)
    assert refused(lambda p, u: p.product(u, u, 2), body)


def test_an_optional_part_inside():
    def formula(p, u, scale):
        return p.Relu(p.optional(p.Neg(u) * scale))

    assert matched(formula, "n = Neg(a) m = Mul(w, n) y = Relu(m)") == ("a", "w")
    assert matched(formula, "n = Neg(a) y = Relu(n)") == ("a", None)
    assert refused(formula, "n = Neg(a) m = Add(n, w) y = Relu(m)")


def affine(p, u, scale, bias):
    return p.optional(p.optional(p.Relu(u) * scale) + bias)


def test_optional_parts_at_the_root_match_only_at_the_last():
    body = "r = Relu(a) m = Mul(r, w) y = Add(m, b)"
    assert matched(affine, body) == ("a", "w", "b")
    assert "larger match" in matched(affine, body, "m")
    assert "larger match" in matched(affine, body, "r")
    assert "larger match" in matched(lambda p, u, s, t: affine(p, u, s, t).where(lambda *_: True, ""), body, "r")
    assert matched(affine, "r = Relu(a) y = Add(b, r)") == ("a", None, "b")
    assert matched(affine, "y = Relu(a)") == ("a", None, None)
    assert refused(lambda p, u: p.optional(p.Relu(u)), "y = Neg(a)")


def test_a_larger_match_that_would_be_refused_does_not_hide_a_smaller():
    def has_constant_bias(found, op):
        require(found.bias is None or op.fact(found.bias).constant, "the bias varies")

    body = "r = Relu(a) m = Mul(r, w) y = Add(m, b)"
    assert matched(affine, body, check=has_constant_bias) == "the bias varies"
    assert matched(affine, body, "m", check=has_constant_bias) == ("a", "w", None)
    assert matched(affine, "r = Relu(a) m = Mul(r, w) y = Sub(m, r)", "r") == ("a", None, None)
    assert matched(affine, f"r = Relu(a) y = {branches('t = Mul(r, w)')}", "r") == ("a", None, None)


def test_a_check_that_refuses_makes_the_search_go_on():
    def is_vector(found, op):
        require(op.rank(found.v) == 1, "no vector")

    assert matched(lambda p, u, v: u * v, "y = Mul(w, a)", check=is_vector) == ("a", "w")


def test_an_input_may_be_left_out_only_where_the_pattern_says_so():
    assert refused(lambda p, u, low: p.Clip(u, low), "y = Clip(a)")
    assert matched(lambda p, u: p.Clip(u), "y = Clip(a, two)") == "two is one input too many"
    assert matched(lambda p, u, high: p.Clip(u, None, high), 'y = Clip(a, "", two)') == ("a", "two")
    assert matched(lambda p, u: p.Clip(u, ...), "y = Clip(a, two)") == ("a",)
    for body, low in (("y = Clip(a)", None), ("y = Clip(a, two)", "two")):
        assert matched(lambda p, u, low: p.Clip(u, None | low | 0), body) == ("a", low)
        assert matched(lambda p, u, low: p.Clip(u, p.scalar(low | None)), body) == ("a", low)
    assert refused(lambda p, u, limit: p.Clip(u, *[limit | None] * 2), "y = Clip(a, two)")


def branches(then):
    otherwise = "else_branch = e () => (float[N,3] e) { e = Identity(a) }"
    return f"If (flag) <then_branch = t () => (float[N,3] t) {{ {then} }}, {otherwise}>"


@pytest.mark.parametrize(
    ("body", "at", "outputs", "reason"),
    [
        ("r = Relu(a) n = Neg(r) y = Add(n, r)", "n", "", "r is also used elsewhere"),
        ("r = Relu(a) y = Neg(r)", "y", ", float[N,3] r", "r is also used elsewhere"),
        (f"r = Relu(a) n = Neg(r) y = {branches('t = Add(n, r)')}", "n", "", "r is also used elsewhere"),
        (f"r = Relu(a) y = {branches('t = Neg(r)')}", "t", "", "r comes from an outer graph"),
    ],
)
def test_inner_nodes_must_go_with_the_root_unless_they_are_shared(body, at, outputs, reason):
    assert matched(lambda p, u: -p.Relu(u), body, at, outputs=outputs) == reason
    assert matched(lambda p, u: -p.shared(p.Relu(u)), body, at, outputs=outputs) == ("a",)


def test_a_match_in_a_subgraph_may_read_outer_values():
    assert matched(lambda p, u: p.Relu(u) * 2, f"y = {branches('r = Relu(a) t = Mul(r, two)')}", "t") == ("a",)


def test_a_value_is_matched_for_its_one_consumer():
    relu = pattern(lambda p, u: p.Relu(u))
    op, node = op_at(graph("r = Relu(a) s = Relu(b) t = Add(r, s) y = Add(t, s)"), "t")
    assert op.match(node.inputs[0], relu).u.name == "a"
    for value in (node.inputs[1], None):
        with pytest.raises(Refusal):
            op.match(value, relu)


@pytest.mark.parametrize(
    ("body", "opset"),
    [("y = ReduceMean <axes = [-1]> (a)", 13), ("y = ReduceMean(a, last)", 18), ("y = ReduceMean(a, one1)", 18)],
)
def test_a_setting_is_an_attribute_or_an_input(body, opset):
    assert matched(lambda p, u: p.ReduceMean(u, axes=[-1], keepdims=1), body, opset=opset) == ("a",)
    assert matched(lambda p, u: p.ReduceMean(u, axes=[1]), body, opset=opset) == ("a",)
    assert "axes=" in matched(lambda p, u: p.ReduceMean(u, axes=[0]), body, opset=opset)
    assert "keepdims=1" in matched(lambda p, u: p.ReduceMean(u, axes=[1], keepdims=0), body, opset=opset)
    assert refused(lambda p, u: p.ReduceMean(u), body, opset=opset)


def test_axes_are_compared_by_what_they_mean():
    assert matched(lambda p, u: p.ReduceSum(u, axes=[0, -1]), "y = ReduceSum(a, both)") == ("a",)
    assert matched(lambda p, u: p.Unsqueeze(u, axes=[2]), "y = Unsqueeze(a, last)") == ("a",)
    assert refused(lambda p, u: p.Unsqueeze(u, axes=[1]), "y = Unsqueeze(a, last)")
    assert refused(lambda p, u: p.Slice(u, ..., axes=[0, 1]), "y = Slice(a, both, both, both)")
    assert refused(lambda p, u: p.ReduceSum(u, axes=[-1]), "y = ReduceSum(a)")
    assert matched(lambda p, u: p.ReduceSum(u, axes=[-1]), "y = ReduceSum(a, dynamic)") == "dynamic is not a constant"


def test_a_variable_takes_a_setting_and_then_holds_others_to_it():
    def formula(p, u, axis):
        return p.Softmax(p.LogSoftmax(u, axis=axis), axis=axis)

    assert matched(formula, "s = LogSoftmax <axis = 1> (a) y = Softmax(s)") == ("a", -1)
    assert refused(formula, "s = LogSoftmax <axis = 0> (a) y = Softmax(s)")


def test_a_setting_may_have_alternatives():
    def formula(p, u):
        return p.Slice(u, starts=[0], ends=[1], axes=[1], steps=p.either([1], None))

    assert matched(formula, "y = Slice(a, zero1, one1, one1)") == ("a",)
    assert matched(formula, "y = Slice(a, zero1, one1, one1, one1)") == ("a",)
    assert refused(formula, "y = Slice(a, zero1, one1, one1, last)")


def test_an_unmentioned_input_counts_though_it_is_the_value_of_a_mentioned_one():
    assert refused(lambda p, u: p.Slice(u, starts=[1], ends=[0], axes=[-1]), "y = Slice(a, one1, zero1, last, last)")


def test_unmentioned_attributes_must_be_at_their_defaults():
    assert matched(lambda p, u: p.LeakyRelu(u), "y = LeakyRelu <alpha = 0.01> (a)") == ("a",)
    assert matched(lambda p, u: p.Gelu(u), 'y = Gelu <approximate = "none"> (a)') == ("a",)
    assert refused(lambda p, u: p.Gelu(u), 'y = Gelu <approximate = "tanh"> (a)')
    assert refused(lambda p, u: p.Transpose(u), "y = Transpose <perm = [0, 1]> (a)")
    assert refused(lambda p, u: p.If(u), f"y = {branches('t = Neg(a)')}")
    assert matched(lambda p, u: p.LeakyRelu(u, ...), "y = LeakyRelu <alpha = 0.2> (a)") == ("a",)


def test_a_float_setting_is_as_exact_as_the_place_that_holds_it():
    assert matched(lambda p, u: p.LeakyRelu(u, alpha=0.2), "y = LeakyRelu <alpha = 0.2> (a)") == ("a",)
    assert refused(lambda p, u: p.LeakyRelu(u, alpha=1e-60), "y = LeakyRelu <alpha = 0.0> (a)")
    for stored, is_refused in (("0.1", False), ("0.1000000001", True)):
        assert (
            refused(lambda p, u: p.Clip(u, min=0.1), "y = Clip(a, k)", constants=f"double k = {{{stored}}}")
            == is_refused
        )


def test_a_tensor_attribute_is_compared_by_its_contents():
    body = "y = ConstantOfShape <value = float[1] {2}> (dynamic)"
    assert matched(lambda p, u: p.ConstantOfShape(u, value=2), body) == ("dynamic",)
    assert refused(lambda p, u: p.ConstantOfShape(u, value=1), body)


def test_an_attribute_that_each_call_of_a_function_sets_is_unknown():
    text = """g (float[3] a) => (float[3] b) { b = local.F <k = 0.01> (a) }
        <domain: "local", opset_import: ["": 21]> F <k> (x) => (y) { y = LeakyRelu <alpha: float = @k> (x) }"""
    assert "differs between calls" in matched(lambda p, u: p.LeakyRelu(u), text)
    assert "differs between calls" in matched(lambda p, u, alpha: p.LeakyRelu(u, alpha=alpha), text)


@pytest.mark.parametrize(
    ("constant", "number", "is_it"),
    [
        ("float k = {0.1}", 0.1, True),
        ("float k = {0.10000001}", 0.1, False),
        ("double k = {0.10000000149011612}", 0.1, False),
        ("float16 k = {11878}", 0.1, True),  # the text has the bits of a float16
        ("float16 k = {11879}", 0.1, False),
        ("float16 k = {0}", 1e-9, False),
        ("float16 k = {31744}", 1e9, False),
        ("float16 k = {31744}", float("inf"), True),
        ("bfloat16 k = {15821}", 0.1, True),
        ("int64 k = {2}", 2.0, True),
        ("int64 k = {0}", 0.5, False),
        ("uint8 k = {255}", -1, False),
        ('string k = {"2"}', 2, False),
        ("float[0] k = {}", 2, False),
        ("float[2] k = {1, 2}", [1, 2], True),
        ("float[1,2] k = {1, 2}", [1, 2], False),
        ("float[2] k = {2, 2}", 2, False),
    ],
)
def test_constants_are_as_exact_as_their_type(constant, number, is_it):
    assert refused(lambda p, u: u - number, "y = Sub(a, k)", constants=constant) != is_it


def test_an_initializer_that_can_be_overridden_is_no_number():
    assert refused(lambda p, u: u * 2, "g (float[3] a, float k) => (float[3] y) <float k = {2}> { y = Mul(a, k) }")


def test_a_constant_with_axes_is_a_number_only_where_they_vanish():
    for formula in (lambda p, u: u * 2, lambda p, u: u * p.shared(p.either(3, 2))):
        assert matched(formula, "y = Mul(two1, a)") == ("a",)
        assert refused(formula, "y = Mul(a, two3)")
    assert refused(lambda p, u: p.Where(u, 2, 2), "y = Where(flag, two1, two1)")
    assert matched(lambda p, u: p.Gather(u, 0), "y = Gather(a, zero)") == ("a",)
    assert "add axes" in matched(lambda p, u: p.Gather(u, 0), "y = Gather(a, zero1)")
    assert refused(lambda p, u: p.Gather(u, [0]), "y = Gather(a, zero)")


def test_a_node_with_several_outputs():
    top = "values, places = TopK(a, one1) y = Neg({})"
    assert matched(lambda p, u: -p.TopK(u, [1]), top.format("values")) == ("a",)
    assert refused(lambda p, u: -p.TopK(u, [1]), top.format("places"))
    assert matched(lambda p, u: -p.TopK(u, [1], output=1), top.format("places")) == ("a",)
    assert matched(lambda p, u: -p.TopK(u, [1], output=None), top.format("places")) == ("a",)
    assert matched(lambda p, u: p.TopK(u, [1], output=1), top.format("places"), "places") == ("a",)
    assert "places is also used" in matched(
        lambda p, u: -p.TopK(u, [1]), top.format("values"), outputs=", int64[N,1] places"
    )


def test_the_outputs_of_one_node():
    def rotated(p, u):
        low, high = p.outputs(p.Split(u, ...), 2)
        return p.Concat(-high, low, axis=0)

    tail = "n = Neg(h) y = Concat <axis = 0> (n, l)"
    assert matched(rotated, f"l, h = Split(a) {tail}", opset=13) == ("a",)
    for splits in ("h, l = Split(a)", "l, h, rest = Split(a)", "l, i = Split(a) j, h = Split <axis = 1> (a)"):
        assert refused(rotated, f"{splits} {tail}", opset=13)


def test_operators_of_other_domains():
    text = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>' + graph("y = com.microsoft.Gelu(a)")
    assert matched(lambda p, u: p.node("com.microsoft::Gelu", u), text) == ("a",)
    assert matched(lambda p, u: p.node({"Gelu", "com.microsoft::Gelu"}, u), text) == ("a",)
    assert refused(lambda p, u: p.Gelu(u), text)
    quick = text.replace("Gelu", "QuickGelu <alpha = 1.702>")
    assert matched(lambda p, u: p.node("com.microsoft::QuickGelu", u, alpha=1.702), quick) == ("a",)
    assert refused(lambda p, u: p.node("com.microsoft::QuickGelu", u), quick)


@pytest.mark.parametrize(
    "formula",
    [
        lambda p, u: None,
        lambda p, u: p.Relu(u) or u,
        lambda p, u: p.optional(u),
        lambda p, u: p.optional(2 * u),
        lambda p, u: p.Clip(..., u),
        lambda p, u: p.Softmax(u, axis=p.constant(u)),
        lambda p, u: p.outputs(u, 2)[0],
    ],
)
def test_a_pattern_that_would_not_mean_what_it_says_is_an_error(formula):
    with pytest.raises(TypeError):
        pattern(formula)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("Mul(a, a)", "Add(a, a)", "s does not come from Pow or Mul"),
        ("Mul(a, a)", "Mul(a, b)", "b stands where the pattern has a again"),
        ("last", "zero1", "m has axes=[0], not [-1]"),
        ("Add(two, m)", "Add(w, m)", "w is not the constant 2"),
        ("Sqrt", "Relu", "r does not come from Sqrt"),
    ],
)
def test_the_debugger_names_the_deepest_mismatch(old, new, reason):
    @pattern
    def rms_norm(p, x):
        return x / p.Sqrt(p.ReduceMean(x**2 | x * x, axes=[-1]) + 2)

    @rule("norm", root="Div", effect=EXACT)
    def norm(node, op):
        """Never gets this far."""
        return op.match(node, rms_norm).x

    body = "s = Mul(a, a) m = ReduceMean(s, last) g = Add(two, m) r = Sqrt(g) y = Div(a, r)".replace(old, new)
    with surgery.debug(parse(graph(body)), rules=[norm], skip="all") as debugger:
        (why,) = debugger.why("norm", "y")
    assert why.words.endswith(f": {reason}.")
    assert "op.match" in why.source[-1].code
