"""What counts as a fact: constants, annotations, scopes, functions and malformed graphs."""

import numpy as np
import onnx_ir as ir
import pytest
from claims import Analysis, parse

from surgery.facts import Fact, Facts, attribute, is_derived

FLOAT = ir.DataType.FLOAT
FUNCTIONS = """
    <domain: "local", opset_import: ["": 17]>
    double <axis: int = 0> (v) => (w) { w = Concat<axis: int = @axis>(v, v) }
    <domain: "local", opset_import: ["": 17]>
    find (v) => (w) { w = NonZero(v) }
    <domain: "local", opset_import: ["": 17]>
    noise (v) => (w) { w = RandomNormalLike(v) }
    <domain: "local", opset_import: ["": 17, "local": 1]>
    endless (v) => (w) { w = local.endless(v) }
"""


def analyse(nodes, constants="", inputs="float[a,b] x"):
    return Analysis(parse(f"g ({inputs}) => (y) <{constants}> {{ {nodes} }}" + FUNCTIONS))


def test_axes_that_share_a_name_are_not_equal():
    first, second = analyse("y = Neg(x)", inputs="float[n,n] x")["y"].shape
    assert first != second


def test_annotations_are_ignored():
    assert str(analyse("t = Neg(x) y = Neg(t)", "float[2,3] t")["y"].shape) == "(x[0], x[1])"


def test_constants_and_what_follows_from_them():
    found = analyse("k = Constant<value_ints=[1, 2]>() t = Add(k, w) s = Shape(x) y = Add(t, s)", "int64 w = {3}")
    assert found["k"].constant.numpy().tolist() == [1, 2]
    assert (found["t"].items, found["t"].constant, found["t"].fixed) == ((4, 5), None, True)
    assert not found["y"].fixed


def test_an_overridable_initializer_has_only_its_declared_type():
    fact = analyse("y = Identity(w)", "int64[2] w = {1, 2}", "int64[n] w")["y"]
    assert (str(fact.shape), fact.items, fact.fixed) == ("(w[0],)", None, False)


@pytest.mark.parametrize("through_identity", [False, True])
def test_variables_are_not_constant(through_identity):
    found = analyse("v = Identity(w) y = Neg(v)", "float[2] w = {1, 2}")
    variable = found.computed["v"] if through_identity else found.model.graph.initializers["w"]
    facts = Facts(found.model, [variable])
    assert facts[variable] == facts[found.computed["y"]] == Fact(FLOAT, (2,))


def test_large_tensors_are_not_read_and_missing_ones_are_not_constant():
    model = analyse("t = Neg(w) y = Neg(v)", "int64[1] w = {1}, int64[1] v = {1}").model
    large, missing = model.graph.initializers.values()
    large.const_value = ir.LazyTensor(pytest.fail, ir.DataType.INT64, ir.Shape([10_000]))
    missing.const_value = None
    facts = Facts(model)
    assert facts[model.graph[0].outputs[0]] == Fact(ir.DataType.INT64, (10_000,), fixed=True)
    assert not facts[model.graph[1].outputs[0]].fixed


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("y = Neg(w)", True),
        ("y = Dropout(w)", True),
        ('y = Dropout(w, "", off)', True),
        ('y = Dropout(w, "", on)', False),
        ("y = RandomUniformLike(w)", False),
        ("y = local.missing(w)", False),
        ("y = NoSuchOperator(w)", False),
    ],
)
def test_only_deterministic_operators_give_fixed_values(node, expected):
    found = analyse(node, "float w = {1}, bool on = {1}, bool off = {0}")
    assert found.facts.is_deterministic(found.model.graph[0]) == found["y"].fixed == expected


@pytest.mark.parametrize(("call", "expected"), [("local.double", True), ("local.noise", False)])
def test_determinism_looks_into_branches_and_functions(call, expected):
    found = analyse(f"y = If<then_branch = t () => (t) {{ t = {call}(x) }}, else_branch = e () => (x) {{}}>(x)")
    assert found.facts.is_deterministic(found.model.graph[0]) == expected


def test_each_call_has_its_own_facts_and_the_body_those_of_all():
    found = analyse("t = local.double(x) y = local.double<axis=1>(x) p = local.find(x) q = local.find(t)")
    assert [str(found[name].shape) for name in "ty"] == ["(2*x[0], x[1])", "(x[0], 2*x[1])"]
    assert found["p"].shape[1] != found["q"].shape[1]
    assert found.facts[found.model.functions["local", "double", ""].outputs[0]].shape is None


def test_sizes_that_vary_by_iteration_stay_inside_the_loop():
    found = analyse(
        """y, z = Loop<body = b (int64 i, bool go, float[1,1] v, float[1,1] u) => (go, w, v) {
        w = Concat<axis=0>(v, x) }>("", "", x, x)"""
    )
    (loop,) = found.model.graph
    body = loop.attributes["body"].value
    inside = found.facts[body.inputs[2]].shape
    assert not is_derived(inside[0])
    assert inside[1] == found["x"].shape[1]
    assert len({inside[0], found["y"].shape[0], found["z"].shape[0]}) == 3
    assert (found.facts.owner(body), found.facts.owner(found.model.graph)) == (loop, None)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Add(w, v)",
        "y = Transpose<perm=[0, 0]>(x)",
        "y = Concat<axis=5>(x, x)",
        'y = Concat<axis="one">(x, x)',
        "y = Gather(x)",
        "y = Conv(x, w)",
        "y = Constant()",
        "y = Loop(x)",
        "y = RoiAlign(x)",
        "y = Neg(undefined)",
        "t = Neg(y) y = Neg(t)",
        "y = local.endless(x)",
    ],
)
def test_malformed_nodes_have_no_shape(nodes):
    assert analyse(nodes, "float[2] w = {1, 2}, float[3] v = {1, 2, 3}")["y"].shape is None


def test_mixed_types_give_no_type():
    assert analyse("y = Mul(x, w)", "int64 w = {1}")["y"].dtype is None


def test_a_long_graph_in_reverse_order():
    start = value = ir.val("x", FLOAT, ["n"])
    nodes = []
    for _ in range(5000):
        nodes.append(ir.node("Neg", [value]))
        (value,) = nodes[-1].outputs
    facts = Facts(ir.Model(ir.Graph([start], [value], nodes=nodes[::-1], opset_imports={"": 18}), ir_version=10))
    assert facts[value] == facts[start]


def test_a_branch_may_read_a_value_that_is_computed_later():
    branches = "then_branch = t () => (t) { t = Neg(late) }, else_branch = e () => (e) { e = Abs(late) }"
    assert str(analyse(f"y = If<{branches}>(x) late = Transpose(x)")["y"].shape) == "(x[1], x[0])"


def test_sizes_that_keep_growing_become_symbols():
    squares = " ".join(f"s{i + 1} = Mul(s{i}, s{i})" for i in range(40))
    found = analyse(f"s0 = Size(x) {squares} y = Identity(s40)")
    assert len(str(found["y"].items)) < 20


def test_attributes():
    model = analyse("y = Softmax(x) z = Softmax<axis=0>(x)").model
    plain, explicit = model.graph
    assert [attribute(plain, "axis", 11), attribute(plain, "axis", 13), attribute(explicit, "axis", 13)] == [1, -1, 0]
    assert attribute(plain, "other", 13, np.pi) == np.pi
