"""The registry of decompositions, as a new target would use it."""

import pytest
from surgery_rules.lowering import registry
from surgery_rules.lowering.registry import CUDA, GENERAL, GRADIENT, candidates, decomposable, decompose, decomposition

from surgery.rulekit import EXACT, ROUNDING, Refusal, rule
from surgery.testing import assert_fires, assert_refuses


def target_without(operator, *others):
    """The one rule of a target that lacks these operators."""

    @rule("elsewhere", root=operator, effect=ROUNDING)
    def elsewhere(node, op):
        """The target lacks this operator."""
        return decompose(node, op, accept=lambda draft, op: draft.op_type not in (operator, *others))

    return elsewhere


def graph(call, dtype="float"):
    return f"g ({dtype}[N,3] x) => ({dtype}[N,3] y) {{ y = {call} }}"


@pytest.fixture
def empty_registry(monkeypatch):
    monkeypatch.setattr(registry, "_CANDIDATES", {})


def test_candidates_are_chosen_by_need_and_effect():
    assert [each.serves for each in candidates("Softplus")] == [{GENERAL}, {GRADIENT}]
    assert "Relu" in decomposable(CUDA, EXACT)
    assert "Relu" not in decomposable(CUDA, ROUNDING) + decomposable(GENERAL)
    assert set(decomposable((GENERAL, CUDA))) == {*decomposable(GENERAL), *decomposable(CUDA)} < set(decomposable())


@pytest.mark.parametrize("lacks", [(), ("Relu",)])
def test_a_target_gets_the_first_candidate_that_it_accepts(lacks):
    result = assert_fires(target_without("Softplus", *lacks), graph("Softplus(x)"))
    assert ("Relu" in result.operators_after) == (not lacks)


def test_a_refusal_gives_the_reason_of_each_candidate():
    (reason,) = assert_refuses(target_without("Softplus", "Relu", "Neg"), graph("Softplus(x)"), "Neg")
    assert "Relu" in reason
    assert_refuses(target_without("Relu"), graph("Relu(x)"), "not an integer")
    assert_refuses(target_without("Abs"), graph("Abs(x)"), "no decomposition")


def test_exact_candidates_come_first_and_one_that_refuses_leaves_nothing(empty_registry):
    decomposition("Neg", effect=ROUNDING, serves="webgpu")(lambda node, op: op.Mul(node.inputs[0], -1))

    @decomposition("Neg", effect=EXACT, serves="webgpu")
    def from_zero(node, op):
        difference = op.Sub(0, node.inputs[0])
        if op.dtype(difference).is_floating_point():
            raise Refusal("0 - 0 is not -0")
        return difference

    assert decomposable("webgpu") == ["Neg"]
    assert_fires(target_without("Neg"), graph("Neg(x)", "int64"), leaves=["Sub"])
    assert_fires(target_without("Neg"), graph("Neg(x)"), leaves=["Mul"])
