"""Every decomposition, with dynamic axes, empty tensors and the values that naive formulas get wrong."""

import numpy as np
import onnx
import pytest
from harness import assert_close, assert_sound, feeds, operators, parse, run
from lowering_cases import CONTRIB, STANDARD, operator_in
from onnx.reference import ReferenceEvaluator
from surgery_rules.lowering.operators.quantization import FORMATS
from surgery_rules.lowering.registry import GENERAL, decomposable

import surgery

OWN_NORM = "SimplifiedLayerNormalization"
X, IMAGE = "float[N,M] x", "float[N,4,H,3] x"
AFFINE = f"{IMAGE}, float[4] s, float[4] b"
STEP = "float r, int64 t, float[N] x, float[N] g"
HEADS = "float[N,4,S,2] q, float[N,2,T,2] k, float[N,2,T,3] v"

# Inputs and nodes. The last node is the one to decompose.
CASES = [
    *((X, f"y = {name}(x)") for name in ("Expm1", "Gelu", "HardSwish", "IsInf", "IsNaN", "Mish", "Reciprocal")),
    *((X, f"y = {name}") for name in ("HardSigmoid<alpha=0.7>(x)", "Softplus(x)", "Swish<alpha=2.0>(x)")),
    (X, 'y = Gelu<approximate="tanh">(x)'),
    (X, "a = Abs(x) y = Log1p(a)"),
    *((f"{X}, float[M] b", f"y = {name}(x, b, x)") for name in ("Mean", "Sum")),
    *(("int64[N,M] x, int64[M] b", f"y = {name}(x, b)") for name in ("GreaterOrEqual", "LessOrEqual")),
    *(("int32[N,M] x, int32[M] b", f"n = Neg(x) y = Bitwise{name}(n, b)") for name in ("And", "Or", "Xor")),
    ("uint32[N,M] x", "y = BitwiseNot(x)"),
    ("int32[N,M] x", "n = Neg(x) y = BitCast<to=12>(n)"),
    ("bool[N,M] x", "y = BitCast<to=2>(x)"),
    (f"{IMAGE}, float[3] s", "y, m, d = LayerNormalization<axis=2>(x, s, s)"),
    ("float16[N,M,3] x, float16[3] s", "y = LayerNormalization(x, s)"),
    (f"{IMAGE}, float[3] s", "y = RMSNormalization<axis=-2>(x, s)"),
    (AFFINE, "y = GroupNormalization<num_groups=2>(x, s, b)"),
    (AFFINE, "y = InstanceNormalization(x, s, b)"),
    (AFFINE, "v = Abs(s) y = BatchNormalization(x, s, b, b, v)"),
    ("float[2,4,3] x, float[4] s, float[4] b", "y, m, v = BatchNormalization<training_mode=1>(x, s, b, b, s)"),
    (f"{IMAGE}, int64 k", "y = Trilu(x, k)"),
    ("bool[N,M] x", "y = Trilu<upper=0>(x)"),
    ("float[N,M,3] x", "a = Constant<value_int=1>() y = CumProd(x, a)"),
    ("int64[N,M,3] x, int64 a", "y = CumProd<reverse=1, exclusive=1>(x, a)"),
    ("float[N,3,M] c, float[N,2,M] u, int64[N] i", 'y = TensorScatter<mode="circular">(c, u, i)'),
    ("float[3,2] x, int64[N,1] i, float[N,2] u", 'y = ScatterND<reduction="mean">(x, i, u)'),
    ("int32[2,3] x, int64[2,N] i, int32[2,N] u", 'n = Neg(u) y = ScatterElements<reduction="mean", axis=1>(x, i, n)'),
    ("float[N,3,M] a, float[2,3] b, float[2] c", "y = Gemm<transA=1, transB=1, alpha=0.5, beta=2.0>(a, b, c)"),
    ("float[N,2,3] t, float[N,1,3,M] x", "s = Shape(x) y = AffineGrid(t, s)"),
    (IMAGE, "y = GlobalLpPool<p=3>(x)"),
    ("float[N,2,7,8] x", "y = AveragePool<kernel_shape=[2,3], strides=[2,2], dilations=[2,1], pads=[1,0,0,1]>(x)"),
    ("float[N,2,7,8] x", "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)"),
    ("float[N,2,7,8] x", "y = AveragePool<kernel_shape=[2,3], strides=[2,3], pads=[1,0,1,0], ceil_mode=1>(x)"),
    (
        "float[N,2,4] x",
        "p, i = MaxPool<kernel_shape=[2], strides=[2]>(x) y = MaxUnpool<kernel_shape=[2], strides=[2]>(p, i)",
    ),
    (f"{HEADS}, bool[S,T] m", "y = Attention<is_causal=1, softcap=2.0>(q, k, v, m)"),
    (f"{HEADS}, int64[N] n", 'y = Attention<left_window_size=1>(q, k, v, "", "", "", n)'),
    (
        "float[N,S,8] q, float[N,S,4] k, float[N,2,P,2] p",
        'y, a, b = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1>(q, k, k, "", p, p)',
    ),
    ("float[N,2,S,4] x, float[3,2] c, float[3,2] s, int64[N,S] i", "y = RotaryEmbedding(x, c, s, i)"),
    (
        "float[N,S,12] x, float[N,S,2] c, float[N,S,2] s",
        "y = RotaryEmbedding<num_heads=2, rotary_embedding_dim=4, interleaved=1>(x, c, s)",
    ),
]
OPTIMIZERS = [
    (STEP, "a = Abs(g) y, h = Adagrad<decay_factor=0.1, norm_coefficient=0.2>(r, t, x, g, a)"),
    (STEP, "a = Abs(g) y, v, h = Adam<beta=0.5, norm_coefficient_post=0.2>(r, t, x, g, x, a)"),
    (STEP, 'y, v = Momentum<alpha=0.9, beta=0.5, norm_coefficient=0.1, mode="standard">(r, t, x, g, x)'),
    (STEP, 'y, v = Momentum<alpha=0.9, beta=0.5, norm_coefficient=0.1, mode="nesterov">(r, t, x, g, x)'),
]
EQUATIONS = [
    *("ab->ba", "ab->", "aa", "aab->ba", "aaa->a", "Ba", "a,a", "a,b", "ab,b", "a,ab", "ab,bc", "ab,ab->a", ",a->a"),
    *("abc,abc->", "abcd,dcbe->ea", "abc,adc->abd", "abc,cde->abde", "ab,cd,bc->ad", "ab,bc,ca", "ab,c->a"),
    *("...ab,...bc", "a...b,b->...a", "...aa->...a"),
]
SPECIAL = [0.0, -0.0, 1e-30, -1e-9, 3e-5, 0.3, -0.999, -1, 1, -2, 80, -200, 1e30, np.inf, -np.inf, np.nan]


