"""Each quirk is a fault of the installed onnxruntime, its route avoids it, and similar nodes are left alone."""

import numpy as np
import onnx
import onnxruntime
import pytest
from harness import assert_close, feeds, parse, run
from onnx.reference import ReferenceEvaluator
from releases import NEWEST_OPSET
from surgery_rules.legalize.decompositions import WORKAROUNDS

import surgery
from surgery.targets import Cause
from surgery.targets.onnxruntime.quirks import QUIRKS

IMAGE, FILTER = "float[2,2,9,8] x", "float[2,2,9,8] x, float[3,2,2,3] w"
BYTES = "uint8[2,2,9,8] x, uint8[3,2,2,3] w"
HEADS = "float[2,2,3,4] q, float[2,2,5,4] k"
UPPER, LOWER = 'auto_pad="SAME_UPPER"', 'auto_pad="SAME_LOWER"'
ONE = "one = Constant<value=uint8 {1}>() s = Constant<value=float {0.9}>()"

# Inputs, nodes, and outputs other than `y`.
FAULTS = {
    "conv-dilated-same": [
        (FILTER, f"y = Conv<{UPPER}, dilations=[3,2]>(x, w)"),
        (FILTER, f"y = Conv<{LOWER}, dilations=[3,2], strides=[2,3]>(x, w)"),
        (BYTES, f"{ONE} y = ConvInteger<{UPPER}, dilations=[3,2], strides=[2,2]>(x, w, one)"),
        (BYTES, f"{ONE} y = QLinearConv<{UPPER}, dilations=[3,2], strides=[2,2]>(x, s, one, w, s, one, s, one)"),
    ],
    "conv-sparse-same": [(FILTER, f"y = Conv<{UPPER}, strides=[9,1]>(x, w)")],
    "per-channel-zero-points": [(f"{BYTES}, uint8[3] z", f"{ONE} y = ConvInteger<pads=[1,1,1,1]>(x, w, one, z)")],
    "pool-dilated-same": [
        (IMAGE, f"y = AveragePool<{UPPER}, kernel_shape=[2,2], dilations=[2,1]>(x)"),
        (IMAGE, f"y = AveragePool<{LOWER}, kernel_shape=[3,2], dilations=[3,2], strides=[2,2]>(x)"),
        (IMAGE, f"y = AveragePool<{UPPER}, kernel_shape=[3,2], dilations=[3,2], count_include_pad=1>(x)"),
        (IMAGE, f"y = MaxPool<{UPPER}, kernel_shape=[3,2], dilations=[3,2], strides=[2,2]>(x)"),
        (IMAGE, f"y = LpPool<{UPPER}, kernel_shape=[3,2], dilations=[3,2], strides=[2,2]>(x)"),
    ],
    "pool-wide-pads": [
        (IMAGE, f"y = {pool}<kernel_shape=[3,3], dilations=[3,3], pads=[3,3,3,3]>(x)")
        for pool in ("AveragePool", "LpPool", "MaxPool")
    ],
    "unpool-rank": [
        (
            "float[1,1,1,1,1,2] x",
            "i = Constant<value=int64[1,1,1,1,1,2] {1,6}>() "
            "y = MaxUnpool<kernel_shape=[1,2,1,2], strides=[1,1,1,2]>(x, i)",
        )
    ],
    "batch-first": [
        ("float[2,5,3] x, float[1,4,3] w, float[1,4,4] r", "y, h = RNN<hidden_size=4, layout=1>(x, w, r)", "h"),
        ("float[2,5,3] x, float[1,6,3] w, float[1,6,2] r", "y, h = GRU<hidden_size=2, layout=1>(x, w, r)", "h"),
        (
            "float[3,5,3] x, float[1,8,3] w, float[1,8,2] r, float[3,1,2] a, float[3,1,2] b",
            'y, h = LSTM<hidden_size=2, layout=1>(x, w, r, "", "", a, b)',
            "h",
        ),
    ],
    "empty-boolean-reduction": [
        ("bool[2,0] x", f"a = Constant<value_ints=[1]>() y = {name}(x, a)") for name in ("ReduceMax", "ReduceMin")
    ],
    "attention-mask-shape": [
        (f"{HEADS}, {mask} m", "y = Attention(q, k, k, m)")
        for mask in ("float[3,4]", "bool[3,4]", "float[2,1,1,5]", "bool[5]")
    ],
    "attention-masked-scores": [
        (f"{HEADS}, bool[3,5] m", 'y, "", "", s = Attention<qk_matmul_output_mode=2>(q, k, k, m)', "s"),
        (HEADS, 'y, "", "", s = Attention<qk_matmul_output_mode=2, is_causal=1>(q, k, k)', "s"),
        (f"{HEADS}, int64[2] n", 'y, "", "", s = Attention<qk_matmul_output_mode=2>(q, k, k, "", "", "", n)', "s"),
    ],
    "attention-single-query": [
        ("float[2,2,1,4] q, float[2,2,3,4] k", 'y, a, b = Attention<is_causal=1>(q, k, k, "", k, k)', "a", "b")
    ],
    "attention-grouped-heads": [
        ("float[1,4,2,4] q, float[1,2,3,4] k", "y = Attention(q, k, k)"),
        ("float[1,2,16] q, float[1,3,8] k", "y = Attention<q_num_heads=4, kv_num_heads=2>(q, k, k)"),
    ],
    "attention-capped-mask": [(f"{HEADS}, float[3,5] m", "y = Attention<softcap=0.5>(q, k, k, m)")],
    "pool-uneven-pads": [(IMAGE, "y = AveragePool<kernel_shape=[3,1], pads=[1,0,1,0], count_include_pad=1>(x)")],
    "idle-reduction": [
        ("float[2,3] x", "a = Constant<value=int64[0] {}>() y = ReduceSumSquare<noop_with_empty_axes=1>(x, a)")
    ],
}
NEAR_MISSES = [
    (FILTER, f"y = Conv<{UPPER}, strides=[5,4]>(x, w)"),
    (FILTER, f"y = Conv<{LOWER}, strides=[1,6]>(x, w)"),
    (FILTER, 'y = Conv<auto_pad="VALID", dilations=[2,2]>(x, w)'),
    ("float[2,3,5,4] x, float[3,2,2,3] w", f"y = ConvTranspose<{UPPER}, dilations=[2,2]>(x, w)"),
    (f"{BYTES}, uint8 z", "y = ConvInteger(x, w, z, z)"),
    (IMAGE, f"y = AveragePool<{UPPER}, kernel_shape=[3,1], dilations=[1,2]>(x)"),
    (IMAGE, f"y = MaxPool<{UPPER}, kernel_shape=[1,2], strides=[2,2]>(x)"),
    (IMAGE, "y = MaxPool<kernel_shape=[3,3], pads=[2,2,2,2]>(x)"),
    ("bool[0,2] x", "a = Constant<value_ints=[1]>() y = ReduceMax(x, a)"),
    ("float[2,4,2,4] q, float[2,1,3,4] k", "y = Attention(q, k, k)"),
    (f"{HEADS}, bool[2,3,5] m", "y = Attention(q, k, k, m)"),
    (f"{HEADS}, float[3,5] m", 'y, "", "", s = Attention<qk_matmul_output_mode=2>(q, k, k, m)', "s"),
    ("float[2,2,1,4] q, float[2,2,3,4] p", 'y, a, b = Attention<is_causal=1>(q, q, q, "", p, p)', "a", "b"),
]


