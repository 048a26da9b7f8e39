"""Operators whose gradient onnxruntime-training lacks, or has only in part. Each fault is shown on the runtime."""

import re

import numpy as np
import pytest
from harness import assert_close, parse, run
from on_device_checks import assert_trains, fixed

import surgery
from surgery.targets.ort_training.gradients import BUILDERS
from surgery.targets.ort_training.limits import FAULTS

IMAGE, DYNAMIC_IMAGE = "2,2,5,6", "N,2,H,W"
CELL = "float[{0},{1},4] w2 = ?; float[{0},{1},2] w3 = ?"


def case(body, shape="N,3,4", given="", dtype="float"):
    """`body` makes `v` from `z`, the input `x` times a weight. `given` lists initializers; `a=1,2` is int64."""
    sizes = ",".join(size if size.isdigit() else "1" for size in shape.split(","))
    stored = [f"float[{sizes}] w = ?", "int64[1] flat = {-1}"]
    for each in filter(None, map(str.strip, given.split(";"))):
        name, _, numbers = each.partition("=")
        stored.append(each if " " in each else f"int64[{numbers.count(',') + 1}] {name} = {{{numbers}}}")
    nodes = f"z = Mul(x, w); {body}; y = Reshape(v, flat)".replace(";", "\n")
    return f"float[{shape}] x", f"{dtype}[?] y", ", ".join(stored), nodes


def graph(*cases):
    """The cases side by side, each with names of its own, so that one training session serves them all."""
    renamed = []
    for index, parts in enumerate(cases):
        names = {"x", *re.findall(r"\b(\w+)(?:, \w+)* = ", " ".join(parts)), "last"}
        pattern = rf'(?<!["\w])({"|".join(names)})(?![\w="])'
        renamed.append([re.sub(pattern, rf"\1_{index}", part) for part in parts])
    inputs, outputs, stored, nodes = zip(*renamed, strict=True)
    return f"g ({', '.join(inputs)}) => ({', '.join(outputs)}) <{', '.join(stored)}> {{ {' '.join(nodes)} }}"


def in_type(node, code, shape="3,3,4", given=""):
    return case(f"t = Cast<to={code}>(z); v = {node}", shape, given, {10: "float16", 11: "double"}[code])


def scatter(operator, reduction):
    indices = "int64[2,1] i = {1,1}" if operator == "ND" else "int64[2,3] i = {-1,0,1,1,0,0}"
    return case(f'v = Scatter{operator}<reduction="{reduction}">(z, i, w2)', "2,3", f"{indices}; float[2,3] w2 = ?")


def cell(operator, settings="", more=""):
    count, rows = 1 + ("bidirectional" in settings), {"LSTM": 8, "GRU": 6, "RNN": 2}[operator]
    given = CELL.format(count, rows) + f"; float[{count},{2 * rows}] w4 = ?" * ("w4" in more)
    given += "; int32[3] lengths = {1,4,2}" * ("lengths" in more)
    node = f"all, last = {operator}<hidden_size=2{settings}>(z, w2, w3{more})"
    return case(f"{node}; v = Add(all, last)", "4,3,4" if "lengths" in more else "T,N,4", given)


