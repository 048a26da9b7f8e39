"""Runs `GROUP/RULE.onnxtxt`. A case is a graph in ONNX text after one of these lines:

# fires: OPERATORS LEFT [| OPTIONS]
# fits: | like=NAME
# measures: OPERATORS LEFT
# refuses: PART OF THE REASON [| OPTIONS]
# reports: PART OF THE FINDING [| OPTIONS]
# doubts: PART OF THE GUESS [| OPTIONS]
# trusts: [| OPTIONS]
# limits: PART OF THE LIMIT [| OPTIONS]

OPTIONS are keywords of `surgery.fix`, such as `opset=13, forbid=["Gelu"]`. With `like=NAME`, the right outputs are
those of the file's graph after `# defines: NAME`, for a case whose own graph nothing can run.

The cases of `trainable` have the target `ort-training`, and train the initializers named `w*`. They need no training
build: the tests in `on_device` hold the gradients against the real one.
"""

import re
from pathlib import Path

import pytest
from harness import assert_same_outputs, assert_sound, run

import surgery
from surgery.testing import assert_fires, assert_refuses, parse


def cases(*kinds):
    found = []
    for path in sorted(Path(__file__).parent.glob("*/*.onnxtxt")):
        parts = re.split(
            r"^# (fires|fits|measures|refuses|reports|doubts|trusts|limits|defines):(.*)\n",
            path.read_text(),
            flags=re.MULTILINE,
        )[1:]
        blocks = list(zip(parts[::3], parts[1::3], parts[2::3], strict=True))
        defined = {line.strip(): parse(text) for kind, line, text in blocks if kind == "defines"}
        for index, (kind, line, text) in enumerate(blocks):
            if kind in kinds:
                expected, _, keywords = line.partition("|")
                options = eval(f"dict({keywords})", defined.copy())
                if path.parent.name == "trainable":
                    options = {"target": "ort-training", "train": "w*", **options}
                found.append(pytest.param(path.stem, expected.strip(), text, options, id=f"{path.stem}-{index}"))
    return found


@pytest.mark.parametrize("kinds", [("fires", "fits", "measures", "reports", "doubts", "limits"), ("refuses",)])
def test_every_rule_has_both_kinds_of_case(kinds):
    asking_a_runtime = {
        "empty-constant-detour",
        "int32-on-device",
        "runtime-detour",
    }  # tests/targets/runtimes has theirs
    assert {case.values[0] for case in cases(*kinds)} | asking_a_runtime == {rule.id for rule in surgery.rules()}


@pytest.mark.parametrize(("rule", "left", "text", "options"), cases("fires"))
def test_fires(rule, left, text, options):
    # A repair may take several hops, so it has the other repairs to help it.
    group = surgery.rules(rule)[0].group
    helpers = {"structure", "legalize", group} if group in ("structure", "dynamic", "legalize", "trainable") else ()
    opt_in = [each.id for each in surgery.rules() if not each.default and each.group != "dynamic"]
    skip = ["all", *(each for each in opt_in if each != rule)]
    assert_fires(rule, text, leaves=left.split(), skip=skip, **{"rules": helpers, **options})


@pytest.mark.parametrize(("rule", "_", "text", "options"), cases("fits"))
def test_fits(rule, _, text, options):
    model, like = parse(text), options["like"]
    assert rule not in {step.rule for step in surgery.fix(model).steps}
    names = [value.name for value in model.graph.input]
    result = surgery.fix(model, reference=lambda *inputs: tuple(run(like, dict(zip(names, inputs, strict=True)))))
    assert result.verdict == "passed" and rule in {step.rule for step in result.steps}, result.findings
    assert_same_outputs(like, result.model)


@pytest.mark.parametrize(("rule", "left", "text", "options"), cases("measures"))
def test_measures(rule, left, text, options):
    """It acts on what runs show, and so not without verification."""
    assert surgery.fix(parse(text), skip="all", rules=rule, verify=False).steps == []
    result = surgery.fix(parse(text), skip="all", rules=rule)
    assert result.verdict == "passed" and [node.op_type for node in result.model.graph.node] == left.split()
    assert surgery.compare(parse(text)).verdict == "failed" != surgery.compare(result.model).verdict


@pytest.mark.parametrize(("rule", "reason", "text", "options"), cases("refuses"))
def test_refuses(rule, reason, text, options):
    limits = {name: options[name] for name in ("target", "opset", "forbid", "train") if name in options}
    reasons = assert_refuses(rule, text, reason, **limits)
    assert reason or not reasons  # a pass that finds nothing has no place at which to refuse


@pytest.mark.parametrize(("rule", "words", "text", "options"), cases("reports"))
def test_reports(rule, words, text, options):
    findings = surgery.fix(parse(text), verify=False, **options).findings
    assert any(words in finding.message for finding in findings if finding.rule == rule), findings


@pytest.mark.parametrize(("rule", "words", "text", "options"), cases("doubts"))
def test_doubts(rule, words, text, options):
    def guesses(**more):
        findings = surgery.fix(parse(text), verify=False, **options, **more).findings
        return [each.message for each in findings if each.rule == "guess" and words in each.message]

    assert guesses() and not guesses(skip=rule)


@pytest.mark.parametrize(("rule", "_", "text", "options"), cases("trusts"))
def test_trusts(rule, _, text, options):
    findings = surgery.fix(parse(text), verify=False, **options).findings
    assert [each.message for each in findings if each.rule in ("guess", rule)] == []


@pytest.mark.parametrize(("rule", "words", "text", "options"), cases("limits"))
def test_limits(rule, words, text, options):
    result = surgery.fix(parse(text), **options)
    assert result.verdict == "passed" and {step.rule for step in result.steps} & {rule, "found-limit"} == {rule}
    assert any(words in each.message for each in result.findings if each.rule == "limit"), result.findings
    assert words in {entry.key: entry.value for entry in result.model.metadata_props}["surgery.limits"]
    assert surgery.fix(result.model, verify=False, **options).steps == []


@pytest.mark.parametrize(("rule", "_", "text", "options"), cases("fires", "refuses"))
def test_all_rules_together_keep_the_outputs(rule, _, text, options):
    like, options = options.get("like"), {name: value for name, value in options.items() if name != "like"}
    group = surgery.rules(rule)[0].group
    if group == "trainable":
        result = surgery.fix(parse(text), verify=False, **options)
        assert_same_outputs(like or parse(text), result.model)
    elif group in ("clean", "fold") and "Random" not in text and "training" not in text:
        assert_sound(parse(text), **options)
    else:
        result = surgery.fix(parse(text), **options)
        # A near miss may leave an error, which fails the result though its runs show no fault.
        assert (result.dropped, result.verdict != "failed" or result._is_overruled) == ([], True), result.findings
