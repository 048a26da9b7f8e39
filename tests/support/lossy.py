"""Small models with random weights, and the error of a conversion as a user would measure it."""

import numpy as np
import onnx
import onnxruntime as ort
from onnx import numpy_helper

from surgery.testing import parse


def with_weights(text, opset=17, **weights):
    """A weight is an array, or the shape of a random one."""
    model, rng = parse(text, opset), np.random.default_rng(0)
    for name, given in weights.items():
        array = rng.standard_normal(given) / np.sqrt(given[0]) if isinstance(given, tuple) else given
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def normal(*shape, seed=1):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def outputs_of(model, feed):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(model.SerializeToString(), options).run(None, feed)


def error_of(got, wanted):
    return np.linalg.norm(got.astype(np.float64) - wanted) / np.linalg.norm(wanted.astype(np.float64))


def error_between(model, result, feed):
    return max(map(error_of, outputs_of(result, feed), outputs_of(model, feed)))


def operators_in(model):
    def walk(graph):
        for node in graph.node:
            yield node.op_type
            for attribute in node.attribute:
                yield from walk(attribute.g)

    return list(walk(model.graph))


def checked(result):
    assert result.verdict == "passed" and result.ok, result.findings
    onnx.checker.check_model(result.model, full_check=True)
    return result.model


def feed_forward(**weights):
    text = "g (float[N,64] x) => (float[N,64] y) { h = MatMul(x, up)  a = Relu(h)  y = Gemm<transB=1>(a, down, b) }"
    return with_weights(text, **{"up": (64, 128), "down": normal(64, 128) / 11, "b": normal(64)} | weights)
