import numpy as np
import onnx
import onnxruntime as ort
import pytest
from harness import operators, parse
from paths import ROOT
from prose import SENTENCES, ids_of, write_rows, write_tokenizer

import surgery
from surgery.text.tables import read_rows

DECODER = ROOT / "fixtures/exports/llama.dynamo.onnx"
CLASSIFIER = """g (int64[N,T] input_ids, int64[N,T] attention_mask) => (float[N,2] logits)
    <float[20,8] table = ?, float[8,2] w = ?, int64[1] one = {1}, int64[1] two = {2}> {
    e = Gather(table, input_ids)  m = Cast <to = 1> (attention_mask)  u = Unsqueeze(m, two)  k = Mul(e, u)
    s = ReduceSum <keepdims = 0> (k, one)  logits = MatMul(s, w) }"""
CSV = "text,label\nthe cat is good,yes\ncafé is bad,no\ngood dog,yes\nbad bird,no\n"


@pytest.fixture
def folder(tmp_path):
    return write_tokenizer(tmp_path)


def surprises(ids):
    """Of each token after the first, from a run of its row alone."""
    feed = {"input_ids": np.array([ids]), "attention_mask": np.ones((1, len(ids)), np.int64)}
    logits = ort.InferenceSession(DECODER).run(None, feed)[0][0].astype(float)
    return (np.log(np.exp(logits).sum(-1))[:-1] - logits[range(len(ids) - 1), ids[1:]]).tolist()


def language_losses(folder, rows, **options):
    data = write_rows(folder / "rows.jsonl", rows)
    return surgery.train(DECODER, data, tokenizer=folder, loss="next-token", **{"steps": 1, **options}).losses


def classified(folder, content, **options):
    onnx.save(parse(CLASSIFIER), folder / "model.onnx")
    (folder / "rows.csv").write_bytes(content)
    return surgery.train(folder / "model.onnx", folder / "rows.csv", loss="cross-entropy", **{"steps": 2, **options})


def test_next_token_is_the_mean_over_real_tokens_and_the_end(folder):
    wanted = np.mean([each for text in SENTENCES for each in surprises(ids_of(f"{text} [END]"))])
    assert language_losses(folder, [{"text": text} for text in SENTENCES]) == pytest.approx([wanted], rel=1e-4)


def test_only_a_completion_counts(folder):
    wanted = np.mean(surprises(ids_of("the cat sat on a mat [END]"))[2:])
    rows = [{"prompt": "the cat sat", "completion": " on a mat"}]
    assert language_losses(folder, rows) == pytest.approx([wanted], rel=1e-4)


def test_accumulating_equals_one_larger_batch(folder):
    rows, options = [{"text": text} for text in SENTENCES], {"steps": 4, "lr": 1e-2, "clip": 0.5}
    whole = language_losses(folder, rows, batch_size=4, **options)
    assert whole[-1] < whole[0]
    assert language_losses(folder, rows, batch_size=1, accumulate=4, **options) == pytest.approx(whole, rel=1e-4)


def test_a_classifier_learns_from_a_csv_with_the_tokenizer_beside_it(folder):
    training = classified(folder, CSV.encode(), steps=40, lr=0.05)
    assert training.losses[-1] < 0.1 * training.losses[0]
    assert "Of the labels, no is 0, yes is 1." in [finding.message for finding in training.findings]


@pytest.mark.parametrize(
    "saved",
    [
        CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        CSV.replace(",", ";").encode(),
        f"sep=,\n{CSV},\n\n".encode(),
        CSV.replace("text,label", "Text, Label ").rstrip().encode(),
    ],
    ids=["BOM and CRLF", "semicolons", "a line above and empty rows", "a loose header"],
)
def test_a_spreadsheets_file_gives_the_same_result(folder, saved):
    assert classified(folder, saved).losses == classified(folder, CSV.encode()).losses


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        (CSV.encode("cp1252"), "line 3, is not in UTF-8"),
        (f"{CSV}good, good dog,yes\n".encode(), "line 6 has more cells"),
        (f"{CSV}good dog\n".encode(), "line 6 has no label"),
        (b"words,kind\ngood,yes\n", "needs a header"),
    ],
)
def test_a_bad_file_is_told_by_its_line(folder, saved, words):
    with pytest.raises(surgery.SurgeryError, match=words):
        classified(folder, saved)


