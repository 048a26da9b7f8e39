"""Small models and data to train on."""

import numpy as np
import onnx
from harness import parse
from paths import ROOT

EXPORTS = ROOT / "fixtures" / "train"


def linear(rest="y = Identity(z)", outputs="float[N,3] y", rows="N", stored="", inputs=""):
    return parse(f"""g (float[{rows},4] x{inputs}) => ({outputs}) <float[4,3] w = ?, float[3] b = ?{stored}> {{
        z = Gemm(x, w, b)
        {rest} }}""")


def with_dropout():
    return linear("y = Dropout(z, ratio, on)", stored=", float ratio = {0.4}, bool on = {1}")


def rows(count=10, seed=0):
    rng = np.random.default_rng(seed)
    return {"x": rng.normal(size=(count, 4)).astype(np.float32), "target": rng.random((count, 3), np.float32)}


def weights(model):
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def batch_of(export):
    """The export's reference batch, and PyTorch's parameters with their gradients for mse."""
    refs = np.load(EXPORTS / f"{export.split('.')[0]}.npz")
    batch = {key.removeprefix("s0/in/"): refs[key] for key in refs if key.startswith("s0/in/")}
    parameters = {key[6:]: (refs[key], refs[f"grad/{key[6:]}"]) for key in refs if key.startswith("param/")}
    return batch | {"target": refs["target"]}, parameters


def assert_pytorchs_gradients(before, gradients, parameters):
    """`before` holds the weights by stored name. Each is found among PyTorch's by its name, or else by its value."""
    largest, covered = max(np.abs(gradient).max() for _, gradient in parameters.values()), set()
    for name, got in gradients.items():
        for key in [name] if name in parameters else parameters:
            value, gradient = parameters[key]
            for layout in (np.ravel, lambda each: each.T.ravel()):
                if np.array_equal(layout(value), before[name].ravel()):
                    limit = 2e-3 * max(np.abs(gradient).max(), 1e-3 * largest) + 2.5e-7
                    assert np.abs(got.ravel() - layout(gradient)).max() <= limit, name
                    covered.add(key)
                    break
    assert covered == set(parameters)
