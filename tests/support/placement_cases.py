"""The cases in which a placement rule fires, and inputs on which CUDA kernels may part from the CPU's."""

import itertools
import re

import numpy as np
import onnx
from paths import ROOT

CASES = {
    text.split(" (")[0].split()[-1]: (text, target)
    for path in sorted((ROOT / "tests/rules/placement").glob("*.onnxtxt"))
    for target, text in re.findall(r'^# fires:.*target="(.*)"\n([^#]*)', path.read_text(), flags=re.MULTILINE)
}
# Of the first dynamic axis, and of the others. Kernels change their method where an axis outgrows a block of 256.
SIZES = ((2, 3), (1, 1), (3, 300), (300, 2), (2, 5000), (0, 3), (2, 0))
# ONNX does not say what these make of such values, or the CPU's kernel rounds them.
NO_REFERENCE = {
    "extremes": {"ReduceProd"},
    **dict.fromkeys(("infinities", "all infinite"), ("AffineGrid", "ConvTranspose", "DynamicQuantizeLinear", "STFT")),
    "NaN": {"AffineGrid", "ArgMax", "ArgMin", "DynamicQuantizeLinear", "QuantizeLinear", "STFT"},
}


def ties(rng, shape, dtype):
    """Few extremes of either sign, so that the first is seldom the first modulo 256."""
    return rng.choice([-1, 0, 1], shape, p=[0.005, 0.99, 0.005])


def extremes(rng, shape, dtype):
    """Neighbours that no float tells apart, and the ends of the range."""
    if dtype.kind not in "iu":
        return None
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    near = [sign * 2**bits + step for bits in (24, 32, 53) for sign in (1, -1) for step in (-1, 0, 1)]
    return rng.choice(np.array([n for n in (low, low + 1, high - 1, high, *near) if low <= n <= high], dtype), shape)


def among_floats(*special):
    def draw(rng, shape, dtype):
        return rng.choice([*special, 0.0, 0.5], shape).astype(dtype) if dtype.kind == "f" else None

    return draw


VALUES = {
    "mixed signs": lambda rng, shape, dtype: (
        rng.normal(size=shape) if dtype.kind == "f" else rng.integers(-9, 9, shape)
    ),
    "negatives": lambda rng, shape, dtype: -rng.integers(1, 100, shape),
    "zeros": lambda rng, shape, dtype: np.zeros(shape),
    "ties": ties,
    "extremes": extremes,
    "infinities": among_floats(np.inf, -np.inf),
    "all infinite": lambda rng, shape, dtype: np.full(shape, np.inf) if dtype.kind == "f" else None,
    "NaN": among_floats(np.nan),
}


def edge_feeds(model, sizes=SIZES):
    """Labelled feeds. An input of a few integers may be a size, so it stays small."""
    operators, rng = {node.op_type for node in model.graph.node}, np.random.default_rng(0)
    for (first, other), (kind, draw) in itertools.product(sizes, VALUES.items()):
        free, feed = {}, {}
        for value in model.graph.input:
            tensor = value.type.tensor_type
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            shape = [
                dim.dim_value or free.setdefault(dim.dim_param, other if free else first) for dim in tensor.shape.dim
            ]
            is_setting = dtype.kind != "f" and all(dim.dim_value for dim in tensor.shape.dim)
            array = rng.integers(0, 3, shape) if is_setting else draw(rng, shape, dtype)
            feed[value.name] = None if array is None else np.asarray(array).astype(dtype)
        if all(array is not None for array in feed.values()) and operators.isdisjoint(NO_REFERENCE.get(kind, ())):
            yield f"{kind} at {list(free.values())}", feed