def model_of(inputs, nodes):
    """With the last node's outputs as its own, in the newest opset that the runtime loads if that will do."""
    needs_newest = any(word in inputs + nodes for word in ("Expm1", "Log1p", "Packed", "Gemm", "mean"))
    model = parse(f"g ({inputs}) => (y) {{ {nodes} }}", opset=29 if needs_newest else 26)
    last = model.graph.node[-1]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in last.output[1:])
    model = onnx.shape_inference.infer_shapes(model)
    if last.op_type == "Attention":  # ONNX infers no rank for a cache of dynamic length
        for cache in model.graph.output[1:]:
            cache.CopyFrom(onnx.helper.make_tensor_value_info(cache.name, onnx.TensorProto.FLOAT, [None] * 4))
    return model, last.op_type


def decomposed(inputs, nodes):
    model, operator = model_of(inputs, nodes)
    result = surgery.fix(model, verify=False, forbid=[operator])
    assert operator not in operators(result.model), result.findings
    return result.model


def test_every_entry_has_a_case():
    covered = {model_of(*case)[1] for case in CASES + OPTIMIZERS} | {"Einsum", "DequantizePacked", OWN_NORM}
    covered |= {operator_in(nodes).rpartition(":")[2] for _, nodes, *_ in (*CONTRIB, *STANDARD)}
    assert covered == {name.rpartition(":")[2] for name in decomposable(GENERAL)}


@pytest.mark.parametrize(("inputs", "nodes"), CASES, ids=[nodes for _, nodes in CASES])
def test_a_decomposition_is_right_at_every_size(inputs, nodes):
    model, operator = model_of(inputs, nodes)
    keeps_operator = operator in ("ScatterElements", "ScatterND")
    result = assert_sound(model, forbid=[] if keeps_operator else [operator])
    assert any(step.rule.startswith("decompose") for step in result.steps)
    assert keeps_operator or operator not in operators(result.model)


@pytest.mark.parametrize(("inputs", "nodes"), [case for case in CASES if "N" in case[0] and "MaxPool" not in case[1]])
def test_a_decomposition_takes_an_empty_batch(inputs, nodes):
    model, operator = model_of(inputs, nodes)
    fixed = surgery.fix(model, verify=False, forbid=[] if operator.startswith("Scatter") else [operator]).model
    feed = next(feeds(model))
    for value in model.graph.input:
        shape = value.type.tensor_type.shape
        feed[value.name] = feed[value.name][(*(slice(0 if dim.dim_param == "N" else None) for dim in shape.dim), ...)]
    got = run(fixed, feed)[0]
    if operator.startswith("Scatter"):
        np.testing.assert_array_equal(got, feed["x"])
    else:
        assert got.shape == (0, *run(fixed, next(feeds(model)))[0].shape[1:])


@pytest.mark.parametrize(("inputs", "nodes"), OPTIMIZERS)
def test_an_optimizer_takes_the_same_step(inputs, nodes):
    model, _ = model_of(inputs, nodes)
    model.graph.node[-1].domain = "ai.onnx.preview.training"
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.preview.training", 1))
    fixed = surgery.fix(model, verify=False).model
    for step, feed in enumerate(feeds(model)):
        feed["t"] = np.array(step)
        assert_close(run(fixed, feed), [y.astype(np.float32) for y in ReferenceEvaluator(model).run(None, feed)])


