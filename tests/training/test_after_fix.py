"""`fix` must not spoil a later `train`."""

import json
import re
import shlex

import numpy as np
import onnx
import pytest
from harness import parse
from learners import weights

import surgery
from surgery.cli import main

ZEROS = ",".join("0" * 8)
# PyTorch stores equal tensors once, and names the others with an Identity.
ADAPTERS = f"""g (float[N,4] x) => (float[N,4] y)
    <float[4,2] "l0.lora_A.weight" = ?, float[2,4] "l0.lora_B.weight" = {{{ZEROS}}}, float[4,2] "l1.lora_A.weight" = ?
    STORED> {{
    ALIAS
    a = MatMul(x, "l0.lora_A.weight")  b = MatMul(a, "l0.lora_B.weight")  s = Add(x, b)  h = Tanh(s)
    c = MatMul(h, "l1.lora_A.weight")  d = MatMul(c, "l1.lora_B.weight")  y = Add(h, d)
}}"""
TWICE = ADAPTERS.replace("STORED", f', float[2,4] "l1.lora_B.weight" = {{{ZEROS}}}').replace("ALIAS", "")
ALIASED = ADAPTERS.replace("STORED", "").replace("ALIAS", '"l1.lora_B.weight" = Identity("l0.lora_B.weight")')
# The table goes through a layer before it meets the input, so folding takes both.
FOLDABLE = """g (float[N,4] x) => (float[N,4] y)
    <float[4,4] "rel.weight" = ?, float[4,4] "proj.weight" = ?, float[4,4] "out.weight" = ?> {
    t = MatMul("rel.weight", "proj.weight")  h = MatMul(x, t)  a = Tanh(h)  y = MatMul(a, "out.weight")
}"""
RNG = np.random.default_rng(0)
DATA = {name: RNG.normal(size=(8, 4)).astype(np.float32) for name in ("x", "target")}


def trained(model, **options):
    return surgery.train(model, DATA, loss="mse", steps=3, verify=False, **options)


def warnings_of(result):
    return [each.message for each in result.findings if each.rule == "folded-parameters"]


@pytest.mark.parametrize("text", [TWICE, ALIASED], ids=["twice", "aliased"])
def test_fresh_adapters_train_as_in_the_original(text):
    wanted, got = trained(parse(text)), trained(surgery.fix(parse(text)).model)
    assert not warnings_of(got)
    assert not np.array_equal(*(weights(got.model)[f"l{layer}.lora_B.weight"] for layer in (0, 1)))
    for name, array in weights(wanted.model).items():
        np.testing.assert_allclose(weights(got.model)[name], array, rtol=1e-5)


def test_large_equal_weights_are_merged_and_that_is_recorded():
    model = parse('g (float[N,600] x) => (float[N,600] y) { h = MatMul(x, "a.weight")  y = MatMul(h, "b.weight") }')
    table = RNG.normal(size=(600, 600)).astype(np.float32) / 25
    model.graph.initializer.extend(onnx.numpy_helper.from_array(table, f"{name}.weight") for name in "ab")
    fixed = surgery.fix(model, verify=False).model
    assert len(fixed.graph.initializer) == 1
    assert "b.weight" in json.loads({each.key: each.value for each in fixed.metadata_props}["surgery.folded"])["lost"]


def test_train_warns_of_folded_parameters_with_a_command_that_keeps_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(FOLDABLE), "ORIGINAL.onnx")
    (warning,) = warnings_of(trained(surgery.fix("ORIGINAL.onnx", opset=18).model))
    assert "rel.weight" in warning and "proj.weight" in warning and "--opset 18" in warning
    assert main(shlex.split(re.findall("`surgery (fix ORIGINAL.*)`", warning)[0])) == 0
    again = trained("FIXED.onnx")
    assert not warnings_of(again)
    for name, array in weights(trained("ORIGINAL.onnx").model).items():
        np.testing.assert_allclose(weights(again.model)[name], array, rtol=1e-5)


def test_the_warning_is_only_for_what_would_have_been_trained():
    fixed = surgery.fix(parse(FOLDABLE)).model
    assert not warnings_of(trained(fixed, train="out.*"))
    with pytest.raises(surgery.UsageError, match="matches only what `surgery fix` folded"):
        trained(fixed, train="rel.*")


@pytest.mark.parametrize(
    ("record", "words"),
    [
        ('{"version":1,"options":["--opset=18","--rules=evil.py"],"lost":["rel.weight"]}', "--opset 18 --train '*'`"),
        ('{"version":2}', "from a later release"),
        ("[", "is damaged"),
    ],
)
def test_a_stored_record_is_read_but_not_trusted(record, words):
    model = parse(FOLDABLE)
    onnx.helper.set_model_props(model, {"surgery.folded": record})
    assert words in warnings_of(trained(model))[0]


def test_a_glob_matches_the_same_labels_in_fix_and_in_train():
    text = """g (float[N,4] x) => (float[N,4] y) <float[4,4] "onnx::MatMul_7" = ?, float[4] "fc.bias" = ?> {
        t = Transpose("onnx::MatMul_7")  ["/fc/MatMul"] h = MatMul(x, t)  y = Add(h, "fc.bias")
    }"""
    fixed = surgery.fix(parse(text), train="fc.weight").model
    before, after = weights(fixed), weights(trained(fixed, train="fc.weight").model)
    assert [name for name in before if not np.array_equal(before[name], after[name])] == ["onnx::MatMul_7"]


def test_advice_on_train_appears_only_for_a_model_that_awaits_it(tmp_path, capsys):
    dropping = FOLDABLE.replace("a = Tanh(h)", "a = Dropout(h, r, on)").replace(
        "?>", "?, float r = {0.5}, bool on = {1}>"
    )
    for text, is_advised in ((FOLDABLE, False), (dropping, True)):
        onnx.save(parse(text), tmp_path / "m.onnx")
        assert main(["fix", str(tmp_path / "m.onnx"), "-o", str(tmp_path / "o.onnx"), "--no-verify"]) == 0
        assert ("--train" in capsys.readouterr().out) == is_advised
