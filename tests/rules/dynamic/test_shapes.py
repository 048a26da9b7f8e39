"""Static exports are freed and held to PyTorch's outputs; small graphs are held to numpy."""

import numpy as np
import onnx
import pytest
from harness import assert_close, operators, parse, run
from paths import ROOT

import surgery

FIXTURES = ROOT / "fixtures"
TOKENS = ["input_ids=batch,seq", "attention_mask=batch,seq"]


def references(family):
    stored, samples = np.load(FIXTURES / "traced" / f"{family}.sizes.npz"), {}
    for key in stored:
        label, side, name = key.split("/")
        samples.setdefault(label, {"in": {}, "out": {}})[side][name] = stored[key]
    return [(sample["in"], sample["out"]["y"]) for sample in samples.values()]


def messages(result, rule):
    return [finding.message for finding in result.findings if finding.rule == rule]


def declared(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


def graph(text, **arrays):
    model = parse(text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(a), name) for name, a in arrays.items())
    return model


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def assert_freed(model, shape, reference, *shapes):
    result = surgery.fix(model, shapes=[f"x={shape}"], verify=False)
    assert [finding for finding in result.findings if finding.severity == "error"] == []
    for each in shapes:
        x = normal(*each)
        assert_close(run(result.model, {"x": x}, optimize=True), [reference(x).astype(np.float32)])
    return result


def errors(result, rule):
    return " ".join(each.message for each in result.findings if (each.rule, each.severity) == (rule, "error"))


@pytest.mark.parametrize(
    ("name", "shapes", "output", "limit"),
    [
        ("bert.ts_b4s4", TOKENS, ["batch", "seq", 32], 64),
        ("causal.ts_b2s7", TOKENS, ["batch", "seq", 12], 7),
        ("causal.dy_b3s11", TOKENS, ["batch", "seq", 12], 11),
        ("mha.ts_b2s2", ["x=batch,seq,6"], ["batch", "seq", 6], None),
        ("resnet.dy_b1s32", ["pixel_values=batch,3,height,width"], ["batch", 5], None),
    ],
)
def test_a_static_export_matches_pytorch_at_other_sizes(name, shapes, output, limit):
    result = surgery.fix(FIXTURES / "traced" / f"{name}.onnx", shapes=shapes)
    # Of the causal model's table of positions only the traced rows are left, and nothing shows which come first.
    doubts = int(name.startswith("causal"))
    verdict = "unchecked" if doubts else "passed"
    assert (result.verdict, result.dropped, len(messages(result, "guess"))) == (verdict, [], doubts)
    for feed, wanted in references(name.partition(".")[0]):
        np.testing.assert_allclose(run(result.model, feed, optimize=True)[0], wanted, atol=2e-4 * abs(wanted).max())
    assert declared(result.model.graph.output[0]) == output
    stated = {entry.key: entry.value for entry in result.model.metadata_props}.get("surgery.limits")
    assert f"at most {limit}:" in stated if limit else stated is None


@pytest.mark.parametrize("name", ["gpt2_sdpa_op14", "t5_eager_op14", "deberta.ts", "llama.dynamo"])
def test_a_pinned_model_is_freed_again(name):
    original = onnx.load(FIXTURES / "exports" / f"{name}.onnx")
    names = [value.name for value in original.graph.input]
    pinned = surgery.fix(original, shapes=[f"{each}=1,8" for each in names], verify=False).model
    assert "Shape" not in operators(pinned)
    freed = surgery.fix(pinned, shapes=[f"{each}=batch,seq" for each in names], verify=False).model
    ids = np.random.default_rng(0).integers(3, 40, (3, 6))
    feed = {each: ids if each == "input_ids" else (np.arange(6) < [[6], [4], [5]]).astype(np.int64) for each in names}
    np.testing.assert_allclose(run(freed, feed)[0], run(original, feed)[0], atol=1e-4)


