"""A loss that the user wrote, as an ONNX model or an onnxscript function."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from ...autodiff.graph_builder import tensor
from ...errors import UsageError
from ...files import import_file, load
from ...rulekit import Builder
from .form import TARGET, Loss, Prediction, mean


def own_loss(source: Any, prediction: Prediction) -> Loss:
    """An input of the loss reads the model's output or input of its name. Failing that, the first is the prediction.

    The rest are data, and if there is only one it is called `target`.
    """
    model, builder = _model_of(source), prediction.builder
    inputs = [value for value in model.graph.inputs if not value.is_initializer()]
    known = builder.inputs | builder.outputs
    bound = {value: known[value.name] for value in inputs if value.name in known}
    if not inputs or not model.graph.outputs:
        raise UsageError("a loss needs an input for the prediction, and an output")
    if not any(value.name in builder.outputs for value in inputs):
        bound[inputs[0]] = builder.outputs[prediction.name]
    further = [value for value in inputs if value not in bound]
    for value in further:
        name = TARGET if len(further) == 1 else value.name or ""
        bound[value] = tensor(name, value.dtype or prediction.wide_dtype, None)
        bound[value].shape = value.shape if value.dtype else None
    function = _function_of(model, inputs)

    def draft(op: Builder) -> ir.Value:
        arguments = [op.Cast(bound[value], to=value.dtype) if value.dtype else bound[value] for value in inputs]
        return mean(op, op.call(function, *arguments)[0])

    return Loss(draft, [bound[value] for value in further])


def _model_of(source: Any) -> ir.Model:
    if isinstance(source, str) and ".py:" in source:
        path, _, name = source.rpartition(":")
        source = getattr(import_file(Path(path)), name, None)
        if not hasattr(source, "to_model_proto"):
            raise UsageError(f"{path} has no onnxscript function named '{name}'")
    elif isinstance(source, str) and source.endswith(".py"):
        raise UsageError(f"name the function too, as in --loss {source}:my_loss")
    model = load(source.to_model_proto() if hasattr(source, "to_model_proto") else source).model
    return InlinePass()(model).model


def _function_of(model: ir.Model, inputs: list[ir.Value]) -> onnx.FunctionProto:
    graph = ir.serde.serialize_graph(model.graph)
    constants = [onnx.helper.make_node("Constant", [], [each.name], value=each) for each in graph.initializer]
    return onnx.FunctionProto(
        name="loss",
        input=[value.name or "" for value in inputs],
        output=[graph.output[0].name],
        node=[*constants, *graph.node],
        opset_import=[onnx.helper.make_opsetid(domain, version) for domain, version in model.opset_imports.items()],
    )
