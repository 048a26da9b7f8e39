import json

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import safetensors.numpy
from harness import operators, parse
from learners import weights
from paths import ROOT

import surgery

TWO_LAYERS = """g (float[N,64] x) => (float[N,64] y) <float[64,128] "up.weight" = ?, float[128,64] "down.weight" = ?> {
    h = MatMul(x, "up.weight")  a = Tanh(h)  y = MatMul(a, "down.weight") }"""
RNG = np.random.default_rng(0)
X = RNG.normal(size=(16, 64)).astype(np.float32) / 8


def run(model):
    return ort.InferenceSession(model.SerializeToString()).run(None, {"x": X})[0]


def floats():
    return parse(TWO_LAYERS)


def four_bits():
    return surgery.fix(parse(TWO_LAYERS), precision="int4", verify=False).model


def dynamic_int8():
    """As onnxruntime's quantizer writes it."""
    layer = """{0}q, {0}s, {0}z = DynamicQuantizeLinear({0})  {0}i = MatMulInteger({0}q, {0}w, {0}z, zero)
        {0}f = Cast <to = 1> ({0}i)  {0}m = Mul({0}s, scale)  {1} = Mul({0}f, {0}m)"""
    model = parse(f"""g (float[N,64] x) => (float[N,64] y) <int8 zero = {{0}}, float scale = {{0.004}}> {{
        {layer.format("x", "h")}  a = Tanh(h)  {layer.format("a", "y")} }}""")
    for name, shape in ("xw", (64, 128)), ("aw", (128, 64)):
        model.graph.initializer.append(onnx.numpy_helper.from_array(RNG.integers(-63, 64, shape, np.int8), name))
    return model


def tuned(model, folder, **options):
    data = {"x": X, "target": run(model) + 1}
    settings = {"loss": "mse", "lora": 4, "lr": 2e-2, "steps": 40, "adapter": folder / "a.safetensors"}
    return surgery.train(model, data, **settings | options), data["target"]


@pytest.mark.parametrize("make", [floats, four_bits, dynamic_int8])
def test_the_written_model_has_learnt_and_its_adapter_gives_it_again(make, tmp_path):
    model = make()
    training, target = tuned(model, tmp_path)
    assert training.verdict == "passed"
    assert np.mean((run(training.model) - target) ** 2) < 0.5
    assert [each.name for each in training.model.graph.input] == ["x"]
    edited = surgery.edit(model, adapter=tmp_path / "a.safetensors")
    assert edited.verdict == "passed"
    np.testing.assert_allclose(run(edited.model), run(training.model), atol=1e-5)


def test_float_weights_take_the_adapters_in(tmp_path):
    model = floats()
    training, _ = tuned(model, tmp_path, lora_alpha=8, train="up", steps=3)
    assert operators(training.model) == operators(model)
    stored = safetensors.numpy.load_file(tmp_path / "a.safetensors")
    down, up = (stored.pop(f"base_model.model.up.lora_{side}.weight") for side in "AB")
    assert not stored and up.any()
    before, after = weights(model), weights(training.model)
    np.testing.assert_allclose(after["up.weight"], before["up.weight"] + 2 * (up @ down).T, atol=1e-6)
    np.testing.assert_array_equal(after["down.weight"], before["down.weight"])


def test_quantized_weights_stay_as_they_are(tmp_path):
    model = four_bits()
    assert "MatMulNBits" in [node.op_type for node in model.graph.node]
    after = weights(tuned(model, tmp_path, steps=2)[0].model)
    assert all(np.array_equal(after[name], array) for name, array in weights(model).items())


def test_a_resumed_run_ends_where_a_whole_one_does(tmp_path):
    model, saved = floats(), tmp_path / "run.safetensors"
    tuned(model, tmp_path, steps=3, checkpoint=saved)
    resumed, whole = tuned(model, tmp_path, steps=6, resume=saved)[0], tuned(model, tmp_path, steps=6)[0]
    np.testing.assert_array_equal(run(resumed.model), run(whole.model))


