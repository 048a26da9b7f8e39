"""Targets, groups and rules that another package adds through entry points."""

import json
import os
import subprocess
import sys

import onnx
import pytest
from harness import operators, parse

import surgery
from surgery.rulekit import EXACT, Group, TargetSpec, rule

PACK = '''
from onnx import ModelProto
from onnx.reference import ReferenceEvaluator
from onnx_ir import DataType

from surgery.rulekit import NARROWING, ROUNDING, Group, TargetSpec, pattern, require, rule

FUSE = Group("fuse", after="fold", default=False)
HALF = Group("half", after=FUSE, needs_target=True)


@pattern
def quick_gelu(p, x, alpha):
    return x * p.Sigmoid(x * p.scalar(alpha))


@rule("quick-gelu", root="Mul", effect=ROUNDING, group=FUSE)
def fuse_quick_gelu(node, op):
    """These nodes spell out a QuickGelu."""
    x, alpha = op.match(node, quick_gelu)
    return op.node("com.microsoft::QuickGelu", x, alpha=op.number(alpha))


@rule("half-matmul", root="MatMul", effect=NARROWING, group=HALF)
def half_matmul(node, op):
    """This product is in float32."""
    require(op.dtype(node.outputs[0]) == DataType.FLOAT, "it is not in float32")
    return op.cast(op.MatMul(*(op.cast(x, DataType.FLOAT16) for x in node.inputs)), DataType.FLOAT)


def evaluator(model):
    session = ReferenceEvaluator(ModelProto.FromString(model))
    return lambda feed: session.run(None, feed)


def off_by_one(model):
    run = evaluator(model)
    return lambda feed: [output + 1 for output in run(feed)]


def slightly_off(model):
    run = evaluator(model)
    return lambda feed: [output * 1.03 for output in run(feed)]


def crashing(model):
    import os

    os.abort()


FEW = "Add Cast Clip MatMul Mul Sigmoid HardSigmoid".split()
TINY = TargetSpec("tiny", operators=FEW, groups=["half"], load=evaluator)
FAULTY = TargetSpec("faulty", load=off_by_one)
SLOPPY = TargetSpec("sloppy", groups=["half"], load=slightly_off)
CRASHING = TargetSpec("crashing", load=crashing)
'''
ENTRY_POINTS = """
[surgery.rules]
pack = my_pack

[surgery.targets]
tiny = my_pack:TINY
faulty = my_pack:FAULTY
sloppy = my_pack:SLOPPY
crashing = my_pack:CRASHING
broken = my_pack:FEW
"""
MODEL = """g (float[N,8] x) => (float[N,8] y) <float[8,8] w = ?, float alpha = {1.702}> {
    product = MatMul(x, w)  scaled = Mul(alpha, product)  gate = Sigmoid(scaled)  gelu = Mul(gate, product)
    y = HardSwish(gelu) }"""


