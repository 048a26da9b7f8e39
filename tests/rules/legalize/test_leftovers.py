"""Each entry of the tables of leftovers against PyTorch's recorded results, or against numpy."""

import json
import math
import subprocess
import sys

import numpy as np
import onnx
import pytest
from harness import operators, parse, run
from onnx import helper, numpy_helper
from paths import ROOT
from surgery_rules.legalize.leftovers._replacements import ATEN, RETIRED, TENSORFLOW

import surgery

FIXTURES = ROOT / "fixtures" / "aten"
ARGUMENTS = json.loads((FIXTURES / "arguments.json").read_text())
GROUPS = ("losses", "norms", "activations", "indexing", "arithmetic")
OPSETS = (11, 14, 21)
TOLERANCES = {"float16": 2e-3, "float32": 2e-5, "float64": 1e-11}


def mended(model, **options):
    result = surgery.fix(model, verify=False, **options)
    assert [finding for finding in result.findings if finding.rule != "verify"] == []
    onnx.checker.check_model(result.model, full_check=True)
    return result.model


def assert_equal(name, got, wanted, floor=1):
    """Errors count relative to the result, or to `floor` if that is larger."""
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), name
    tolerance = TOLERANCES.get(wanted.dtype.name, 0)
    np.testing.assert_allclose(got, wanted, tolerance, tolerance * floor, err_msg=name)


def assert_matches_pytorch(model, group):
    recorded = np.load(FIXTURES / f"{group}.npz")
    for sample in range(3):
        feed = {value.name: recorded[f"{sample}/{value.name}"] for value in model.graph.input}
        for value, got in zip(model.graph.output, run(model, feed, optimize=sample != 1), strict=True):
            assert_equal(f"{value.name} in sample {sample}", got, recorded[f"{sample}/{value.name}"])


# The forms that other releases and modes of the exporter write, made from the real export.


def aten_nodes(model):
    nodes = [node for node in model.graph.node if node.op_type == "ATen"]
    return [(node, helper.get_node_attr_value(node, "operator").decode()) for node in nodes]


def constants(model):
    held = {node.output[0]: node.attribute[0] for node in model.graph.node if node.op_type == "Constant"}
    return {name: each.s or numpy_helper.to_array(each.t).tolist() for name, each in held.items()}


def as_exported(model):
    """`ATen` in org.pytorch.aten, with every argument as an input."""


def under_own_name(model, domain="org.pytorch.aten"):
    for node, operator in aten_nodes(model):
        node.domain, node.op_type = domain, operator
        del node.attribute[:]


def with_attributes(model):
    """`ATen` in the standard domain, with constant arguments as attributes."""
    known = constants(model)
    for node, operator in aten_nodes(model):
        named = dict(zip(ARGUMENTS[operator], node.input, strict=False))
        node.domain, node.input[:] = "", [value for value in node.input if value not in known]
        node.attribute.extend(
            helper.make_attribute(key, known[value]) for key, value in named.items() if value in known
        )


def with_prim_nodes(model):
    """The `aten` domain, with lists, numbers and None as TorchScript has them."""
    nodes, known = [helper.make_node("Constant", [], ["none"], domain="prim")], constants(model)
    for node, _ in aten_nodes(model):
        for index, name in enumerate(node.input):
            if name in known:
                node.input[index] = prim_value(known[name], nodes)
            elif not name:
                node.input[index] = "none"
    for node in model.graph.node:
        if node.op_type == "SequenceConstruct":
            node.domain, node.op_type = "prim", "ListConstruct"
    under_own_name(model, "aten")
    nodes += model.graph.node
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    model.opset_import.extend([helper.make_opsetid("aten", 1), helper.make_opsetid("prim", 1)])


def prim_value(value, nodes):
    if isinstance(value, list):
        items = [prim_value(item, nodes) for item in value]
        nodes.append(helper.make_node("ListConstruct", items, [f"prim {len(nodes)}"], domain="prim"))
    else:
        nodes.append(helper.make_node("Constant", [], [f"prim {len(nodes)}"], domain="prim", value=value))
    return nodes[-1].output[0]


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize(
    ("form", "opset"),
    [(as_exported, 14), (under_own_name, 11), (with_attributes, 11), (with_prim_nodes, 21)],
)
def test_aten_operators_match_pytorch(group, form, opset):
    model = onnx.load(FIXTURES / f"{group}.onnx")
    form(model)
    if opset < 13:
        move_axes_to_attributes(model)
    model.opset_import[0].version = opset
    fixed = mended(model)
    assert fixed.opset_import[0].version == opset
    assert not [name for name in operators(fixed) if "Sequence" in name]
    assert_matches_pytorch(fixed, group)


def move_axes_to_attributes(model):
    for node in model.graph.node:
        if node.op_type == "Unsqueeze":
            node.attribute.append(helper.make_attribute("axes", constants(model)[node.input.pop()]))


