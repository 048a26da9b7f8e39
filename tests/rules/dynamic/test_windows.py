"""Unrolled loops over windows, against the same loops in numpy."""

import numpy as np
import pytest
from harness import operators, parse, run
from tracing import assert_acts_like, sample, trace, weight

import surgery

# For each: the nodes that turn window # into part #, and the same in numpy.
PLAIN = "", lambda w: w
STACKED = "p# = Unsqueeze(w#, k1)", lambda w: w[:, None]
STACKED_LAST = "p# = Unsqueeze(w#, k3)", lambda w: w[..., None]
POOLED = "t# = Tanh(w#)\n p# = ReduceMean(t#, k1)", lambda w: np.tanh(w).mean(1, keepdims=True)
CENTRED = "m# = ReduceMean(w#, k1)\n p# = Sub(w#, m#)", lambda w: w - w.mean(1, keepdims=True)


def unrolled(nodes, width, step, axis=1, start=0, length="L"):
    """Three turns of `concatenate([f(x[:, i : i + width]) for i in range(start, ..., step)], axis)`."""
    constants = ", ".join(f"int64[1] k{number} = {{{number}}}" for number in range(20))
    turns = (
        f"w# = Slice(x, k{first}, k{first + width}, k1)\n {nodes}\n".replace("#", str(turn))
        for turn, first in enumerate(range(start, start + 3 * step, step))
    )
    parts = "p0, p1, p2" if nodes else "w0, w1, w2"
    sizes = ",".join("?" * (3 + ("Unsqueeze" in nodes)))
    header = f"g (float[N,{length},2] x) => (float[{sizes}] y) <{constants}>"
    return parse(f"{header} {{ {''.join(turns)} y = Concat<axis = {axis}>({parts}) }}")


def looped(x, compute, width, step, axis=1, start=0, ragged=False):
    firsts = range(start, x.shape[1] - (0 if ragged else width - 1), step)
    return np.concatenate([compute(x[:, first : first + width]) for first in firsts], axis)


def series(length):
    return np.random.default_rng(length).normal(size=(2, length, 2)).astype(np.float32)


def assert_loops_like(model, compute, *arguments, **options):
    for x in map(series, (6, 9, 10, 23)):
        np.testing.assert_allclose(run(model, {"x": x})[0], looped(x, compute, *arguments, **options), atol=1e-6)


@pytest.mark.parametrize(
    ("part", "geometry", "ragged", "has_loop"),
    [
        (STACKED, (4, 2), False, False),
        (STACKED, (3, 3, 1, 2), False, False),
        (STACKED_LAST, (4, 2, 3), False, False),
        (PLAIN, (4, 2), False, False),
        (POOLED, (4, 3), False, True),
        (CENTRED, (4, 4), True, True),
    ],
)
def test_the_loop_follows_the_length(part, geometry, ragged, has_loop):
    model = unrolled(part[0], *geometry)
    result = surgery.fix(model, dynamic=True)
    assert (result.verdict, result.dropped, "Loop" in operators(result.model)) == ("unchecked", [], has_loop)
    assert_loops_like(result.model, part[1], *geometry, ragged=ragged)
    samples = [{"x": x, "y": looped(x, part[1], *geometry, ragged=ragged)} for x in map(series, (6, 23))]
    assert surgery.fix(model, dynamic=True, samples=samples).verdict == "passed"


def test_samples_show_that_the_number_of_turns_is_fixed():
    nodes, compute = POOLED
    samples = [{"x": x, "y": looped(x[:, :10], compute, 4, 3)} for x in map(series, (14, 23))]
    result = surgery.fix(unrolled(nodes, 4, 3), dynamic=True, samples=samples)
    assert result.ok and "Loop" not in operators(result.model)


def test_a_sample_settles_what_happens_at_the_end():
    nodes, compute = POOLED
    given = {"x": series(11), "y": looped(series(11), compute, 4, 3, ragged=True)}
    result = surgery.fix(unrolled(nodes, 4, 3), dynamic=True, samples=[given])
    assert_loops_like(result.model, compute, 4, 3, ragged=True)


def test_a_static_export_is_freed():
    nodes, compute = STACKED
    model, given = unrolled(nodes, 4, 2, length=8), {"x": series(13), "y": looped(series(13), compute, 4, 2)}
    result = surgery.fix(model, shapes=["x=N,L,2"])
    assert result.verdict == "unchecked"
    assert_loops_like(result.model, compute, 4, 2)
    assert surgery.fix(model, shapes=["x=N,L,2"], samples=[given]).verdict == "passed"


def softmax_of_each(op, parts):
    pieces = op.Split("x", parts, axis=1, outputs=len(parts)) if parts[1:] else ["x"]
    return op.Concat(*(op.Softmax(op.MatMul(each, op.Identity(weight(0, 4, 4))), axis=1) for each in pieces), axis=1)


def chunks_of_four(op, batch, seq):
    joined = softmax_of_each(op, [min(4, seq - start) for start in range(0, seq, 4)])
    return op.Reshape(joined, [batch, seq, 2, 2])


def three_chunks(op, batch, seq):
    width = -(-seq // 3)
    return softmax_of_each(op, [width, width, seq - 2 * width])


@pytest.mark.parametrize(("seq", "dynamic"), [(12, False), (10, False), (12, True)])
def test_a_loop_over_the_chunks_of_a_split(seq, dynamic):
    options = {"dynamic": True} if dynamic else {"shapes": ["x=batch,seq,4"]}
    result = surgery.fix(trace(chunks_of_four, 2, seq, dynamic), **options)
    assert result.verdict == "unchecked"
    assert_acts_like(result.model, chunks_of_four)


@pytest.mark.parametrize("module", [chunks_of_four, three_chunks])
def test_samples_tell_the_width_of_chunks_from_their_number(module):
    samples = [sample(module, 3, 17), sample(module, 1, 8)]
    assert surgery.fix(trace(module, 2, 12), shapes=["x=batch,seq,4"], samples=samples).verdict == "passed"


def test_check_says_how_much_is_read():
    (finding,) = (each for each in surgery.check(unrolled(STACKED[0], 4, 2)).findings if each.severity == "warning")
    assert finding.rule == "joined-windows"
    assert "first 8 entries of axis 1 of x" in finding.message
    assert "--dynamic" in finding.message
