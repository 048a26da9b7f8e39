import numpy as np
import onnx
import pytest
from harness import parse, run
from learners import linear, rows

import surgery


def loss_on(model, batch, **options):
    result = surgery.grad(model, verify=False, **options)
    return run(result.model, batch)[0]


def log_softmax(x, axis):
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


@pytest.mark.parametrize(("shape", "axis", "option"), [("N,S,3", 2, None), ("N,3,2,2", 1, None), ("N,3,S", 1, 1)])
def test_cross_entropy_finds_the_classes_and_skips_the_ignored_label(shape, axis, option):
    model = parse(f"g (float[{shape}] x) => (float[{shape}] y) <float[1] gain = {{1}}> {{ y = Mul(x, gain) }}")
    rng = np.random.default_rng(0)
    x = rng.normal(size=[int(size) if size.isdigit() else 4 for size in shape.split(",")]).astype(np.float32)
    labels = rng.integers(0, 3, x.sum(axis).shape)
    picked = np.take_along_axis(log_softmax(x, axis), np.expand_dims(labels, axis), axis).squeeze(axis)
    options = {"loss": "cross-entropy", "class_axis": option, "ignore_label": 2, "train": "gain"}
    assert loss_on(model, {"x": x, "target": labels}, **options) == pytest.approx(-picked[labels != 2].mean(), 1e-5)
    assert loss_on(model, {"x": x, "target": labels * 0 + 2}, **options) == 0


@pytest.mark.parametrize(
    ("activation", "loss", "target"),
    [("Softmax", "cross-entropy", np.arange(10) % 3), ("Sigmoid", "bce", rows()["target"])],
)
def test_probabilities_are_not_activated_twice(activation, loss, target):
    batch = rows() | {"target": target}
    wanted = loss_on(linear(), batch, loss=loss)
    assert loss_on(linear(f"y = {activation}(z)"), batch, loss=loss) == pytest.approx(wanted, 1e-5)


@pytest.mark.parametrize(("opset", "axis"), [(21, 1), (21, 2), (11, 2)])
def test_the_classes_lie_along_the_models_own_softmax(opset, axis):
    body = f"z = Mul(x, gain)  y = Softmax<axis={axis}>(z)"
    model = parse(f"g (float[N,3,3] x) => (float[N,3,3] y) <float[1] gain = {{1}}> {{ {body} }}", opset)
    rng = np.random.default_rng(0)
    batch = {"x": rng.normal(size=(4, 3, 3)).astype(np.float32), "target": rng.integers(0, 3, (4, 3))}
    picked = np.take_along_axis(log_softmax(batch["x"], axis), np.expand_dims(batch["target"], axis), axis)
    assert loss_on(model, batch, loss="cross-entropy", train="gain") == pytest.approx(-picked.mean(), 1e-5)
    with pytest.raises(surgery.UsageError, match=f"a Softmax along axis {axis}"):
        loss_on(model, batch, loss="cross-entropy", train="gain", class_axis=3 - axis)


def test_an_output_as_the_loss():
    model = linear(
        "y = Identity(z)\n e = Sub(z, target)\n loss = Mul(e, e)",
        "float[N,3] y, float[N,3] loss",
        inputs=", float[N,3] target",
    )
    assert loss_on(model, rows()) == pytest.approx(loss_on(linear(), rows(), loss="mse"))


def test_the_users_own_loss(tmp_path):
    own = parse(
        """g (float[N,3] guess, float[N,3] truth) => (float[N,3] cost) <float two = {2}> {
        error = Sub(guess, truth)
        cost = Pow(error, two) }""",
        opset=13,
    )
    onnx.save(own, tmp_path / "own.onnx")
    (tmp_path / "own.py").write_text(
        "from onnxscript import script, opset18 as op\n"
        "@script()\n"
        "def square(x):\n    return op.Mul(x, x)\n"
        "@script()\n"
        "def cost(guess, truth):\n    return op.ReduceMean(square(op.Sub(guess, truth)))\n"
    )
    wanted = surgery.train(linear(), rows(), loss="mse", steps=3).losses
    for loss in (own, tmp_path / "own.onnx", f"{tmp_path}/own.py:cost"):
        assert surgery.train(linear(), rows(), loss=loss, steps=3).losses == pytest.approx(wanted)


def test_a_target_is_never_broadcast():
    model = parse("g (float[N,4] x) => (float[N,1] y) <float[4,1] w = ?> { y = MatMul(x, w) }")
    batch = rows() | {"target": np.arange(10)}
    with surgery.Trainer(model, loss="mse") as trainer:
        wanted = ((run(model, {"x": batch["x"]})[0][:, 0] - batch["target"]) ** 2).mean()
        assert trainer.evaluate(batch) == pytest.approx(wanted, 1e-5)
        with pytest.raises(surgery.SampleError, match=r"needs \[10,1\]"):
            trainer.step(batch | {"target": np.zeros(1)})


@pytest.mark.parametrize(
    ("loss", "target", "words"),
    [
        (None, None, "say what to minimise"),
        ("huber", None, "no loss 'huber'"),
        ("mse", np.zeros((10, 2)), r"has shape \[10, 2\]"),
        ("mse", np.zeros((9, 3)), r"needs \[10,3\]"),
        ("bce", np.full((10, 3), 2.0), "from 0 to 1"),
        ("cross-entropy", np.full(10, -1), "label -1"),
        ("cross-entropy", np.full(10, 3), "has 3 classes"),
    ],
)
def test_a_loss_or_target_that_does_not_fit(loss, target, words):
    with pytest.raises(surgery.SurgeryError, match=words):
        surgery.train(linear(), rows() | {"target": target}, loss=loss)
