import json

import onnx
import pytest
from harness import parse, save_apart
from paths import ROOT

import surgery
from surgery.cli import main

MODEL = """g (float[N,32] x, bool on) => (float[N,32] y) <float[32,32] w = ?, int8[3] codes = {1,2,3}> {
    y = If(on) <then_branch = a () => (p) { p = MatMul(x, w) }, else_branch = b () => (q) {
        c = Constant<value = float[2] {1,2}>()  q = Relu(x) }>
}"""


def test_it_counts_without_reading_the_weights(tmp_path, monkeypatch):
    save_apart(parse(MODEL), tmp_path / "m.onnx")
    monkeypatch.setattr(surgery.runtime.Runner, "__init__", pytest.fail)
    found = surgery.info(tmp_path / "m.onnx")
    assert (found.parameters, found.bytes) == ({"float32": 1026, "int8": 3}, {"float32": 4104, "int8": 3})
    assert found.operators == {"If": 1, "MatMul": 1, "Constant": 1, "Relu": 1}
    assert (found.inputs[0].shape, found.opsets["ai.onnx"], found.profile) == (["N", 32], 21, None)


@pytest.mark.parametrize(
    ("name", "module"), [("llama.sdpa.ts", "layers.*.mlp"), ("bert.sdpa.dynamo", "layer.*.output")]
)
def test_a_profile_adds_up_by_operator_and_by_module(name, module, capsys):
    assert main(["info", str(ROOT / f"fixtures/transformers/{name}.onnx"), "--profile", "--json"]) == 0
    profile = json.loads(capsys.readouterr().out)["profile"]
    for key in ("by_operator", "by_module"):
        assert sum(profile[key].values()) == pytest.approx(profile["seconds"])
    assert "Softmax" in profile["by_operator"] and any(module in each for each in profile["by_module"])


def test_advice_follows_the_shares(monkeypatch):
    path = ROOT / "fixtures/transformers/gpt2.eager.ts.onnx"

    def advice(**costs):
        def profile(_, model, feed):
            return [(node.name, node.op_type, costs.get(node.op_type, 0)) for node in model.graph.node]

        monkeypatch.setattr(surgery.runtime.Runner, "profile", profile)
        return " ".join(surgery.info(path, profile=True).profile.advice)

    assert "--fast" in advice(Softmax=1) and "--last-position" not in advice(Softmax=1)
    assert "--last-position logits" in advice(MatMul=1) and "--fast" not in advice(MatMul=1)


def test_it_fits_a_screen_and_names_stay_text(tmp_path, capsys):
    model = onnx.load(ROOT / "fixtures/transformers/llama.sdpa.ts.onnx")
    model.producer_name = "[bold]\x1b[2J"
    onnx.save(model, tmp_path / "m.onnx")
    assert main(["info", str(tmp_path / "m.onnx")]) == 0
    shown = capsys.readouterr().out
    assert shown.count("\n") <= 24 and "[bold]" in shown and "\x1b" not in shown


def test_a_model_that_does_not_run_says_why():
    with pytest.raises(surgery.ModelError, match="cannot be profiled"):
        surgery.info(parse("g (float[N] x) => (float[N] y) { y = local.Missing(x) }"), profile=True)
