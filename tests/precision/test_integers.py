import numpy as np
import onnx
import pytest
from lossy import checked, error_between, feed_forward, normal, operators_in, outputs_of, with_weights

import surgery
from surgery.precision.rounding import Feedback, by_channel, channel_steps, rounded

SAMPLE, UNSEEN = {"x": normal(256, 64)}, {"x": normal(50, 64, seed=2)}
BUDGETS = {"float16": 0.02, "int8": 0.04, "int4": 0.12}


@pytest.mark.parametrize(
    ("precision", "operator", "size"), [("int8", "DynamicQuantizeMatMul", 0.4), ("int4", "MatMulNBits", 0.3)]
)
def test_products_get_smaller_and_stay_within_the_budget(precision, operator, size):
    model = feed_forward()
    result = surgery.fix(model, precision=precision, samples=SAMPLE)
    assert operators_in(checked(result)).count(operator) == 2
    assert 1e-3 < error_between(model, result.model, UNSEEN) < BUDGETS[precision]
    assert result.model.ByteSize() < size * model.ByteSize()
    assert (result.model.graph.input, result.model.graph.output) == (model.graph.input, model.graph.output)
    assert result.errors[0].error == pytest.approx(error_between(model, result.model, UNSEEN), rel=0.4)


def test_outlier_channels_move_into_the_weights():
    sizes = np.where(np.arange(64) % 16, 1, 100).astype(np.float32)
    model = feed_forward(up=normal(64, 128) / 8 / sizes[:, None])
    result = surgery.fix(model, precision="int8", samples={"x": SAMPLE["x"] * sizes + sizes})
    assert result.precision.forms == {"int8": 2}
    assert error_between(model, checked(result), {"x": UNSEEN["x"] * sizes + sizes}) < 0.04


def test_a_row_is_not_coarsened_by_its_neighbours_in_the_batch():
    model, x = feed_forward(), UNSEEN["x"] * np.float32([[1000]] + [[1]] * 49)
    result = checked(surgery.fix(model, precision="int8", samples=SAMPLE))
    got, wanted = (outputs_of(each, {"x": x})[0][1:] for each in (result, model))
    assert np.linalg.norm(got - wanted) < 0.04 * np.linalg.norm(wanted)


def test_only_the_layer_that_harms_the_output_stays_wide():
    text = """g (float[N,64] x) => (float[N,64] y) <float faint = {0.01}> {
        [loud] a = MatMul(x, u)  t = Tanh(x)
        [quiet] b = MatMul(t, v)  s = Sin(b)  c = Mul(s, faint)  y = Add(a, c) }"""
    result = surgery.fix(with_weights(text, u=(64, 64), v=(64, 64)), precision="int4", max_error=0.03, samples=SAMPLE)
    assert result.ok and result.precision.forms == {"int8 blocks": 1, "int4 blocks": 1}
    (wide,) = result.to_json()["precision"]["wide"]
    assert wide["node"] == "loud" and "as int4 blocks it alone gives y an error of 0." in wide["why"]


def test_a_budget_that_cannot_be_met_is_an_error_that_names_the_layers(tmp_path):
    model = feed_forward()
    result = surgery.fix(model, precision="int8", max_error=1e-5, samples=SAMPLE)
    assert (result.ok, result.verdict) == (False, "failed")
    assert "cannot keep the error within 1e-05" in result.findings[0].message and "h (0.0" in result.findings[0].message
    with pytest.raises(surgery.RejectedError):
        result.save(tmp_path / "out.onnx")
    assert error_between(model, result.model, UNSEEN) < 1e-5  # not even --force writes one over it


