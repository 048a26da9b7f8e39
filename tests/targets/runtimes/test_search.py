import re
from pathlib import Path

import faulty_runtimes
import onnx
import pytest
from harness import assert_same_outputs
from lossy import feed_forward

import surgery
from surgery.rulekit import TargetSpec
from surgery.runtime import install
from surgery.testing import parse


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    path = "surgery.pipeline.target_checks.runtimes.reproducers.platformdirs"
    monkeypatch.setattr(path, type("Folders", (), {"user_cache_path": staticmethod(lambda _: tmp_path)}))


def target(name):
    return TargetSpec("mine", load=getattr(faulty_runtimes, name))


def chain(*operators):
    nodes = "  ".join(f"v{at + 1} = {operator}(v{at})" for at, operator in enumerate(operators))
    return parse(f"g (float[N,4] v0) => (float[N,4] v{len(operators)}) {{ {nodes} }}")


def operators_of(model):
    return [node.op_type for node in model.graph.node]


@pytest.mark.parametrize(
    ("runtime", "operator", "words"),
    [
        ("refuses_activations", "HardSwish", "mine refuses this HardSwish: no converter for HardSwish."),
        ("dies_on_gelu", "Gelu", "mine dies on this Gelu: the runtime died (Aborted)."),
        ("miscomputes_softplus", "Softplus", "mine miscomputes this Softplus: its result has"),
    ],
)
def test_a_node_that_the_runtime_fails_is_found_and_replaced(runtime, operator, words):
    model = chain("Sin", operator, "Cos")
    result = surgery.fix(model, target=target(runtime))
    assert result.verdict == "passed" and "On mine, the result gives the CPU's outputs" in result.checked[-1]
    assert not {operator, "HardSigmoid"} & set(operators_of(result.model))  # which its first replacement has
    assert (result.steps[0].rule, result.steps[0].node) == ("runtime-detour", "v2") and words in result.steps[0].fault
    assert_same_outputs(model, result.model)


def test_a_fault_that_needs_two_nodes_is_narrowed_down_and_the_others_stay():
    result = surgery.fix(chain("Sin", "Neg", "Cos", "Abs", "Neg", "Tanh"), target=target("fuses_wrongly"))
    (step,) = (step for step in result.steps if step.rule == "runtime-detour")
    assert result.verdict == "passed" and step.node == "v5" and "this Neg after 1 other node" in step.fault


def test_check_gives_the_message_and_a_model_that_shows_the_fault():
    report = surgery.check(chain("Sin", "Mish", "Cos"), target=target("refuses_activations"))
    assert not report.ok and report.findings[0].node == "v2"
    folder = Path(re.search(r"The model in (.*) shows it", report.findings[0].message)[1])
    onnx.checker.check_model(small := onnx.load(folder / "model.onnx"), full_check=True)
    assert operators_of(small) == ["Mish"]
    assert surgery.compare(small, samples=folder / "samples.npz").verdict == "passed"


def test_a_node_without_a_detour_is_an_error_also_without_verification():
    model = parse("g (float[N,4] x, float[4,4] w) => (float[N,4] y) { s = Sin(x)  y = MatMul(s, w) }")
    for verify in (True, False):
        result = surgery.fix(model, target=target("refuses_products"), verify=verify)
        (finding,) = (each for each in result.findings if each.rule == "runtime")
        assert not result.ok and finding.node == "y" and "no converter for MatMul" in finding.message


def test_it_looks_into_bodies_and_calls():
    model = parse("""g (float[N] x, bool c) => (float[N] y) {
        y = If(c) <then_branch = t () => (float[N] a) { a = Mish(x) },
                   else_branch = e () => (float[N] b) { b = local.F(x) }> }
        <domain: "local", opset_import: ["": 21]> F (x) => (y) { y = HardSwish(x) }""")
    assert surgery.fix(model, target=target("refuses_activations")).verdict == "passed"


