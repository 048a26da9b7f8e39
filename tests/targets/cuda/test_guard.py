from pinned import between

import surgery
from surgery.rulekit import ERROR, EXACT, INFO, require, rule


def through_the_cpu(severity):
    @rule("detour", root="Abs", effect=EXACT, severity=severity)
    def detour(node, op):
        """Takes an operator without a CUDA kernel."""
        return op.Max(node.inputs[0], op.Neg(op.Add(node.inputs[0], op.Atan(op.Sub(*[node.inputs[0]] * 2)))))

    return detour


@rule("double", root="Sum", effect=EXACT)
def double(node, op):
    """Harmless."""
    require(len(node.inputs) == 2, "it has other than two inputs")
    return op.Add(*node.inputs)


MODEL = between("c = Sum(a, a) d = Abs(c) b = Sum(d, a)")


def fix(*rules, **options):
    return surgery.fix(MODEL, target="cuda:1.32", skip="all", rules=rules, **options)


def test_a_rule_that_adds_copies_is_taken_back_and_the_others_stay():
    result = fix(through_the_cpu(INFO), double)
    assert [step.rule for step in result.steps] == ["double", "double"]
    assert [(finding.rule, finding.severity) for finding in result.findings] == [("detour", "info")]
    assert (result.memcpy.counts, result.dropped, result.verdict) == ({"unoptimized": 0, "default": 0}, [], "passed")


def test_check_does_not_promise_a_step_that_would_be_taken_back():
    report = surgery.check(MODEL, target="cuda:1.32", skip="all", rules=[through_the_cpu(INFO)])
    assert ["taken back" in finding.message for finding in report.findings] == [True]


def test_a_repair_stays_although_it_adds_copies():
    result = fix(through_the_cpu(ERROR), double, verify=False)
    assert sorted(step.rule for step in result.steps) == ["detour", "double", "double"]
    assert (result.memcpy_before.default, result.memcpy.default) == (0, 2)
    assert [finding.severity for finding in result.findings if finding.rule == "memcpy"] == ["warning"]


def test_a_rule_after_a_repair_may_add_no_more():
    @rule("late", root="Sum", effect=EXACT, last=True)
    def late(node, op):
        """Takes the same detour."""
        first, second = node.inputs
        return op.Add(op.Add(first, second), op.Atan(op.Sub(first, first)))

    result = fix(through_the_cpu(ERROR), late, verify=False)
    assert [step.rule for step in result.steps] == ["detour"]
    assert result.memcpy.unoptimized == 2
