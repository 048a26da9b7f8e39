import json
import subprocess
import sys

import onnx
import pytest
from harness import assert_same_outputs, operators

import surgery
from surgery.cli import main
from surgery.engine import installed_rules, read_rules
from surgery.testing import parse

MODEL = """g (float[N] x) => (float[N] y) {
    i = Identity(x)  [one] a = Relu(i)  b = Neg(a)  c = Exp(x)  [two] d = Relu(b)  y = Sum(a, c, d) }"""
RELU_TO_ABS = """
from onnxscript.rewriter import RewriteRule

relu_to_abs = RewriteRule(lambda op, x: op.Relu(x), lambda op, x: op.Abs(x))
"""
EVERY_KIND = """
from __future__ import annotations
import onnx_graphsurgeon as surgeon
from onnxscript.rewriter import RewriteRule, RewriteRuleSet
from surgery.rulekit import EXACT, adopt, rule

@rule("ours", root="Relu", effect=EXACT, default=False)
def ours(node, op):
    "Opt-in."

def sum_of_two(op, x, y):
    return op.Add(x, y)

def as_sum(op, x, y):
    return op.Sum(x, y)

by_variable = RewriteRule(sum_of_two, as_sum)
both = RewriteRuleSet([by_variable, RewriteRule(sum_of_two, as_sum)], commute=True)
rules = [RewriteRule(sum_of_two, as_sum, name="identity")]
original = RewriteRule(sum_of_two, as_sum)
declared = adopt(original, id="declared", effect=EXACT)

def annotated(graph: surgeon.Graph): ...
def _private(graph: surgeon.Graph): ...
def helper(graph: surgeon.Graph, name): ...
def plain(graph): ...

@adopt
def decorated(graph): ...
"""
RAISES = """
from surgery.rulekit import EXACT, rule

def look_up(node):
    return {}[node.name + "\\x1b[2J"]

@rule("buggy", root="Relu", effect=EXACT)
def buggy(node, op):
    "Raises."
    print("looking")
    return op.Abs(node.inputs[0]), look_up(node)
"""


@pytest.fixture
def fix(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(MODEL), "m.onnx")

    def run(source, *options):
        (tmp_path / "own.py").write_text(source)
        status = main(["fix", "m.onnx", "-o", "out.onnx", "--rules", "own.py", *options])
        return status, *capsys.readouterr()

    return run


def test_a_wrong_onnxscript_rule_is_named_and_dropped(fix):
    status, out, _ = fix(RELU_TO_ABS)
    assert (status, "warning relu_to_abs" in out, "steps were dropped" in out) == (0, True, True)
    written = onnx.load("out.onnx")
    assert operators(written) == ["Relu", "Neg", "Exp", "Relu", "Sum"]
    assert_same_outputs(parse(MODEL), written)
    assert json.loads(fix(RELU_TO_ABS, "--json")[1])["dropped"] == ["relu_to_abs"]


def test_a_file_gives_each_rule_once_under_a_readable_id(tmp_path):
    (tmp_path / "own.py").write_text(EVERY_KIND)
    assert {rule.id: rule.effect for rule in read_rules(tmp_path / "own.py")} == {
        **dict.fromkeys(["ours", "declared"], "exact"),
        **dict.fromkeys(["by_variable", "sum_of_two", "identity_1", "annotated", "decorated"], "rounding"),
    }


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("x = 1", "own.py: it has no rules"),
        ("x = 1\n1 / 0", "own.py, line 2: ZeroDivisionError"),
        ("x = 1\ndef", "line 2"),
        (RELU_TO_ABS.replace("Abs(x))", "Abs(x), as_function=True)"), "as_function"),
    ],
)
def test_a_bad_file_is_bad_usage(fix, source, words):
    status, _, err = fix(source)
    assert (status, words in err) == (2, True), err


def test_what_is_no_rule_is_named():
    with pytest.raises(surgery.UsageError, match="42 is no rule"):
        surgery.check(parse(MODEL), rules=[42])


