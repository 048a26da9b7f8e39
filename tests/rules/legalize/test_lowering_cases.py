"""The decompositions of onnxruntime's own operators, and of those that read at computed places."""

import numpy as np
import onnx
import pytest
from gradients import assert_gradients
from harness import operators, parse, run
from lowering_cases import CONTRIB, GQA, GROUPED, QKV, SCAN, SIZES, STANDARD, X, n_bits, operator_in
from onnx.reference import ReferenceEvaluator

import surgery


def model_of(inputs, nodes, opset):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>'
    model = parse(f"{header} g ({inputs}) => (y) {{ {nodes.replace('ms.', 'com.microsoft.')} }}")
    if "y" in (outputs := model.graph.node[-1].output):
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs[1:] if name)
    return model


def feed_of(model, given):
    rng, feed = np.random.default_rng(0), {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        shape = [dim.dim_value or (SIZES | given)[dim.dim_param] for dim in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        drawn = rng.normal(size=shape) if dtype.kind == "f" else rng.integers(256, size=shape)
        feed[value.name] = np.asarray(given.get(value.name, drawn)).astype(dtype)
    return feed


def check(opset, inputs, nodes, given=None, twin=None, forbid=()):
    model, operator = model_of(inputs, nodes, opset), operator_in(nodes)
    result, feed = surgery.fix(model, verify=False, forbid=[operator, *forbid]), feed_of(model, given or {})
    assert any(step.rule.startswith("decompose") for step in result.steps), result.findings
    assert not any(node.domain for node in result.model.graph.node)
    assert operator.startswith(("Mod", "Reduce")) or operator not in operators(result.model)
    if operator == "Mod":
        with np.errstate(invalid="ignore"):
            wanted = ReferenceEvaluator(model).run(None, feed)
    else:
        wanted = run(model_of(inputs, twin, 21) if twin else model, feed)
    for one, other in zip(run(result.model, feed), wanted, strict=True):
        is_float = other.dtype.kind == "f"
        scale = np.abs(other[np.isfinite(other)]).max(initial=1) if is_float else 0
        np.testing.assert_allclose(one, other, 0, 1e-5 * scale, strict=True)
    return result.model


@pytest.mark.parametrize("case", CONTRIB, ids=lambda case: operator_in(case[1]))
def test_an_operator_of_onnxruntime_becomes_standard_ones(case):
    check(13, *case)


@pytest.mark.parametrize("case", STANDARD, ids=lambda case: operator_in(case[1]))
def test_a_standard_operator_is_replaced(case):
    check(28 if "Mod" in case[1] else 22, *case)


def test_a_short_scan_is_unrolled_where_there_is_no_loop():
    assert "Loop" not in operators(check(22, "float[N,3,8] x, float[N,8] s", SCAN, forbid=["Loop"]))


def test_quantized_weights_stay_small():
    model = model_of("float[N,256] x", "y = ms.MatMulNBits<K=256, N=256, bits=4, block_size=32>(x, w, s)", 21)
    rng = np.random.default_rng(0)
    weights = {"w": rng.integers(256, size=(256, 8, 16), dtype=np.uint8), "s": rng.random(2048, np.float32)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    fixed = surgery.fix(model, verify=False, forbid="com.microsoft::MatMulNBits").model
    assert "MatMulNBits" not in operators(fixed)
    assert fixed.ByteSize() < 1.2 * model.ByteSize()


@pytest.mark.parametrize(
    ("inputs", "nodes"),
    [
        (f"{X}, float[8] g", "y, mean = ms.SkipLayerNormalization(x, x, g)"),
        (f"{QKV}, int32 n", 'y = ms.MultiHeadAttention<num_heads=2>(q, k, v, "", "", "", "", "", n)'),
        (GROUPED, f"{GQA}, causal=0>(q, k, v, a, b, n, t)"),
        (f"{n_bits(4, '')[0]}, int32[40] g", n_bits(4, "")[1].replace('"", b', "g, b")),
    ],
)
def test_what_is_not_implemented_is_refused(inputs, nodes):
    result = surgery.fix(model_of(inputs, nodes, 21), verify=False, forbid=operator_in(nodes))
    assert result.model.graph.node[-1].domain == "com.microsoft"


def is_smooth(case):
    """It has a kernel to compare with, and takes floats that it does not round, as a row with no open key does."""
    has_closed_rows = "MultiHeadAttention" in case[1] and "] m" in case[0]
    return not has_closed_rows and len(case) < 4 and case[0].startswith("float") and "Quantize" not in case[1]


@pytest.mark.parametrize("case", list(filter(is_smooth, CONTRIB)), ids=lambda case: operator_in(case[1]))
def test_gradients_pass_through_an_operator_of_onnxruntime(case):
    model = model_of(*case[:2], 21)
    for output in model.graph.output:
        output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    feed, first = feed_of(model, case[2] if case[2:] else {}), model.graph.input[0]
    assert_gradients(model, wrt=[first.name], inputs=[feed], tolerance=2e-2)