@pytest.mark.parametrize("mode", ["fallback", "fallthrough"])
def test_exports_that_mix_aten_and_standard_nodes(mode):
    model = onnx.load(FIXTURES / f"{mode}.onnx")
    assert "org.pytorch.aten" in {node.domain for node in model.graph.node}
    assert_matches_pytorch(mended(model), mode)


erfc = np.vectorize(math.erfc, otypes=[float])
# Calls on x and y, both float[N,2,H,4], and what numpy makes of them.
TENSORFLOW_CALLS = {
    "AddV2(x, y)": np.add,
    "Atan2(x, y)": np.arctan2,
    "DivNoNan(x, y)": lambda x, y: np.where(y == 0, 0, x / y),
    "Erfc<T=1>(x)": lambda x, y: erfc(x),
    "Expm1(x)": lambda x, y: np.expm1(x),
    "IsFinite(x)": lambda x, y: np.isfinite(x),
    "IsNan(x)": lambda x, y: np.isnan(x),
    "Log1p(x)": lambda x, y: np.log1p(x),
    "Maximum(x, y)": np.maximum,
    "Minimum(x, y)": np.minimum,
    "RealDiv(x, y)": np.divide,
    "Relu6(x)": lambda x, y: x.clip(0, 6),
    "Rint(x)": lambda x, y: np.rint(x),
    "Rsqrt(x)": lambda x, y: 1 / np.sqrt(x),
    "Square(x)": lambda x, y: x * x,
    "SquaredDifference(x, y)": lambda x, y: (x - y) ** 2,
    "StopGradient(x)": lambda x, y: x,
}
RETIRED_CALLS = {
    "Affine<alpha=2.0, beta=0.5>(x)": lambda x, y: 2 * x + 0.5,
    "ConstantFill<value=0.5, extra_shape=[3]>(x)": lambda x, y: np.full((*x.shape, 3), 0.5),
    "ConstantFill<value=7.0, dtype=7, shape=[2,3]>()": lambda x, y: np.full((2, 3), 7),
    "ConstantFill<input_as_shape=1>(ends)": lambda x, y: np.zeros((2, 3)),
    "Crop<border=[1,0,2,0]>(x)": lambda x, y: x[..., 1:2],
    "Crop<border=[1,1,0,0], scale=[1,2]>(x)": lambda x, y: x[..., 1:2, 1:3],
    "DynamicSlice(x, starts, ends)": lambda x, y: x[:2, 1:3],
    "DynamicSlice(x, starts, ends, axes)": lambda x, y: x[..., :2, 1:3],
    "GivenTensorFill<values=[1.0, 2.0], shape=[2,1]>()": lambda x, y: np.array([[1.0], [2.0]]),
    "ImageScaler<scale=2.0, bias=[1.0, 3.0]>(x)": lambda x, y: 2 * x + np.reshape([1, 3], (2, 1, 1)),
    "ParametricSoftplus<alpha=2.0, beta=0.5>(x)": lambda x, y: 2 * np.logaddexp(0, x / 2),
    "Scale<scale=3.0>(x)": lambda x, y: 3 * x,
    "ScaledTanh<alpha=2.0, beta=0.5>(x)": lambda x, y: 2 * np.tanh(x / 2),
}
SPECIAL = (0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 2.5)


def expected(function, x, y):
    with np.errstate(all="ignore"):
        result = function(x.astype(np.float64), y.astype(np.float64))
        return result.astype(x.dtype) if result.dtype == np.float64 else result


def model_of(calls, opset, domain, x):
    body = "\n".join(f"out{index} = {domain}{call}" for index, call in enumerate(calls))
    model = parse(f"""<ir_version: 8, opset_import: ["": {opset}, "ai.onnx.converters.tensorflow": 1, "aten": 1]>
        g () => () <int64[2] starts = {{0, 1}}, int64[2] ends = {{2, 3}}, int64[2] axes = {{2, 3}}> {{ {body} }}""")
    element = helper.np_dtype_to_tensor_dtype
    for name in "xy":
        model.graph.input.append(helper.make_tensor_value_info(name, element(x.dtype), ["N", 2, "H", 4]))
    for index, function in enumerate(calls.values()):
        result = expected(function, x, x)
        model.graph.output.append(
            helper.make_tensor_value_info(f"out{index}", element(result.dtype), [None] * result.ndim)
        )
    return model


def assert_matches_numpy(calls, feeds, opset=21, domain="", floor=1):
    fixed = mended(model_of(calls, opset, domain, feeds[0][0]))
    for x, y in feeds:
        for (call, function), got in zip(calls.items(), run(fixed, {"x": x, "y": y}, optimize=True), strict=True):
            assert_equal(call, got, expected(function, x, y), floor)


