"""Which reference is used, and what is said when there is none."""

import numpy as np
import onnx
import pytest
from harness import operators, parse

import surgery
from surgery.rulekit import CORRECTIVE, EXACT, Keeps, require, rule

X = np.float32([-1, 0, 2])
RELU = "g (float[N] x) => (float[N] y) { a = Identity(x)  y = Relu(a) }"
LOG = "g (float[N] x) => (float[N] y) { a = Identity(x)  b = Abs(a)  c = Log(b)  d = Identity(c)  y = Neg(d) }"


def messages(result):
    return " ".join(finding.message for finding in result.findings)


@rule("leaky", root="Relu", effect=CORRECTIVE)
def leaky(node, op):
    """The user meant another activation."""
    return op.LeakyRelu(node.inputs[0], alpha=0.5)


def floor_under_log(floor):
    @rule("floor", root="Log", effect=CORRECTIVE, keeps=Keeps.FINITE)
    def floored(node, op):
        """The logarithm of zero is infinite."""
        op.producer(node.inputs[0], "Abs")
        return op.Log(op.Max(node.inputs[0], floor))

    return floored


def test_expected_outputs_are_checked():
    result = surgery.fix(parse(RELU), samples={"x": X, "y": np.maximum(X, 0)})
    assert result.verdict == "passed"
    assert any("expected outputs" in line for line in result.checked)


def test_missed_expected_outputs_fail_and_are_not_saved(tmp_path):
    result = surgery.fix(parse(RELU), samples={"x": X, "y": X})
    assert (result.verdict, result.dropped, result.ok) == ("failed", [], False)
    with pytest.raises(surgery.RejectedError, match=r"has 0\.0 instead of -1\.0"):
        result.save(tmp_path / "out.onnx")
    assert list(tmp_path.iterdir()) == []
    result.save(tmp_path / "out.onnx", force=True)
    assert operators(onnx.load(tmp_path / "out.onnx")) == ["Relu"]


def test_a_corrective_step_with_nothing_to_hold_it_to_is_unchecked():
    result = surgery.fix(parse(RELU), rules=[leaky])
    assert (result.verdict, result.dropped, result.ok) == ("unchecked", [], True)
    assert "leaky changes outputs on purpose" in messages(result)
    assert operators(result.model) == ["LeakyRelu"]
    assert not surgery.fix(parse(RELU), rules=[leaky], strict=True).ok


@pytest.mark.parametrize(("slope", "verdict"), [(0.5, "passed"), (0.1, "failed")])
def test_a_corrective_step_is_held_to_expected_outputs(slope, verdict):
    sample = {"x": X, "y": np.where(X < 0, np.float32(slope) * X, X)}
    assert surgery.fix(parse(RELU), rules=[leaky], samples=[sample]).verdict == verdict


@pytest.mark.parametrize(("floor", "dropped"), [(1e-30, []), (0.5, ["floor"])])
def test_a_corrective_step_is_held_to_what_its_rule_says_it_keeps(floor, dropped):
    result = surgery.fix(parse(LOG), rules=[floor_under_log(floor)])
    assert (result.verdict, result.dropped) == ("passed", dropped)


def test_steps_after_a_corrective_one_are_compared_with_the_corrected_graph():
    @rule("undoes-the-correction", root="LeakyRelu", effect=EXACT, group="fold")
    def undoes(node, op):
        """Equal to the original, which is no longer the reference."""
        return op.Max(node.inputs[0], 0)

    result = surgery.fix(parse(RELU), rules=[leaky, undoes])
    assert result.dropped == ["undoes-the-correction"]
    assert operators(result.model) == ["LeakyRelu"]


def test_sizes_on_which_the_original_fails_are_left_out_and_reported():
    model = parse("""
        g (float[N,M] x) => (float[N] y) <int64 k = {1}> { a = Identity(x)  y = Gather <axis = 1> (a, k) }""")
    result = surgery.fix(model)
    assert result.verdict == "passed"
    assert any("on which the original fails" in line for line in result.checked)


def test_a_model_that_runs_on_no_input_is_unchecked():
    model = parse("g (float[N] x) => (float y) <int64 k = {999999}> { a = Identity(x)  y = Gather(a, k) }")
    result = surgery.fix(model)
    assert (result.verdict, result.ok) == ("unchecked", True)
    assert "Give --samples" in messages(result)
    assert surgery.fix(model, samples={"x": np.ones(10**6, np.float32)}).verdict == "passed"
    assert surgery.fix(model, samples={"x": X}).verdict == "failed"


def test_outputs_that_are_all_nan_prove_nothing():
    model = parse("g (float[N] x) => (float[N] y) <float z = {0}> { n = Div(z, z)  y = Add(x, n) }")
    assert surgery.fix(model).verdict == "unchecked"


NO_KERNEL = "g (int16[N] x) => (int16[N] y) <int16 k = {4}> { a = Sub(x, k)  y = Relu(a) }"


def widen(operator):
    @rule("widen", root="Relu", effect=EXACT)
    def widened(node, op):
        """onnxruntime has no kernel for this type."""
        require(op.dtype(node.inputs[0]).name == "INT16", "it has a kernel")
        x = op.Cast(node.inputs[0], to=onnx.TensorProto.INT32)
        return op.Cast(op.node(operator, x).outputs[0], to=onnx.TensorProto.INT16)

    return widened