@pytest.fixture
def fix(tmp_path):
    """Runs the command with the pack installed. Gives the JSON and the operators written, or the error."""
    (tmp_path / "my_pack.py").write_text(PACK)
    (info := tmp_path / "my_pack-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-pack\nVersion: 1\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    onnx.save(parse(MODEL), tmp_path / "model.onnx")

    def run(*options):
        command = [sys.executable, "-m", "surgery", "fix", "model.onnx", "-o", "fixed.onnx", "--json", *options]
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        written = onnx.load(path) if (path := tmp_path / "fixed.onnx").exists() else None
        return done.stderr if done.returncode == 2 else json.loads(done.stdout), written

    return run


def test_added_groups_run_only_when_asked_for(fix):
    report, written = fix()
    assert (report["verdict"], report["steps"]) == ("passed", {})
    assert operators(written) == ["MatMul", "Mul", "Sigmoid", "Mul", "HardSwish"]


def test_a_fusion_into_another_domain_is_verified(fix):
    report, written = fix("--rule", "fuse")
    assert (report["verdict"], report["dropped"], report["steps"]) == ("passed", [], {"quick-gelu": 1})
    assert [(node.domain, node.op_type) for node in written.graph.node][1] == ("com.microsoft", "QuickGelu")
    assert {each.domain: each.version for each in written.opset_import}["com.microsoft"] == 1


def test_a_target_gets_its_operators_and_its_float16_rule_and_runs_the_result(fix):
    report, written = fix("--target", "tiny")
    assert (report["verdict"], report["dropped"], report["steps"]["half-matmul"]) == ("passed", [], 1)
    assert operators(written) == ["Cast", "MatMul", "Cast", "Mul", "Sigmoid", "Mul", "HardSigmoid", "Mul"]
    assert [tensor.data_type for tensor in written.graph.initializer if tensor.dims] == [onnx.TensorProto.FLOAT16]
    assert any(line.startswith("On tiny, the result gives") for line in report["checked"])


@pytest.mark.parametrize("target", ["faulty", "crashing"])
def test_a_result_that_is_wrong_on_the_targets_runtime_is_not_written(fix, target):
    report, written = fix("--target", target)
    assert (report["verdict"], written) == ("failed", None)
    assert [each["rule"] for each in report["findings"] if target in each["message"]] == ["verify"]


def test_float16_does_not_excuse_a_runtime_that_is_off_by_percents(fix):
    assert fix("--target", "sloppy")[0]["verdict"] == "unchecked"


def test_an_operator_that_only_onnxruntime_adds_to_the_standard_domain_can_be_drafted():
    @rule("simplify", root="RMSNormalization", effect=EXACT)
    def simplify(node, op):
        """onnxruntime has its own."""
        return op.SimplifiedLayerNormalization(*node.inputs, axis=-1, epsilon=op.attr(node, "epsilon"))

    norm = """<ir_version: 10, opset_import: ["": 23]>
        g (float[N,8] x, float[8] scale) => (float[N,8] y) { y = RMSNormalization(x, scale) }"""
    result = surgery.fix(parse(norm), rules=[simplify])
    assert (result.verdict, operators(result.model)) == ("passed", ["SimplifiedLayerNormalization"])


@pytest.mark.parametrize(("target", "words"), [("broken", "uninstall my-pack"), ("nowhere", "tensorrt, broken")])
def test_a_bad_target_is_a_usage_error(fix, target, words):
    assert words in " ".join(fix("--target", target)[0].split())


def test_a_target_without_a_runtime_says_what_ran():
    def only_vectors(node, fact):
        return (
            "HardSwish takes only vectors."
            if node.op_type == "HardSwish" and len(fact(node.inputs[0]).shape) > 1
            else None
        )

    result = surgery.fix(parse(MODEL), target=TargetSpec("table", objection=only_vectors, opset=17))
    assert (result.verdict, "HardSwish" in operators(result.model)) == ("passed", False)
    assert result.model.opset_import[0].version == 17
    assert "Only onnxruntime ran" in result.checked[-1]


def test_an_operator_that_nothing_replaces_is_an_error():
    report = surgery.check(parse(MODEL), target=TargetSpec("table", operators=["Mul", "Sigmoid", "HardSwish"]))
    assert [(each.rule, each.severity, each.node) for each in report.findings] == [("unsupported", "error", "product")]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (TargetSpec("t", operators=["Matmul"]), "Did you mean MatMul"),
        (TargetSpec("t", load=lambda model: None), "top-level function"),
    ],
)
def test_a_bad_declaration_is_named(spec, words):
    with pytest.raises(surgery.UsageError, match=words):
        surgery.fix(parse(MODEL), target=spec)


def in_group(id, group):
    @rule(id, root="Abs", effect=EXACT, group=group)
    def never(node, op):
        """It finds nothing."""

    return never


def test_added_groups_take_their_place_among_the_phases():
    early = Group("early", after="legalize")
    own = [in_group("b", Group("after-it", after=early)), in_group("a", early)]
    with surgery.debug(parse(MODEL), rules=own) as debugger:
        phases = list(dict.fromkeys(each.group for each in debugger.rules))
    assert phases[phases.index("legalize") :][:4] == ["legalize", "early", "after-it", "numerics"]


@pytest.mark.parametrize(
    ("group", "words"), [(Group("clean", repairs=True), "two groups"), (Group("a", after="b"), "after a Group")]
)
def test_a_group_without_a_place_is_an_error(group, words):
    with pytest.raises(surgery.UsageError, match=words):
        surgery.fix(parse(MODEL), rules=[in_group("mine", group)])
