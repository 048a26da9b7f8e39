"""Spelled-out layer norms and GELUs become single operators, and nothing else does."""

import numpy as np
import onnx
import pytest
from harness import operators, run
from paths import ROOT

import surgery
from surgery.testing import assert_fires
from surgery.training.fusions import FUSIONS

HEAD = """
<ir_version: 8, opset_import: ["" : 11]>
g (float[n, 3, 3] data) => (float[n, 3, 3] y)
<float[3] w = {1.5, -0.5, 2}, float[3] scale = {0.5, 2, -1}, float[3] bias = {0.1, 0.2, 0.3}, float two = {2},
 float tiny = {0.01}, float root = {1.4142135381698608}, float one = {1}, float half = {0.5}>
{ x = Mul(data, w)
"""
NORM = """
mean = ReduceMean<axes = [-1]>(x)  centred = Sub(x, mean)  square = Pow(centred, two)
variance = ReduceMean<axes = [2]>(square)  guarded = Add(variance, tiny)  deviation = Sqrt(guarded)
unit = Div(centred, deviation)  scaled = Mul(unit, scale)  y = Add(scaled, bias) }
"""
GELU = "t = Div(x, root)  erf = Erf(t)  gate = Add(erf, one)  inner = Mul(x, gate)  y = Mul(inner, half) }"
CASES = [
    (NORM, "", "", "LayerNormalization"),
    (NORM, "Pow(centred, two)", "Mul(centred, centred)", "LayerNormalization"),
    (NORM, "Mul(unit, scale)", "Mul(scale, unit)", "LayerNormalization"),
    (NORM, "axes = [-1]", "axes = [1]", None),
    (NORM, "axes = [2]", "axes = [1, 2]", None),
    (NORM, "[-1]>(x)", "[-1]>(data)", None),
    (NORM, "Pow(centred, two)", "Pow(x, two)", None),
    (NORM, "two = {2}", "two = {4}", None),
    (NORM, "Add(scaled, bias)", "Add(scaled, data)", "LayerNormalization"),
    (NORM, "float[3] scale", "float[3, 1] scale", "LayerNormalization"),
    (GELU, "", "", "Gelu"),
    (GELU, "Mul(x, gate)  y = Mul(inner, half)", "Mul(half, x)  y = Mul(gate, inner)", "Gelu"),
    (GELU, "1.4142135381698608", "1.414213", None),
    (GELU, "one = {1}", "one = {1.0000002}", None),
    (GELU, "half = {0.5}", "half = {0.5000001}", None),
    (GELU, "Div(x, root)", "Mul(x, root)", None),
    (GELU, "Mul(x, gate)", "Mul(data, gate)", None),
]


@pytest.mark.parametrize(("body", "old", "new", "fused"), CASES, ids=[case[2] or case[3] for case in CASES])
def test_only_the_exact_formula_is_fused(body, old, new, fused):
    assert old in HEAD + body
    model = onnx.parser.parse_model((HEAD + body).replace(old, new))
    batch = dict(zip(("data", "target"), np.random.default_rng(0).standard_normal((2, 4, 3, 3), "f"), strict=True))
    result = surgery.grad(model, loss="mse", samples=batch)
    assert result.verdict == "passed"
    assert {node.op_type for node in result.model.graph.node} & {"Gelu", "LayerNormalization"} == {fused} - {None}
    expected = np.mean((run(model, {"data": batch["data"]})[0] - batch["target"]) ** 2)
    np.testing.assert_allclose(run(result.model, batch)[0], expected, 1e-5)


@pytest.mark.parametrize(
    ("old", "new", "operands", "left"),
    [
        ("", "", ["scale", "bias"], []),
        ("scaled = Mul(unit, scale)  y = Add(scaled, bias)", "y = Mul(unit, scale)", ["scale"], []),
        ("scaled = Mul(unit, scale)  y = Add(scaled, bias)", "y = Add(bias, unit)", ["ones", "bias"], []),
        ("Add(scaled, bias)", "Add(scaled, data)", ["scale"], ["Add"]),
        ("float[3] scale", "float[3, 1] scale", ["ones"], ["Mul", "Add"]),
        ("y = Add(scaled, bias)", "y = Sub(scaled, unit)", ["ones"], ["Mul", "Sub"]),
    ],
)
def test_a_layer_norm_takes_the_scale_and_the_bias_that_fit_it(old, new, operands, left):
    model = onnx.parser.parse_model((HEAD + NORM).replace(old, new))
    result = assert_fires(FUSIONS, model, opset=17, rules=["legalize"], leaves=["Mul", "LayerNormalization", *left])
    given = result.model.graph.node[1].input[1:]
    assert [name if name in ("scale", "bias") else "ones" for name in given] == operands


def test_layer_norms_fuse_when_their_unit_scale_and_zero_bias_are_folded_away():
    folded = surgery.fix(ROOT / "fixtures/exports/gpt2_sdpa_op14.onnx", opset=17, verify=False).model
    fused = operators(surgery.fix(folded, rules=FUSIONS, verify=False).model)
    assert (operators(folded).count("ReduceMean"), fused.count("LayerNormalization")) == (10, 5)


def test_a_large_mean_does_not_swallow_the_variance():
    model = onnx.parser.parse_model(HEAD.replace("1.5, -0.5, 2", "1, 1, 1") + NORM)
    data = 1000 + np.random.default_rng(0).standard_normal((4, 3, 3), "f")
    with surgery.Trainer(model, loss="mse") as trainer:
        assert trainer.evaluate({"data": data, "target": run(model, {"data": data})[0]}) < 1e-6
        assert [node.op_type for node in trainer.model.graph.node] == [node.op_type for node in model.graph.node]
