"""Writes a small untrained classifier of points in the plane, and a copy that carries its own training."""

import sys

import numpy as np
import onnx

model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["": 17]>
    classifier (float[batch,2] points) => (float[batch,2] logits) {
        wide = Gemm(points, w1, b1)
        hidden = Tanh(wide)
        logits = Gemm(hidden, w2, b2)
    }
""")
rng = np.random.default_rng(0)
for name, shape in {"w1": (2, 16), "b1": (16,), "w2": (16, 2), "b2": (2,)}.items():
    model.graph.initializer.append(onnx.numpy_helper.from_array(rng.normal(0, 0.5, shape).astype(np.float32), name))
onnx.save(model, sys.argv[1])

algorithm = onnx.parser.parse_graph("""
    step (int64[batch] target) => (float loss, int64 next_count, float[2,16] next_w1, float[16] next_b1,
                                   float[16,2] next_w2, float[2] next_b2)
    <float rate = {0.5}, int64 count = {0}, int64 one = {1}> {
        loss = SoftmaxCrossEntropyLoss(logits, target)
        g1, g2, g3, g4 = ai.onnx.preview.training.Gradient
            <xs = ["w1", "b1", "w2", "b2"], zs = ["points", "target"], y = "loss"> (w1, b1, w2, b2, points, target)
        d1 = Mul(g1, rate)  next_w1 = Sub(w1, d1)
        d2 = Mul(g2, rate)  next_b1 = Sub(b1, d2)
        d3 = Mul(g3, rate)  next_w2 = Sub(w2, d3)
        d4 = Mul(g4, rate)  next_b2 = Sub(b2, d4)
        next_count = Add(count, one)
    }
""")
bindings = [(name, f"next_{name}") for name in ("count", "w1", "b1", "w2", "b2")]
model.training_info.append(onnx.helper.make_training_info(algorithm, bindings, None, None))
model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.preview.training", 1))
onnx.save(model, sys.argv[2])
