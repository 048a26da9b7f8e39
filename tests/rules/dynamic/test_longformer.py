"""Real exports of a tiny Longformer, against PyTorch's outputs."""

import lzma

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx.helper import make_node, make_tensor, make_tensor_value_info
from paths import ROOT

import surgery

FIXTURES = ROOT / "fixtures" / "longformer"
REFERENCES = dict(np.load(FIXTURES / "references.npz"))
LABELS = sorted({key.partition("/")[0] for key in REFERENCES})
# Tidying thousands of nodes takes most of the time, and one test of that is enough.
UNTIDIED = {"dynamic": True, "verify": False, "skip": ["legalize", "clean", "fold"]}


def export(name):
    return onnx.load_from_string(lzma.decompress((FIXTURES / f"{name}.onnx.xz").read_bytes()))


def assert_like_pytorch(model, rows=slice(None), head=lambda hidden: hidden):
    session = ort.InferenceSession(model.SerializeToString())
    for label in LABELS:
        feed = {value.name: REFERENCES[f"{label}/in/{value.name}"][rows] for value in model.graph.input}
        wanted = head(REFERENCES[f"{label}/out/y"][rows])
        np.testing.assert_allclose(session.run(None, feed)[0], wanted, atol=2e-5, err_msg=label, strict=True)


def test_a_trace_without_padding_is_repaired_and_verified():
    result = surgery.fix(export("loop"), dynamic=True)
    assert (result.verdict, result.dropped) == ("passed", [])
    (limit,) = result.findings
    assert (limit.rule, limit.severity) == ("limit", "warning") and "at most 30" in limit.message
    assert_like_pytorch(result.model)
    assert surgery.fix(result.model, dynamic=True, verify=False).steps == []


def test_a_simplified_trace_with_strides_is_reported_and_then_repaired():
    simplified = surgery.fix(export("strided"), verify=False)
    warned = {finding.rule for finding in simplified.findings if "--dynamic" in finding.message}
    assert warned == {"baked-global-count", "baked-strides", "foreign-strides", "no-global-tokens"}
    assert_like_pytorch(surgery.fix(simplified.model, **UNTIDIED).model)


def test_added_padding_is_hidden_from_a_pooling_head_even_without_a_mask_input():
    model = export("loop")
    graph = model.graph
    graph.input.remove(next(value for value in graph.input if value.name == "attention_mask"))
    ones = make_tensor("ones", onnx.TensorProto.INT64, [1], [1])
    graph.node.insert(0, make_node("Shape", ["input_ids"], ["shape_of_ids"]))
    graph.node.insert(1, make_node("ConstantOfShape", ["shape_of_ids"], ["attention_mask"], value=ones))
    graph.node.append(make_node("ReduceMean", ["y"], ["pooled"], axes=[1], keepdims=0))
    graph.output[0].CopyFrom(make_tensor_value_info("pooled", onnx.TensorProto.FLOAT, ["batch", 8]))
    assert_like_pytorch(surgery.fix(model, **UNTIDIED).model, rows=slice(1), head=lambda hidden: hidden.mean(1))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_trace_of_one_chunk_names_a_length_to_export_at(dynamic):
    findings = surgery.fix(export("one_chunk"), **UNTIDIED | {"dynamic": dynamic}).findings
    (gap,) = (finding for finding in findings if finding.rule == "untraced-attention")
    assert "a length above 8, such as 9" in gap.message
    assert gap.severity == ("error" if dynamic else "warning")