def test_what_is_cut_is_told(folder):
    findings = classified(folder, CSV.encode(), max_length=3).findings
    assert any("1 row of 4 had over 3 tokens" in each.message and "line 2" in each.message for each in findings)


def test_labels_that_equal_the_input_get_a_warning():
    ids = np.array([ids_of("the cat sat")])
    data = {"input_ids": ids, "attention_mask": np.ones_like(ids), "target": ids}
    findings = surgery.train(DECODER, data, loss="cross-entropy", steps=1).findings
    assert any("--loss next-token" in finding.message for finding in findings)


def test_text_serves_as_samples(folder):
    rows = write_rows(folder / "rows.jsonl", [{"text": text} for text in SENTENCES])
    result = surgery.fix(DECODER, samples=rows, tokenizer=folder)
    assert result.verdict == "passed" and "given" in " ".join(result.checked)


MERGED = """g (int64[N,T] input_ids, float[N,2,P,4] past_key, bool[1] use_cache_branch) => (float[N,T,20] logits)
    <float[20,8] table = ?, float[8,8] "mix.weight" = ?, float[8,20] "head.weight" = ?, int64[3] all = {1,2,3}> {
    logits = If(use_cache_branch) <
        then_branch = cached () => (float[N,T,20] a) {
            e = Gather(table, input_ids)  h = MatMul(e, "mix.weight")  p = ReduceSum<keepdims=0>(past_key)
            s = Mul(h, p)  a = MatMul(s, "head.weight") },
        else_branch = fresh () => (float[N,T,20] b) {
            f = Gather(table, input_ids)  i = MatMul(f, "mix.weight")  t = Tanh(i)  b = MatMul(t, "head.weight") }> }"""


def test_a_merged_decoder_trains_its_branch_without_a_cache_and_both_get_the_result(folder):
    data, model = write_rows(folder / "rows.jsonl", [{"text": text} for text in SENTENCES]), parse(MERGED)
    training = surgery.train(model, data, tokenizer=folder, loss="next-token", lora=8, lr=5e-2, steps=40)
    assert training.verdict == "passed" and training.losses[-1] < training.losses[0] - 1
    assert operators(training.model) == operators(model)
    again = surgery.train(training.model, data, tokenizer=folder, loss="next-token", lora=1, steps=1)
    assert again.losses[0] < training.losses[-1] * 1.1


@pytest.mark.parametrize("precision", [None, "float16", "int8", "int4"])
def test_a_fused_and_converted_decoder_learns(precision, folder):
    model = surgery.fix(DECODER, fast=True, precision=precision, verify=False).model
    data = write_rows(folder / "rows.jsonl", [{"text": text} for text in SENTENCES])
    settings = {"tokenizer": folder, "loss": "next-token", "lora": 4, "lr": 1e-2}
    training = surgery.train(model, data, steps=15, **settings)
    assert training.ok and (training.verdict == "passed" or precision == "float16")
    assert surgery.train(training.model, data, steps=1, **settings).losses[0] < training.losses[0] - 0.05


@pytest.mark.parametrize(("header", "completion"), [("prompt,completion", " b"), ("prompt, completion", "b")])
def test_a_space_after_a_comma_is_text_unless_the_header_has_one_too(header, completion, tmp_path):
    (path := tmp_path / "rows.csv").write_text(f"{header}\na, b\n")
    assert read_rows(path)[0].fields == {"prompt": "a", "completion": completion}
