import json
import subprocess

import numpy as np
import onnx
import pytest
from harness import parse
from learners import EXPORTS, batch_of, linear, rows, weights
from paths import ROOT

import surgery
from surgery.cli import main
from surgery.runtime import side
from surgery.training.matching import RECORD


def train_on_device(folder, data, steps=3, lr=1e-2):
    """With the example, which uses only onnxruntime-training's own API. Returns the losses."""
    np.savez(folder / "data.npz", **data)
    python = side._own_python(side._TRAINING)
    script = [python, ROOT / "examples/on_device/train.py", folder, folder / "data.npz"]
    printed = subprocess.check_output([*script, f"--steps={steps}", f"--lr={lr}", "--batch-size=100"])
    return [float(line) for line in printed.split()]


def train_here(model, data, steps=3, **options):
    with surgery.Trainer(model, lr=1e-2, verify=False, **options) as trainer:
        return [trainer.step(data) for _ in range(steps)], trainer.model


def assert_same_outputs(model, wanted, feed):
    verdict = surgery.compare(wanted, model, samples=[feed], rtol=5e-3, atol=5e-3)
    assert verdict.verdict == "passed", verdict.findings


@pytest.mark.parametrize("optimizer", [{"optimizer": "sgd"}, {"betas": (0.5, 0.9), "eps": 0.01, "weight_decay": 2.0}])
def test_the_device_moves_the_weights_as_train_does(tmp_path, optimizer):
    result = surgery.artifacts(linear(), loss="mse", **optimizer)
    assert (result.verdict, result.inputs) == ("passed", ["x", "target"])
    result.save(tmp_path)
    losses, wanted = train_here(linear(), rows(), loss="mse", **optimizer)
    assert train_on_device(tmp_path, rows()) == pytest.approx(losses, rel=1e-4)
    restored = surgery.artifacts(linear(), from_checkpoint=tmp_path / "trained")
    for name, value in weights(restored.model).items():
        np.testing.assert_allclose(value, weights(wanted)[name], rtol=1e-4, atol=1e-6)


@pytest.fixture(scope="module")
def siamese(tmp_path_factory):
    folder, (batch, _) = tmp_path_factory.mktemp("siamese"), batch_of("siamese_bert")
    surgery.artifacts(EXPORTS / "siamese_bert.ts.onnx", loss="mse", samples=batch, eps=1e-4).save(folder)
    train_on_device(folder, batch)
    trained = train_here(EXPORTS / "siamese_bert.ts.onnx", batch, loss="mse", eps=1e-4)[1]
    return folder / "trained", trained, {name: value for name, value in batch.items() if name != "target"}


@pytest.mark.parametrize("export", ["ts", "dynamo"])
def test_a_checkpoint_goes_into_another_export(siamese, export):
    checkpoint, wanted, feed = siamese
    restored = surgery.artifacts(EXPORTS / f"siamese_bert.{export}.onnx", from_checkpoint=checkpoint)
    assert len(restored.restored) == 37
    assert_same_outputs(restored.model, wanted, feed)
    assert surgery.compare(EXPORTS / "siamese_bert.ts.onnx", restored.model, samples=[feed]).verdict == "failed"


def test_a_checkpoint_of_another_model_is_refused(siamese):
    with pytest.raises(surgery.UsageError, match=r"cannot tell|no tensor"):
        surgery.artifacts(EXPORTS / "bert_fresh.ts.onnx", from_checkpoint=siamese[0])


def test_cosine_on_a_plain_encoder_with_fresh_weights(tmp_path):
    path, (batch, _) = EXPORTS / "bert_fresh.ts.onnx", batch_of("siamese_bert")
    assert main(["artifacts", str(path), "--loss", "cosine", "--eps", "1e-4", "-o", str(tmp_path / "new")]) == 0
    losses, wanted = train_here(path, batch, loss="cosine", eps=1e-4)
    assert train_on_device(tmp_path / "new", batch) == pytest.approx(losses, rel=1e-3)
    checkpoint, output = str(tmp_path / "new/trained"), str(tmp_path / "tuned.onnx")
    assert main(["artifacts", str(path), "--from-checkpoint", checkpoint, "-o", output]) == 0
    assert_same_outputs(output, wanted, {name: batch[f"{name}_1"] for name in ("input_ids", "attention_mask")})


