"""A narrowing step gets the tolerance of its type, and nothing else does."""

import numpy as np
import onnx_ir as ir
import pytest
from harness import parse, run

import surgery
from surgery.rulekit import CORRECTIVE, EXACT, NARROWING, ROUNDING, Group, require, rule
from surgery.testing import assert_fires

HALF, BRAIN, FLOAT = ir.DataType.FLOAT16, ir.DataType.BFLOAT16, ir.DataType.FLOAT
WEIGHTS = "<float[16,16] w = ?, float half = {0.5}, float big = {300}, float small = {0.01}>"
PRODUCT = "y = MatMul(x, w)"


def model(body, outputs="float[N,16] y", inputs=""):
    return parse(f"g (float[N,16] x{inputs}) => ({outputs}) {WEIGHTS} {{ {body} }}")


def narrowing(dtype=HALF, error=1.0, **declaration):
    @rule("short-matmul", root="MatMul", effect=NARROWING, **declaration)
    def short_matmul(node, op):
        """The product can be taken in fewer bits."""
        require(op.dtype(node.inputs[0]) == FLOAT and not node.inputs[0].name.endswith("_output"), "done")
        operands = [op.Cast(value, to=dtype) for value in node.inputs]
        if dtype == BRAIN:  # the CPU has no such kernel
            product = op.Cast(op.MatMul(*(op.Cast(value, to=FLOAT) for value in operands)), to=dtype)
        else:
            product = op.MatMul(*operands)
        result = op.Cast(product, to=FLOAT)
        return result if error == 1 else op.Sum(op.Mul(result, error))

    return short_matmul


def wrong_division(effect=ROUNDING, factor=2.004, **declaration):
    @rule("wrong", root="Div", effect=effect, **declaration)
    def wrong(node, op):
        """Off by a fifth of a percent, which is well within the tolerance of float16."""
        return op.Mul(node.inputs[0], factor)

    return wrong


def taken(result):
    return [step.rule for step in result.steps]


@pytest.mark.parametrize("dtype", [HALF, BRAIN], ids=str)
def test_a_right_rule_is_kept_and_so_is_the_fold_of_its_weight(dtype):
    result = surgery.fix(model("m = MatMul(x, w)  y = Abs(m)"), rules=[narrowing(dtype)])
    assert (result.verdict, result.dropped) == ("passed", [])
    assert [step.narrows_to for step in result.steps] == [dtype, *[None] * (len(result.steps) - 1)]
    assert dtype in [tensor.data_type for tensor in result.model.graph.initializer]


@pytest.mark.parametrize(
    "body",
    [
        'c = Identity(w)  p = MatMul(c, w)  y = Einsum <equation = "ij,jk->ik"> (x, p)',
        "m = MatMul(x, w)  angle = Mul(m, big)  y = Sin(angle)",
        "y = If(on) <then_branch = t () => (float[N,16] p) { p = MatMul(x, w) },"
        "            else_branch = e () => (float[N,16] q) { q = Neg(x) }>",
    ],
    ids=["folded away", "amplified", "in a branch"],
)
def test_a_right_rule_is_kept_wherever_its_rounding_goes(body):
    result = surgery.fix(model(body, inputs=", bool on"), rules=[narrowing()])
    assert (result.verdict, result.dropped) == ("passed", [])
    assert "short-matmul" in taken(result)


def test_a_right_rule_is_kept_in_a_function():
    called = parse(f"""g (float[N,16] x) => (float[N,16] y) {WEIGHTS} {{ y = local.f(x, w) }}
        <domain: "local", opset_import: ["": 21]> f (a, b) => (c) {{
          typed = Cast <to = 1> (a)  m = MatMul(typed, b)  c = Abs(m)
        }}""")
    result = surgery.fix(called, rules=[narrowing(BRAIN)], skip="all")
    assert (result.verdict, taken(result)) == ("passed", ["short-matmul"])


@pytest.mark.parametrize(
    "body", [PRODUCT, "m = MatMul(x, w)  t = Tanh(m)  s = Mul(t, small)  y = Add(s, half)"], ids=["plain", "damped"]
)
def test_a_wrong_narrowing_rule_is_dropped(body):
    assert surgery.fix(model(body), rules=[narrowing(error=1.05)]).dropped == ["short-matmul"]


@pytest.mark.parametrize("effect", [EXACT, ROUNDING])
@pytest.mark.parametrize("is_earlier", [True, False], ids=["earlier step", "later step"])
@pytest.mark.parametrize(
    "body",
    ["d = Div(x, half)  y = MatMul(d, w)", "m = MatMul(x, w)  y = Div(m, half)"],
    ids=["upstream", "downstream"],
)
def test_a_wrong_step_beside_a_narrowing_one_is_dropped(body, is_earlier, effect):
    rules = [narrowing(last=is_earlier), wrong_division(effect, last=not is_earlier)]
    result = surgery.fix(model(body), rules=rules)
    assert (result.verdict, result.dropped) == ("passed", ["wrong"])
    assert "short-matmul" in taken(result)


