import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import operators, parse

from surgery.cli import main

MODEL = "g (float[N,2] x) => (float[N,2] y) { a = Identity(x)  b = Identity(a)  y = Relu(b) }"
X = np.float32([[1, -1]])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(MODEL), "m.onnx")


@pytest.fixture
def surgery(capsys):
    def run(command):
        status = main(command.split())
        return status, *capsys.readouterr()

    return run


def test_fix_prints_a_plain_summary_grouped_by_rule(surgery):
    status, out, err = surgery("fix m.onnx -o out.onnx")
    assert (status, err) == (0, "")
    assert out.splitlines()[:3] == ["2  identity  exact", "Nodes: 3 -> 1  (Identity 2 -> 0)", "Verdict: passed"]
    assert operators(onnx.load("out.onnx")) == ["Relu"]


def test_fix_in_place(surgery):
    assert surgery("fix m.onnx -o m.onnx")[0] == 0
    assert operators(onnx.load("m.onnx")) == ["Relu"]


def test_json_is_one_document(surgery):
    report = json.loads(surgery("fix m.onnx -o out.onnx --json")[1])
    assert (report["verdict"], report["dropped"], report["findings"]) == ("passed", [], [])
    assert (report["steps"], report["written"]) == ({"identity": 2}, "out.onnx")
    findings = json.loads(surgery("check m.onnx --json")[1])["findings"]
    assert [sorted(finding) for finding in findings] == [["message", "node", "rule", "severity"]] * 2


def test_a_failure_writes_only_with_force(surgery):
    np.savez("wrong.npz", x=X, y=X)
    status, out, _ = surgery("fix m.onnx -o out.onnx --samples wrong.npz")
    assert (status, "Verdict: failed" in out, Path("out.onnx").exists()) == (1, True, False)
    assert surgery("fix m.onnx -o out.onnx --samples wrong.npz --force")[0] == 1
    assert Path("out.onnx").exists()
    assert surgery("fix m.onnx -o out.onnx --samples wrong.npz --atol 2")[0] == 0


def test_strict_fails_an_unchecked_result(surgery):
    assert surgery("fix m.onnx -o out.onnx --no-verify --strict")[0] == 1
    assert not Path("out.onnx").exists()
    assert surgery("fix m.onnx -o out.onnx --no-verify")[0] == 0


def test_skip_turns_a_rule_off(surgery):
    assert "No rule applies." in surgery("fix m.onnx -o out.onnx --skip identity --no-verify")[1]


def test_check_fails_on_a_model_that_does_not_load(surgery):
    onnx.save(parse(MODEL.replace("Relu", "Nonsense")), "bad.onnx")
    status, out, _ = surgery("check bad.onnx")
    assert (status, "Nonsense" in out) == (1, True)


def test_check_leads_with_whether_anything_is_wrong(surgery):
    tidying = "`surgery fix` would tidy 2 places (identity); --all lists them."
    assert surgery("check m.onnx")[1].splitlines() == ["Found nothing wrong.", tidying]
    assert surgery("check m.onnx --all")[1].splitlines()[:2] == ["Found nothing wrong.", "info identity x2"]
    onnx.save(parse(MODEL.replace("Relu", "Nonsense")), "bad.onnx")
    first, second, *_, last = surgery("check bad.onnx")[1].splitlines()
    assert (first, second.split()[0], last) == ("Found 1 error.", "error", tidying)
    assert surgery("check m.onnx bad.onnx")[1].splitlines()[:3] == [first, "m.onnx", "  Found nothing wrong."]


@pytest.mark.parametrize(("severity", "why"), [("ERROR", "an error remains"), ("WARNING", "--strict counts a warning")])
def test_what_is_not_written_has_not_passed(surgery, severity, why):
    Path("picky.py").write_text(
        "from surgery.rulekit import *\n@rule('picky', root='Relu', effect=EXACT)\ndef picky(node, op):\n 'Ours.'\n"
        f" op.found('No Relu.', {severity})\n require(False, 'no other will do')"
    )
    onnx.save(parse(MODEL.replace("Relu", "Abs")), "good.onnx")
    for models in ("m.onnx -o out.onnx", "good.onnx m.onnx -o out"):
        status, out, _ = surgery(f"fix {models} --rules picky.py --strict")
        assert status == 1 and "Nothing was written" in out and why in out and "passed" not in out
    assert "Verified, but held back" in out
    document = json.loads(surgery("fix m.onnx -o out.onnx --rules picky.py --strict --json")[1])
    assert (document["verdict"], document["ok"], document["written"]) == ("failed", False, None)


def test_compare_says_that_one_model_is_clean_only_if_it_is(surgery):
    assert "Found no NaN or overflow." in surgery("compare m.onnx")[1]
    onnx.save(parse(MODEL.replace("y = Relu(b)", "z = Sub(a, b)  y = Div(z, z)")), "nan.onnx")
    assert "Found no NaN" not in surgery("compare nan.onnx")[1]


def test_compare(surgery):
    onnx.save(parse(MODEL.replace("Relu", "Abs")), "other.onnx")
    assert surgery("compare m.onnx m.onnx")[0] == 0
    assert surgery("compare m.onnx other.onnx")[0] == 1