def test_the_reference_evaluator_stands_in_where_the_runtime_refuses_the_original():
    result = surgery.fix(parse(NO_KERNEL), rules=[widen("Relu")], skip="legalize")
    assert (result.verdict, result.findings) == ("passed", [])
    assert "reference evaluator" in result.checked[0]


def test_a_wrong_repair_is_dropped_and_the_error_remains():
    result = surgery.fix(parse(NO_KERNEL), rules=[widen("Abs")], skip="legalize")
    assert (result.dropped, result.ok) == (["widen"], False)


def test_the_evaluator_is_no_reference_for_mixed_types():
    @rule("promote", root="Add", effect=EXACT)
    def promote(node, op):
        """The operands differ in type."""
        x, n = node.inputs
        require(op.dtype(x) != op.dtype(n), "they agree")
        return op.Add(x, op.Cast(n, to=1))

    model = parse("g (float[N] x, int64[N] n) => (float[N] y) { y = Add(x, n) }")
    result = surgery.fix(model, rules=[promote], skip=["legalize", "structure"])
    assert (result.verdict, result.ok) == ("unchecked", True)
    assert "nothing can run the original" in messages(result)
    assert any("loads and runs" in line for line in result.checked)


def test_a_custom_operator_is_a_warning():
    result = surgery.fix(parse("g (float[N] x) => (float[N] y) { a = Identity(x)  y = local.Mine(a) }"))
    assert (result.verdict, result.ok, operators(result.model)) == ("unchecked", True, ["Mine"])


@pytest.mark.parametrize("dtype", ["bfloat16", "float8e4m3fn", "int4", "string", "float16"])
def test_types_that_numpy_lacks_are_verified(dtype):
    body = f"y = Cast <to = 1> (x)  a = Identity(y)  z = Cast <to = {getattr(onnx.TensorProto, dtype.upper())}> (a)"
    result = surgery.fix(parse(f"g ({dtype}[N,3] x) => (float[N,3] y, {dtype}[N,3] z) {{ {body} }}"))
    assert (result.verdict, result.dropped) == ("passed", [])


def test_no_verify_is_unchecked():
    result = surgery.fix(parse(RELU), verify=False)
    assert (result.verdict, result.ok, result.checked) == ("unchecked", True, [])


def test_noise_that_gives_nan_does_not_excuse_wrong_expected_outputs():
    model = parse("g (float[N] x) => (float[N] y) <float k = {1}> { a = Tanh(x)  b = Sub(k, a)  y = Sqrt(b) }")
    for wrong in ([500, -7, 3], [1, 1]):
        assert surgery.fix(model, samples={"x": np.float32([0, 1, 20]), "y": np.float32(wrong)}).verdict == "failed"


@pytest.mark.parametrize(
    ("one", "verdicts"),
    [("a = Exp(zero)", {"failed"}), ("half = Sigmoid(zero)  a = Add(half, half)", {"failed", "unchecked"})],
)
def test_noise_that_tips_a_floor_does_not_excuse_wrong_expected_outputs(one, verdicts):
    model = parse(f"g (float[N] x) => (float[N] y) {{ zero = Sub(x, x)  {one}  b = Floor(a)  y = Mul(x, b) }}")
    x = np.float32([1, -2, 3])
    assert surgery.compare(model, samples={"x": x, "y": x * np.float32(1.2)}).verdict in verdicts


def test_an_output_that_is_never_seen_is_unchecked():
    text = "g (float[N] x) => (float[N] y, float[N] z) <float k = {1e9}>"
    result = surgery.fix(parse(f"{text} {{ a = Identity(x)  z = Abs(a)  b = Sub(x, k)  y = Sqrt(b) }}"))
    assert (result.verdict, "y is empty or all NaN" in messages(result)) == ("unchecked", True)


def test_a_narrowing_is_verified_in_the_smaller_type_and_reported():
    result = surgery.fix(parse("g (double[N] x) => (double[N] y) { y = Erf(x) }"))
    assert (result.verdict, result.dropped) == ("passed", [])
    assert [(finding.rule, finding.severity) for finding in result.findings] == [("narrow-type", "warning")]


def test_a_form_that_the_evaluator_misreads_is_unchecked_and_the_repair_is_kept():
    text = "g (float[N,2,3] x, bool[N] a) => (float[N,2,3] y, bool[N] w) { y = Softmax(x)  w = Where(a, a, a) }"
    result = surgery.fix(parse(text, opset=11))
    assert (result.verdict, result.dropped, result.ok) == ("unchecked", [], True)


def test_a_nan_that_a_later_step_cures_does_not_fail_an_earlier_repair():
    model = parse("""
        g (float16[N,4] x, int64[N,4] keep) => (float16[N,4] y) <float16 one = {15360}, float16 low = {64512}> {
          d = Sub(one, keep)  p = Mul(d, low)  m = Add(x, p)  y = Softmax(m)
        }""")
    assert surgery.fix(model).ok
