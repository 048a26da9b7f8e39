"""Where only the runtime knows why a model fails, the finding still names the node and its operands."""

import numpy as np

import surgery
from surgery.testing import parse

DIVIDES_BY_ZERO = """g (int64[N] x, bool c) => (int64[N] y) <int64 zero = {0}> { a = Abs(x) y = If(c) <
    then_branch = t () => (int64[N] p) { p = Neg(a) },
    else_branch = e () => (int64[N] r) { n = Neg(a) d = Div(n, zero) r = Abs(d) }> }"""


def errors(report):
    return [each for each in report.findings if each.severity == "error"]


def test_a_node_in_a_branch_that_the_runtime_does_not_name():
    model = parse(DIVIDES_BY_ZERO)
    for report in (surgery.check(model), surgery.fix(model), surgery.compare(model)):
        (error,) = errors(report)
        assert error.node == "d" and "The Div node d is given n: int64[N], zero: int64[] = {0}." in error.message


def test_a_run_that_fails_shows_the_real_shapes():
    model = parse("g (float[N] x, int64[2] s) => (float[?,?] y) { k = NonZero(x) f = Cast<to=1>(k) y = Reshape(f, s) }")
    sample = {"x": np.float32([1, 0, 2, 3]), "s": np.array([2, 2])}
    for given in (sample, sample | {"y": np.zeros((2, 2), np.float32)}):
        (error,) = errors(surgery.compare(model, samples=given))
        assert "The Reshape node y is given f: float[1,3], s: int64[2] = {2,2}." in error.message


def test_indices_show_their_range():
    model = parse("g (float[4] x, int64[N] i) => (float[N] y) { y = Gather(x, i) }")
    (error,) = errors(surgery.fix(model, samples={"x": np.ones(4, np.float32), "i": np.arange(20)}))
    assert error.node == "y" and "i: int64[20] from 0 to 19." in error.message
