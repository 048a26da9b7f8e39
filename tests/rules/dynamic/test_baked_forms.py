"""Less common ways in which a traced size hides in a constant, each held to numpy at another size."""

import numpy as np
import pytest
from harness import assert_close, parse, run

import surgery

AXIS = "int64[1] a = {1}"
FORMS = {
    "expanded mean": (
        f"<{AXIS}, int64[3] t = {{2, 5, 6}}> {{ m = ReduceMean(x, a)  y = Expand(m, t) }}",
        lambda x: np.broadcast_to(x.mean(1, keepdims=True), x.shape),
    ),
    "distance from the end": (
        "<float[5,1] d = {-3, -2.25, -1.5, -0.75, 0}> { y = Add(x, d) }",
        lambda x: x - np.arange(9, dtype=np.float32)[::-1, None] * 0.75,
    ),
    "countdown": (
        "<float[5,1] d = {5, 4, 3, 2, 1}> { y = Mul(x, d) }",
        lambda x: x * np.arange(9, 0, -1, dtype=np.float32)[:, None],
    ),
    "reversal": (
        f"<{AXIS}, int64[1] s = {{4}}, int64[1] e = {{-6}}, int64[1] t = {{-1}}> {{ y = Slice(x, s, e, a, t) }}",
        lambda x: x[:, ::-1],
    ),
}


def freed(body, **options):
    model = parse(f"g (float[2,5,6] x) => (float[?,?,?] y) {body}", 18)
    return surgery.fix(model, shapes=["x=batch,seq,6"], **options)


def data(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(("body", "meant"), FORMS.values(), ids=FORMS)
def test_the_first_reading_is_right(body, meant):
    result, x = freed(body), data(3, 9, 6)
    assert result.ok
    assert_close(run(result.model, {"x": x}), [meant(x)])


@pytest.mark.parametrize(
    ("body", "meant"),
    [
        (
            f"<{AXIS}, float d = {{4}}> {{ s = ReduceSum(x, a)  y = Div(s, d) }}",
            lambda x: x.sum(1, keepdims=True) / (x.shape[1] - 1),
        ),
        ("<int64[2] i = {0, 4}> { y = Gather <axis = 1> (x, i) }", lambda x: x[:, [0, -1]]),
    ],
    ids=["length less one", "first and last"],
)
def test_a_doubtful_constant_is_a_guess_that_samples_settle(body, meant):
    assert "guess" in [finding.rule for finding in freed(body).findings]
    # An answer that was fitted to one size must hold at a second.
    samples = [{"x": x, "y": meant(x)} for x in (data(3, 9, 6), data(2, 12, 6))]
    assert freed(body, samples=samples).verdict == "passed"


def test_a_baked_permutation_is_refused():
    assert not freed("<int64[5] i = {4, 0, 1, 2, 3}> { y = Gather <axis = 1> (x, i) }").ok


def test_a_pooled_map_is_spread_to_the_size_that_it_came_from():
    text = "g (float[1,4,6,6] x) => (float[?,?,?,?] y) <int64[4] t = {1, 4, 6, 6}>"
    model = parse(f"{text} {{ m = GlobalAveragePool(x)  y = Resize(m, , , t) }}", 18)
    result, x = surgery.fix(model, shapes=["x=b,4,h,w"]), data(2, 4, 8, 10)
    assert_close(run(result.model, {"x": x}), [np.broadcast_to(x.mean((2, 3), keepdims=True), x.shape)])