def test_a_function_in_a_file_is_a_target():
    result = surgery.fix(chain("Softplus"), target=f"{faulty_runtimes.__file__}:miscomputes_softplus")
    assert result.verdict == "passed" and "Softplus" not in operators_of(result.model)
    with pytest.raises(surgery.UsageError, match="has no function absent"):
        surgery.fix(chain("Neg"), target=f"{faulty_runtimes.__file__}:absent")


def test_a_runtime_that_is_missing_is_named(monkeypatch):
    with pytest.raises(surgery.UsageError, match="has no QNNExecutionProvider, but only"):
        surgery.check(chain("Neg"), target="qnn")
    monkeypatch.setattr("surgery.targets.runtimes.importlib.util.find_spec", lambda name: None)
    with pytest.raises(surgery.UsageError, match=r"pip install 'onnx-surgery\[opencv\]'"):
        surgery.check(chain("Neg"), target="opencv")


def test_any_provider_is_a_target():
    assert "On CPUExecutionProvider" in surgery.fix(chain("Neg"), target="CPUExecutionProvider").checked[-1]


def test_an_older_release_is_asked_and_verifies():
    model = parse("g (float[N,4] x) => (float[N,4] y) <float[4] s = ?> { y = RMSNormalization(x, s) }", 23)
    model.ir_version = 11
    result = surgery.fix(model, target="cpu:1.21")
    assert result.verdict == "passed" and "On onnxruntime 1.21, the result gives" in result.checked[-1]
    assert (result.model.ir_version, result.model.opset_import[0].version) == (10, 22)


@pytest.mark.parametrize(("opset", "version"), [(13, 7), (17, 8), (7, 4)])
def test_an_opset_brings_its_ir_version(opset, version):
    assert surgery.fix(chain("Neg"), opset=opset).model.ir_version == version


def test_an_old_opset_keeps_the_meaning_of_an_overhang():
    model = parse("""g (float[N,2,6,6] x) => (float[N,2,4,4] y) {
        y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1, count_include_pad=1>(x) }""")
    assert "AveragePool" not in operators_of(surgery.fix(model, opset=17).model)
    assert "AveragePool" in operators_of(surgery.fix(model, opset=19).model)


def test_forbid_takes_globs():
    model = parse("""<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
        g (float[N,4] x) => (float[N,4] y) <float[4] s = ?> {
        a = com.microsoft.Gelu(x)  y = SimplifiedLayerNormalization(a, s) }""")
    result = surgery.fix(model, forbid="com.microsoft::*")
    assert result.verdict == "passed" and not {"Gelu", "SimplifiedLayerNormalization"} & set(operators_of(result.model))
    with pytest.raises(surgery.UsageError, match="no operator matches 'Nothing\\*'"):
        surgery.fix(model, forbid="Nothing*")


def test_a_release_below_the_floor_is_named_at_once(monkeypatch):
    monkeypatch.setattr(install, "OLDEST_RELEASE", (99, 0))
    monkeypatch.setattr(
        "surgery.runtime.runner.require_supported_release", install.require_supported_release.__wrapped__
    )
    with pytest.raises(surgery.UsageError, match=r"needs onnxruntime 99\.0 or later, and 1\."):
        surgery.check(chain("Neg"))


def test_a_form_of_precision_that_the_runtime_fails_is_not_used():
    result = surgery.fix(feed_forward(), precision="int8", target=target("refuses_activations"))
    assert result.verdict == "passed" and result.precision.forms == {"int8 weights": 2}
    assert "mine fails int8" in result.precision.wide[0].why


def test_the_debugger_verifies_on_the_runtime():
    with surgery.debug(chain("Softplus"), target=target("miscomputes_softplus")) as debugger:
        assert debugger.verify().verdict == "failed"


def test_a_fault_at_infinity_is_a_warning_and_costs_no_earlier_detour():
    result = surgery.fix(chain("Mish", "Neg"), target=target("saturates"))
    warnings = [each.message for each in result.findings if each.rule == "runtime"]
    assert result.verdict == "passed" and "Mish" not in operators_of(result.model)
    assert warnings and all("instead of" in each and "only on inputs with extreme values" in each for each in warnings)
