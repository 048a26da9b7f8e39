"""Each row of `gradient_faults` on the real onnxruntime-training: it has the fault, and the repair cures it."""

import re

import numpy as np
import pytest
from harness import parse
from on_device_checks import assert_repaired, assert_trains, fixed
from paths import ROOT

import surgery
from surgery.runtime import training_worker
from surgery.targets.ort_training.faults import FAULTS

TESTS = ROOT / "tests"


def case(rule, index=0):
    """A graph on which the rule fires."""
    text = (TESTS / "rules" / "trainable" / f"{rule}.onnxtxt").read_text()
    return re.findall(r"^# fires:[^\n]*\n([^#]*)", text, flags=re.MULTILINE)[index]


UNUSED_PART = """g (float[N,3] x) => (float[N,2] y) <float[3,6] w = ?> {
    z = MatMul(x, w)
    unused, y, idle = Split<axis=-1, num_outputs=3>(z) }"""
POSITIONS = """g (float[N,S,2] x) => (float[N,S,2] y) <float[64,2] w = ?, int64 zero = {0}, int64 one = {1},
        int64[1] first = {1}> {
    sizes = Shape(x)
    length = Gather(sizes, one)
    count = Range(zero, length, one)
    last = Shape<start=1, end=2>(x)
    shape = Concat<axis=0>(first, last)
    row = Reshape(count, shape)
    positions = Gather(w, row)
    z = Add(x, positions)
    y = Neg(z) }"""
SHOWN = [
    ("norm-statistics", case("norm-statistics")),
    ("norm-bias", case("norm-bias")),
    ("log-probabilities", case("second-output")),
    ("dropout-mask", case("second-output", 1)),
    ("dropout-mask", case("idle-dropout")),
    ("idle-dropout", case("idle-dropout", 1)),
    ("fixed-statistics", case("fixed-statistics")),
    ("default-perm", case("explicit-perm")),
    ("unused-part", UNUSED_PART),
    ("unsummed-broadcast", case("unsummed-broadcast")),
    ("output-broadcast", case("output-broadcast")),
    ("undeclared-broadcast", POSITIONS),
    *(("occasional-broadcast", case("occasional-broadcast", index)) for index in (0, 2, 3)),
    *(("shared-frozen-operand", case("shared-frozen-operand", index)) for index in range(3)),
    ("branch", case("select-branch")),
]


def test_every_row_is_shown():
    assert {row for row, _ in SHOWN} | {"switched-dropout"} == set(FAULTS)


@pytest.mark.parametrize(("row", "text"), SHOWN, ids=[row for row, _ in SHOWN])
def test_the_runtime_has_the_fault_and_the_repair_cures_it(row, text):
    assert_repaired(text, "wrong" if FAULTS[row].is_silent else "fails", opset=21)
    kind = "Builds, and is silently wrong" if FAULTS[row].is_silent else "Will not build"
    found = surgery.check(parse(text), target="ort-training", train="w*").findings[0].message
    assert found.startswith(kind) and FAULTS[row].words.split("{op}")[-1] in found


@pytest.mark.parametrize(
    "rule", ["inline-trained-function", "unroll-loop", "unroll-scan", "concat-in-body", "declare-rank"]
)
def test_faults_that_need_no_row_of_their_own(rule):
    assert_repaired(case(rule), "fails", opset=21)


def gradient(model, feed, folder):
    with training_worker(None) as worker:
        worker.ask("generate", str(folder), model.SerializeToString(), ["w"], [], seconds=60)
        gradients = worker.ask("gradients", str(folder), feed, seconds=60)[1]
        worker.ask("unload", seconds=60)
    return gradients["w"].tolist()


def test_a_dropout_that_is_switched_off(tmp_path):
    """Verification sets the ratio to 0, which hides this one."""
    text = """g (float[2] x, bool on) => (float y) <float[2] w = ?, float ratio = {0.5}> {
        z = Mul(x, w)
        dropped, mask = Dropout(z, ratio, on)
        y = ReduceSum<keepdims=0>(dropped) }"""
    feed = {"x": np.ones(2, np.float32), "on": np.array(False)}
    assert gradient(parse(text), feed, tmp_path) == [2, 2]
    assert gradient(fixed(text, verify=False).model, feed, tmp_path) == [1, 1]


def test_a_broadcast_is_right_whichever_side_is_one(tmp_path):
    text = """g (float[N,2] a, float[M,2] b) => (float y) <float[2] w = ?> {
        left = Mul(a, w)  right = Mul(b, w)  both = Add(left, right)
        y = ReduceSum<keepdims=0>(both) }"""
    model = fixed(text, verify=False).model
    for n, m in [(1, 3), (3, 1), (3, 3)]:
        feed = {"a": np.ones((n, 2), np.float32), "b": np.full((m, 2), 10, np.float32)}
        assert gradient(model, feed, tmp_path) == [33, 33]


def test_nan_in_the_other_branch_reaches_no_gradient(tmp_path):
    text = """g (float[2] x, bool roots) => (float y) <float[2] w = ?> {
        z = Mul(x, w)
        chosen = If(roots) <then_branch = a () => (float[2] p) { p = Sqrt(z) },
                            else_branch = b () => (float[2] q) { q = Neg(z) }>
        y = ReduceSum<keepdims=0>(chosen) }"""
    feed = {"x": np.array([-2, 0], np.float32), "roots": np.array(False)}
    assert gradient(fixed(text, verify=False).model, feed, tmp_path) == [2, 0]


def test_what_the_runtime_mends_by_itself_is_no_finding():
    text = """g (float[N,1,4] x) => (float[N,1,2] y) <float[4] w = ?> {
        z = Mul(x, w)
        same = Dropout(z)
        y = MaxPool<kernel_shape=[2], strides=[2]>(same) }"""
    assert fixed(text, skip="all").verdict == "passed"
    assert {each.severity for each in surgery.check(parse(text), target="ort-training").findings} == {"info"}


def test_a_model_that_is_too_new():
    model = assert_trains("""<ir_version: 11, opset_import: ["": 23]>
        g (float[N,4] x) => (float[N,4] y) <float[4] w = ?> { y = RMSNormalization(x, w) }""").model
    assert (model.ir_version, model.opset_import[0].version) == (10, 21)


def test_an_opset_that_is_too_old_for_the_repairs():
    text = """g (float[N,4] x, float[M,4] other) => (float[?,2] y) <float[4] w = ?> {
        z = Mul(x, w)  both = Add(z, other)  y, unused = Split<axis=1>(both) }"""
    assert_trains(text, opset=9)


def test_only_frozen_biases_fold_and_a_second_run_changes_nothing():
    path, options = (
        TESTS.parent / "fixtures" / "deberta" / "v1.symbolic.onnx",
        {"target": "ort-training", "verify": False},
    )

    def biases(result):
        return [each.name for each in result.model.graph.initializer if each.name.endswith(("q_bias", "v_bias"))]

    trained = surgery.fix(path, **options)
    assert len(biases(trained)) == 2 and set(biases(trained)) <= set(trained.requires_grad)
    again = surgery.fix(trained.model, **options)
    assert (again.steps, sorted(again.requires_grad)) == ([], sorted(trained.requires_grad))
    frozen = surgery.fix(path, target="ort-training", freeze=["*q_bias", "*v_bias"])
    assert (frozen.ok, biases(frozen)) == (True, []) and "all 19 gradients equal our own" in frozen.checked[-1]