@pytest.mark.parametrize("opset", OPSETS)
@pytest.mark.parametrize(
    ("calls", "domain"),
    [(TENSORFLOW_CALLS, ""), (TENSORFLOW_CALLS, "ai.onnx.converters.tensorflow."), (RETIRED_CALLS, "")],
    ids=["tensorflow", "tensorflow-domain", "retired"],
)
def test_other_leftovers_match_numpy(calls, domain, opset):
    rng = np.random.default_rng(0)
    feeds = [rng.normal(0, 4, (2, n, 2, height, 4)).astype(np.float32) for n, height in ((1, 2), (3, 5), (0, 3))]
    every_pair = np.array(np.meshgrid(SPECIAL, SPECIAL), np.float32).reshape(2, 2, 2, 4, 4)
    assert_matches_numpy(calls, [*feeds, every_pair], opset, domain)


@pytest.mark.parametrize(("dtype", "end"), [(np.float32, 9), (np.float64, 26)])
def test_tiny_results_keep_their_digits(dtype, end):
    small = np.geomspace(1e-30, 1, 400)
    x = np.concatenate([small, -small, np.linspace(-end, end, 800)]).astype(dtype).reshape(-1, 2, 1, 4)
    calls = {call: TENSORFLOW_CALLS[call] for call in ("Erfc<T=1>(x)", "Expm1(x)", "Log1p(x)")}
    assert_matches_numpy(calls, [(x, x)], floor=0)


ATEN_CALLS = {
    "norm(x)": lambda x, y: np.sqrt((x * x).sum()),
    "norm<p=1, dim=[2,3]>(x)": lambda x, y: abs(x).sum((2, 3)),
    "norm<p=3.0, dim=[-1], keepdim=1>(x)": lambda x, y: np.linalg.norm(x, 3, -1, True),
    "linalg_vector_norm<ord=2>(x, axes)": lambda x, y: np.sqrt((x * x).sum((2, 3))),
    "linalg_vector_norm<ord=0, dim=[1]>(x)": lambda x, y: np.linalg.norm(x, 0, 1),
    "linalg_vector_norm<ord=inf, dim=[1]>(x)": lambda x, y: np.linalg.norm(x, np.inf, 1),
    "linalg_vector_norm<ord=-inf, dim=[1]>(x)": lambda x, y: np.linalg.norm(x, -np.inf, 1),
    "linalg_vector_norm<ord=-1, dim=[1]>(x)": lambda x, y: np.linalg.norm(x, -1, 1),
    "rrelu(x)": lambda x, y: np.where(x > 0, x, x * 11 / 48),
    "rrelu_with_noise<lower=0.25, upper=0.75>(x, x)": lambda x, y: np.where(x > 0, x, x / 2),
    "softsign(x)": lambda x, y: x / (1 + abs(x)),
    "add_<alpha=2>(y, x)": lambda x, y: y + 2 * x,
}


@pytest.mark.parametrize("opset", OPSETS)
def test_aten_operators_match_numpy(opset):
    feed = np.random.default_rng(0).normal(0, 4, (2, 3, 2, 5, 4)).astype(np.float32)
    feed[:, 0, 0] = 0
    assert_matches_numpy(ATEN_CALLS, [feed], opset, "aten.")


def with_aten(body):
    return parse(f"""<ir_version: 8, opset_import: ["": 17, "aten": 1]>
        g (float[2,2] x, double[2,2] wide) => (float[2,2] y) <float[2,2] w = {{1, 2, 3, 4}}> {{ {body} }}""")


def test_in_place_operators_chain_and_keep_their_type():
    fixed = mended(with_aten("t = Transpose(x)  r = aten.relu_(t)  y = aten.mul_(r, wide)"))
    x = np.float32([[1, -2], [3, 4]])
    assert_equal("y", run(fixed, {"x": x, "wide": np.full((2, 2), 2.0)})[0], 2 * x.T.clip(0))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("r = aten.relu_(x)  y = Add(r, x)", "something else reads"),
        ("t = Transpose(x)  r = aten.relu_(t)  y = Add(r, x)", "something else reads"),
        ("y = aten.add_(w, x)", "outlives the call"),
        ("y = aten.rrelu<training=1>(x)", "training mode"),
    ],
)
def test_a_visible_write_and_training_mode_are_refused(body, reason):
    assert any(reason in finding.message for finding in surgery.fix(with_aten(body), verify=False).findings)


def test_every_entry_is_compared():
    by_numpy = {call.partition("(")[0].partition("<")[0].removesuffix("_") for call in ATEN_CALLS}
    assert ARGUMENTS.keys() | by_numpy == {*ATEN, "broadcast_tensors"} - {"grid_sampler"}  # see test_plugin_operators
    for table, calls in ((TENSORFLOW, TENSORFLOW_CALLS), (RETIRED, RETIRED_CALLS)):
        assert table.keys() == {call.partition("(")[0].partition("<")[0] for call in calls}


def test_a_model_without_leftovers_does_not_load_onnxscript():
    program = f"""
import sys, surgery
surgery.fix({str(FIXTURES.parent / "exports" / "rnn.ts_dyn_b2s5.onnx")!r}, verify=False)
sys.exit("onnxscript" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