def test_a_static_export_moves_to_another_size():
    result = surgery.fix(FIXTURES / "traced" / "mha.ts_b2s2.onnx", shapes=["x=3,7,6"])
    feed, wanted = next(sample for sample in references("mha") if sample[1].shape == (3, 7, 6))
    assert_close(run(result.model, feed), [wanted])
    assert result.verdict == "passed" and "Shape" not in operators(result.model)
    assert declared(result.model.graph.output[0]) == [3, 7, 6]
    assert b"from_2_to" not in result.model.SerializeToString()


def test_a_size_beyond_a_table_is_not_pinned():
    shapes = ["input_ids=1,9", "attention_mask=1,9"]
    result = surgery.fix(FIXTURES / "traced" / "causal.ts_b2s7.onnx", shapes=shapes)
    assert "at most 7" in errors(result, "pin-shape")


def test_a_sample_settles_whether_a_number_was_a_size():
    path = FIXTURES / "traced" / "scaled.ts_dyn_b2s5.onnx"
    guessed = surgery.fix(path, dynamic=True)
    assert (guessed.verdict, "Guessed: seq" in messages(guessed, "guess")[0]) == ("unchecked", True)
    (feed, wanted), (other_feed, other_wanted) = references("scaled")
    result = surgery.fix(path, dynamic=True, samples=[{**feed, "y": wanted}, {**other_feed, "y": other_wanted}])
    assert messages(result, "guess") == []
    assert_close(run(result.model, other_feed), [other_wanted])


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("exports/[!r]*.onnx")), ids=lambda path: path.stem)
def test_a_healthy_dynamic_export_has_no_finding(path):
    dynamic = {rule.id for rule in surgery.rules("dynamic")}
    findings = surgery.check(path, skip=["clean", "fold"]).findings
    assert [finding for finding in findings if finding.rule in dynamic] == []


