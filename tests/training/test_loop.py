import json
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
import safetensors.numpy
from harness import parse, run
from learners import linear, rows, weights, with_dropout
from paths import ROOT

import surgery
from surgery.autodiff.table import Entry, table
from surgery.cli import main

CHECKPOINTS = ROOT / "fixtures" / "checkpoints"


def assert_same_weights(one, other):
    assert {name: value.tobytes() for name, value in weights(one).items()} == {
        name: value.tobytes() for name, value in weights(other).items()
    }


def test_each_epoch_reads_every_row_once_and_ends_with_a_short_batch():
    data, options = rows(10), {"loss": "mse", "lr": 0, "batch_size": 4, "epochs": 2}
    errors = ((run(linear(), {"x": data["x"]})[0] - data["target"]) ** 2).mean(1)
    ordered = surgery.train(linear(), data, shuffle=False, validation=data, **options)
    assert ordered.losses == pytest.approx([errors[:4].mean(), errors[4:8].mean(), errors[8:].mean()] * 2, 1e-5)
    assert ordered.validation_losses == [
        (3, pytest.approx(errors.mean(), 1e-5)),
        (6, pytest.approx(errors.mean(), 1e-5)),
    ]
    first, other = (surgery.train(linear(), data, seed=seed, **options).losses for seed in (1, 2))
    assert np.reshape(first, (2, 3)) @ [4, 4, 2] == pytest.approx([errors.sum()] * 2, 1e-5)
    assert first[:3] != first[3:] and first != other


def test_a_target_with_a_column_for_each_row_stays_in_line():
    text = """g (float[N,3] x) => (float[N,N] y) <float[3] w = ?> {
        z = Mul(x, w)
        t = Transpose(z)
        y = MatMul(z, t) }"""
    model, x = parse(text, 17), np.arange(15, dtype=np.float32).reshape(5, 3) / 15
    data = {"x": x, "target": run(model, {"x": x})[0] + 1}
    assert surgery.train(model, data, loss="mse", lr=0, epochs=3).losses == pytest.approx([1] * 3)


def test_a_model_with_a_fixed_batch_size():
    model = linear(outputs="float[4,3] y", rows="4")
    result = surgery.train(model, rows(10), loss="mse")
    assert result.steps == 2 and "leaves out 2 of 10 rows" in result.findings[0].message
    with pytest.raises(surgery.UsageError, match="only batches of 4"):
        surgery.train(model, rows(10), loss="mse", batch_size=5)


def test_an_interrupted_run_resumes_exactly_with_dropout_and_a_schedule(tmp_path):
    options = {"loss": "mse", "batch_size": 4, "epochs": 3, "warmup": 2, "decay": "cosine", "seed": 5}
    whole = surgery.train(with_dropout(), rows(), **options)
    assert whole.verdict == "passed" and any("dropout is still on" in each.message for each in whole.findings)

    def interrupt(update):
        if update.step == 4:
            raise KeyboardInterrupt

    part = surgery.train(with_dropout(), rows(), on_step=interrupt, checkpoint=tmp_path / "c", **options)
    assert (part.interrupted, part.losses) == (True, whole.losses[:4])
    rest = surgery.train(with_dropout(), rows(), resume=tmp_path / "c", **options)
    assert (rest.losses, rest.findings) == (whole.losses, whole.findings)
    assert_same_weights(rest.model, whole.model)
    other = surgery.train(with_dropout(), rows(), resume=tmp_path / "c", **options | {"batch_size": 5})
    assert "batch_size was 4" in other.findings[0].message


def test_a_checkpoint_of_format_version_1_opens():
    """Written after 2 steps of this very run."""
    options = {"loss": "mse", "batch_size": 4, "steps": 5, "shuffle": False}
    resumed = surgery.train(linear(), rows(), resume=CHECKPOINTS / "version_1.safetensors", **options)
    assert resumed.findings == []
    past = surgery.train(linear(), rows(), resume=CHECKPOINTS / "version_1.safetensors", **options | {"steps": 1})
    assert "No step was taken" in past.findings[0].message
    assert resumed.losses == pytest.approx(surgery.train(linear(), rows(), **options).losses, 1e-6)


def test_checkpoints_that_do_not_fit(tmp_path):
    (tmp_path / "text").write_text("no checkpoint")
    safetensors.numpy.save_file({"w": np.zeros(1)}, tmp_path / "newer", {"surgery.checkpoint": '{"version": 2}'})
    complaints = {
        tmp_path / "text": "cannot read",
        tmp_path / "newer": "newer release",
        CHECKPOINTS / "version_1.safetensors": "differ in b.squares",
    }
    with surgery.Trainer(linear(), loss="mse", optimizer="sgd") as trainer:
        for path, words in complaints.items():
            with pytest.raises(surgery.UsageError, match=words):
                trainer.load_checkpoint(path)


