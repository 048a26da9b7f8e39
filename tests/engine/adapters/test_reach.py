"""A user's step is only as verified as the inputs reach."""

import sys

import numpy as np
import pytest
from harness import parse

import surgery
from surgery.rulekit import ROUNDING, rule

CHOICE = """n = Size(x)  most = Constant<value_int=%d>()  long = Greater(n, most)
    y = If(long) <then_branch = a () => (float[N] o) { o = Relu(x) },
        else_branch = b () => (float[N] p) { p = Neg(x) }>"""
MAIN = "g (float[N] x) => (float[N] y) { %s }"
CALLED = MAIN % "y = local.f(x)" + '<domain: "local", opset_import: ["": 21]> f (x) => (y) { %s }'


@rule("relu-to-max", root="Relu", effect=ROUNDING)
def relu_to_max(node, op):
    """Right."""
    return op.Max(node.inputs[0], op.constant(np.float32(0)))


@pytest.mark.parametrize(
    ("model", "samples", "verdict"),
    [
        (MAIN % CHOICE % 9000, (), "passed"),
        (MAIN % CHOICE % 200_000, (), "unchecked"),
        (MAIN % CHOICE % 200_000, {"x": np.ones(200_001, np.float32)}, "passed"),
        (CALLED % CHOICE % 200_000, (), "unchecked"),
        (CALLED % "y = Relu(x)", (), "passed"),
    ],
)
def test_a_branch_that_no_input_reached_is_unchecked(model, samples, verdict):
    result = surgery.fix(parse(model), rules=[relu_to_max], samples=samples)
    assert ([step.rule for step in result.steps], result.verdict) == (["relu-to-max"], verdict)


def test_a_rule_that_exits_has_only_raised():
    @rule("leaves", root="Relu", effect=ROUNDING)
    def leaves(node, op):
        """Exits."""
        sys.exit(0)

    (finding,) = surgery.fix(parse(MAIN % "y = Relu(x)"), rules=[leaves]).findings
    assert "SystemExit" in finding.message


def test_a_rule_file_imports_its_neighbours(tmp_path):
    (tmp_path / "beside_it.py").write_text("ROOT = 'Relu'")
    (tmp_path / "mine.py").write_text(
        "from beside_it import ROOT\nfrom surgery.rulekit import rule\n"
        "@rule('mine', root=ROOT, effect='exact')\ndef mine(node, op):\n 'Ours.'\n return op.Max(node.inputs[0], 0)"
    )
    result = surgery.fix(parse(MAIN % "y = Relu(x)"), rule_files=tmp_path / "mine.py", verify=False)
    assert [step.rule for step in result.steps] == ["mine"] and str(tmp_path) not in sys.path