def test_rules_lists_and_explains(surgery):
    assert "batchnorm-into-layer" in surgery("rules")[1]
    assert "One Identity stays" in surgery("rules identity")[1]
    assert {rule["group"] for rule in json.loads(surgery("rules fold --json")[1])["rules"]} == {"fold"}


def test_text_from_a_model_stays_text(surgery):
    model = parse(MODEL)
    model.graph.node[0].name = "[red]x\x1b[2J\n:smile:"
    onnx.save(model, "m.onnx")
    assert r"[red]x\x1b[2J\n:smile:" in surgery("check m.onnx --all")[1]


def make_bad_inputs():
    Path("empty.onnx").touch()
    Path("cut.onnx").write_bytes(Path("m.onnx").read_bytes()[:40])
    Path("text.onnx").write_text("not a model, only some words\n")
    Path("lfs.onnx").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    model = parse(MODEL)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(999, np.float32), "w"))
    onnx.save(model, "split.onnx", save_as_external_data=True, location="gone.data")
    Path("gone.data").unlink()
    np.savez("name.npz", xx=X)
    np.savez("type.npz", x=np.array([["a", "b"]]))
    np.savez("rank.npz", x=X[0])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("missing.onnx", "missing.onnx"),
        ("empty.onnx", "empty"),
        ("cut.onnx", "cut"),
        ("text.onnx", "ONNX"),
        ("lfs.onnx", "Git LFS"),
        ("split.onnx", "gone.data"),
        ("m.onnx --rule identiti", "Did you mean 'identity'"),
        ("m.onnx --skip cleen", "Did you mean 'clean'"),
        ("m.onnx --samples name.npz", "xx"),
        ("m.onnx --samples type.npz", "float32"),
        ("m.onnx --samples rank.npz", "rank"),
        ("m.onnx --ops-library text.onnx", "no library of custom operators"),
        ("m.onnx --opset 99", "not 99"),
        ("m.onnx --forbid Relu,gelu", "Did you mean Gelu"),
        ("m.onnx --target tpu", "no target 'tpu'"),
        ("m.onnx --rtol -1", "rtol"),
        ("m.onnx -o nowhere/out.onnx", "nowhere does not exist"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(surgery, arguments, words):
    make_bad_inputs()
    status, out, err = surgery(f"fix -o out.onnx {arguments}")
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert words in err
    assert not Path("out.onnx").exists()


def imported_by(*arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "surgery", *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_imports_nothing_heavy():
    assert not imported_by("--help") & {"onnx", "numpy", "rich"}


def test_a_plain_fix_imports_neither_onnxscript_nor_the_runtime():
    imported = imported_by("fix", "m.onnx", "-o", "out.onnx")
    assert "onnx_ir._core" in imported
    assert not imported & {"sympy", "onnxscript", "onnx_graphsurgeon", "onnxruntime", "torch"}


def test_a_plain_fix_in_a_pipe_imports_neither_idle_groups_nor_the_console():
    imported = imported_by("fix", "m.onnx", "-o", "out.onnx")
    groups = {name.split(".")[1] for name in imported if name.startswith("surgery_rules.")}
    assert "legalize" in groups
    assert not groups & {"fast", "placement", "trainable"}
    assert "rich.console" not in imported


def test_onnx_irs_arithmetic_on_sizes_survives_the_quick_start():
    script = """
import argparse, sys
from surgery.cli import start
start.hasten(argparse.Namespace(command="rules"))
import onnx_ir
assert "sympy" not in sys.modules
print((onnx_ir.SymbolicDim("max(n, 3)") // 2).evaluate({"n": 9}), sys.modules["sympy"].Max.__name__)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "4 Max\n"


def test_onnx_irs_properties_behave_as_ever_after_the_quick_start():
    script = """
import argparse
from surgery.cli import start
start.hasten(argparse.Namespace(command="rules"))
import onnx_ir as ir
node = ir.Node("ai.onnx", "Neg", [x := ir.Value(name="x")])
node.op_type, x.name = "Abs", "renamed"
try:
    node.inputs = []
except AttributeError:
    print(repr(node.domain), node.op_type, node.inputs[0].name, node.outputs[0].producer() is node)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "'' Abs renamed True\n"


def test_dataclasses_behave_as_ever_after_the_quick_start():
    script = """
import argparse, dataclasses, inspect, pickle
from surgery.cli import start
start.hasten(argparse.Namespace(command="rules"))
from surgery.facts import Fact
from surgery.runtime import Failure
one = Failure("why", at_load=True)
assert {one, Failure("why", True), pickle.loads(pickle.dumps(one))} == {one} != {dataclasses.replace(one, reason="")}
assert Fact(shape=(1,)) == Fact(None, (1,)) != Fact()
try:
    one.reason = ""
except dataclasses.FrozenInstanceError:
    print(one, *inspect.signature(dataclasses.make_dataclass("Theirs", ["a", "b"])).parameters)
"""
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert said == "Failure(reason='why', at_load=True, out_of_time=False) a b\n"


def test_an_input_that_was_not_freed_with_the_others_is_named(surgery):
    onnx.save(parse("g (float[2,7] x, float[2,7] mask) => (float[2,7] y) { y = Mul(x, mask) }"), "two.onnx")
    status, out, _ = surgery("fix two.onnx -o out.onnx --shape x=batch,seq")
    assert status == 1 and "mask needs --shape too" in out
