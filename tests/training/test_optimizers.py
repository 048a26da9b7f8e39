"""Each optimizer and loss follows PyTorch's, in the trainer and as a file."""

import json

import numpy as np
import onnx
import pytest
import safetensors.numpy
from harness import run
from learners import linear, rows, weights
from paths import ROOT

import surgery

PYTORCH = np.load(ROOT / "fixtures/optimizers/pytorch.npz")
CASES = [(index, {"loss": "mse"} | settings) for index, settings in enumerate(json.loads(PYTORCH["settings"].item()))]
STEPS = len(PYTORCH["0/losses"])


def start(index):
    model = linear()
    for tensor in model.graph.initializer:
        tensor.CopyFrom(onnx.numpy_helper.from_array(PYTORCH[tensor.name], tensor.name))
    return model, {"x": PYTORCH["x"], "target": PYTORCH[f"{index}/target"]}


def assert_like_pytorch(index, losses, state):
    for name, value in {"losses": losses, "w": state["w"], "b": state["b"]}.items():
        np.testing.assert_allclose(value, PYTORCH[f"{index}/{name}"], 1e-5, 1e-6)


@pytest.mark.parametrize(("index", "settings"), CASES)
def test_train(index, settings):
    result = surgery.train(*start(index), epochs=STEPS, **settings)
    assert result.verdict == "passed"
    assert_like_pytorch(index, result.losses, weights(result.model))


@pytest.mark.parametrize(("index", "settings"), CASES)
def test_a_step_as_a_file(index, settings, tmp_path):
    model, batch = start(index)
    surgery.grad(model, steps=STEPS, strict=True, **settings).save(tmp_path / "step.onnx")
    step, state = onnx.load(tmp_path / "step.onnx"), safetensors.numpy.load_file(tmp_path / "step.state.safetensors")
    onnx.checker.check_model(step, full_check=True)
    assert {node.domain for node in step.graph.node} == {""}
    losses = []
    for _ in range(STEPS):
        outputs = dict(zip((value.name for value in step.graph.output), run(step, batch | state), strict=True))
        state, losses = {name: outputs[f"{name}.next"] for name in state}, [*losses, outputs["loss"]]
    assert_like_pytorch(index, losses, state)

    safetensors.numpy.save_file(state, tmp_path / "trained.safetensors")
    back = surgery.train(model, steps=0, resume=tmp_path / "trained.safetensors", **settings)
    assert back.steps == STEPS
    assert_like_pytorch(index, losses, weights(back.model))


def test_gradients_as_a_file_take_other_weights():
    model, batch = linear(), rows()
    result = surgery.grad(model, loss="mse", freeze="b", samples=batch)
    assert (result.verdict, result.state) == ("passed", None)
    assert [value.name for value in result.model.graph.output] == ["loss", "w.grad"]
    for given in ({}, {"w": np.ones((4, 3), np.float32)}):
        stored = weights(model) | given
        error = batch["x"] @ stored["w"] + stored["b"] - batch["target"]
        loss, gradient = run(result.model, batch | given)
        np.testing.assert_allclose(loss, (error**2).mean(), 1e-5)
        np.testing.assert_allclose(gradient, 2 * batch["x"].T @ error / error.size, 1e-5)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"optimizer": "lion"}, "no optimizer 'lion'"),
        ({"lr": float("nan")}, "--lr"),
        ({"momentum": 0.9}, "is for sgd"),
        ({"decay": "linear"}, "needs --steps"),
    ],
)
def test_bad_settings(settings, words):
    with pytest.raises(surgery.UsageError, match=words):
        surgery.Trainer(linear(), loss="mse", **settings)
