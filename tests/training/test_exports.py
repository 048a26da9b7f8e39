"""Real exports get PyTorch's gradients."""

import numpy as np
import onnx
import pytest
from harness import operators, run
from learners import EXPORTS, assert_pytorchs_gradients, batch_of, weights

import surgery

# One of each family and exporter; the rest differ from these in nothing that training sees.
CHOSEN = [
    "bert_fresh.ts",
    "conv_zoo.ts_train",
    "deberta.dynamo",
    "gpt2.ts",
    "idle_dropout.ts_train",
    "llama.dynamo",
    "lstm.ts_train",
    "resnet18.ts_train",
    "traps.ts_train",
    "vit.ts",
]


@pytest.mark.parametrize("export", CHOSEN)
def test_one_step_moves_each_weight_by_its_gradient(export):
    batch, parameters = batch_of(export)
    with surgery.Trainer(EXPORTS / f"{export}.onnx", loss="mse", optimizer="sgd", lr=1) as trainer:
        before = weights(trainer.model)
        trainer.step(batch)
        after = weights(trainer.model)
        assert [finding for finding in trainer.findings if finding.rule == "verify"] == []
        moved = {name: before[name] - after[name] for name in trainer.parameters}
    assert_pytorchs_gradients(before, moved, parameters)


def wiring(model):
    return [(node.name, node.op_type, node.input, node.output) for node in model.graph.node]


def test_the_output_is_the_users_graph_with_tied_weights_equal(tmp_path):
    source, (batch, _) = onnx.load(EXPORTS / "gpt2.ts.onnx"), batch_of("gpt2")
    surgery.train(EXPORTS / "gpt2.ts.onnx", batch, loss="mse", freeze="*.h.0.*").save(tmp_path / "out.onnx")
    trained = onnx.load(tmp_path / "out.onnx")
    assert (trained.graph.input, trained.opset_import) == (source.graph.input, source.opset_import)
    assert wiring(trained) == wiring(source)
    old, new = weights(source), weights(trained)
    assert list(old) == list(new)
    assert [name for name in old if np.array_equal(old[name], new[name])] == [name for name in old if ".h.0." in name]
    (head,) = (name for name in new if name.startswith("onnx::"))
    assert np.array_equal(new[head].T, new["net.transformer.wte.weight"])


def test_cosine_shares_one_encoder_between_both_sentences():
    (first, _), encoder = batch_of("bert_fresh"), onnx.load(EXPORTS / "bert_fresh.ts.onnx")
    del first["target"]
    second = {name: value[::-1, :6] for name, value in first.items()}
    target = np.array([0.1, 0.9, 0.5], np.float32)

    def loss_of(model):
        pooled = [(run(model, side)[0] * side["attention_mask"][..., None]).sum(1) for side in (first, second)]
        one, other = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in pooled)
        return (((one * other).sum(1) - target) ** 2).mean()

    pairs = {
        f"{name}_{number}": value for number, side in enumerate((first, second), 1) for name, value in side.items()
    }
    result = surgery.train(encoder, pairs | {"target": target}, loss="cosine", steps=10, lr=3e-3)
    assert result.verdict == "passed"
    assert result.losses[0] == pytest.approx(loss_of(encoder), 1e-4)
    assert loss_of(result.model) < result.losses[0] / 2
    assert operators(result.model).count("MatMul") == operators(encoder).count("MatMul")
