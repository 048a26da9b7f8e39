"""On the real runtimes, each of which is skipped unless it is installed. `.ci/runtimes` installs all."""

import importlib.util
import os
import subprocess
import sys

import pytest
from paths import ROOT

import surgery
from surgery.runtime import Runner, has_webgpu
from surgery.testing import parse

MODULES = {"webgpu": "onnxruntime_ep_webgpu", "openvino": "openvino", "opencv": "cv2"}


def require(name):
    with Runner() as runner:
        if not importlib.util.find_spec(MODULES[name]) or (name == "webgpu" and not has_webgpu(runner)):
            assert not os.environ.get("SURGERY_REQUIRE_RUNTIMES"), f"{name} does not run"
            pytest.skip(f"{name} does not run here; .ci/runtimes installs it")
    return name


@pytest.mark.parametrize("name", MODULES)
def test_a_transformer_is_right_there(name):
    result = surgery.fix(ROOT / "fixtures/transformers/bert.sdpa.dynamo.onnx", target=require(name))
    assert result.verdict == "passed" and any(f"On {name}, the result gives" in each for each in result.checked)


@pytest.mark.parametrize(
    ("name", "node"), [("openvino", "CumProd(x, axis)"), ("opencv", "MeanVarianceNormalization<axes=[1]>(x)")]
)
def test_an_operator_that_it_lacks_is_replaced(name, node):
    model = parse(f"g (float[2,4] x) => (float[2,4] y) <int64 axis = {{1}}> {{ y = {node} }}", 26)
    result = surgery.fix(model, target=require(name))
    assert result.verdict == "passed" and node.split("(")[0].split("<")[0] not in result.operators_after


@pytest.mark.parametrize(("model", "inputs"), [("bert_4_57.sdpa.ts", 2), ("llama.sdpa.ts", 3)])
def test_webgpu_is_left_one_copy_for_each_int64_input_at_most(model, inputs):
    result = surgery.fix(ROOT / f"fixtures/transformers/{model}.onnx", target=require("webgpu"))
    assert result.verdict == "passed" and result.memcpy.default <= inputs < result.memcpy_before.default
    assert any("The WebGPU provider adds" in each and "as predicted" in each for each in result.checked)


def test_positions_move_to_int32_under_a_stated_limit():
    model = parse(
        """g (float[N,4] x) => (float[N,4] y) <int64 zero = {0}, int64 one = {1}, float[64,4] table = ?> {
        s = Shape(x)  n = Gather(s, zero)  r = Range(zero, n, one)
        back = Sub(n, r)  e = Gather(table, back)  y = Add(x, e) }""",
        17,
    )
    result = surgery.fix(model, target=require("webgpu"))
    assert result.verdict == "passed" and (result.memcpy_before.default, result.memcpy.default) == (1, 0)
    assert any("may be at most 4194304" in each.message for each in result.findings)


def test_openvino_reports_nothing_home():
    require("openvino")
    code = "import sys; from surgery.workers import adapters\ntry: adapters.openvino(b'')\nexcept Exception: pass\n"
    code += "print('openvino' in sys.modules, sys.modules['openvino_telemetry'])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["True", "None"]
