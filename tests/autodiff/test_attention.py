"""Attention and RotaryEmbedding have no entries. Their gradients go through the operators that they are written in."""

import pytest
from formulas import assert_formulas, gradients_at, graph
from gradients import assert_gradients


@pytest.mark.parametrize("opset", [23, 24])
def test_masks_and_grouped_heads(opset):
    inputs = "float[B,4,3,2] q, float[B,2,4,2] k, float[B,2,4,3] v, float[3,4] bias, bool[B,1,3,4] mask"
    formulas = [
        "Attention<is_causal=1>(q, k, v)",
        "Attention<scale=0.3, softcap=1.5>(q, k, v, bias)",
        "Attention(q, k, v, mask)",
    ]
    assert_formulas(inputs, formulas, opset=opset)


def test_flat_heads_with_a_past():
    text = """g (float[B,N,4] q, float[B,N,4] k, float[B,N,4] v, float[B,2,P,2] pk, float[B,2,P,2] pv)
        => (float[] y, float[] keys, float[] values) {
        y, keys, values = Attention<q_num_heads=2, kv_num_heads=2, is_causal=1>(q, k, v, , pk, pv) }"""
    assert_gradients(text, 23)


def test_a_query_that_sees_no_key():
    text = graph("float[1,1,2,2] x, bool[2,2] mask", ["Attention(x, x, x, mask)"])
    (gradient,) = gradients_at(text, 23, x=[[[[1, 2], [3, 4]]]], mask=[[0, 0], [0, 1]])
    assert gradient.tolist() == [[[[0, 0], [1, 1]]]]


def test_rotary_embedding():
    inputs = "float[B,2,3,4] x, float[B,3,8] flat, float[5,2] c, float[5,2] s, float[B,3,1] a, int64[B,3] ids"
    formulas = [
        "RotaryEmbedding(x, c, s, ids)",
        "RotaryEmbedding<interleaved=1, num_heads=2>(flat, c, s, ids)",
        "RotaryEmbedding<rotary_embedding_dim=2>(x, a, a)",
    ]
    assert_formulas(inputs, formulas, opset=23)
