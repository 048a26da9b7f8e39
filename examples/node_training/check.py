"""Fails unless the trained classifier has learnt the circle."""

import sys

import numpy as np
import onnxruntime

points = np.random.default_rng(0).uniform(-2, 2, (1000, 2)).astype(np.float32)
(logits,) = onnxruntime.InferenceSession(sys.argv[1]).run(None, {"points": points})
accuracy = (logits.argmax(1) == (np.linalg.norm(points, axis=1) < 1.5)).mean()
print(f"accuracy {accuracy:.1%}")
sys.exit(int(accuracy < 0.9))