def test_dropout_drops_its_share_and_is_off_for_validation():
    ones = {"x": np.zeros((20_000, 4), np.float32), "target": np.zeros((20_000, 3), np.float32)}
    size = weights(linear())["b"].mean()
    with surgery.Trainer(with_dropout(), loss="l1", lr=0) as trainer:
        assert trainer.evaluate(ones) == pytest.approx(size, 1e-4)
        first, second = trainer.step(ones), trainer.step(ones)
        assert first != second and first == pytest.approx(size, 0.02)
    with surgery.Trainer(with_dropout(), loss="mse") as trainer:
        assert trainer.step(ones) == pytest.approx((weights(linear())["b"] ** 2).mean() / 0.6, 0.02)


@pytest.mark.parametrize(
    ("draw", "square"),
    [("RandomNormalLike<mean=1.0, scale=2.0>(z)", 5), ("RandomUniformLike<low=1.0, high=3.0>(z)", 13 / 3)],
)
def test_other_random_operators_keep_their_distribution(draw, square):
    model = linear(f"noise = {draw}\n nothing = Sub(z, z)\n y = Add(noise, nothing)")
    data = rows(20_000) | {"target": np.zeros((20_000, 3))}
    assert surgery.train(model, data, loss="mse", batch_size=20_000).losses == pytest.approx([square], 0.02)


def test_running_statistics_are_renewed_by_steps_and_used_by_validation():
    stored = ", float[3] scale = ?, float[3] shift = ?, float[3] mean = {0,0,0}, float[3] var = {1,1,1}"
    model = linear(
        "y, m, v = BatchNormalization<training_mode=1, momentum=0.75>(z, scale, shift, mean, var)", stored=stored
    )
    batch, (z,) = rows(), run(linear(), {"x": rows()["x"]})
    with surgery.Trainer(model, loss="mse", lr=0) as trainer:
        trainer.step(batch), trainer.step(batch)
        loss, new = trainer.evaluate(batch), weights(trainer.model)
        assert list(trainer.parameters) == ["w", "b", "scale", "shift"]
    np.testing.assert_allclose(new["mean"], (1 - 0.75**2) * z.mean(0), 1e-5)
    np.testing.assert_allclose(new["var"], 0.75**2 + (1 - 0.75**2) * z.var(0), 1e-5)
    y = (z - new["mean"]) / np.sqrt(new["var"] + 1e-5) * new["scale"] + new["shift"]
    assert loss == pytest.approx(((y - batch["target"]) ** 2).mean(), 1e-5)


def test_float16_weights_are_trained_in_float32():
    model = parse("g (float16[N,1] x) => (float16[N,1] y) <float16[1,1] w = {15360}> { y = MatMul(x, w) }")
    data = {"x": np.ones((2, 1)), "target": np.zeros((2, 1))}
    trained = weights(surgery.train(model, data, loss="mse", optimizer="adam", lr=1e-4, steps=50).model)["w"]
    assert trained.dtype == np.float16 and trained.item() == pytest.approx(
        0.995, abs=5e-4
    )  # each step is below one ulp


@pytest.mark.parametrize(
    ("rest", "words"),
    [
        ("y = Log(z)", "The loss is nan at step 1.*node is y"),
        ("zero = Sub(z, z)\n y = Sqrt(zero)", "gradients are not finite.*y/gradient"),
    ],
)
def test_a_step_that_is_not_finite_names_the_node_and_changes_nothing(rest, words, tmp_path):
    result = surgery.train(linear(rest), rows(), loss="mse")
    assert_same_weights(result.model, linear(rest))
    with pytest.raises(surgery.RejectedError, match=words):
        result.save(tmp_path / "out.onnx")


def test_a_last_update_that_diverges_is_noticed():
    result = surgery.train(linear(), rows(), loss="mse", lr=1e39)
    assert not result.ok and "not finite in w, b" in result.findings[0].message
    result = surgery.train(linear("y = Exp(z)"), rows(), loss="mse", lr=1e3)
    assert "After the last step, the loss on its batch is inf" in result.findings[0].message


def test_data_that_is_not_finite():
    spoiled = rows() | {"target": np.full((10, 3), np.inf, np.float32)}
    assert "'target' holds infinity" in surgery.train(linear(), spoiled, loss="mse").findings[0].message
    result = surgery.train(linear(), rows(), loss="mse", validation=spoiled, epochs=2)
    json.dumps(result.to_json(), allow_nan=False)
    assert result.ok and ["validation loss was inf" in each.message for each in result.findings] == [True]


