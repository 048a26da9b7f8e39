import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest

from surgery.errors import SampleError
from surgery.files import Sample, load
from surgery.verify.inputs.generation import generate


def parse(text, ir_version=10):
    return onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["" : 18, "local" : 1]>\n{text}')


def table(name, *shape):
    return f"float{list(shape)} {name} = {{{','.join(['0.5'] * np.prod(shape))}}}"


def rounds(text, given=()):
    return generate(load(parse(text)).model, given)


def feeds(text, given=()):
    return [sample.inputs for sample in next(rounds(text, given))]


def runnable(text, samples):
    """The samples on which the model gives finite outputs."""
    options = ort.SessionOptions()
    options.log_severity_level = 4
    session = ort.InferenceSession(parse(text).SerializeToString(), options)
    errors = ort.capi.onnxruntime_pybind11_state

    def runs(sample):
        try:
            return all(np.isfinite(output).all() for output in session.run(None, sample.inputs))
        except (errors.Fail, errors.InvalidArgument, errors.RuntimeException):
            return False

    return [sample for sample in samples if runs(sample)]


def identity(inputs):
    return f"g ({inputs}) => (float y) {{ y = Constant <value_float = 1.0> () }}"


def test_first_round_varies_sizes_and_values():
    samples = feeds(identity("float[batch, n, 4] x, float[batch, m] z"))
    assert 5 <= len(samples) <= 7
    assert all(feed["x"].shape[0] == feed["z"].shape[0] for feed in samples)
    sizes = [(*feed["x"].shape[:2], feed["z"].shape[1]) for feed in samples]
    assert (1, 1, 1) in sizes
    assert all(len(set(triple)) == 3 for triple in sizes if triple != (1, 1, 1))
    assert max(map(max, sizes)) < 32
    assert any(not feed["x"].any() for feed in samples)
    assert any(feed["x"].min() < 0 < feed["x"].max() for feed in samples)


def test_samples_repeat_from_call_to_call_but_not_within_one():
    text = identity("float[2, 3] x, int64[N] ids")
    first, second = ([(s.label, repr(s.inputs)) for samples in rounds(text) for s in samples] for _ in range(2))
    assert first == second
    assert len({inputs for _, inputs in first}) == len(first)


def test_model_without_inputs_gets_one_empty_sample():
    assert [[sample.inputs for sample in samples] for samples in rounds(identity(""))] == [[{}]]


def test_masks_are_padded_heavily_and_down_to_nothing():
    samples = next(rounds(identity("int64[batch, seq] input_ids, int64[batch, seq] attention_mask")))
    masks = {sample.label: sample.inputs["attention_mask"] for sample in samples}
    assert (masks["batch=3, seq=150, heavily padded"] == 0).sum(axis=1).max() > 128
    assert sum(mask.shape[1] > 32 for mask in masks.values()) == 1
    assert {0, 1} <= {row.sum() for mask in masks.values() for row in mask if len(row) > 1}


def test_mask_is_known_by_its_use():
    samples = feeds("""g (float[N, 6] a, float[N, 6] gate) => (float[N, 6] y) <float one = {1}, float low = {-1e9}> {
        drop = Sub(one, a)  penalty = Mul(drop, low)  closed = Sub(one, gate)  y = Add(closed, penalty) }""")
    assert {value for feed in samples for value in feed["a"].flat} == {0, 1}
    assert any(feed["gate"].min() < 0 for feed in samples)


@pytest.mark.parametrize(
    "body",
    [
        "flat = Flatten(mask)  wide = Cast <to = 7> (flat)  y = Gather(words, wide)",
        "y = local.Embed(words, mask)",
        """yes = Constant <value = bool {1}> ()
           y = If (yes) <then_branch = a () => (float[N, S, 2] p) { p = Gather(words, mask) },
                         else_branch = b () => (float[N, S, 2] q) { q = Gather(words, mask) }>""",
    ],
)
def test_indices_fill_their_table_whatever_their_name(body):
    samples = feeds(f"""g (int32[N, S] mask) => (float[N, S, 2] y) <{table("words", 5, 2)}> {{ {body} }}
        <domain: "local", opset_import: ["" : 18]> Embed (w, i) => (o) {{ o = Gather(w, i) }}""")
    assert {value for feed in samples for value in feed["mask"].flat} == set(range(5))


@pytest.mark.parametrize("lookup", ["at = Range(zero, n, one)  y = Gather(places, at)", "y = Slice(places, zeros, s)"])
def test_long_sample_stays_within_the_position_table(lookup):
    text = f"""g (int64[batch, seq] mask) => (float[seq, 2] y)
        <{table("places", 40, 2)}, int64 zero = {{0}}, int64 one = {{1}}, int64[1] zeros = {{0}}> {{
        s = Shape <start = 1> (mask)  n = Squeeze(s)  {lookup} }}"""
    assert 32 < max(feed["mask"].shape[1] for feed in feeds(text)) <= 40


