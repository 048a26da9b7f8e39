import numpy as np
import onnx
import pytest

from surgery.rulekit import CORRECTIVE, EXACT, require, rule
from surgery.testing import assert_fires, assert_refuses, parse

RELU = "g (float[?] x) => (float[?] y) { y = Relu(x) }"


def replacing(replacement, effect=EXACT):
    @rule("tested", root="Relu", effect=effect)
    def tested(node, op):
        """Under test."""
        return replacement(op, node.inputs[0])

    return tested


AS_MAX, AS_ABS = replacing(lambda op, x: op.Max(x, 0)), replacing(lambda op, x: op.Abs(x), CORRECTIVE)
DECLINES = replacing(lambda op, x: require(op.rank(x) == 2, "it is no matrix"))
RAISES = replacing(lambda op, x: 1 / 0)


def grows(graph):
    graph.nodes[0].inputs[0] = graph.layer(op="Identity", inputs=graph.inputs, outputs=["copy"])[0]
    graph.nodes[-1].outputs[0].name += str(len(graph.nodes))


@pytest.mark.parametrize(
    ("tested", "options", "words"),
    [
        (AS_ABS, {}, "The output y differs on x"),
        (AS_MAX, {"leaves": ["Clip"]}, "has the operators"),
        (DECLINES, {}, "does not fire.*it is no matrix"),
        (RAISES, {}, "(?s)ZeroDivisionError.*test_testing.py"),
        (replacing(lambda op, x: op.Max(x, np.int64(0))), {}, "not valid"),
        (replacing(lambda op, x: op.Relu(x)), {}, "never settles"),
        (grows, {}, "a second run changes"),
        (AS_MAX, {"samples": {"x": np.float32([-1]), "y": np.float32([1])}}, "differs"),
    ],
)
def test_assert_fires_fails_with_the_cause(tested, options, words):
    with pytest.raises(AssertionError, match=words):
        assert_fires(tested, RELU, **options)


@pytest.mark.parametrize(
    ("tested", "reason", "words"),
    [(AS_MAX, "", "fires at"), (RAISES, "", "ZeroDivisionError"), (DECLINES, "dtype", "no refusal says")],
)
def test_assert_refuses_fails_with_the_cause(tested, reason, words):
    with pytest.raises(AssertionError, match=words):
        assert_refuses(tested, RELU, reason)


def test_the_reference_may_be_samples_or_another_model(tmp_path):
    onnx.save(parse(RELU), tmp_path / "m.onnx")
    np.savez(tmp_path / "s.npz", x=np.float32([-1, 2]), y=np.float32([1, 2]))
    assert_fires(AS_ABS, tmp_path / "m.onnx", samples=tmp_path / "s.npz")
    assert_fires(AS_ABS, parse(RELU), like=RELU.replace("Relu", "Abs"))
