"""Faults of onnxruntime's optimizer. Each is shown on the runtime itself, so its test fails when a release mends it."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import surgery
from surgery.testing import parse
from surgery.verify.optimizer.narrowing import fewest

RANDOM = np.random.default_rng(0)
BYTES = {"q": RANDOM.integers(0, 256, (32, 32), np.uint8), "s": np.float32(0.01), "z": np.uint8(128)}
BOUNDS = {"low": np.float64(-1), "high": np.float64(1)}
ROWS = {"x": RANDOM.normal(size=(3, 32)).astype(np.float32)}
DOUBLES = {"x": RANDOM.normal(size=(3, 4))}
CLIPPED = "g (double[N,4] x) => (double[N,4] y) { r = Relu(x) y = Clip(r, low, high) }"


def model_of(text, opset=17, **weights):
    model = parse(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def run(model, feed, level="ORT_ENABLE_ALL", **keywords):
    options = ort.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = getattr(ort.GraphOptimizationLevel, level), 4
    return ort.InferenceSession(model.SerializeToString(), options, **keywords).run(None, feed)[0]


def assert_alike(got, wanted):
    assert got.shape == wanted.shape
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


def barriers(result):
    return [step for step in result.steps if step.rule == "optimizer-barrier"]


IN_BRANCHES = """g (float[N,32] x, bool c) => (float[N,32] y) { y = If(c) <
    then_branch = a () => (float[N,32] p) { t = Transpose(q) w = DequantizeLinear(t, s, z) p = MatMul(x, w) },
    else_branch = b () => (float[N,32] r) { v = DequantizeLinear(q, s, z) h = MatMul(x, v) r = Relu(h) }> }"""
IN_FUNCTION = """g (double[N,4] x) => (double[N,4] y) { y = local.f(x, low, high) }
    <domain: "local", opset_import: ["": 17]> f (x, a, b) => (y) { r = Relu(x) y = Clip(r, a, b) }"""
SIGNED = """g (float[N,32] x) => (float[?,16] y) {
    a = QuantizeLinear(x, s, z) b = DequantizeLinear(a, s, z) c = Reshape(b, shape) y = Relu(c) }"""
SIGNED_WEIGHTS = {"s": np.float32(0.03), "z": np.int8(0), "shape": np.array([-1, 16])}
FOURTH_POWER = """g (float[N,32] x) => (float[N,32] y) {
    m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) p = Pow(d, four) v = ReduceMean<axes=[-1]>(p) e = Add(v, eps)
    s = Sqrt(e) n = Div(d, s) u = Mul(n, w) y = Add(u, w) }"""
NORM_WEIGHTS = {"four": np.float32(4), "eps": np.float32(1e-5), "w": ROWS["x"][0]}
BY_VECTOR = "g (float[3,32] x, float[3] v) => (float[32] y) { t = Transpose(x) y = MatMul(t, v) }"

UNLOADABLE = {
    "branches": (model_of(IN_BRANCHES, **BYTES), ROWS | {"c": np.array(True)}, "QDQSelectorActionTransformer", 2),
    "clip": (model_of(CLIPPED, **BOUNDS), DOUBLES, "FuseReluClip", 1),
    "function": (model_of(IN_FUNCTION, **BOUNDS), DOUBLES, "FuseReluClip", 1),
    "signed": (model_of(SIGNED, 21, **SIGNED_WEIGHTS), ROWS, "QDQS8ToU8Transformer", 1),
}
MISCOMPUTED = {
    "norm": (model_of(FOURTH_POWER, **NORM_WEIGHTS), ROWS, "LayerNormFusionL1", 1),
    "vector": (model_of(BY_VECTOR), ROWS | {"v": np.float32([1, 2, 3])}, "MatmulTransposeFusion", 1),
}


@pytest.mark.parametrize("name", [*UNLOADABLE, *MISCOMPUTED])
def test_a_barrier_keeps_the_pass_off(name):
    model, feed, culprit, count = (UNLOADABLE | MISCOMPUTED)[name]
    wanted = run(model, feed, "ORT_DISABLE_ALL")
    with pytest.raises(Exception, match=r"ONNXRuntimeError|Not equal"):
        assert_alike(run(model, feed), wanted)
    result = surgery.fix(model)
    assert (result.verdict, result.dropped, len(barriers(result))) == ("passed", [], count)
    assert f"pass {culprit}," in barriers(result)[0].fault
    assert_alike(run(result.model, feed), wanted)
    assert not surgery.fix(result.model, verify=False).steps


def test_check_sees_a_model_that_does_not_load():
    errors = [each for each in surgery.check(UNLOADABLE["branches"][0]).findings if each.severity == "error"]
    assert sorted(each.node for each in errors) == ["v", "w"]
    assert "QDQSelectorActionTransformer, on DequantizeLinear followed by MatMul" in errors[0].message


def test_one_fault_behind_another():
    text = """g (double[N,4] x, float[3,32] a, float[3] v) => (double[N,4] y, float[32] z) {
        r = Relu(x) y = Clip(r, low, high) t = Transpose(a) z = MatMul(t, v) }"""
    result = surgery.fix(model_of(text, **BOUNDS))
    assert result.verdict == "passed" and [step.node for step in barriers(result)] == ["r", "t"]


def test_a_step_that_brings_the_fault_about_is_kept():
    result = surgery.fix(model_of(SIGNED, 17, **SIGNED_WEIGHTS), opset=21)
    assert (result.verdict, result.dropped, len(barriers(result))) == ("passed", [], 1)


def test_expected_outputs_that_only_the_optimizer_misses():
    model, feed, *_ = MISCOMPUTED["vector"]
    result = surgery.fix(model, samples=feed | {"y": feed["x"].T @ feed["v"]})
    assert result.verdict == "passed" and barriers(result)


def test_a_barrier_is_made_of_allowed_operators():
    result = surgery.fix(UNLOADABLE["clip"][0], forbid="Concat")
    assert result.verdict == "passed" and barriers(result) and "Concat" not in result.operators_after


def test_without_a_repair_the_error_gives_an_option_that_works():
    model = UNLOADABLE["clip"][0]
    for report in (surgery.fix(model, skip="legalize"), surgery.check(model, skip="legalize"), surgery.compare(model)):
        (error,) = [each for each in report.findings if each.severity == "error"]
        assert (error.rule, error.node) == ("optimizer", "r")
        assert "`disabled_optimizers=['FuseReluClip']`" in error.message
    assert_alike(run(model, DOUBLES, disabled_optimizers=["FuseReluClip"]), DOUBLES["x"].clip(0, 1))


def test_a_fault_that_no_barrier_cures():
    """The optimizer believes a wrong declaration."""
    text = "g (float[N] x) => (int64[1] y) <float[7] a> { e = Exp(x) a = Abs(e) s = Shape(a) y = Neg(s) }"
    result = surgery.fix(model_of(text), skip=["structure", "clean", "fold"])
    (error,) = result.findings
    assert (result.verdict, error.rule, error.node) == ("failed", "optimizer", "s")
    assert "`disabled_optimizers=['ConstantFolding']`" in error.message


def test_two_models_that_suffer_alike_are_equal():
    model = MISCOMPUTED["vector"][0]
    comparison = surgery.compare(model, model)
    assert comparison.verdict == "passed" and "MatmulTransposeFusion" in comparison.findings[0].message


def test_steps_of_eight_bits_are_no_fault():
    text = """g (float[N,32] x) => (float[N,32] y) { a = QuantizeLinear(x, coarse, z) b = DequantizeLinear(a, coarse, z)
        c = QuantizeLinear(b, s, z) y = DequantizeLinear(c, s, z) }"""
    model = model_of(text, coarse=np.float32(0.05), s=BYTES["s"], z=BYTES["z"])
    assert np.abs(run(model, ROWS) - run(model, ROWS, "ORT_DISABLE_ALL")).max() > 0.01
    result = surgery.fix(model)
    assert (result.verdict, result.findings, barriers(result)) == ("passed", [], [])


def test_a_choice_that_rounding_tips_is_no_fault():
    """Both sides are equal but for the rounding of the fused reciprocal."""
    text = """g (float[N,32] x) => (bool[N,32] y) { e = Exp(x) a = Div(one, e) b = Mul(a, x) c = Div(x, e)
        y = Equal(b, c) }"""
    model = model_of(text, one=np.float32(1))
    assert (run(model, ROWS) != run(model, ROWS, "ORT_DISABLE_ALL")).any()
    result = surgery.fix(model)
    assert (result.verdict, result.findings, barriers(result)) == ("passed", [], [])


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_input_that_the_model_is_not_meant_for_is_left_out(dynamic):
    """At 1x1 three of the slices are empty, and Concat leaves their channels unwritten."""
    starts = {f"at{index}": np.array(start) for index, start in enumerate([(0, 0), (1, 0), (0, 1), (1, 1)])}
    slices = " ".join(f"s{name} = Slice(x, {name}, ends, axes, steps)" for name in starts)
    text = f"""g (float[N,3,height,width] x) => (float[N,12,?,?] y) {{
        {slices} c = Concat<axis=1>(sat0, sat1, sat2, sat3) y = Relu(c) }}"""
    model = model_of(text, ends=np.full(2, 2**63 - 1), axes=np.array([2, 3]), steps=np.array([2, 2]), **starts)
    result = surgery.fix(model, dynamic=dynamic)
    assert result.verdict == "passed" and not barriers(result)
    assert {each.rule for each in result.findings} <= {"limit"} and "rounding" not in " ".join(result.checked)


def test_fewest_prefers_early_items_and_keeps_what_it_has_not_tried():
    def suffice(items):
        return 40 in items and (3 in items or 90 in items)

    assert fewest(range(100), suffice, 100) == [3, 40]
    assert fewest(range(100), suffice, 1) == list(range(50))
