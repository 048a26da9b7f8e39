import numpy as np
import pytest
from lossy import checked, error_between, error_of, normal, operators_in, outputs_of, with_weights

import surgery

IMAGES, UNSEEN = {"x": normal(16, 32, 12, 12)}, {"x": normal(2, 32, 12, 12, seed=2)}
BLOCK = """g (float[N,32,12,12] x) => (float[N,32,6,6] y) <float zero = {0}, float six = {1.5}> {
    c = Conv<pads=[1,1,1,1]>(x, u, b)  r = %s
    d = Conv<pads=[1,1,1,1], group=%d>(r, v)  s = Add(d, r)  t = Relu(s)
    y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(t) }"""


def kernel(outputs, inputs, seed=0):
    return normal(outputs, inputs, 3, 3, seed=seed) / np.float32(3 * np.sqrt(inputs))


@pytest.mark.parametrize(("activation", "groups"), [("Relu(c)", 1), ("Clip(c, zero, six)", 32), ("Relu(c)", 4)])
def test_a_block_is_quantized_from_end_to_end(activation, groups):
    model = with_weights(BLOCK % (activation, groups), u=kernel(32, 32), b=normal(32), v=kernel(32, 32 // groups, 4))
    result = surgery.fix(model, precision="int8", samples=IMAGES)
    operators = operators_in(checked(result))
    assert result.precision.forms == {"int8": 2} and not {"Relu", "Clip"} & set(operators)
    assert operators.count("Mul") == 2  # at the ends; in between the channels' factors are in the weights
    assert error_between(model, result.model, UNSEEN) < 0.04


def test_scores_beside_boxes_keep_their_precision():
    text = """g (float[N,32,12,12] x) => (float[N,72,12,12] y) <float pixels = {640}> {
        a = Conv<pads=[1,1,1,1]>(x, u)  b = Conv<pads=[1,1,1,1]>(x, v)
        p = Sigmoid(a)  boxes = Mul(p, pixels)  scores = Sigmoid(b)  y = Concat<axis=1>(boxes, scores) }"""
    model = with_weights(text, u=kernel(36, 32), v=kernel(36, 32, 4))
    result = surgery.fix(model, precision="int8", samples=IMAGES)
    got, wanted = (outputs_of(each, UNSEEN)[0][:, 36:] for each in (checked(result), model))
    assert "QuantizeLinear" in operators_in(result.model) and error_of(got, wanted) < 0.04
    assert result.errors[0].part == "36 to 71 along axis 1"


def test_without_samples_no_range_is_guessed():
    model = with_weights(BLOCK % ("Relu(c)", 1), u=kernel(32, 32), b=normal(32), v=kernel(32, 32, 4))
    result = surgery.fix(model, precision="int8")
    assert "Convolutions need them" in result.findings[0].message
    assert error_between(model, checked(result), {"x": UNSEEN["x"] * 255}) < 0.04