MEAN = "m = ReduceMean<keepdims=0>(w)"
# For each row of the table, its opset and a graph that has the fault.
SHOWN = {
    "old-revision": (11, case("v = Clip(z, low)", given="float low = {0.1}")),
    "old-clip": (10, case("v = Clip<min=-0.5, max=0.5>(z)")),
    "no-kernel": (17, case("v = ConvTranspose<strides=[2,3]>(z, w2)", DYNAMIC_IMAGE, "float[2,3,3,3] w2 = ?")),
    "half-gradient": (17, in_type("Concat<axis=0>(t, t)", 10)),
    "half-slice": (17, in_type("Slice(t, s, e)", 10, given="s=0; e=2")),
    "double-gradient": (17, in_type("Relu(t)", 11)),
    "automatic-padding": (17, case('v = Conv<auto_pad="SAME_UPPER">(z, w2)', IMAGE, "float[3,2,2,2] w2 = ?")),
    "average-pool-sizes": (17, case("v = AveragePool<kernel_shape=[2,2], strides=[2,2]>(z)", "N,2,5,6")),
    "average-pool-windows": (17, case("v = AveragePool<kernel_shape=[2,2,2]>(z)", "2,2,3,4,5")),
    "max-pool-sizes": (17, case("v = MaxPool<kernel_shape=[2,2], strides=[2,2]>(z)", DYNAMIC_IMAGE)),
    "max-pool-order": (17, case("v = MaxPool<kernel_shape=[2,2], storage_order=1>(z)", IMAGE)),
    "scatter-reduction": (17, scatter("ND", "add")),
    "vector-product": (17, case("v = MatMul(z, w2)", given="float[4] w2 = ?")),
    "zero-factor": (17, case("v = Gemm<alpha=0.0>(z, w2, w3)", "N,3", "float[3,2] w2 = ?; float[2] w3 = ?")),
    "backward-slice": (17, case("v = Slice(z, s, e, s, s)", given="s=-1; e=-100")),
    "pad-mode": (17, case('v = Pad<mode="reflect">(z, p)', given="p=0,1,2,0,2,0")),
    "pad-axes": (18, case('v = Pad(z, p, "", a)', given="p=1,2; a=-2")),
    "pad-value": (17, case(f"{MEAN}; v = Pad(z, p, m)", given="p=0,1,1,0,0,2")),
    "clip-bounds": (17, case(f'{MEAN}; v = Clip(z, "", m)')),
    "exponent-type": (17, case("v = Pow(z, e)", given="int64 e = {2}")),
    "trained-exponent": (17, case("v = Pow(w, z)")),
    "zero-exponent": (
        17,
        case(
            "a = Less(x, c); b = Cast<to=1>(a); u = Mul(z, b); v = Pow(u, e)",
            given="float c = {0}; float[4] e = {0,1,2,0}",
        ),
    ),
    "dropped-axes": (17, case("v = ReduceL2<keepdims=0, axes=[1]>(z)")),
    "idle-reduction": (17, case("v = ReduceSum<keepdims=0, noop_with_empty_axes=1>(z)")),
    "negative-leak": (17, case("v = LeakyRelu<alpha=-0.5>(z)")),
    "approximate-gelu": (
        20,
        case('a = Sub(w, c); b = Gelu<approximate="tanh">(a); v = Add(b, c)', given="float c = {4.5}"),
    ),
    "sequence": (
        17,
        case("q = SplitToSequence<axis=1>(z); u = SequenceAt(q, i); v = Mul(u, z)", given="int64 i = {1}"),
    ),
    "cell-settings": (17, cell("LSTM", ', direction="bidirectional"', ', w4, "", "", ""')),
    "cell-inputs": (17, cell("GRU")),
    "peepholes": (
        17,
        case('v = LSTM<hidden_size=2>(z, w2, w3, "", "", "", "", p)', given=f"{CELL.format(1, 8)}; float[1,6] p = ?"),
    ),
}


def test_every_row_is_shown():
    assert {*SHOWN, "grouped-convolution"} == set(FAULTS)


def test_no_grouped_convolution_is_left_that_overruns():
    """The fault itself is not run: it corrupts memory, and which tensor it hits is chance."""
    text = graph(
        case("v = Conv<group=2, pads=[2,1], strides=[2]>(z, w2, w3)", "N,4,L", "float[6,2,3] w2 = ?; float[6] w3 = ?"),
        case('v = Conv<group=3, auto_pad="SAME_UPPER", kernel_shape=[2]>(z, w2)', "N,3,5", "float[3,1,2] w2 = ?"),
        case("v = Conv<group=2>(z, w2, w3)", "N,4,3,2,3", "float[6,2,2,1,2] w2 = ?; float[6] w3 = ?"),
    )
    foreseen = surgery.check(parse(text, 17), target="ort-training", train="w*").findings
    assert any("writes zeros past its end" in finding.message for finding in foreseen)
    left = (node for node in assert_trains(text).model.graph.node if node.op_type == "Conv")
    settings = [{each.name: each for each in node.attribute} for node in left]
    assert [len(each["pads"].ints) for each in settings if each["group"].i > 1] == [4, 4]


@pytest.mark.parametrize("name", SHOWN)
def test_the_runtime_has_the_fault_and_check_foresees_it(name):
    opset, text, row = SHOWN[name][0], graph(SHOWN[name][1]), FAULTS[name]
    said = " ".join(finding.message for finding in fixed(text, opset, skip="all").findings)
    assert ("gradients wrong" if row.is_silent else "onnxruntime-training fails") in said, said
    foreseen = surgery.check(parse(text, opset), target="ort-training", train="w*").findings
    assert any(row.words.rpartition("{op}")[2] in finding.message for finding in foreseen), foreseen


