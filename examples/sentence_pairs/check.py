"""Embeds the held-out pairs with both encoders on plain onnxruntime, and fails unless the second one does better."""

import sys

import numpy as np
import onnxruntime
from prepare import FIELDS, read_pairs


def embed(session, inputs):
    (tokens,) = session.run(None, inputs)
    pooled = (tokens * inputs["attention_mask"][..., None]).sum(1)
    return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)


def error_of(path, pairs):
    session = onnxruntime.InferenceSession(path)
    first, second = (embed(session, {name: pairs[name + side] for name in FIELDS}) for side in ("_1", "_2"))
    return np.mean(((first * second).sum(1) - pairs["target"]) ** 2)


before, after = (error_of(path, read_pairs("validation")) for path in sys.argv[1:])
print(f"squared error on held-out pairs: {before:.3f} before, {after:.3f} after")
sys.exit(int(not after < before))
