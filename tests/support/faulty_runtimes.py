"""Runtimes with planted faults. Each is onnxruntime with one thing wrong."""

import os

import numpy as np
import onnx
import onnxruntime as ort


def _nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _open(model, fault):
    proto = onnx.ModelProto.FromString(model)
    producers = {name: node.op_type for node in proto.graph.node for name in node.output}
    for node in _nodes(proto.graph):
        fault(node, [producers.get(name) for name in node.input])
    session = ort.InferenceSession(proto.SerializeToString())
    return lambda feed: session.run(None, feed)


def _refusing(*operators):
    def fault(node, _):
        if node.op_type in operators:
            raise NotImplementedError(f"no converter for {node.op_type}")

    return fault


def refuses_activations(model):
    return _open(model, _refusing("HardSwish", "HardSigmoid", "Mish", "DynamicQuantizeMatMul"))


def refuses_products(model):
    return _open(model, _refusing("Mul", "Gemm", "MatMul"))


def dies_on_gelu(model):
    return _open(model, lambda node, _: node.op_type == "Gelu" and os.abort())


def miscomputes_softplus(model):
    return _open(model, lambda node, _: node.op_type == "Softplus" and setattr(node, "op_type", "Relu"))


def fuses_wrongly(model):
    return _open(
        model, lambda node, given: given == ["Abs"] and node.op_type == "Neg" and setattr(node, "op_type", "Abs")
    )


def saturates(model):
    """It has no Mish, and no infinity."""
    run = refuses_activations(model)
    return lambda feed: [np.nan_to_num(y, nan=np.nan) for y in run(feed)]