def test_running_statistics_come_back(tmp_path):
    stored = ", float[3] s = {1,1,1}, float[3] t = {0,0,0}, float[3] mean = {0,0,0}, float[3] variance = {1,1,1}"
    model = linear("y, m, v = BatchNormalization<training_mode=1>(z, s, t, mean, variance)", stored=stored)
    surgery.artifacts(model, loss="mse", freeze="b").save(tmp_path)
    train_on_device(tmp_path, rows())
    restored = weights(surgery.artifacts(model, from_checkpoint=tmp_path / "trained").model)
    for name, value in weights(train_here(model, rows(), loss="mse", freeze="b")[1]).items():
        np.testing.assert_allclose(restored[name], value, rtol=1e-3, atol=1e-5, err_msg=name)


def test_cross_entropy_and_a_weight_that_the_loss_does_not_reach():
    model = linear("y = Relu(z)\n other = Mul(z, idle)", "float[N,3] y, float[N,3] other", stored=", float[3] idle = ?")
    result = surgery.artifacts(model, loss="cross-entropy")
    assert (result.verdict, [each.name for each in result.trained]) == ("passed", ["w", "b"])
    assert [each.name for each in onnx.load_from_string(result.files["eval_model.onnx"]).graph.output] == ["loss", "y"]


def test_a_checkpoint_of_format_version_1_opens():
    """It was trained from `w` and `b`; here they have other names, and `w` is transposed."""
    model = linear()
    for tensor, name in zip(model.graph.initializer, ["onnx::Gemm_1", "val_2"], strict=True):
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor).T.copy(), name))
    model.graph.node[0].CopyFrom(onnx.helper.make_node("Gemm", ["x", "onnx::Gemm_1", "val_2"], ["z"], transB=1))
    restored = surgery.artifacts(model, from_checkpoint=ROOT / "fixtures/checkpoints/on_device_version_1")
    assert restored.restored == {"onnx::Gemm_1": "w", "val_2": "b"}
    wanted = weights(train_here(linear(), rows(), loss="mse")[1])
    np.testing.assert_allclose(weights(restored.model)["onnx::Gemm_1"].T, wanted["w"], rtol=1e-4)


def rewritten(folder, record):
    with side.training_worker(None) as worker:
        worker.ask("set_property", str(folder), RECORD, record, seconds=60)
    return folder / "checkpoint"


def test_a_record_that_is_missing_newer_or_damaged(tmp_path):
    surgery.artifacts(linear(), loss="mse", verify=False).save(tmp_path)
    assert surgery.artifacts(linear(), from_checkpoint=rewritten(tmp_path, "")).restored == {"w": "w", "b": "b"}
    for record, complaint in [(json.dumps({"version": 2}), "upgrade"), ("{", "damaged")]:
        with pytest.raises(surgery.UsageError, match=complaint):
            surgery.artifacts(linear(), from_checkpoint=rewritten(tmp_path, record))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"from_checkpoint": __file__}, "is no checkpoint"),
        ({"from_checkpoint": ROOT}, "is no file"),
        ({"from_checkpoint": __file__, "loss": "mse"}, "needs no loss"),
        ({"loss": "mse", "optimizer": "adam"}, "has adamw and sgd"),
    ],
)
def test_bad_usage(options, complaint):
    with pytest.raises(surgery.UsageError, match=complaint):
        surgery.artifacts(linear(), **options)


@pytest.mark.parametrize("precision", [None, "int4"])
def test_adapters_train_on_the_device_and_come_back(precision, tmp_path):
    text = "g (float[N,64] x) => (float[N,128] y) <float[64,128] w = ?> { y = MatMul(x, w) }"
    model, x = surgery.fix(parse(text), precision=precision, verify=False).model, np.eye(64, dtype=np.float32)
    data, settings = {"x": x, "target": np.ones((64, 128), np.float32)}, {"loss": "mse", "lora": 2, "lora_alpha": 6}
    result = surgery.artifacts(model, **settings)
    assert (result.verdict, len(result.trained)) == ("passed", 2)
    result.save(tmp_path)
    losses, wanted = train_here(model, data, **settings)
    assert train_on_device(tmp_path, data) == pytest.approx(losses, rel=1e-4)
    assert_same_outputs(surgery.artifacts(model, from_checkpoint=tmp_path / "trained").model, wanted, {"x": x})