@pytest.mark.parametrize(("batch", "side"), [(1, 4), (2, 4), (1, 2)])
def test_windows_are_split_and_joined_again(batch, side):
    count = side // 2
    model = graph(
        f"""g (float[{batch},{side},{side},3] x) => (float[{batch},{side},{side},3] y) {{
            grid = Reshape(x, split)
            grouped = Transpose<perm=[0,1,3,2,4,5]>(grid)
            windows = Reshape(grouped, flat)
            mixed = Softmax<axis=1>(windows)
            again = Reshape(mixed, unflat)
            ungrouped = Transpose<perm=[0,1,3,2,4,5]>(again)
            y = Reshape(ungrouped, join) }}""",
        split=[batch, count, 2, count, 2, 3],
        flat=[-1, 4, 3],
        unflat=[batch, count, count, 2, 2, 3],
        join=[batch, side, side, 3],
    )

    def reference(x):
        grid = np.exp(x).reshape(len(x), x.shape[1] // 2, 2, -1, 2, 3)
        return (grid / grid.sum((2, 4), keepdims=True)).reshape(x.shape)

    assert_freed(model, "batch,height,width,3", reference, (3, 6, 8, 3), (1, 2, 4, 3))


def test_sizes_are_followed_through_a_strided_pool():
    model = graph(
        """g (float[1,2,8,8] x) => (float[1,2,16] y) {
            pooled = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)
            y = Reshape(pooled, flat) }""",
        flat=[1, 2, 16],
    )

    def reference(x):
        return x.reshape(len(x), 2, x.shape[2] // 2, 2, -1, 2).max((3, 5)).reshape(len(x), 2, -1)

    result = assert_freed(model, "batch,2,height,width", reference, (3, 2, 4, 10))
    assert declared(result.model.graph.output[0]) == ["batch", 2, "(height//2)*(width//2)"]


def distances(size):
    return np.arange(size) - np.arange(size)[:, None]


@pytest.mark.parametrize(
    "make",
    [
        lambda size: np.abs(distances(size)) <= 1,
        lambda size: np.where(distances(size) > 0, -1e4, 0),
        lambda size: distances(size) / 8,
        lambda size: np.arange(size) * np.full((size, 1), 3),
    ],
    ids=["banded", "causal", "distances", "positions"],
)
def test_a_stored_pattern_goes_on_beyond_the_traced_size(make):
    model = graph("g (float[5,5] x) => (float[5,5] y) { y = Add(x, b) }", b=make(5).astype(np.float32))
    result = assert_freed(model, "S,S", lambda x: x + make(len(x)), (9, 9), (2, 2), (1, 1))
    assert messages(result, "limit") == []


def test_a_shared_constant_is_read_anew_for_each_node():
    model = graph(
        """g (float[2,2,1] x) => (float[2,2] y) {
            straight = Reshape(x, to)
            swapped = Transpose<perm=[1,0,2]>(x)
            crossed = Reshape(swapped, to)
            back = Transpose(crossed)
            y = Add(straight, back) }""",
        to=[2, 2],
    )
    assert_freed(model, "N,S,1", lambda x: 2 * x[..., 0], (3, 5, 1))


@pytest.mark.parametrize("batch", [1, 2])
def test_each_row_reads_its_own_pick(batch):
    model = graph(
        f"""g (float[{batch},5] x) => (float[{batch}] y) {{
            best = ArgMax<axis=1, keepdims=0>(x)
            at = Add(best, starts)
            flat = Reshape(x, all)
            y = Gather(flat, at) }}""",
        starts=np.arange(batch) * 5,
        all=[-1],
    )
    assert_freed(model, "batch,seq", lambda x: x.max(1), (3, 7))


def test_a_constant_that_cannot_be_continued_is_refused():
    text = "g (float[4,4] x) => (float[16] y) { flat = Reshape(x, all) y = Add(flat, b) }"
    result = surgery.fix(graph(text, all=[16], b=normal(16)), shapes=["x=H,W"], verify=False)
    assert "follow no known pattern" in errors(result, "baked-operand")


@pytest.mark.parametrize("kept", ["the traced rows", "a whole table"])
def test_the_last_rows_of_a_table_do_not_wrap_around_over_the_limit(kept):
    table = np.random.default_rng(1).normal(size=(8, 4)).astype(np.float32)
    traced, body = (8, "y = Add(x, w)")
    if kept == "a whole table":
        traced, body = (
            5,
            "a = Constant<value_ints=[3]>() b = Constant<value_ints=[8]>() p = Slice(w, a, b) y = Add(x, p)",
        )
    model = parse(f"g (float[2,{traced},4] x) => (float[2,{traced},4] y) {{ {body} }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(table, "w"))
    result = surgery.fix(model, shapes=["x=2,seq,4"], reference=lambda x: x + table[-x.shape[1] :])
    assert result.verdict == "passed"
    assert "at most 8" in messages(result, "limit")[0]
    assert_close(run(result.model, {"x": normal(2, 3, 4)}), [normal(2, 3, 4) + table[-3:]])
    for length in (9, 11):
        with pytest.raises(Exception, match=r"(?i)out of data bounds|broadcast"):
            run(result.model, {"x": normal(2, length, 4)})


def test_a_reference_is_asked_beyond_a_doubted_length():
    """The kernel is as long as the input, so the trace at 100 is right for every shorter one."""
    ramp = np.arange(100, dtype=np.float32)
    model = parse(
        """g (float[1,1,seq] x) => (float[1,1,seq] y) <float rate = {-0.01}, int64[6] pads = {0,0,99,0,0,0}> {
        a = Mul(ramp, rate)  k = Exp(a)  p = Pad(x, pads)  y = Conv(p, k) }"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(ramp[::-1].reshape(1, 1, -1), "ramp"))

    def reference(x):
        decay = np.exp(-0.01 * np.arange(x.shape[2]))
        return np.convolve(x[0, 0], decay)[: x.shape[2]].astype(np.float32)[None, None]

    assert surgery.fix(model, dynamic=True, reference=reference).verdict != "passed"