@pytest.mark.parametrize("dtype", ["float", "int64"])
@pytest.mark.parametrize("equation", EQUATIONS)
def test_einsum_agrees_with_numpy(equation, dtype):
    terms = [term.replace("...", "YZ"[index:]) for index, term in enumerate(equation.partition("->")[0].split(","))]
    names = [f"x{index}" for index in range(len(terms))]
    inputs = [f"{dtype}[{','.join(term)}] {x}".replace("[]", "") for term, x in zip(terms, names, strict=True)]
    fixed = decomposed(", ".join(inputs), f'y = Einsum<equation="{equation}">({", ".join(names)})')
    rng, labels = np.random.default_rng(0), sorted(set("".join(terms)))
    for empty in (None, *labels):
        sizes = {label: 0 if label == empty else 2 + index % 3 for index, label in enumerate(labels)}
        shapes = [[sizes[label] for label in term] for term in terms]
        if dtype == "float":
            arrays = [np.asarray(rng.normal(size=shape), np.float32) for shape in shapes]
        else:
            arrays = [np.asarray(rng.integers(2**60, size=shape)) for shape in shapes]
        (got,), wanted = run(fixed, dict(zip(names, arrays, strict=True))), np.asarray(np.einsum(equation, *arrays))
        assert_close([got], [wanted])
        assert dtype == "float" or np.array_equal(got, wanted)


def test_einsum_broadcasts_axes_of_size_one():
    fixed = decomposed("int8[1,2,1] a, int8[3,4,2] b", 'y = Einsum<equation="...ij,...jk">(a, b)')
    a, b = np.full((1, 2, 1), 100, np.int8), np.arange(24, dtype=np.int8).reshape(3, 4, 2)
    assert_close(run(fixed, {"a": a, "b": b}), [np.einsum("...ij,...jk", a, b)])


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("double", np.float64)])
@pytest.mark.parametrize(
    ("operator", "function"),
    [("Log1p", np.log1p), ("Expm1", np.expm1), ("IsNaN", np.isnan), ("IsInf", np.isinf), ("Reciprocal", np.reciprocal)],
)
def test_small_and_special_values_keep_their_digits_and_signs(operator, function, name, dtype):
    x = np.array(SPECIAL, dtype)
    (got,) = run(decomposed(f"{name}[N] x", f"y = {operator}(x)"), {"x": x}, optimize=True)
    with np.errstate(all="ignore"):
        wanted = function(x)
    np.testing.assert_allclose(got, wanted, rtol=8 * np.finfo(dtype).eps)
    assert np.array_equal(np.signbit(got[:2]), np.signbit(wanted[:2]))


def test_trilu_zeroes_what_is_not_finite():
    x = np.array(SPECIAL[::-1], np.float32).reshape(4, 4)
    np.testing.assert_array_equal(run(decomposed(X, "y = Trilu<upper=0>(x)"), {"x": x})[0], np.tril(x))


@pytest.mark.parametrize(("name", "dtype", "mean", "spread"), [("float", "f4", 1e4, 1), ("float16", "f2", 0, 1e3)])
@pytest.mark.parametrize(
    "operator", ["LayerNormalization", "InstanceNormalization", "GroupNormalization<num_groups=1>"]
)
def test_norms_survive_a_large_mean_or_spread(operator, name, dtype, mean, spread):
    fixed = decomposed(f"{name}[2,1,64] x, {name}[1] s", f"y = {operator}(x, s, s)")
    x = np.random.default_rng(0).normal(mean, spread, (2, 1, 64)).astype(dtype)
    centred = x - x.mean(2, np.float64, keepdims=True)
    (got,) = run(fixed, {"x": x, "s": np.ones(1, dtype)})
    np.testing.assert_allclose(got, centred / centred.std(2, keepdims=True) + 1, atol=1e-2)


def test_a_scattered_mean_does_not_overflow():
    model, _ = model_of("int64[2] x, int64[3] i, int64[3] u", 'y = ScatterElements<reduction="mean">(x, i, u)')
    top = 2**63 - 1
    feed = {"x": np.array([top, -top]), "i": np.array([0, 0, 1]), "u": np.array([top, top - 1, -top - 1])}
    assert run(surgery.fix(model, verify=False).model, feed)[0].tolist() == [top - 1, -top - 1]


@pytest.mark.parametrize("name", FORMATS)
def test_a_packed_format_is_decoded_exactly(name):
    count = 4 * FORMATS[name][0]
    case = f"uint8[{count}] x", f'y = DequantizePacked<format="{name}", shape=[2,64]>(x)'
    feed = {"x": np.random.default_rng(0).integers(256, size=count, dtype=np.uint8)}
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(
            run(decomposed(*case), feed), ReferenceEvaluator(model_of(*case)[0]).run(None, feed)
        )


def test_onnxruntimes_own_norm_is_decomposed_for_a_chosen_opset():
    model = parse(f"g ({X}, float[M] s) => (float[N,M] y) {{ y = {OWN_NORM} <axis = -1, epsilon = 0.1> (x, s) }}")
    assert OWN_NORM not in operators(assert_sound(model, opset=17).model)