def test_a_rule_that_raises_is_reported_once_with_its_own_frames(fix):
    status, out, _ = fix(RAISES, "--json")
    (finding,) = json.loads(out)["findings"]
    assert (status, finding["node"], "at 2 nodes" in finding["message"]) == (0, "one", True)
    places = [line.rpartition("/")[2] for line in finding["traceback"] if line.startswith("File")]
    assert places == ['own.py", line 11, in buggy', 'own.py", line 5, in look_up']
    assert operators(onnx.load("out.onnx")) == ["Relu", "Neg", "Exp", "Relu", "Sum"]
    shown = fix(RAISES.replace("{}[", "int(").replace('2J"]', '2J")'))[1]
    assert "\n      return op.Abs(node.inputs[0]), look_up(node)\n" in shown and "\x1b" not in shown


@pytest.mark.parametrize(
    "source",
    [
        RELU_TO_ABS.replace("op.Abs(x)", "1 / 0").replace("Relu", "Identity"),
        "import onnx_graphsurgeon as gs\n\n\ndef f(graph: gs.Graph): graph.nodes.clear(); 1 / 0",
    ],
    ids=["onnxscript", "graphsurgeon"],
)
def test_a_foreign_rule_that_raises_shows_only_the_users_frame(fix, source):
    (finding,) = json.loads(fix(source, "--json")[1])["findings"]
    place, _, cause = finding["traceback"]
    assert ('own.py", line 4' in place, cause) == (True, "ZeroDivisionError")
    assert_same_outputs(parse(MODEL), onnx.load("out.onnx"))


@pytest.mark.parametrize(
    ("root", "edit", "words"),
    [
        ('"Relu"', 'node.op_type = "Abs"', "the rule buggy changed the node one in place"),
        ('"Neg"', 'op.graph[-3].op_type = "Abs"', "the rule buggy changed the model in place"),
        ('"<graph>"', 'node[1].op_type = "Abs"', "the rule buggy changed the model in place"),
    ],
)
def test_a_rule_that_edits_in_place_stops_the_command(fix, tmp_path, root, edit, words):
    source = RAISES.replace('"Relu"', root).replace('print("looking")', f"{edit}; return ()")
    status, _, err = fix(source)
    assert (status, words in err, (tmp_path / "out.onnx").exists()) == (2, True, False), err


@pytest.mark.parametrize(
    ("target", "source", "words"),
    [
        ("pack_a", RELU_TO_ABS, None),
        ("pack_b:relu_to_abs", RELU_TO_ABS + "other = RewriteRule(lambda op, x: op.Neg(x), lambda op, x: x)", None),
        ("pack_c", "import no_such_module", "'mine = pack_c' in surgery.rules is broken: ModuleNotFoundError.*my-pack"),
    ],
)
def test_an_entry_point(tmp_path, monkeypatch, target, source, words):
    (tmp_path / f"{target.partition(':')[0]}.py").write_text(source)
    (info := tmp_path / "my_pack-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-pack\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[surgery.rules]\nmine = {target}\n")
    ours = {rule.id for rule in installed_rules()}
    monkeypatch.syspath_prepend(tmp_path)
    if words:
        with pytest.raises(surgery.UsageError, match=words):
            installed_rules.__wrapped__()
    else:
        assert {rule.id for rule in installed_rules.__wrapped__()} - ours == {"relu_to_abs"}
        assert {rule.id for rule in installed_rules.__wrapped__(("fast",))} == {*ours, "relu_to_abs"}


def test_nothing_is_imported_that_no_rule_needs():
    script = "import sys, surgery.testing; surgery.rules(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"onnxscript", "onnx_graphsurgeon", "pytest"}.isdisjoint(modules)


def test_idle_groups_leave_the_other_rules_and_their_order_as_they_are():
    idle = ("fast", "placement", "trainable")
    assert list(installed_rules(idle)) == [rule for rule in installed_rules() if rule.group not in idle]
