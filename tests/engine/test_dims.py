"""Arithmetic on dims gives on the runtime what it gives in Python."""

import itertools
import operator

import numpy as np
import onnx
import pytest
from drafts import op_at
from harness import parse, run

import surgery
from surgery.facts import evaluate
from surgery.facts.symbolic.order import first_nonzero, maximum, minimum
from surgery.facts.symbolic.substitution import broadcast
from surgery.rulekit import EXACT, Dim, Refusal, rule

MODEL = "g (float[A,B,3] x, int32[2] k) => (int64[C] y) { y = NonZero(k) }"
OPSETS = (9, 10, 11, 12, 13, 18, 21)
ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)


def drafted(formula, opset):
    """A model that gives the vector `formula(op, x, k)`."""

    @rule("sizes", root="NonZero", effect=EXACT)
    def sizes(node, op):
        """Stands in for the node."""
        return op.dims(*formula(op, *op.model.graph.inputs))

    result = surgery.fix(parse(MODEL, opset), rules=[sizes], skip="all", verify=False)
    assert "sizes" in [step.rule for step in result.steps], result.findings
    onnx.checker.check_model(result.model, full_check=True)
    return result.model


def computed(model, a, b, k=(1, 1)):
    return run(model, {"x": np.zeros((a, b, 3), "f"), "k": np.array(k, "i")})[0].tolist()


@pytest.mark.parametrize("opset", OPSETS)
def test_arithmetic_is_pythons_for_any_signs(opset):
    def formula(a, b, signed, other, least, most):
        pairs = [(a, b), (a - 4, b), (a, -b), (signed, other), (signed, 3), (signed, -3), (7, other), (-7, b), (a, 2)]
        return [-a, *(function(*pair) for function in (*ARITHMETIC, least, most) for pair in pairs)]

    model = drafted(
        lambda op, x, k: formula(op.dim(x, 0), op.dim(x, -2), op.entry(k, 0), op.entry(k, 1), op.min_dim, op.max_dim),
        opset,
    )
    for a, b, signed, other in itertools.product((0, 1, 7), (1, 3), (-7, -6, 0, 5), (-3, -1, 2)):
        assert computed(model, a, b, (signed, other)) == formula(a, b, signed, other, min, max)


@pytest.mark.parametrize("opset", OPSETS)
def test_each_kind_of_symbolic_size_is_computed(opset):
    sizes = []

    def formula(op, x, k):
        a, b, _ = op.shape(x)
        sizes[:] = [5, a, 2 * a * b - b + 1, 3 - a, -a - b, (a - 5) // 2, (a - 5) // (b + 1), (a + b) // 3 * a]
        sizes.extend([minimum(a, b, 4), maximum(a - b, 1), broadcast(a, b), first_nonzero(a, b + 1)])
        return map(op.dim_of, sizes)

    model = drafted(formula, opset)
    for a, b in ((0, 1), (1, 6), (6, 1), (7, 7)):
        assert computed(model, a, b) == [evaluate(size, {"x": [a, b, 3]}) for size in sizes]


@pytest.mark.parametrize("opset", [11, 21])
def test_vectors_scalars_and_ranges(opset):
    def formula(op, x, k):
        a = op.dim(x, 0)
        return 8, 9, op.arange(a), op.arange(2), op.dims(), op.Unsqueeze(op.scalar(a * np.int32(2)), axes=[0])

    assert computed(drafted(formula, opset), 3, 1) == [8, 9, 0, 1, 2, 0, 1, 6]


def test_nothing_needless_is_drafted():
    op, _ = op_at(MODEL)
    x, k = op.model.graph.inputs
    a, (first, second, _) = op.dim(x, 0), op.shape(x)
    assert (op.dim(x, -1), op.min_dim(2, 3), op.dim_of(4), op.cast(k, op.dtype(k))) == (3, 2, 4, k)
    assert (a + 0) * 1 // 1 - 0 is a
    assert (a // 2).value.producer().inputs[0] is a.value
    assert [each.op_type for each in op.dim_of(first - second).value.producer().predecessors()] == ["Gather"] * 2


def test_a_nearer_tensor_is_measured_in_place_of_an_input():
    op, node = op_at(MODEL)
    count = op.shape(node.outputs[0])[1]
    assert isinstance(op.dim_of(count + 1, lambda size: (node.outputs[0], 1) if size == count else None), Dim)
    with pytest.raises(Refusal, match="depends on the data"):
        op.dim_of(count + 1)


def test_what_is_no_size_is_turned_down():
    op, _ = op_at(MODEL)
    x, k = op.model.graph.inputs
    for attempt in (
        lambda: op.dim(x, 3),
        lambda: op.entry(op.Shape(x), 3),
        lambda: op.entry(x, 0),
        lambda: op.number(k),
    ):
        with pytest.raises(Refusal):
            attempt()
    with pytest.raises(TypeError):
        op.dim(x, 0) * 0.5
