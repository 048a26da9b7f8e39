"""ONNX's operator tests, taken to other opsets: each result is right or refused, never wrong."""

import onnx
import pytest
from onnx_suite import fault_of, plain_cases
from surgery_rules.lowering.opsets import revisions

import surgery
from surgery.runtime import Runner


@pytest.fixture(scope="module")
def runner():
    with Runner() as runner:
        yield runner


@pytest.fixture(scope="module")
def passing(runner):
    return [case for case in plain_cases() if fault_of(case.model, case, runner) is None]


def fault_of_result(result, opset, case, runner):
    model = result.model
    if {each.version for each in model.opset_import if each.domain == ""} - {opset}:
        return "it is at another opset"
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return str(error)
    return fault_of(model, case, runner)


@pytest.mark.parametrize("opset", [13, 17, 21])
def test_operator_tests_convert_or_are_refused(opset, passing, runner):
    wrong, refused = {}, []
    for case in passing:
        # Tidying has tests of its own, and takes most of the time.
        result = surgery.fix(case.model, opset=opset, verify=False, skip=["clean", "fold"])
        if crashes := [finding.message for finding in result.findings if "The rule" in finding.message]:
            wrong[case.name] = crashes[0]
        elif not result.ok:
            refused.append(case.name)
        elif fault := fault_of_result(result, opset, case, runner):
            wrong[case.name] = fault
    print(f"opset {opset}: {len(passing) - len(refused) - len(wrong)} of {len(passing)} convert")
    assert wrong == {}
    assert len(refused) <= 0.1 * len(passing), refused


def test_a_revision_that_nobody_compared_is_not_crossed(monkeypatch):
    monkeypatch.setattr(revisions, "NEWEST_REVIEWED", 13)
    model = onnx.parser.parse_model("""
        <ir_version: 7, opset_import: ["": 13]>
        g (float[N] x) => (float[N] y) { y = Add(x, x) }
    """)
    result = surgery.fix(model, opset=14, verify=False)
    assert not result.ok
    assert any("newer than this release knows" in finding.message for finding in result.findings)


def test_being_asked_for_another_opset_is_no_error_but_an_unloadable_one_is():
    def check(stamp, **options):
        text = f'<ir_version: 7, opset_import: ["": {stamp}]> g (float[N] x) => (float[N] y) {{ y = Relu(x) }}'
        return surgery.check(onnx.parser.parse_model(text), **options)

    assert check(13, opset=17).ok
    assert "unloadable-opset" in {finding.rule for finding in check(5).findings if finding.severity == "error"}


def test_the_runtimes_own_operators_survive_a_conversion():
    model = onnx.parser.parse_model("""
        <ir_version: 7, opset_import: ["": 11]>
        g (float[N,2] x) => (float[N,2] y) <float[2] scale = {1, 2}> { y = LayerNormalization(x, scale) }
    """)
    kept, decomposed = (surgery.fix(model, opset=opset) for opset in (17, 13))
    assert (kept.verdict, dict(kept.operators_after)) == ("passed", {"LayerNormalization": 1})
    assert decomposed.verdict == "passed" and "LayerNormalization" not in decomposed.operators_after