def test_a_wrong_step_whose_own_node_is_narrowed_next_is_dropped():
    @rule("wrong", root="Gemm", effect=EXACT)
    def wrong(node, op):
        """Forgets alpha."""
        return op.MatMul(*node.inputs)

    assert surgery.fix(model("y = Gemm <alpha = 1.002> (x, w)"), rules=[wrong, narrowing()]).dropped == ["wrong"]


def test_steps_are_told_apart_where_only_the_reference_evaluator_runs_the_original():
    body = "d = Div(x, half)  y = MatMul(d, w)  z = Relu(n)"
    illegal = model(body, "float[N,16] y, int16[2] z", ", int16[2] n")
    result = surgery.fix(illegal, rules=[narrowing(), wrong_division()])
    assert (result.verdict, result.dropped) == ("passed", ["wrong"])
    assert {"short-matmul", "widen-type"} <= set(taken(result))


BOTH = "typed = Cast <to = 1> (x)  m = MatMul(typed, w)  p = Div(m, half)"
BODIES = {
    "branch": f"""{{ y = If(on) <then_branch = t () => (float[N,16] p) {{ {BOTH} }},
        else_branch = e () => (float[N,16] q) {{ q = Neg(x) }}> }}""",
    "loop": f"""{{ once = Constant <value_int = 1> ()  y = Loop(once, "", x) <body = b (int64 i, bool go, float[N,16] s)
        => (bool again, float[N,16] p) {{ again = Identity(go)  {BOTH} }}> }}""",
    "function": f"""{{ y = local.f(x, w, half) }}
        <domain: "local", opset_import: ["": 21]> f (x, w, half) => (p) {{ {BOTH} }}""",
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
@pytest.mark.parametrize(("factor", "verdict"), [(2.0, "passed"), (2.004, "unchecked")])
def test_a_later_step_does_not_get_the_tolerance_of_a_narrowing_one_in_its_body(body, factor, verdict):
    both = parse(f"g (float[N,16] x, bool on) => (float[N,16] y) {WEIGHTS} {body}")
    result = surgery.fix(both, rules=[narrowing(), wrong_division(factor=factor, last=True)], skip="clean")
    assert (result.verdict, result.dropped) == (verdict, [])
    assert taken(result).index("short-matmul") < taken(result).index("wrong")


@pytest.mark.parametrize(
    ("error", "factor", "verdict"), [(1, 2.0, "passed"), (1, 2.1, "unchecked"), (1.05, 2.0, "unchecked")]
)
def test_the_evaluators_tolerance_hides_no_step_before_the_model_loads(error, factor, verdict):
    illegal = model("m = MatMul(x, w)  y = Div(m, half)  z = Relu(n)", "float[N,16] y, int16[2] z", ", int16[2] n")
    first = Group("first", after="structure")
    rules = [narrowing(error=error, group=first), wrong_division(factor=factor, group=Group("next", after=first))]
    result = surgery.fix(illegal, rules=rules)
    assert (result.verdict, result.dropped) == (verdict, [])
    assert taken(result).index("short-matmul") < taken(result).index("wrong") < taken(result).index("widen-type")


@pytest.mark.parametrize(("off", "verdict"), [("y", "passed"), ("z", "failed")])
def test_only_the_expected_outputs_that_the_step_reaches_get_its_tolerance(off, verdict):
    body = f"{PRODUCT}  shape = Shape(y)  a = Abs(x)  z = Reshape(a, shape)"
    both = model(body, "float[N,16] y, float[N,16] z")
    feed = {"x": np.random.default_rng(0).normal(size=(3, 16)).astype(np.float32)}
    expected = dict(zip("yz", run(both, feed), strict=True))
    expected[off] *= 1.01
    assert surgery.fix(both, rules=[narrowing()], skip="all", samples=feed | expected).verdict == verdict


@pytest.mark.parametrize(("factor", "verdict"), [(2.0, "passed"), (2.1, "unchecked"), (3.0, "failed")])
def test_a_wrong_correction_does_not_pass_by_the_tolerance_for_expected_outputs(factor, verdict):
    both = model("d = Div(x, half)  y = MatMul(d, w)")
    feed = {"x": np.random.default_rng(0).normal(size=(3, 16)).astype(np.float32)}
    rules = [narrowing(last=True), wrong_division(CORRECTIVE, factor)]
    assert surgery.fix(both, rules=rules, samples=feed | {"y": run(both, feed)[0]}).verdict == verdict


def test_the_users_tolerance_holds_for_a_narrowing_step_too():
    assert surgery.fix(model(PRODUCT), rules=[narrowing(BRAIN)], rtol=1e-5).dropped == ["short-matmul"]


@pytest.mark.parametrize("dtype", [HALF, BRAIN], ids=str)
def test_assert_fires_allows_for_the_type(dtype):
    assert_fires(narrowing(dtype), model(PRODUCT))
    assert_fires(narrowing(dtype), model(PRODUCT), skip=())


@pytest.mark.parametrize(
    "rules", [[narrowing(error=1.05)], [narrowing(), wrong_division()]], ids=["itself", "another rule"]
)
def test_assert_fires_still_catches_what_is_wrong(rules):
    with pytest.raises(AssertionError, match="The output y differs"):
        assert_fires(rules, model("m = MatMul(x, w)  y = Div(m, half)"))
