import numpy as np
import pytest
from formulas import assert_formulas, gradients_at, graph
from gradients import assert_gradients, refusal

LOSSES = ["SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"]


def feed(shape, ignored):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, (shape[0], *shape[2:]))
    gaps = np.where(np.arange(labels.size).reshape(labels.shape) % 3 == 1, ignored, labels)
    x, w = rng.normal(size=shape).astype(np.float32), rng.uniform(0.5, 2, 3).astype(np.float32)
    return {"x": x, "w": w, "labels": labels, "gaps": gaps}


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("extra", "shape", "ignored"), [("", (6, 3), -100), (",H,W", (2, 3, 2, 4), 1)])
def test_reductions_weights_and_ignored_labels(loss, extra, shape, ignored):
    formulas = [
        f'{loss}<reduction="{reduction}"{rest}'
        for reduction in ("mean", "sum", "none")
        for rest in (">(x, labels)", f", ignore_index={ignored}>(x, gaps)", f", ignore_index={ignored}>(x, gaps, w)")
    ]
    inputs = f"float[N,3{extra}] x, float[3] w, int64[N{extra}] labels, int64[N{extra}] gaps"
    assert_formulas(inputs, [*formulas, f"{loss}(x, labels, w)"], inputs=[feed(shape, ignored)])


def test_the_loss_reads_the_log_probabilities():
    assert_gradients("""g (float[N,3] x, int32[N] labels) => (float loss, float[N,3] a, float[N,3] b) {
        loss, a = SoftmaxCrossEntropyLoss(x, labels)
        unused, b = SoftmaxCrossEntropyLoss(x, labels) }""")


@pytest.mark.parametrize("loss", LOSSES)
def test_every_label_ignored(loss):
    text = graph("float[2,2] x, int64[2] labels", [f"{loss}<ignore_index=-1>(x, labels)"])
    assert not gradients_at(text, x=np.eye(2), labels=[-1, -1])[0].any()


def test_a_masked_class():
    text = graph("float[1,3] x, int64[1] labels", ["SoftmaxCrossEntropyLoss(x, labels)"])
    np.testing.assert_allclose(gradients_at(text, x=[[-np.inf, 9, 9]], labels=[1])[0], [[0, -0.5, 0.5]], atol=1e-6)


def test_trained_class_weights_need_a_scatter_that_adds():
    text = graph("float[N,3] x, int64[N] labels, float[3] w", ["SoftmaxCrossEntropyLoss(x, labels, w)"])
    assert "no reduction in opset 13" in refusal(text, 13)