def test_a_wrong_derivative_is_caught_before_the_first_step(monkeypatch):
    monkeypatch.setitem(table(), "Softsign", Entry(lambda op, site: site.g, 13, 1))
    result = surgery.train(linear("y = Softsign(z)"), rows(), loss="mse")
    assert (result.verdict, result.steps, result.ok) == ("failed", 0, False)


def test_an_operator_without_a_derivative_is_named_and_can_be_frozen_out():
    stored = ", float[3,3] head = ?, float scale = {0.1}"
    model = linear("q = QuantizeLinear(z, scale)\n d = DequantizeLinear(q, scale)\n y = MatMul(d, head)", stored=stored)
    with pytest.raises(surgery.TrainingError, match=r"DequantizeLinear at d has no derivative.*--freeze.*: w, b\.$"):
        surgery.train(model, rows(), loss="mse")
    assert [each.name for each in surgery.train(model, rows(), loss="mse", freeze=["w", "b"]).trained] == ["head"]


@pytest.mark.parametrize("node", ["Concat<axis=2>(z, z)", "ReduceMean<axes=[2]>(z)"])
def test_an_axis_that_a_broken_export_lacks_is_named(node):
    model = parse(f"g (float[N,3] x) => (float[N,M] y) <float[3] w = ?> {{ z = Mul(x, w)\n y = {node} }}", 17)
    with pytest.raises(surgery.TrainingError, match=r"does not load the model.*axis"):
        surgery.Trainer(model, loss="mse")


def test_a_weight_that_the_loss_ignores_is_reported_and_not_decayed():
    model = linear(
        "y = Identity(z)\n other = MatMul(z, head)", "float[N,3] y, float[N,3] other", stored=", float[3,3] head = ?"
    )
    result = surgery.train(model, rows(), loss="mse", weight_decay=0.5)
    assert "does not depend on head" in result.findings[0].message
    assert np.array_equal(weights(result.model)["head"], weights(model)["head"])


@pytest.fixture
def command(tmp_path):
    onnx.save(linear(), tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", **rows())
    return [
        "train",
        f"{tmp_path}/model.onnx",
        "--data",
        f"{tmp_path}/data.npz",
        "--loss",
        "mse",
        "-o",
        f"{tmp_path}/out.onnx",
    ]


def test_the_command(command, capsys, tmp_path):
    assert main([*command, "--epochs", "2", "--batch-size", "4", "--json"]) == 0
    shown = capsys.readouterr()
    assert "Training 2 tensors with 15 numbers" in shown.err
    document = json.loads(shown.out)
    assert (document["steps"], document["verdict"], len(document["losses"])) == (6, "passed", 6)
    assert main([*command, "--freeze", "nothing*"]) == 2
    assert main(["grad", command[1], "--loss", "l1", "--optimizer", "sgd", "-o", f"{tmp_path}/step.onnx"]) == 0
    assert "step.state.safetensors" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["model.onnx", "data.npz", "out.onnx", "Model.onnx"])
def test_a_checkpoint_overwrites_no_other_file_of_the_run(name, command, capsys, tmp_path):
    assert main([*command, "--checkpoint", f"{tmp_path}/./{name}"]) == 2
    assert "would overwrite" in capsys.readouterr().err


def test_ctrl_c_keeps_the_work(command, tmp_path):
    endless = [sys.executable, "-m", "surgery", *command, "--steps", "100000000", "--json"]
    with subprocess.Popen(
        [*endless, "--checkpoint", tmp_path / "c"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background job ignores it
    ) as process:
        while not (tmp_path / "c").exists():
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.05)
        process.send_signal(signal.SIGINT)
        steps = json.loads(process.communicate()[0])["steps"]
    assert process.returncode == 130
    assert safetensors.numpy.load_file(tmp_path / "c")["optimizer.step"] == steps
    assert_same_weights(
        onnx.load(tmp_path / "out.onnx"), surgery.train(linear(), rows(), loss="mse", steps=steps).model
    )


def test_an_array_that_nothing_reads_is_left_out_unless_one_is_missing(caplog):
    data = rows(4)
    trained = surgery.train(linear(), data | {"token_type_ids": data["x"]}, loss="mse")
    assert trained.losses == surgery.train(linear(), data, loss="mse").losses
    assert caplog.text.count("'token_type_ids'") == 1
    with pytest.raises(surgery.SampleError, match="did you mean 'target'"):
        surgery.train(linear(), {"x": data["x"], "targets": data["target"]}, loss="mse")
