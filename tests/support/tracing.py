"""A tracer in miniature: it runs a Python function at one size, and bakes in what an exporter would."""

import numpy as np
import onnx
from harness import assert_close, run
from onnx import helper, numpy_helper


def weight(seed, *shape):
    return np.random.default_rng(seed).normal(0, 0.5, shape).astype(np.float32)


class Tracer:
    """`op.Add(a, b)` records a node. Arrays and numbers become initializers, one for equal ones, named by a counter."""

    def __init__(self):
        self.nodes, self.stored = [], {}

    def __getattr__(self, op_type):
        def record(*inputs, outputs=1, **attributes):
            names = [f"v{len(self.nodes)}_{index}" for index in range(outputs)]
            self.nodes.append(helper.make_node(op_type, list(map(self._name, inputs)), names, **attributes))
            return names[0] if outputs == 1 else names

        return record

    def _name(self, operand):
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand, np.float32 if isinstance(operand, float) else None)
        tensor = numpy_helper.from_array(array, f"onnx::Constant_{len(self.stored)}")
        return self.stored.setdefault((array.dtype, array.shape, array.tobytes()), tensor).name

    def stack(self, values, axis=1):
        return self.Concat(*(self.Unsqueeze(value, [axis]) for value in values), axis=axis)


def trace(module, batch, seq, dynamic=False, opset=18):
    """`module(op, batch, seq)` reads the input `x` of shape [batch, seq, 4], and returns its output."""
    op = Tracer()
    op.nodes.append(helper.make_node("Identity", [module(op, batch, seq)], ["y"]))
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", "seq", 4] if dynamic else [batch, seq, 4])
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph(op.nodes, "traced", [x], [y], list(op.stored.values()))
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


def sample(module, batch, seq):
    feed = {"x": weight(batch * 100 + seq, batch, seq, 4)}
    return feed | {"y": run(trace(module, batch, seq), feed)[0]}


def assert_acts_like(model, module, sizes=((1, 1), (3, 2), (2, 9), (4, 13))):
    """The reference at each size is the module traced at that size."""
    for batch, seq in sizes:
        wanted = sample(module, batch, seq)
        for optimize in (False, True):
            assert_close(run(model, {"x": wanted["x"]}, optimize), [wanted["y"]])
