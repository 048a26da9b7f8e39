"""Each reason to doubt a stored number, a bound or a padding, and the numbers that look alike and are left alone."""

import numpy as np
import pytest
from harness import assert_close, parse, run

import surgery

STORED = """int64[1] a = {1}, int64[1] first = {0}, int64 zero = {0}, int64 one = {1}, int64[1] end = {9999999999}"""
POSITIONS = "s = Shape(x)  n = Gather(s, one)  i = Range(zero, n, one)  p = Cast<to = 1>(i)"
DISTANCES = f"{POSITIONS}  column = Unsqueeze(p, a)  d = Sub(column, p)"


def model(constant, body, traced=None):
    graph = f"g (float[{traced or 'batch,seq'}] x) => (y) <{STORED}, {constant}> {{ {body} }}"
    return parse(graph, 18)


def freed(constant, body, traced=None, **options):
    request = {"shapes": ["x=batch,seq"]} if traced else {"dynamic": True}
    return surgery.fix(model(constant, body, traced), **request, **options)


def guesses(result):
    return [finding.message for finding in result.findings if finding.rule == "guess"]


def data(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


DOUBTED = {
    "beside a sum": ("float c = {96}", "t = ReduceSum(x, a)  y = Sub(t, c)"),
    "on the terms of a sum": ("float c = {4}", "t = Div(x, c)  y = ReduceSum(t, a)"),
    "on a mean": ("float c = {16}", "t = ReduceMean(x, a)  y = Mul(t, c)"),
    "on a variance": ("float c = {1.25}", "q = Mul(x, x)  t = ReduceMean(q, a)  y = Mul(t, c)"),
    "root of a product": ("float c = {0.2}", "t = ReduceProd(x, a)  y = Pow(t, c)"),
    "half of a batch's sum": ("float c = {0.5}", "t = ReduceSum(x, first)  y = Mul(t, c)"),
    "beside a softmax": ("float c = {0.025}", "t = Softmax(x)  y = Add(t, c)"),
    "on positions": ("float c = {5}", f"{POSITIONS}  y = Div(p, c)"),
    "on distances": ("float c = {12}", f"{DISTANCES}  y = Div(d, c)"),
    "written by nobody": ("float c = {39.115215}", "y = Div(x, c)"),
    "like a quotient": ("float c = {0.009375}", "y = Add(x, c)"),
    "like a large quotient": ("float c = {31.25}", "y = Mul(x, c)"),
    "like a length": ("float c = {64}", "y = Div(x, c)"),
    "like an upper edge": ("float c = {32}", "y = Min(x, c)"),
    "as a filling": ("float c = {1}", "s = Shape(x)  y = ConstantOfShape<value = int64[1] {14}>(s)"),
    "as a threshold of positions": ("float c = {2}", f"{POSITIONS}  y = Less(p, c)"),
    "as a long step": ("int64[1] c = {9}", "y = Slice(x, first, end, a, c)"),
    "as the length of a filling": (
        "int64[1] c = {22}",
        "b = Shape<end = 1>(x)  s = Concat<axis = 0>(b, c)  z = ConstantOfShape(s)  y = Concat<axis = 1>(x, z)",
    ),
    "as a quantile": ("int64[1] c = {2}", "k = Shape<start = 1>(x)  t, i = TopK(x, k)  y = Slice(t, c, end, a)"),
}
LEFT_ALONE = {
    "epsilon": ("float c = {1e-5}", "t = ReduceSum(x, a)  y = Add(t, c)"),
    "half of a sum": ("float c = {0.5}", "t = ReduceSum(x, a)  y = Mul(t, c)"),
    "temperature": ("float c = {30}", "t = Div(x, c)  y = Softmax(t)"),
    "pixels": ("float c = {255}", "y = Div(x, c)"),
    "written": ("float c = {0.044715}", "y = Mul(x, c)"),
    "of mathematics": ("float c = {0.7978845608}", "y = Mul(x, c)"),
    "learned": ("float logit_scale = {14.285713}", "y = Mul(x, logit_scale)"),
    "stride": ("float c = {8}", f"{POSITIONS}  y = Mul(p, c)"),
    "window": ("float c = {12}", f"{DISTANCES}  y = Min(d, c)"),
    "a kernel's history": (
        "int64[1] c = {3}",
        "b = Shape<end = 1>(x)  s = Concat<axis = 0>(b, c)  z = ConstantOfShape(s)  y = Concat<axis = 1>(z, x)",
    ),
    "margins that were added": (
        "int64[4] pads = {0, 3, 0, 3}, int64[1] c = {3}, int64[1] e = {-3}",
        't = Pad<mode = "edge">(x, pads)  y = Slice(t, c, e, a)',
    ),
}
REPAIRED_AT_ONCE = {
    "logarithm": ("float c = {2.0794415}", "y = Sub(x, c)", None, lambda x: x - np.log(np.float32(11))),
    "norm": ("float c = {20}", "t = ReduceL2(x, a)  y = Div(t, c)", None, lambda x: (x * x).mean(1)[:, None] ** 0.5),
    "weights of mean 1": ("float c = {4}", "t = Softmax(x)  y = Mul(t, c)", None, lambda x: softmax(x) * 11),
    "ring": (
        "int64 c = {8}",
        f"{POSITIONS}  j = Add(i, one)  k = Mod(j, c)  y = Gather<axis = 1>(x, k)",
        None,
        lambda x: np.roll(x, -1, 1),
    ),
    "seam": (
        "int64[1] c = {2}",
        "t = Neg(x)  both = Concat<axis = 0>(x, t)  y = Slice(both, c, end, first)",
        None,
        lambda x: -x,
    ),
    "flipped coordinate": ("float c = {29}", "y = Sub(c, x)", "2,30", lambda x: 10 - x),
    "terms of a mean": ("float c = {4}", "t = Div(x, c)  y = ReduceSum(t, a)", "2,4", lambda x: x.mean(1)[:, None]),
}
REPAIRED_BY_A_SAMPLE = {
    "share of a reciprocal": ("float c = {0.009375}", "y = Add(x, c)", "2,16", lambda x: x + 0.15 / 11),
    "the same, traced size unknown": ("float c = {0.009375}", "y = Add(x, c)", None, lambda x: x + 0.15 / 11),
    "filling up to a length": (
        "float[2,3] c = {0, 0, 0, 0, 0, 0}",
        "y = Concat<axis = 1>(x, c)",
        "2,13",
        lambda x: np.pad(x, [(0, 0), (0, 5)]),
    ),
    "share of a count": (
        "float c = {7.5}",
        "t = ReduceSum(x, a)  y = Sub(t, c)",
        "2,30",
        lambda x: x.sum(1)[:, None] - 11 / 4,
    ),
}


@pytest.mark.parametrize(("constant", "body"), DOUBTED.values(), ids=DOUBTED)
def test_a_suspicious_number_is_in_doubt_even_where_the_axes_were_declared(constant, body):
    assert guesses(freed(constant, body, verify=False))


@pytest.mark.parametrize(("constant", "body"), LEFT_ALONE.values(), ids=LEFT_ALONE)
def test_an_authors_own_number_is_not(constant, body):
    assert not guesses(freed(constant, body, verify=False))


@pytest.mark.parametrize(("constant", "body", "traced", "meant"), REPAIRED_AT_ONCE.values(), ids=REPAIRED_AT_ONCE)
def test_a_clue_puts_the_formula_first(constant, body, traced, meant):
    result, x = freed(constant, body, traced, verify=False), data(3, 11)
    assert guesses(result)
    assert_close(run(result.model, {"x": x}), [meant(x)])


@pytest.mark.parametrize(
    ("constant", "body", "traced", "meant"), REPAIRED_BY_A_SAMPLE.values(), ids=REPAIRED_BY_A_SAMPLE
)
def test_a_sample_finds_a_multiple_of_a_size(constant, body, traced, meant):
    x = data(3, 11)
    result = freed(constant, body, traced, samples={"x": x, "y": meant(x)})
    assert result.ok
    assert_close(run(result.model, {"x": x}), [meant(x)])


@pytest.mark.parametrize(("number", "reading"), [(1.5, "(width) / (height)"), (5, "width-1")])
def test_a_small_number_is_in_doubt_if_the_traced_sides_give_it(number, reading):
    text = f"g (float[2,4,6] x) => (y) <float c = {{{number}}}> {{ y = Mul(x, c) }}"
    (guess,) = guesses(surgery.fix(parse(text, 18), shapes=["x=2,height,width"], verify=False))
    assert reading in guess


def test_a_list_that_repeats_two_lengths_is_a_width_and_a_height():
    text = """g (float[batch,4,height,width] x) => (y) <float[4,1,1] c = {40, 24, 40, 24}> { y = Mul(x, c) }"""
    result, x = surgery.fix(parse(text, 18), dynamic=True, verify=False), data(1, 4, 3, 5)
    assert_close(run(result.model, {"x": x}), [x * np.float32([5, 3, 5, 3])[:, None, None]])


def test_padding_restores_the_length_that_strides_dropped():
    text = """g (float[1,1,seq] x) => (y) <float[1,1,4] w = {1, 1, 1, 1}, int64[6] pads = {0, 0, 0, 0, 0, 0}> {
        down = Conv<strides = [4]>(x, w)  up = ConvTranspose<strides = [4]>(down, w)  y = Pad(up, pads) }"""
    result = surgery.fix(parse(text, 18), dynamic=True, verify=False)
    assert run(result.model, {"x": data(1, 1, 11)})[0].shape == (1, 1, 11)
