"""Unrolled loops over windows, against the same loops in numpy."""

import numpy as np
import pytest
from harness import operators, parse, run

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
    result = surgery.fix(unrolled(part[0], *geometry), dynamic=True)
    assert (result.verdict, result.dropped, "Loop" in operators(result.model)) == ("passed", [], has_loop)
    assert_loops_like(result.model, part[1], *geometry, ragged=ragged)


def test_a_sample_settles_what_happens_at_the_end():
    nodes, compute = POOLED
    sample = {"x": series(11), "y": looped(series(11), compute, 4, 3, ragged=True)}
    result = surgery.fix(unrolled(nodes, 4, 3), dynamic=True, samples=[sample])
    guesses = [finding for finding in result.findings if finding.rule == "guess"]
    assert any("Guessed: it goes on with shorter windows" in guess.message for guess in guesses)
    assert_loops_like(result.model, compute, 4, 3, ragged=True)


def test_a_static_export_is_freed():
    nodes, compute = STACKED
    result = surgery.fix(unrolled(nodes, 4, 2, length=8), shapes=["x=N,L,2"])
    assert result.verdict == "passed"
    assert_loops_like(result.model, compute, 4, 2)


def test_check_says_how_much_is_read():
    (finding,) = (each for each in surgery.check(unrolled(STACKED[0], 4, 2)).findings if each.severity == "warning")
    assert finding.rule == "joined-windows"
    assert "first 8 entries of axis 1 of x" in finding.message
    assert "--dynamic" in finding.message
