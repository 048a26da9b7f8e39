"""Before opset 11, onnx takes the shape of one branch for that of the If."""

import numpy as np
import pytest
from harness import parse, run

import surgery

UNEVEN = """
g (float[N] x, bool c, bool d) => (float[?] y) <float four = {4}, int64[1] one = {1}> {
  y = If(c) <then_branch = a () => (float[?] p) { p = Reshape(four, one) },
             else_branch = b () => (float[?] q) {
    q = If(d) <then_branch = e () => (float[?] r) { r = Neg(x) }, else_branch = f () => (float[?] s) { s = Abs(x) }>
  }>
}"""
EVEN = """
g (float[N] x, bool c) => (float[N] y) {
  y = If(c) <then_branch = a () => (float[N] p) { p = Neg(x) }, else_branch = b () => (float[N] q) { q = Abs(x) }>
}"""


def opset_of(model):
    return next(each.version for each in model.opset_import if not each.domain)


@pytest.mark.parametrize("opset", [9, 10])
def test_branches_of_two_shapes_raise_the_opset(opset):
    feed = {"x": np.float32([1, 2, 3]), "c": np.array(False), "d": np.array(True)}
    assert run(parse(UNEVEN, opset), feed)[0].tolist() == [-1, -2, -3]
    result = surgery.fix(parse(UNEVEN, opset), verify=False)
    assert run(result.model, feed)[0].tolist() == [-1, -2, -3]
    assert (opset_of(result.model), result.ok) == (11, True)


def test_they_are_not_taken_below_opset_11():
    result = surgery.fix(parse(UNEVEN, 13), opset=10, verify=False)
    assert not result.ok
    assert any("must give one shape" in finding.message for finding in result.findings)


def test_they_are_an_error_where_the_old_opset_is_asked_for():
    result = surgery.fix(parse(UNEVEN, 9), opset=9, verify=False)
    assert [finding.rule for finding in result.findings if finding.severity == "error"] == ["branch-shapes"]


@pytest.mark.parametrize(("opset", "options"), [(9, {}), (13, {"opset": 9})])
def test_branches_of_one_shape_need_no_newer_opset(opset, options):
    result = surgery.fix(parse(EVEN, opset), **options)
    assert (opset_of(result.model), result.verdict, result.findings) == (9, "passed", [])