@pytest.mark.parametrize("precision", ["int8", "int4"])
@pytest.mark.parametrize("head", ["MatMul(h, copy)", "MatMul(h, turned)"])
def test_a_tied_table_is_stored_once(precision, head):
    table = normal(512, 64)
    text = f"""g (int64[B,S] ids) => (float[B,S,512] y) {{
        e = Gather(table, ids)  h = Tanh(e)  turned = Transpose(table)  y = {head} }}"""
    model = with_weights(text, table=table, copy=table.T.copy())
    ids = np.random.default_rng(0).integers(-512, 512, (4, 20))
    result = checked(surgery.fix(model, precision=precision, samples={"ids": ids}))
    assert result.ByteSize() < 0.35 * table.nbytes
    assert error_between(model, result, {"ids": ids[::-1, :7] // 2}) < BUDGETS[precision]


BRANCHES = """g (float[N,64] x, bool c) => (float[N,64] y) {
    y = If(c) <then_branch = t () => (float[N,64] a) { a = MatMul(x, u) },
               else_branch = e () => (float[N,64] b) { r = Relu(x)  m = MatMul(r, u)  b = MatMul(m, v) }> }"""
LOOP = """g (float[N,64] x) => (float[N,64] y) <int64 three = {3}> {
    y = Loop(three, "", x) <body = b (int64 i, bool go, float[N,64] h) => (bool on, float[N,64] next) {
        on = Identity(go)  m = MatMul(h, u)  t = Tanh(m)  next = MatMul(t, v) }> }"""
CALL = """g (float[N,64] x) => (float[N,64] y) { h = local.Layer(x, u)  y = local.Layer(h, v) }
    <domain: "local", opset_import: ["": 17]> Layer (x, w) => (y) { m = MatMul(x, w)  y = Relu(m) }"""


@pytest.mark.parametrize("precision", ["float16", "int8"])
@pytest.mark.parametrize("text", [BRANCHES, LOOP, CALL], ids=["If", "Loop", "function"])
def test_it_reaches_bodies_and_shares_their_weights(text, precision):
    model, flag = with_weights(text, u=(64, 64), v=(64, 64)), {"c": np.array(True)} if text is BRANCHES else {}
    result = surgery.fix(model, precision=precision, max_error=0.06, samples=SAMPLE | flag)
    assert set(result.precision.forms) == {precision}
    assert result.precision.bytes_after < (0.55 if precision == "float16" else 0.35) * result.precision.bytes_before
    assert 1e-5 < error_between(model, checked(result), UNSEEN | dict.fromkeys(flag, np.array(False))) < 0.06


def test_other_operators_have_their_weights_stored_in_8_bits():
    text = "g (float[S,1,32] x) => (float[S,1,1,32] y) { y = LSTM<hidden_size=32>(x, w, r) }"
    model = with_weights(text, w=normal(1, 128, 32) / 6, r=normal(1, 128, 32, seed=3) / 6)
    result = surgery.fix(model, precision="int8", samples={"x": normal(40, 1, 32)})
    assert result.precision.forms == {"int8 weights": 1}
    assert error_between(model, checked(result), {"x": normal(9, 1, 32, seed=5)}) < 0.04


@pytest.mark.parametrize("options", [{"target": "cuda"}, {"forbid": "com.microsoft::DynamicQuantizeMatMul"}])
def test_only_operators_of_the_target_are_written(options):
    result = surgery.fix(feed_forward(), precision="int8", samples=SAMPLE, **options)
    assert "DynamicQuantizeMatMul" not in operators_in(checked(result))
    assert "the target lacks an operator for int8" in result.precision.wide[0].why
    assert result.memcpy is None or result.memcpy.counts == {"unoptimized": 0, "default": 0}


@pytest.mark.parametrize("precision", BUDGETS)
def test_without_verification_the_weights_stream_and_nothing_is_claimed(precision, tmp_path, monkeypatch):
    monkeypatch.setattr("surgery.precision.matrices._AT_ONCE", 1000)
    onnx.save(feed_forward(), tmp_path / "in.onnx", save_as_external_data=True)
    result = surgery.fix(tmp_path / "in.onnx", precision=precision, verify=False)
    assert (result.verdict, result.errors) == ("unchecked", [])
    assert any("The error was not measured" in finding.message for finding in result.findings)
    assert 0 < error_between(feed_forward(), result.model, UNSEEN) < 1.2 * BUDGETS[precision]


def test_without_samples_it_says_that_real_ones_are_better():
    result = surgery.fix(feed_forward(), precision="int8")
    assert result.verdict == "passed" and "Real ones are better" in result.findings[0].message


def test_an_input_that_cannot_be_divided_leaves_the_error_unchecked():
    model = with_weights("g (float[1,64] x) => (float[1,64] y) { y = MatMul(x, w) }", w=(64, 64))
    result = surgery.fix(model, precision="int8", samples={"x": normal(1, 64)})
    assert result.verdict == "unchecked" and "Give a second sample" in result.findings[0].message


def test_an_old_opset_is_raised_and_an_empty_batch_runs():
    model = with_weights("g (float[N,64] x) => (float[N,64] y) { y = MatMul(x, w) }", 9, w=(64, 64))
    result = checked(surgery.fix(model, precision="int8", samples=SAMPLE))
    assert result.opset_import[0].version == 13 and outputs_of(result, {"x": normal(0, 64)})[0].shape == (0, 64)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"precision": "int3"}, "one of float16, int8, int4"),
        ({"max_error": 0.1}, "needs --precision"),
        ({"precision": "int8", "max_error": 0}, "above zero"),
        ({"precision": "int8", "max_error": 0.1, "verify": False}, "needs runs of the model"),
        ({"precision": "int8", "opset": 11}, "needs opset 13"),
        ({"precision": "int8", "target": "ort-training"}, "train first"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(surgery.UsageError, match=words):
        surgery.fix(feed_forward(), **options)


def test_neighbouring_weights_cannot_saturate_a_16_bit_sum():
    weights = normal(300, 65)
    whole = by_channel(weights, channel_steps(weights), Feedback.of(normal(500, 65) + 1)).astype(int)
    assert 120 < np.abs(whole[:, :64:2] + whole[:, 1::2]).max() <= 32767 // 255


def test_feedback_lowers_the_error_on_unseen_inputs_that_move_together():
    mixing, weights, step = normal(8, 64), normal(32, 64), np.float32(0.4)
    seen, unseen = (normal(900, 8, seed=seed) @ mixing + normal(900, 64, seed=seed + 9) / 3 for seed in (2, 3))
    plain, careful = (rounded(weights, step, -8, 7, each) * step - weights for each in (None, Feedback.of(seen)))
    assert np.linalg.norm(unseen @ careful.T) < 0.7 * np.linalg.norm(unseen @ plain.T)


def test_a_lone_row_is_judged_at_other_positions_and_shortened_where_ranking_is_slow(monkeypatch):
    monkeypatch.setattr("surgery.precision.search._MEASURING_SECONDS", 0)
    model = with_weights("g (float[B,S,64] x) => (float[B,S,64] y) { y = MatMul(x, w) }", w=(64, 64))
    result = surgery.fix(model, precision="int4", max_error=0.05, samples={"x": normal(1, 200, 64)})
    assert result.verdict == "passed" and result.errors[0].sample == "sample 1, positions 100 to 199"
    assert result.precision.forms == {"int8 blocks": 1}


@pytest.mark.parametrize("verify", [True, False])
def test_a_float16_model_takes_4_bits(verify):
    model = with_weights("g (float16[N,64] x) => (float16[N,64] y) { y = MatMul(x, w) }", w=normal(64, 64).astype("e"))
    result, feed = surgery.fix(model, precision="int4", verify=verify), {"x": UNSEEN["x"].astype("e")}
    assert operators_in(result.model) == ["MatMulNBits"] and error_between(model, result.model, feed) < 0.12


def test_a_body_that_no_sample_runs_stays_as_it_is():
    model = with_weights(LOOP.replace("three = {3}", "three = {0}"), u=(64, 64), v=(64, 64))
    result = surgery.fix(model, precision="int4", samples=SAMPLE, skip="all")
    assert result.precision.forms == {"unchanged": 2} and "no sample was seen to run" in result.findings[0].message


def test_a_copy_of_the_calibration_is_not_held_out():
    result = surgery.fix(feed_forward(), precision="int4", samples={"x": np.ones((2, 64), np.float32)})
    assert result.verdict == "unchecked"


def test_samples_with_empty_outputs_count_and_empty_ids_run():
    model = with_weights("g (int64[B,S] ids) => (float[B,S,64] y) { y = Gather(table, ids) }", table=(512, 64))
    samples = [{"ids": np.full((2, count), count)} for count in range(40)]
    result = surgery.fix(model, precision="int8", samples=samples)
    assert outputs_of(checked(result), samples[0])[0].shape == (2, 0, 64)
    assert any("(32 given)" in each and "8 more were not used" in each for each in result.checked)


def test_a_model_that_draws_is_refused_with_the_cause():
    model = with_weights(
        "g (float[N,64] x) => (float[N,64] y) { r = RandomNormalLike(x)  y = MatMul(r, w) }", w=(64, 64)
    )
    assert "draws random numbers" in surgery.fix(model, precision="int8").findings[0].message
