"""Runs `GROUP/RULE.onnxtxt`. Each case starts with `# fires: OPERATORS LEFT` or `# refuses: PART OF THE REASON`."""

import re
from pathlib import Path

import pytest
from harness import assert_sound, operators, parse

import surgery
from surgery.engine import Engine, select
from surgery.files import load
from surgery.runtime import Runner


def cases(kind):
    found = []
    for path in sorted(Path(__file__).parent.glob("*/*.onnxtxt")):
        parts = re.split(r"^# (fires|refuses):(.*)\n", path.read_text(), flags=re.MULTILINE)[1:]
        for index, (word, expected, text) in enumerate(zip(parts[::3], parts[1::3], parts[2::3], strict=True)):
            if word == kind:
                found.append(pytest.param(path.stem, expected.strip(), text, id=f"{path.stem}-{index}"))
    return found


@pytest.mark.parametrize("kind", ["fires", "refuses"])
def test_every_rule_has_both_kinds_of_case(kind):
    assert {case.values[0] for case in cases(kind)} == {rule.id for rule in surgery.rules()}


@pytest.mark.parametrize(("rule", "left", "text"), cases("fires"))
def test_fires(rule, left, text):
    result = assert_sound(parse(text), skip="all", rules=rule)
    assert {step.rule for step in result.steps} == {rule}
    assert operators(result.model) == left.split()


@pytest.mark.parametrize(("rule", "reason", "text"), cases("refuses"))
def test_refuses(rule, reason, text):
    with Runner() as runner:
        engine = Engine(load(parse(text)).model, select([rule], ["all"]), runner)
        assert list(engine.run()) == []
    assert engine.findings == [] or reason in engine.findings[0].message
    reasons = [refusal.reason for refusal in engine.trace.refusals[rule].values()]
    # A pass that finds nothing has no place at which to refuse.
    assert any(reason in each for each in reasons) if reason else not reasons, reasons


@pytest.mark.parametrize(("rule", "_", "text"), cases("fires") + cases("refuses"))
def test_all_rules_together_keep_the_outputs(rule, _, text):
    if "Random" not in text and "training" not in text:
        assert_sound(parse(text))
    else:
        assert surgery.fix(parse(text)).dropped == []