@pytest.mark.parametrize(
    ("ids", "mask", "cache"),
    [
        ("batch, seq", "batch, total_sequence_length", "batch, 2, past_sequence_length, 4"),
        ("batch, seq", 'batch, "past_sequence_length + 1"', "batch, 2, past_sequence_length, 4"),
        ("batch, seq", "batch, seq", "2, batch, 2, earlier, 4"),
        ("unk__1, unk__2", "unk__3, unk__4", "unk__5, 2, unk__6, 4"),
        ("?, ?", "?, ?", "2, ?, 2, ?, 4"),
    ],
)
def test_cache_mask_and_positions_agree(ids, mask, cache):
    inputs = f"int64[{ids}] input_ids, int64[{ids}] position_ids, int64[{mask}] attention_mask, float[{cache}] past_key"
    samples = feeds(identity(f"{inputs}, bool[1] use_cache_branch"))
    for feed in samples:
        (batch, current), past = feed["input_ids"].shape, feed["past_key"].shape[-2]
        assert feed["past_key"].shape[-4] == batch
        assert feed["attention_mask"].shape == (batch, past + current)
        assert feed["position_ids"].tolist() == [list(range(past, past + current))] * batch
        assert feed["use_cache_branch"] == (past > 0)
    assert {feed["past_key"].size > 0 for feed in samples} == {False, True}


def test_formulas_hold_and_other_odd_names_are_plain_names():
    for feed in feeds(identity('float[n, "batch-size"] a, float["2*n + 1", "batch-size"] b')):
        assert feed["b"].shape == (2 * len(feed["a"]) + 1, feed["a"].shape[1])
        assert feed["a"].size


def test_exporter_named_axes_are_matched_by_position():
    inputs = "float[a_dynamic_axes_1, a_dynamic_axes_2] a, float[b_dynamic_axes_1, b_dynamic_axes_2] b"
    assert all(feed["a"].shape == feed["b"].shape for feed in feeds(identity(inputs)))


def test_lengths_agree_with_their_axis():
    samples = feeds(identity("float[N, T, 2] audio, int64[N, S] text, int64[N] text_lengths, float[3] scales"))
    for feed in samples:
        assert feed["text_lengths"].min() >= 1
        assert feed["text_lengths"].max() == feed["text"].shape[1]
        assert feed["scales"].min() > 0
    assert any(feed["text_lengths"].min() < feed["text"].shape[1] for feed in samples)


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("float[N, 3] x, float s", "r = Sqrt(s)  y = Div(x, r)"),
        ("float[N, 3] x, int64[3] s", "y = Reshape(x, s)"),
        ("float[N, 3] x, int64[2] s", "y = Expand(x, s)"),
        ("float[N, 3] x, int64[2] s", "y = Tile(x, s)"),
        ("float[N, 3] x, int64[1] s", "y = ReduceSum(x, s)"),
        ("float[N, S] x, int64[1] s", "y, i = TopK(x, s)"),
        ("float[N, 5] x, int64[2] s", "y, z = Split <axis = 1> (x, s)"),
        ("float[N, 1, H, W] x, float[4] s", 'y = Resize(x, "", s)'),
        ("float[N, 1, H, W] x, int64[4] s", 'y = Resize(x, "", "", s)'),
        ("float[N, S] x, int64[4] s", "y = Pad(x, s)"),
        ("float[2, 3] x, int64[4] s", 'y = Pad <mode = "reflect"> (x, s)'),
        ("float[N, S] x, int64[N, 2] s", "y = GatherElements <axis = 1> (x, s)"),
        ("float[T, N, 2] x, int64[N] s", "y = ReverseSequence(x, s)"),
        ("float[?, ?, ?, ?] x", f"w = Constant <value = {table('w', 2, 5, 1, 1)}> ()  y = Conv(x, w)"),
    ],
)
def test_operands_are_valid_for_their_operator(inputs, body):
    text = f"g ({inputs}) => (float[] y) {{ {body} }}"
    samples = next(rounds(text))
    assert len(runnable(text, samples)) == len(samples) >= 5


@pytest.mark.parametrize(("setting", "operands", "same"), [("float", '"", s', 1), ("int64", '"", "", s', 5)])
def test_a_resize_grows_shrinks_and_changes_the_aspect(setting, operands, same):
    text = f"g (float[1, 1, 5, 5] x, {setting}[4] s) => (float[] y) {{ y = Resize(x, {operands}) }}"
    heights, widths = np.array([feed["s"][2:] for feed in feeds(text)]).T
    assert widths.min() < same < widths.max()
    assert (heights != widths).any()


