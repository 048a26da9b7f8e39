"""What `fix` says and does about speed. No test here depends on how long anything takes."""

import json

import numpy as np
import pytest
from harness import operators, parse
from paths import ROOT

import surgery
from surgery.cli import main
from surgery.runtime import Runner

FUSABLE = ROOT / "fixtures/transformers/bert_4_57.sdpa.ts.onnx"
BOTH = """g (float[N,4] x) => (float[N,4] y) <float r = {1.4142135}, float one = {1}, float half = {0.5}> {
    i = Identity(x)  d = Div(i, r)  e = Erf(d)  a = Add(e, one)  h = Mul(half, a)  z = Mul(i, h)
    n = Neg(z)  p = Exp(n)  b = Add(p, one)  y = Div(z, b)
}"""


def with_costs(monkeypatch, **costs):
    """A runtime on which each operator takes so many hundredths of a second, and otherwise one."""

    def race(_, models, feed):
        return [[sum(costs.get(each, 1) for each in operators(model)) / 100 for model in models]] * 5

    monkeypatch.setattr(Runner, "race", race)


def test_the_ratio_is_measured_on_the_largest_sample():
    samples = [{"x": np.ones((count, 4), np.float32)} for count in (2, 9, 3)]
    timing = surgery.fix(parse(BOTH), fast=True, samples=samples).timing
    assert 0 < timing.low <= timing.ratio <= timing.high and timing.rounds >= 5
    assert timing.sample == surgery.fix(parse(BOTH), fast=True, samples=[samples[1]] * 2).timing.sample.replace(
        "1", "2"
    )


@pytest.mark.parametrize("options", [{}, {"fast": True, "verify": False}, {"fast": True, "target": "cuda"}])
def test_nothing_is_claimed_that_was_not_measured(options):
    result = surgery.fix(parse(BOTH), **options)
    assert result.timing is None and "timing" not in result.to_json()


def test_a_rule_that_slows_the_model_is_taken_back_alone(monkeypatch):
    with_costs(monkeypatch, Gelu=20)
    result = surgery.fix(parse(BOTH), fast=True)
    assert {step.rule for step in result.steps} == {"identity", "silu"}
    assert (result.verdict, result.dropped, result.timing.ratio) == ("passed", [], pytest.approx(0.7))
    assert [(each.rule, "taken back" in each.message) for each in result.findings] == [("gelu", True)]


def test_the_command_reports_the_ratio(monkeypatch, tmp_path, capsys):
    with_costs(monkeypatch)
    command = ["fix", str(FUSABLE), "--fast", "-o", str(tmp_path / "out.onnx")]
    assert main([*command, "--json"]) == 0
    ratio = json.loads(capsys.readouterr().out)["timing"]["ratio"]
    assert main(command) == 0 and f"Run time: {ratio:.2f} of the original's" in capsys.readouterr().out


def test_plain_fix_says_when_it_hides_attention_from_other_tools():
    def says(path, **options):
        return any(each.rule == "other-tools" for each in surgery.fix(path, verify=False, **options).findings)

    assert says(FUSABLE)
    assert not says(FUSABLE, fast=True) and not says(FUSABLE, skip="unsqueeze-chain")
    assert not says(FUSABLE.with_name("bert.sdpa.dynamo.onnx"))