@pytest.mark.parametrize("opset", sorted({opset for opset, _ in SHOWN.values()}))
def test_the_faults_are_repaired(opset):
    apart = ("half-gradient", "half-slice", "double-gradient", "peepholes")
    assert_trains(graph(*(each for name, (own, each) in SHOWN.items() if own == opset and name not in apart)), opset)


UNARY = """
    Asinh Atan Celu<alpha=2.0> Cosh Elu GlobalLpPool GlobalMaxPool HardSigmoid HardSwish LpNormalization
    LpNormalization<p=1,axis=1> LpPool<kernel_shape=[2]> Mish ReduceL1 ReduceMax ReduceMin<keepdims=0> ReduceProd
    ReduceSumSquare<keepdims=0> Selu Shrink Sinh Softplus Softsign ThresholdedRelu
"""
WITHOUT_BUILDER = {
    "unary": [case(f"v = {operator}(z)") for operator in UNARY.split()],
    "bounded": [
        *(
            case(f"a = Tanh(z); b = Mul(a, c); v = {each}(b)", given="float c = {0.9}")
            for each in ("Acos", "Asin", "Atanh", "Tan")
        ),
        *(
            case(f"a = Exp(z); b = Add(a, c); v = {each}(b)", given="float c = {2}")
            for each in ("Acosh", "ReduceLogSum")
        ),
        *(case(f"a = {each}(z); v = Mul(a, z)") for each in ("Ceil", "Floor", "Hardmax", "Round", "Sign")),
        case("v = Mod<fmod=1>(z, w2)", given="float[4] w2 = ?"),
    ],
    "others": [
        case("v = Sum(z, w, x)"),
        case("v = Mean(z, w, x)"),
        case("v = PRelu(z, w2)", given="float[3,1] w2 = ?"),
        case('v = Einsum<equation="bij,bkj->bik">(z, z)'),
        case("v = CumSum<exclusive=1, reverse=1>(z, a)", "N,M,4", "int64 a = {1}"),
        case("v = InstanceNormalization(z, w2, w3)", given="float[3] w2 = ?; float[3] w3 = ?"),
        case("v = GroupNormalization<num_groups=2>(z, w2, w3)", "N,4,3", "float[4] w2 = ?; float[4] w3 = ?"),
        case("a = Add(z, w); v = MeanVarianceNormalization<axes=[1,2]>(a)"),
        case("v = LRN<size=3, alpha=0.5>(z)", "N,4,2,2"),
        case("v = DepthToSpace<blocksize=2>(z)", "N,8,H,3"),
        case('v = DepthToSpace<blocksize=2, mode="CRD">(z)', "N,8,2,3"),
        case("v = SpaceToDepth<blocksize=2>(z)", "N,2,4,6"),
        case("v = Compress<axis=1>(z, c)", given="bool[3] c = {1,0,1}"),
        case("v = NegativeLogLikelihoodLoss(z, labels)", "2,3", "labels=1,2"),
    ],
}
VARIANTS = {
    "images": [
        case(
            "v = ConvTranspose<strides=[2,2], pads=[1,0,3,2], output_padding=[1,0], group=2>(z, w2)",
            IMAGE,
            "float[2,3,3,2] w2 = ?",
        ),
        case('v = Resize(z, "", s)', DYNAMIC_IMAGE, "float[4] s = {1,1,2,1.37}"),
        case('v = Resize<mode="linear">(z, "", s)', DYNAMIC_IMAGE, "float[4] s = {1,1,2,1.37}"),
        case('v = Resize<mode="cubic", axes=[3,2], antialias=1>(z, "", "", s)', "N,2,5,6", "s=4,7"),
        case('v = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(z, w2)', DYNAMIC_IMAGE, "float[2,2,3,3] w2 = ?"),
        case("v = AveragePool<kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,0]>(z)", DYNAMIC_IMAGE),
        case('v = AveragePool<kernel_shape=[3,3], auto_pad="SAME_UPPER">(z)', IMAGE),
        case("s = Shape(x); a = Reshape(z, flat); b = Reshape(a, s); v = MaxPool<kernel_shape=[2]>(b)"),
    ],
    "indexing": [
        case('v = Pad<mode="wrap">(z, p, "", a)', given="p=1,2; a=-2"),
        case('v = Pad<mode="edge">(z, p)', "N,M,4", "p=0,1,2,0,2,0"),
        case("v = MatMul(w2, z)", given="float[3] w2 = ?"),
        case("q = SequenceConstruct(z, x); u = ConcatFromSequence<axis=0, new_axis=1>(q); v = Mul(u, z)"),
        case("v = Pow(w, e)", given="float[2,1,3,4] e = ?"),
        case('v = ReduceLogSumExp<keepdims=0>(z, "")'),
        *(scatter("Elements", reduction) for reduction in ("add", "max", "min")),
    ],
    "cells": [
        cell("GRU", ', direction="reverse", linear_before_reset=1', ", w4, lengths"),
        cell("LSTM", ', activations=["Sigmoid", "Tanh", "Tanh"]', ", w4, lengths"),
        cell("RNN", ', direction="bidirectional"', ", w4"),
    ],
}


