"""onnxruntime takes any rank for an input that is declared with no axes."""

import numpy as np
import onnx_ir as ir
import pytest
from harness import assert_close, parse, run

import surgery
from surgery.facts import Facts

STORED = "<float[3] w = {1, 2, 3}, int64[1] flat = {-1}, float one = {1}>"
MEANT_AS_TENSOR = [
    "n = Size(x)  y = Cast <to = 1> (n)",
    "y = ReduceSum <keepdims = 0> (x)",
    "p = Mul(x, w)  n = Size(p)  y = Cast <to = 1> (n)",
    "r = Reshape(x, flat)  n = Size(r)  c = Cast <to = 1> (n)  y = Mul(a, c)",
    "s = Squeeze(x)  y = Mul(s, a)",
    "y = Exp(x)",
]


def model_of(nodes):
    return parse(f"g (float x, float[N] a) => (float[] y) {STORED} {{ {nodes} }}")


def shape_of_x(nodes):
    model = ir.from_proto(model_of(nodes))
    return Facts(model)[model.graph.inputs[0]].shape


@pytest.mark.parametrize("nodes", MEANT_AS_TENSOR)
def test_a_declaration_that_the_graph_does_not_bear_out_is_no_fact(nodes):
    assert shape_of_x(nodes) is None
    model, feed = model_of(nodes), {"x": np.float32([[[1, 2, 3]], [[4, 5, 6]]]), "a": np.float32([2])}
    assert_close(run(surgery.fix(model, verify=False).model, feed), run(model, feed))


@pytest.mark.parametrize("nodes", ["y = Range(one, x, one)", "t = Exp(x)  s = Div(a, t)  y = Softmax(s)"])
def test_a_setting_or_a_factor_is_a_scalar(nodes):
    assert shape_of_x(nodes) == ()