def peft_folder(folder, **settings):
    down, up = RNG.normal(size=(4, 64)).astype(np.float32), RNG.normal(size=(128, 4)).astype(np.float32)
    tensors = {"base_model.model.up.lora_A.weight": down, "base_model.model.up.lora_B.weight": up}
    safetensors.numpy.save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"r": 4, "lora_alpha": 2, **settings}))
    return (up @ down).T


@pytest.mark.parametrize(("settings", "scale"), [({}, 0.5), ({"use_rslora": True}, 1)])
def test_an_adapter_as_peft_stores_it(tmp_path, settings, scale):
    model, change = floats(), peft_folder(tmp_path, **settings)
    after = weights(surgery.edit(model, adapter=tmp_path).model)
    np.testing.assert_allclose(after["up.weight"], weights(model)["up.weight"] + scale * change, atol=1e-5)


def test_other_kinds_of_adapter_are_refused(tmp_path):
    peft_folder(tmp_path, use_dora=True)
    with pytest.raises(surgery.UsageError, match="use_dora"):
        surgery.edit(floats(), adapter=tmp_path)


def test_a_name_that_matches_nothing_lists_the_projections(tmp_path):
    with pytest.raises(surgery.UsageError, match=r"matches no projection.*up"):
        tuned(floats(), tmp_path, train="q_proj")


def test_an_adapter_of_format_version_1_opens():
    model, path = floats(), ROOT / "fixtures/checkpoints/adapter_version_1.safetensors"
    after = weights(surgery.edit(model, adapter=path).model)
    np.testing.assert_allclose(after["up.weight"], weights(model)["up.weight"] + 1, atol=1e-6)


@pytest.mark.parametrize("make", [floats, four_bits])
def test_a_step_from_grad_trains_the_adapters_as_train_does(make, tmp_path):
    model, settings = make(), {"loss": "mse", "lora": 4, "lora_alpha": 8, "optimizer": "sgd", "lr": 0.5}
    batch, step = {"x": X, "target": run(model) + 1}, surgery.grad(model, **settings)
    assert step.verdict == "passed"
    session, state = ort.InferenceSession(step.model.SerializeToString()), step.state
    for _ in range(3):
        state = dict(zip(state, session.run([f"{name}.next" for name in state], batch | state), strict=True))
    safetensors.numpy.save_file(state, tmp_path / "state")
    back = surgery.train(model, steps=0, resume=tmp_path / "state", **settings)
    np.testing.assert_allclose(run(back.model), run(surgery.train(model, batch, steps=3, **settings).model), atol=1e-4)
    assert np.abs(run(back.model) - run(model)).max() > 1e-2


@pytest.mark.parametrize(("wrapper", "stays"), [("net", False), ("encoder", True)])
def test_the_wrapper_of_an_export_is_no_part_of_the_names(wrapper, stays):
    model = floats()
    model.graph.node[0].name, model.graph.node[2].name = (f"/{wrapper}/{name}/MatMul" for name in ("up", "down"))
    assert surgery.grad(model, loss="mse", lora=1).trained[0].name == f"{wrapper}." * stays + "up.lora_A.weight"


@pytest.mark.parametrize(("bits", "has_zeros"), [(4, False), (4, True), (8, True)])
def test_the_gradient_through_packed_weights(bits, has_zeros, monkeypatch):
    monkeypatch.setattr("surgery.autodiff.decoding._MOST_AT_ONCE", 96 * 40)
    call = f"com.microsoft.MatMulNBits<K=96, N=100, bits={bits}, block_size=32>(h, w, s{', z' * has_zeros})"
    model = parse(f"""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        g (float[N,64] x) => (float[N,100] y) <float[64,96] first = ?> {{ h = MatMul(x, first)  y = {call} }}""")
    stored = {"w": RNG.integers(256, size=(100, 3, 4 * bits), dtype=np.uint8), "s": RNG.random(300, np.float32) / 99}
    stored["z"] = RNG.integers(256, size=100 * -(-3 * bits // 8), dtype=np.uint8)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in stored.items())
    assert surgery.grad(model, loss="mse", train="first").verdict == "passed"
