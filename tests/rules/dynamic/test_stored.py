"""Stored tensors, index tables and buffers at other sizes, against the same module traced at those sizes."""

import numpy as np
import onnx
import pytest
from harness import assert_close, parse, run
from tracing import assert_acts_like, sample, trace

import surgery

FREE = ["x=batch,seq,4"]
count = np.arange


def adding(make):
    """`make(n)` has one row for each position."""
    return lambda op, batch, seq: op.Add("x", np.asarray(make(seq), np.float32).reshape(seq, -1))


def biased(make):
    """`make(d, n)` is a function of the distance from the diagonal."""

    def module(op, batch, seq):
        bias = np.asarray(make(count(seq)[:, None] - count(seq), seq), np.float32)
        return op.Softmax(op.Add(op.MatMul("x", op.Transpose("x", perm=[0, 2, 1])), bias))

    return module


def guesses(result):
    return [finding.message for finding in result.findings if finding.rule == "guess"]


def assigning(start, stop):
    def module(op, batch, seq):
        first, last = start(seq), stop(seq)
        places = np.stack(np.meshgrid(count(batch), count(first, last), indexing="ij"), -1)
        return op.ScatterND("x", places, op.Neg(op.Gather("x", count(first, last) - seq * (last - first == 1), axis=1)))

    return module


def routed(op, batch, seq):
    flat = op.Reshape("x", [-1, 4])
    rows = op.Transpose(op.NonZero(op.Greater(op.Gather(flat, 0, axis=1), 0.0)))
    filled = op.ScatterND(np.zeros((batch * seq, 4), np.float32), rows, op.GatherND(flat, rows))
    return op.Reshape(filled, [batch, seq, 4])