@pytest.mark.parametrize("kind", WITHOUT_BUILDER)
def test_operators_without_a_builder(kind):
    assert_trains(graph(*WITHOUT_BUILDER[kind]), 21)


@pytest.mark.parametrize("kind", VARIANTS)
def test_other_forms_of_the_faults(kind):
    assert_trains(graph(*VARIANTS[kind]), 21)


@pytest.mark.parametrize("names", [("half-gradient", "half-slice"), ("double-gradient",)])
def test_other_types(names):
    result = fixed(graph(*(SHOWN[name][1] for name in names)))
    assert result.ok and not result.dropped and "gradients equal our own" in result.checked[-1], result.findings


def test_a_frozen_cell_must_run_forwards_too():
    given = "float[2,8,4] a = ?; float[2,8,2] b = ?"
    text = graph(
        case(
            'u = LSTM<hidden_size=2, direction="bidirectional">(x, a, b); m = ReduceMean(u); v = Mul(m, z)', given=given
        )
    )
    assert fixed(text, skip="all").verdict == "failed"
    assert_trains(text)


def test_builders_that_are_right_are_left_alone():
    plain = (
        "Abs Cos Erf Exp Flatten Gelu GlobalAveragePool LeakyRelu LogSoftmax Max Neg ReduceL2 Relu Sigmoid Sin Trilu"
    )
    assert set(plain.split()) <= BUILDERS[""]
    cases = [
        *(case(f"v = {operator}(z)") for operator in plain.split()),
        case("v = Max(z, w, x)"),
        case("v = Tile(z, r)", given="r=2,1,3"),
        case("v = Gather<axis=1>(z, i)", given="i=-1,0,0"),
        case("v = GatherND<batch_dims=1>(z, i)", "2,3,4", "int64[2,2,1] i = {-1,0,1,1}"),
        case("v = Slice(z, s, e, a, s)", given="s=-1; e=-100; a=1"),
        case("v = Gemm<transA=1, alpha=2.0, beta=0.5>(z, w2, w3)", "3,3", "float[3,2] w2 = ?; float[2] w3 = ?"),
        case("v = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(z)", IMAGE),
        case("v = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(z)", "N,2,5,6"),
    ]
    steps = {step.rule for step in assert_trains(graph(*cases), 20).steps}
    assert not steps & {"missing-gradient", "partial-gradient"}


def test_gradients_at_kinks_ties_and_zeros():
    """The input has no say here, so that the values are exactly those of the weights."""
    points = "float[2,4] w2 = {0,-90,90,0, 0,2,2,-1}"
    unary = ("Asinh", "Atan", "Celu", "Elu", "Selu", "Softplus", "Softsign", "GlobalMaxPool")
    cases = [case(f"a = Unsqueeze(w2, i); b = {each}(a); v = Add(b, z)", "1", f"{points}; i=0") for each in unary]
    cases += [case(f"a = {each}<axes=[1]>(w2); v = Add(a, z)", "1", points) for each in ("ReduceMax", "ReduceProd")]
    assert_trains(graph(*cases))


@pytest.mark.parametrize("node", ["CumSum(z, a)", "ReduceMax<axes=[1]>(z)", "Floor(z)", "Softplus(z)", "Elu(z)"])
def test_infinities_and_extremes_pass_unharmed(node):
    text = (
        f"g (float[N,3] x) => (float[?,?] y) <float[3] w = {{0,0,0}}, int64 a = {{1}}> {{ z = Add(x, w) y = {node} }}"
    )
    least = np.finfo(np.float32).min
    feed = {"x": np.array([[1, -np.inf, 2], [-np.inf] * 3, [2, np.inf, 1], [least, 0, 1e30]], np.float32)}
    assert_close(run(fixed(text, verify=False).model, feed), run(parse(text, 17), feed))
