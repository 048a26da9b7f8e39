"""Many small formulas in one graph, since it is the graphs that take time."""

import re

import numpy as np
from gradients import assert_gradients, differentiate, float_inputs
from harness import parse, run
from onnx import helper


def graph(signature, formulas, constants="", dtype="float"):
    """Each formula is an output, whose shape is left to inference."""
    outputs = ", ".join(f"{dtype}[] y{index}" for index in range(len(formulas)))
    nodes = "\n".join(f"y{index} = {formula}" for index, formula in enumerate(formulas))
    text = f"g ({signature}) => ({outputs}) {f'<{constants}>' if constants else ''} {{ {nodes} }}"
    return re.sub(r"\bfloat\b", dtype, text)


def assert_formulas(signature, formulas, constants="", dtype="float", **options):
    if dtype == "double":
        options = {"step": 1e-5, "tolerance": 1e-6} | options
    return assert_gradients(graph(signature, formulas, constants, dtype), **options)


def gradients_at(text, opset=21, weight=1, wrt=None, **feed):
    """The gradients of the weighted sum of the outputs, at one point."""
    model = parse(text, opset)
    wrt = wrt or float_inputs(model)
    result = differentiate(model, wrt)
    assert result.ok, result.findings
    types = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
    feed = {name: np.asarray(data, helper.tensor_dtype_to_np_dtype(types[name])) for name, data in feed.items()}
    outputs = zip(model.graph.output, run(model, feed), strict=True)
    weights = {f"weight of {value.name}": np.full_like(y, weight) for value, y in outputs}
    return run(result.model, feed | weights)[-len(wrt) :]
