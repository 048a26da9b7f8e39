"""Writes a small untrained classifier of points in the plane. It stands for your own export."""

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