def test_a_large_image_is_not_resized_to_a_far_larger_one():
    text = 'g (float[1, 1, 512, 512] x, int64[4] s) => (float[] y) { y = Resize(x, "", "", s) }'
    assert 512 < max(feed["s"].max() for feed in feeds(text)) < 520


def test_a_pad_also_crops():
    pads = np.array([feed["s"] for feed in feeds("g (float[5] x, int64[2] s) => (float[] y) { y = Pad(x, s) }")])
    assert pads.min() < 0 < pads.max()


def test_style_vector_beside_tokens_has_about_unit_norm():
    feed = feeds(identity("int64[1, S] input_ids, float[1, 256] style"))[0]
    assert 0.5 < np.linalg.norm(feed["style"]) < 2


def test_flags_take_every_combination():
    assert len({(bool(feed["a"]), bool(feed["b"])) for feed in feeds(identity("bool a, bool b"))}) == 4


def test_defaults_are_mostly_kept_and_once_overridden():
    text = "g (float[N, 2] x, float[2] b) => (float[N, 2] y) <float[2] b = {0, 0}> { y = Add(x, b) }"
    (overridden,) = [feed["b"] for feed in feeds(text) if "b" in feed]
    assert overridden.all()
    constant = generate(load(parse(text, ir_version=3)).model)
    assert not any("b" in sample.inputs for samples in constant for sample in samples)


def test_large_weights_are_not_read():
    def refuse():
        raise AssertionError("read")

    model = ir.from_proto(parse("g (int64[N] i, float[9000, 2] w) => (float[N, 2] y) { y = Gather(w, i) }"))
    weight = model.graph.inputs[1]
    weight.const_value = ir.LazyTensor(refuse, ir.DataType.FLOAT, ir.Shape([9000, 2]), name="w")
    model.graph.register_initializer(weight)
    samples = next(generate(model))
    assert 1000 < max(sample.inputs["i"].max() for sample in samples) < 9000
    assert any("w" in sample.inputs for sample in samples)


def test_other_types():
    samples = feeds(
        identity("string[N] s, seq(float16[2]) q, optional(int8[3]) o, bfloat16[2] b, uint4[4] u, float[] r")
    )
    feed = samples[0]
    assert all(isinstance(word, str) for word in feed["s"])
    assert {(x.dtype.name, x.shape) for x in feed["q"]} == {("float16", (2,))}
    assert [feed[name].dtype.name for name in "obur"] == ["int8", "bfloat16", "uint4", "float32"]
    assert any(feed["o"] is None for feed in samples)


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("float[N, S, 2] x", "to = Constant <value_ints = [5, 13, 2, 1]> ()  y = Reshape(x, to)"),
        ("float[N, 1, H, W] x", "y = SpaceToDepth <blocksize = 32> (x)"),
        ("float[N, A] x, float[M, B] z", "y = Concat <axis = 0> (x, z)"),
        ("float[N, 1, T] x", "y = MaxPool <kernel_shape = [400]> (x)"),
    ],
)
def test_later_rounds_find_sizes_that_run(inputs, body):
    text = f"g ({inputs}) => (float[] y) {{ {body} }}"
    _, *later = rounds(text)
    assert len(later) <= 3
    assert len(runnable(text, [sample for samples in later for sample in samples])) >= 2


def test_given_samples_are_hints():
    inputs = {"ids": np.arange(100, 137).reshape(1, 37), "speed": np.float32([0.25])}
    samples = feeds(identity("int64[1, S] ids, float[1] speed"), [Sample("mine", inputs, {})])
    assert any(feed["ids"].shape == (1, 37) for feed in samples)
    assert all(100 <= feed["ids"].min() <= feed["ids"].max() <= 136 and feed["speed"] == 0.25 for feed in samples)
    assert not any(np.array_equal(feed["ids"], inputs["ids"]) for feed in samples)


def test_cyclic_graph_is_walked_to_an_end():
    proto = parse("g (int64[N] x) => (int64[N] y) { a = Concat <axis = 0> (x, y)  y = Identity(a) }")
    assert next(generate(ir.from_proto(proto)))


@pytest.mark.parametrize(("inputs", "reason"), [("map(int64, float) x", "map"), ("float[99999, 99999] x", "too large")])
def test_impossible_input_is_named(inputs, reason):
    with pytest.raises(SampleError, match=f"'x'.*{reason}"):
        feeds(identity(inputs))