GUESSED = {
    "linspace": adding(lambda n: np.linspace(-1, 1, n)),
    "no end point": adding(lambda n: count(n) / n),
    "half pixels": adding(lambda n: (count(n) + 0.5) / n),
    "decay from the start": adding(lambda n: 0.8 ** count(n)),
    "decay from the end": adding(lambda n: 0.9 ** count(n)[::-1]),
    "negative decay": adding(lambda n: -(0.9 ** count(n))),
    "shares": adding(lambda n: count(1, n + 1) / count(1, n + 1).sum()),
    "mean": adding(lambda n: np.full(n, 1 / n)),
    "reciprocals": adding(lambda n: 1 / count(1, n + 1)),
    "hann": adding(np.hanning),
    "blackman": adding(np.blackman),
    "periodic hamming": adding(lambda n: np.hamming(n + 1)[:-1]),
    "thirds": adding(lambda n: count(n) // 3),
    "all but the last": adding(lambda n: count(n) < n - 1),
    "mixed columns": adding(lambda n: np.stack([count(n), 0.5 ** count(n), np.sin(count(n)), np.ones(n)], 1)),
    "distance": biased(lambda d, n: -0.3 * abs(d)),
    "share of the distance": biased(lambda d, n: -abs(d) / n),
    "causal slope": biased(lambda d, n: np.where(d < 0, -np.inf, -d / 4)),
    "clipped distance": biased(lambda d, n: np.sin(np.clip(d, -3, 3))),
    "sliding window": biased(lambda d, n: np.where(abs(d) > 2, -1e4, 0)),
    "every other": lambda op, batch, seq: op.Gather("x", count(0, seq, 2), axis=1),
    "unfold": lambda op, batch, seq: op.Gather("x", count(0, seq - 2, 2)[:, None] + count(3), axis=1),
    "assigned last": assigning(lambda n: n - 1, lambda n: n),
    "routed": routed,
}
PINNED = {
    "zeros": adding(np.zeros),
    "positions": adding(count),
    "causal": biased(lambda d, n: np.where(d < 0, -np.inf, 0)),
    "identity": biased(lambda d, n: d == 0),
}


@pytest.mark.parametrize("module", GUESSED.values(), ids=GUESSED)
def test_the_first_guess_is_right(module):
    result = surgery.fix(trace(module, 2, 10), shapes=FREE, verify=False)
    assert guesses(result)
    assert_acts_like(result.model, module, [(1, 3), (3, 23)])


@pytest.mark.parametrize("module", PINNED.values(), ids=PINNED)
def test_what_the_contents_pin_down_is_no_guess(module):
    result = surgery.fix(trace(module, 2, 10), shapes=FREE, verify=False)
    assert guesses(result) == []
    assert_acts_like(result.model, module, [(1, 1), (3, 23)])


@pytest.mark.parametrize(
    "module",
    [adding(lambda n: count(n) / 9), adding(lambda n: np.full(n, 0.1)), GUESSED["decay from the end"], routed],
    ids=["not linspace", "no mean", "decay", "routed"],
)
def test_samples_settle_the_guess(module):
    model = trace(module, 2, 10)
    assert surgery.fix(model, shapes=FREE).verdict == "unchecked"
    assert surgery.fix(model, shapes=FREE, samples=[sample(module, 3, 13), sample(module, 1, 7)]).verdict == "passed"


def test_a_shorter_sample_says_nothing_of_the_rows_beyond_the_traced_ones():
    module = GUESSED["decay from the start"]
    assert surgery.fix(trace(module, 2, 10), shapes=FREE, samples=[sample(module, 3, 7)]).verdict == "unchecked"


def test_samples_show_which_rows_of_a_table_a_shorter_input_takes():
    module = adding(lambda n: np.random.default_rng(0).normal(size=10)[-n:])
    result = surgery.fix(trace(module, 2, 10), shapes=FREE, samples=[sample(module, 3, 7), sample(module, 1, 5)])
    assert result.verdict == "passed" and any("at most 10" in finding.message for finding in result.findings)
    assert_acts_like(result.model, module, [(1, 4)])


LAYOUTS = {
    "interleaved": lambda angles: np.stack([np.sin(angles), np.cos(angles)], -1).reshape(len(angles), -1),
    "halves": lambda angles: np.concatenate([np.sin(angles), np.cos(angles)], -1),
    "rotary cosines": lambda angles: np.cos(np.tile(angles, 2)),
    "rotary sines": lambda angles: np.sin(np.repeat(angles, 2, -1)),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize(("base", "rows"), [(1e4, 8), (1e6, 128)])
def test_sines_stay_precise_far_beyond_the_traced_length(layout, base, rows):
    def table(length):
        return layout(count(length, dtype=np.float32)[:, None] * (base ** -(count(32) / 32)).astype(np.float32))

    model = parse(f"g (float[{rows},64] x) => (float[{rows},64] y) {{ y = Add(x, table) }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(table(rows), "table"))
    freed = surgery.fix(model, shapes=["x=seq,64"], verify=False).model
    np.testing.assert_allclose(run(freed, {"x": np.zeros((1024, 64), np.float32)})[0], table(1024), atol=1e-4)


def detector(height, width, sizes=None):
    """Two levels of cells, with their centres and strides."""
    sides = [(height // stride, width // stride, stride) for stride in (2, 4)]
    centres = np.concatenate([np.indices((h, w))[::-1].reshape(2, -1) + 0.5 for h, w, _ in sides], 1)
    strides = np.concatenate([np.full(h * w, stride) for h, w, stride in sides])
    model = parse(
        f"""g (float[1,2,{sizes or f"{height},{width}"}] x) => (float[?,?,?] y) <int64[3] flat = {{1, 2, -1}}> {{
            fine = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)
            coarse = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(fine)
            a = Reshape(fine, flat)
            b = Reshape(coarse, flat)
            cells = Concat<axis = 2>(a, b)
            moved = Add(cells, centres)
            y = Mul(moved, strides) }}"""
    )
    for name, array in {"centres": centres, "strides": strides}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype(np.float32), name))
    return model


def image(*shape):
    return {"x": np.random.default_rng(0).normal(size=shape).astype(np.float32)}


@pytest.mark.parametrize(("sizes", "options"), [(None, {"shapes": ["x=1,2,h,w"]}), ("h,w", {"dynamic": True})])
@pytest.mark.parametrize("traced", [(16, 16), (12, 20)])
def test_anchors_follow_the_grids_of_all_levels(traced, sizes, options):
    result, feed = surgery.fix(detector(*traced, sizes), verify=False, **options), image(1, 2, 28, 8)
    assert_close(run(result.model, feed), run(detector(28, 8), feed))


def test_a_causal_mask_after_a_cache_follows_both_lengths():
    model = parse(
        """g (float[1,3,7] x, bool[1,7] seen) => (float[1,3,7] y) <float zero = {0}> {
            both = And(causal, seen)
            y = Where(both, x, zero) }"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.tri(3, 7, 4, bool), "causal"))
    result = surgery.fix(model, shapes=["x=1,seq,total", "seen=1,total"], verify=False)
    feed = {"x": np.ones((1, 5, 11), np.float32), "seen": np.ones((1, 11), bool)}
    assert guesses(result) == []
    assert_close(run(result.model, feed), [np.tri(5, 11, 6, np.float32)[None]])


def test_unfold_and_fold():
    model = parse(
        """g (float[1,1,4,6] x) => (float[?,?,?,?] y) <
            int64[2,2] down = {0, 2, 1, 3}, int64[2,3] across = {0, 2, 4, 1, 3, 5},
            int64[3] flat = {1, 4, -1}, int64[2] sides = {4, 6}, int64[2] block = {2, 2}> {
            rows = Gather<axis = 2>(x, down)
            cells = Gather<axis = 4>(rows, across)
            sorted = Transpose<perm = [0, 1, 2, 4, 3, 5]>(cells)
            blocks = Reshape(sorted, flat)
            y = Col2Im<strides = [2, 2]>(blocks, sides, block) }""",
        18,
    )
    feed = image(1, 1, 10, 8)
    assert_close(run(surgery.fix(model, shapes=["x=1,1,h,w"], verify=False).model, feed), [feed["x"]])
