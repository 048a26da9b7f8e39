"""DeBERTa's XDropout and XSoftmax, in each form that an export gives them."""

import functools

import numpy as np
import onnx
import pytest
from harness import operators, parse, run
from learners import assert_pytorchs_gradients, weights
from paths import ROOT

import surgery

EXPORTS = ROOT / "fixtures" / "deberta"
RATIOS = [0.1, 0.1, 0.1, 0.1, 0.25]


def references(export):
    arrays = np.load(EXPORTS / f"{export.split('.')[0]}.npz")
    batch = {key[3:]: arrays[key] for key in arrays if key.startswith("in/")}
    parameters = {key[6:]: (arrays[key], arrays[f"grad/{key[6:]}"]) for key in arrays if key.startswith("param/")}
    return batch, arrays["loss"], parameters


def repaired(model, *rules):
    result = surgery.fix(model, rules=["structure", "dead-node", *rules], skip="all", train="net.*", verify=False)
    assert result.ok, result.findings
    return result.model


@functools.cache
def standard(export):
    repairs = [each.id for each in surgery.rules("legalize") if each.id != "dropout-off"]
    return repaired(EXPORTS / f"{export}.onnx", *repairs)


def ratios(model):
    stored = weights(model)
    stored |= {
        node.output[0]: onnx.numpy_helper.to_array(node.attribute[0].t)
        for node in model.graph.node
        if node.op_type == "Constant"
    }
    return sorted(float(stored[node.input[1]]) for node in model.graph.node if node.op_type == "Dropout")


def python_op(function, kind, number, tensors, opset):
    place = tensors.count(",") + 1
    return parse(f"""<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>
        g (float[N,4] x, bool[N,4] mask) => (float[N,4] y) <float[4] w = ?> {{
            z = Mul(x, w)
            context, y = com.microsoft.PythonOp<func_name="{function}", input_convention="{"d" * place}c",
                input_{kind}_scalars=[{number}], input_{kind}_scalar_positions=[{place}]>({tensors}) }}""")


@pytest.mark.parametrize("export", ["v1.symbolic", "v1.dynamo", "v1.traced", "v1.fallthrough", "v2.ortmodule"])
def test_each_form_becomes_standard_with_pytorchs_loss(export):
    model, (batch, loss, _) = standard(export), references(export)
    assert {node.domain for node in model.graph.node} == {""} and "RandomUniformLike" not in operators(model)
    assert ratios(model) == pytest.approx([0.1] * 5 if export == "v1.fallthrough" else RATIOS)
    assert run(repaired(model, "dropout-off"), batch)[0] == pytest.approx(loss, 1e-5)


def test_gradients_equal_pytorchs():
    model, (batch, _, parameters) = repaired(standard("v2.ortmodule"), "dropout-off"), references("v2")
    with surgery.Trainer(model, loss="loss", optimizer="sgd", lr=1) as trainer:
        before = weights(trainer.model)
        trainer.step(batch)
        after = weights(trainer.model)
        moved = {name: before[name] - after[name] for name in trainer.parameters}
    assert_pytorchs_gradients(before, moved, parameters)


def test_training_takes_traced_masks_for_dropout():
    batch, loss, _ = references("v1")
    result = surgery.train(EXPORTS / "v1.dynamo.onnx", batch, validation=batch, loss="loss", epochs=3, lr=1e-2)
    assert result.verdict == "passed" and "does not depend" not in str(result.findings)
    first, second, third = (value for _, value in result.validation_losses)
    assert loss > first > second > third


def test_onnxruntime_training_gets_the_gradients_right():
    result = surgery.fix(EXPORTS / "v1.traced.onnx", target="ort-training")
    assert (result.ok, result.dropped) == (True, []), result.findings
    assert f"all {len(references('v1')[2])} gradients equal our own" in result.checked[-1]
    assert ratios(result.model) == pytest.approx(RATIOS)


def test_a_fully_masked_row_gives_zeros_and_no_gradient():
    model = python_op("XSoftmax", "int", -1, "z, mask", 17)
    feed = {"x": np.arange(4, dtype=np.float32)[None], "mask": np.zeros((1, 4), bool)}
    assert not run(surgery.fix(model, verify=False).model, feed)[0].any()
    with surgery.Trainer(model, loss="mse", optimizer="sgd", lr=1, train="w") as trainer:
        trainer.step(feed | {"target": feed["x"]})
        assert np.array_equal(weights(trainer.model)["w"], weights(model)["w"])


@pytest.mark.parametrize("opset", [11, 12])
def test_dropout_keeps_its_ratio_and_scale(opset):
    model = surgery.fix(python_op("XDropout", "float", 0.2, "x", opset), verify=False).model
    (y,) = run(model, {"x": np.ones((5000, 4), np.float32), "mask": np.ones((5000, 4), bool)})
    assert np.unique(y) == pytest.approx([0, 1.25]) and (y == 0).mean() == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize(("measured", "is_dropout"), [("x", True), ("other", False)])
def test_with_no_known_rank_the_mask_must_be_made_from_the_input(measured, is_dropout):
    model = parse(f"""g (float[] x, float[] other) => (float[] y) <float half = {{0.5}}, float zero = {{0}}> {{
        shape = Shape({measured})  empty = ConstantOfShape(shape)  u = RandomUniformLike(empty)
        kept = Less(u, half)  masked = Where(kept, x, zero)  y = Div(masked, half) }}""")
    result = surgery.fix(model, rules=["traced-dropout"], verify=False)
    assert ("Dropout" in operators(result.model)) == is_dropout
