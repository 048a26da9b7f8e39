"""No claim contradicts the expected outputs of ONNX's operator tests."""

import warnings

import numpy as np
import onnx
import pytest
from claims import Analysis
from onnx.backend.test.case.node import collect_testcases


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [case for case in collect_testcases(None) if case.model and case.data_sets]


def as_given(graph, values):
    return graph


def with_dynamic_axes(graph, values):
    for value in graph.input:
        for dim in value.type.tensor_type.shape.dim:
            dim.dim_param = "n"


def with_constants(graph, values):
    for value in list(graph.input):
        array = values.get(value.name)
        if value.type.HasField("tensor_type") and isinstance(array, np.ndarray) and array.ndim <= 1 and array.size <= 8:
            graph.input.remove(value)
            graph.initializer.append(onnx.numpy_helper.from_array(values.pop(value.name), value.name))


def with_both(graph, values):
    with_constants(graph, values)
    with_dynamic_axes(graph, values)


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic | int | float) else value


@pytest.mark.parametrize("variant", [as_given, with_dynamic_axes, with_constants, with_both])
def test_claims_match_expected_outputs(cases, variant):
    wrong, outputs = {}, []
    for case in cases:
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        names = [value.name for value in (*model.graph.input, *model.graph.output)]
        inputs, expected = case.data_sets[0]
        values = dict(zip(names, map(as_array, (*inputs, *expected)), strict=True))
        variant(model.graph, values)
        analysis = Analysis(model)
        if lines := analysis.refuted(values):
            wrong[case.name] = lines
        outputs += [analysis[value.name] for value in model.graph.output if value.type.HasField("tensor_type")]
    assert wrong == {}
    assert np.mean([fact.dtype is not None for fact in outputs]) > 0.97
    assert np.mean([fact.shape is not None for fact in outputs]) > 0.85
