"""ONNX's operator tests and real exports, with an operator forbidden: it must be gone, and the outputs right."""

import onnx
import pytest
from harness import operators
from onnx_suite import fault_of, plain_cases
from paths import ROOT

import surgery
from surgery.runtime import Runner

PROMISED = (
    *("LayerNormalization", "RMSNormalization", "GroupNormalization", "InstanceNormalization"),
    *("Gelu", "HardSwish", "Mish", "Einsum", "Trilu", "Attention", "RotaryEmbedding"),
)
OTHERS = (
    *("BatchNormalization", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "CumProd", "Expm1", "Gemm"),
    *("GlobalLpPool", "GreaterOrEqual", "HardSigmoid", "IsInf", "IsNaN", "LessOrEqual", "Log1p", "MaxUnpool", "Mean"),
    *("Reciprocal", "Softplus", "Sum", "Swish", "TensorScatter"),
)
EXPORTS = ROOT / "fixtures" / "exports"


@pytest.fixture(scope="module")
def runner():
    with Runner() as runner:
        yield runner


def with_dynamic_axes(model):
    loose = onnx.ModelProto()
    loose.CopyFrom(model)
    for value in (*loose.graph.input, *loose.graph.output):
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    return loose


def faults(operator, runner, prepare):
    cases = [case for case in plain_cases() if operator in operators(case.model) and "_expanded" not in case.name]
    assert cases
    found = {}
    for case in cases:
        result = surgery.fix(prepare(case.model), verify=False, forbid=[operator])
        if operator in operators(result.model):
            found[case.name] = result.findings
        elif fault := fault_of(result.model, case, runner):
            found[case.name] = fault
    return found


@pytest.mark.parametrize("operator", PROMISED + OTHERS)
def test_a_forbidden_operator_is_decomposed(operator, runner):
    assert faults(operator, runner, lambda model: model) == {}


@pytest.mark.parametrize("operator", PROMISED + OTHERS)
def test_it_is_decomposed_with_dynamic_axes(operator, runner):
    assert faults(operator, runner, with_dynamic_axes) == {}


@pytest.mark.parametrize("name", ["llama.dynamo", "modernbert.ts", "gpt2_sdpa_op14"])
def test_an_export_passes_verification_without_them(name):
    model = onnx.load(EXPORTS / f"{name}.onnx")
    forbidden = [*PROMISED, "Gemm", "IsNaN", "Reciprocal"]
    assert set(forbidden) & set(operators(model))
    result = surgery.fix(model, forbid=forbidden)
    assert (result.verdict, result.dropped) == ("passed", [])
    assert not set(forbidden) & set(operators(result.model))