def model_of(inputs, nodes, *outputs):
    model = parse(f"g ({inputs}) => ({', '.join(['y', *outputs])}) {{ {nodes} }}", opset=min(24, NEWEST_OPSET))
    return onnx.shape_inference.infer_shapes(model)


def each_fault():
    names = [name for name in FAULTS if QUIRKS[name].is_in(onnxruntime.__version__)]
    return [pytest.param(name, case, id=f"{name}-{at}") for name in names for at, case in enumerate(FAULTS[name])]


def by_the_spec(model, feed):
    return [np.asarray(output) for output in ReferenceEvaluator(model).run(None, feed)]


def repairs(model):
    result = surgery.fix(model, verify=False)
    assert [finding for finding in result.findings if finding.rule == "unsupported"] == []
    return result.model, {step.rule for step in result.steps if step.rule.endswith("-attributes")}


def test_every_quirk_has_a_workaround_and_a_case():
    assert QUIRKS.keys() == WORKAROUNDS.keys() == FAULTS.keys()


@pytest.mark.parametrize(("name", "case"), each_fault())
def test_onnxruntime_has_the_fault(name, case):
    model = model_of(*case)
    feed = next(feeds(model))
    if QUIRKS[name].cause is Cause.REJECTED:
        with pytest.raises(Exception, match="ONNXRuntimeError"):
            run(model, feed)
    else:
        got, wanted = run(model, feed), by_the_spec(model, feed)
        with pytest.raises(AssertionError):
            assert_close(got, wanted)


@pytest.mark.parametrize(("name", "case"), each_fault())
def test_the_route_avoids_the_fault(name, case):
    model = model_of(*case)
    fixed, rules = repairs(model)
    assert f"{QUIRKS[name].cause.name.lower()}-attributes" in rules
    feed = next(feeds(model))
    for optimize in (False, True):
        assert_close(run(fixed, feed, optimize), by_the_spec(model, feed))


@pytest.mark.parametrize(("_", "case"), [each for each in each_fault() if each.values[0].endswith("-same")])
def test_automatic_padding_follows_a_dynamic_size(_, case):
    fixed, rules = repairs(model_of(case[0].replace("[2,2,9,8]", "[N,2,H,W]"), *case[1:]))
    assert rules
    for sizes in ("[1,2,10,7]", "[2,2,11,12]"):
        static = model_of(case[0].replace("[2,2,9,8]", sizes), *case[1:])
        feed = next(feeds(static))
        assert_close(run(fixed, feed, optimize=True), by_the_spec(static, feed))


MENDED = [case for name, quirk in QUIRKS.items() if not quirk.is_in(onnxruntime.__version__) for case in FAULTS[name]]


@pytest.mark.parametrize("case", NEAR_MISSES + MENDED)
def test_a_near_miss_is_right_and_left_alone(case):
    model = model_of(*case)
    feed = next(feeds(model))
    assert_close(run(model, feed), by_the_spec(model, feed))
    assert repairs(model)[1] == set()


def test_opset_23_broadcasts_the_last_axis_of_a_mask():
    """So say its schema and its function body. ONNX's evaluator pads it, as later opsets do."""
    masked, plain = (model_of(f"{HEADS}, float[3,1] m", f"y = Attention(q, k, k{mask})") for mask in (", m", ""))
    masked.opset_import[0].version = 23
    feed = next(feeds(masked))
    assert_close(run(repairs(masked)[0], feed), run(plain, feed))


def test_a_dilated_max_pool_pads_more_in_front_for_same_lower():
    """ONNX's evaluator gets this one wrong too, so the result is written out."""
    model = model_of("float[1,1,W] x", f"y = MaxPool<{LOWER}, kernel_shape=[2], dilations=[3], strides=[2]>(x)")
    (y,) = run(repairs(model)[0], {"x": np.float32([[[-5, -1, -2, -4, -3]]])}, optimize=True)
    assert y.tolist() == [[[-1, -4, -2]]]
