"""A model's own TrainingInfoProto, against onnx's reference optimizers and gradients worked out by hand."""

import numpy as np
import onnx
import pytest
import safetensors.numpy
from harness import run
from learners import linear, rows, weights
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import surgery

DOMAIN = "ai.onnx.preview.training"
OPTIMIZERS = {
    "Adam": (["v", "h"], {"alpha": 0.8, "epsilon": 1e-3, "norm_coefficient": 0.01}),
    "Adagrad": (["h"], {"decay_factor": 0.1, "epsilon": 1e-3}),
    "Momentum": (["v"], {"alpha": 0.9, "beta": 0.7, "mode": "nesterov", "norm_coefficient": 0.01}),
}


def with_algorithm(optimizer="Adam", initialization=None):
    slots, attributes = OPTIMIZERS[optimizer]
    algorithm = onnx.parser.parse_graph(f"""step (float[N,3] target) => (float loss, int64 new_count) {{
        error = Sub(y, target)
        squares = Mul(error, error)
        loss = ReduceMean<keepdims=0>(squares)
        d = {DOMAIN}.Gradient<xs=["w"], zs=["x", "target"], y="loss">(w, x, target)
        new_count = Add(count, one) }}""")
    renewed = ["w", *slots]
    outputs = [f"new_{name}" for name in renewed]
    algorithm.node.append(
        helper.make_node(optimizer, ["rate", "count", "w", "d", *slots], outputs, domain=DOMAIN, **attributes)
    )
    algorithm.output.extend(helper.make_tensor_value_info(name, 1, (4, 3)) for name in outputs)
    state = {"rate": np.float32(0.05), "count": np.int64(0), "one": np.int64(1)}
    state |= {slot: np.zeros((4, 3), np.float32) for slot in slots}
    algorithm.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in state.items())
    model, bindings = linear(), [(name, f"new_{name}") for name in (*renewed, "count")]
    model.opset_import.append(helper.make_opsetid(DOMAIN, 1))
    model.training_info.append(
        helper.make_training_info(algorithm, bindings, initialization, initialization and [("w", "fresh")])
    )
    return model, state


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_steps_follow_the_reference_and_go_on_from_the_written_model(optimizer, tmp_path):
    (model, state), batch = with_algorithm(optimizer), rows()
    values, update = weights(model) | state, model.training_info[0].algorithm.node[-1]
    evaluator = ReferenceEvaluator(update, opsets={"": 21, DOMAIN: 1})
    for _ in range(4):
        error = batch["x"] @ values["w"] + values["b"] - batch["target"]
        values["d"] = 2 * batch["x"].T @ error / error.size
        renewed = evaluator.run(None, {name: np.asarray(values[name]) for name in update.input})
        values |= {name.removeprefix("new_"): value for name, value in zip(update.output, renewed, strict=True)}
        values["count"] += 1
    surgery.train(model, batch, steps=2, strict=True).save(tmp_path / "half.onnx")
    result = surgery.train(tmp_path / "half.onnx", batch, steps=2)
    np.testing.assert_allclose(weights(result.model)["w"], values["w"], 1e-5)
    assert result.losses[-1] == pytest.approx((error**2).mean(), 1e-5)


def test_initialization_runs_first_unless_turned_off():
    zeros = onnx.parser.parse_graph(
        "start () => (float[4,3] fresh) <int64[2] shape = {4,3}> { fresh = ConstantOfShape(shape) }"
    )
    (model, _), batch = with_algorithm(initialization=zeros), rows()
    reset, kept = (surgery.train(model, batch, initialize=initialize) for initialize in (True, False))
    assert reset.losses == pytest.approx([((weights(model)["b"] - batch["target"]) ** 2).mean()], 1e-5)
    assert "initialization reset 1" in reset.findings[0].message
    assert kept.losses == surgery.train(with_algorithm()[0], batch).losses


def test_settings_need_a_loss_of_their_own():
    model, _ = with_algorithm()
    with pytest.raises(surgery.UsageError, match="algorithm of its own"):
        surgery.train(model, rows(), lr=0.1)
    assert [each.name for each in surgery.train(model, rows(), loss="mse", lr=0.1).trained] == ["w", "b"]


def test_a_binding_to_nothing():
    model, _ = with_algorithm()
    model.training_info[0].update_binding[0].value = "missing"
    with pytest.raises(surgery.ModelError, match="binds 'missing'"):
        surgery.train(model, rows())


@pytest.mark.parametrize("stages", [1, 2])
def test_grad_writes_the_algorithms_as_one_plain_step(stages, tmp_path):
    (model, _), batch = with_algorithm(), rows()
    if stages == 2:
        shrink = onnx.parser.parse_graph(
            "shrink (float k) => (float[4,3] less, float loss) { less = Mul(w, k)  loss = ReduceSum<keepdims=0>(less) }"
        )
        model.training_info.append(helper.make_training_info(shrink, [("w", "less")], None, None))
        batch["k"] = np.array(0.9, np.float32)
    step, wanted = surgery.grad(model), surgery.train(model, batch, steps=3)
    assert step.verdict == "passed" and not any(node.domain for node in step.model.graph.node)
    state, losses = step.state, []
    for _ in range(3):
        outputs = dict(zip((y.name for y in step.model.graph.output), run(step.model, batch | state), strict=True))
        state, losses = {name: outputs[f"{name}.next"] for name in state}, [*losses, outputs["loss"]]
    assert losses == pytest.approx(wanted.losses, 1e-5)
    safetensors.numpy.save_file(state, tmp_path / "state")
    back = surgery.train(model, steps=0, resume=tmp_path / "state")
    np.testing.assert_allclose(weights(back.model)["w"], weights(wanted.model)["w"], 1e-5)
