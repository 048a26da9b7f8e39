"""Compare the predicted numbers of Memcpy nodes with those that onnxruntime's CUDA provider really adds.

    python tests/support/real_provider.py random FIRST COUNT    seeded graphs, with control flow and float16
    python tests/support/real_provider.py operators             each of ONNX's operator tests, between nodes on the GPU
    python tests/support/real_provider.py pinned                the graphs whose counts the default tests hold
    python tests/support/real_provider.py files MODEL...
    python tests/support/real_provider.py show SEED             print that graph, and the predicted copies

It needs onnxruntime-gpu, and either a GPU or stand-in libraries: see docs/internals/testing.md.
It prints one line for each miss.
"""

import sys
import warnings
from collections import Counter

import numpy as np
import onnx
from onnx import helper
from onnx.backend.test.case.node import collect_testcases
from pinned import PINNED
from random_graphs import Maker
from random_growth import code

from surgery.files import load
from surgery.pipeline.target_checks.memcpy import Guard
from surgery.runtime import Failure, Runner
from surgery.targets import make_target


class CrossingMaker(Maker):
    """Adds what sends values between host and device."""

    def __init__(self, seed):
        super().__init__(seed)
        if self.opset > 12 and self.chance(0.3):
            self.opset = self.imports[0].version = self.pick(19, 20, 22)

    def floats(self, x):
        return x if x.dtype.kind == "f" else self.op("Cast", x, to=code(self.pick("float32", "float16")))

    def make_half(self, x):
        self.op("Cast", x, to=code("float16"))

    def make_size_as_data(self, x):
        size = self.op("Cast", self.size(self.any()), to=code(self.pick(x.dtype, "float32")))
        if self.chance(0.4):
            size = self.op(self.pick("Sqrt", "Abs", "Sign", "Floor", "ReduceProd"), size)
        self.op(self.pick("Mul", "Add"), x, size if size.dtype == x.dtype else self.op("Cast", size, to=code(x.dtype)))

    def make_data_as_size(self, x):
        shape = self.op("Shape", x)
        ones = self.op("ConstantOfShape", self.op("Shape", shape), value=helper.make_tensor("", 7, [1], [1]))
        self.op("Expand", x, self.op("Where", self.op("Equal", shape, self.op("Neg", ones)), ones, shape))

    def make_range(self, x):
        self.op("Range", self.constant(0), self.op("Size", x), self.constant(1))

    def make_rare(self, x):
        operators = "Atan Sinh Hardmax Softsign Celu Elu Selu Mish HardSwish Gelu Softplus Round Shrink IsNaN Sin"
        self.op(self.pick(*operators.split()), self.floats(x))

    def make_reduction(self, x):
        kind = self.pick("ReduceProd", "ReduceMean", "ReduceMax", "ReduceL2", "ArgMax", "ArgMin", "NonZero")
        self.op(kind, x, select_last_index=1 if kind.startswith("Arg") and self.chance(0.5) else None)

    def make_cast_like(self, x):
        self.op("CastLike", self.floats(x), self.floats(self.any()))

    def make_quantized(self, x):
        if self.chance(0.5):
            self.op("DynamicQuantizeLinear", x, outputs=3)
        else:
            settings = self.constant(0.5, "float32"), self.constant(1, self.pick("uint8", "int8"))
            self.op("DequantizeLinear", self.op("QuantizeLinear", x, *settings), *settings)

    def make_recurrent(self, x):
        kind, gates = self.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4))
        if x.dtype.kind != "f" or not all(array.size for array in x.arrays):
            return
        weights = [self.constant(np.ones((1, gates, 1), x.dtype)) for _ in range(2)]
        settings = self.pick({}, {"clip": 1.0}, {"linear_before_reset": 1} if kind == "GRU" else {})
        self.op(kind, self.op("Reshape", x, self.constant([-1, 1, 1])), *weights, hidden_size=1, **settings)


def random_graphs(first, count):
    for seed in range(int(first), int(first) + int(count)):
        yield f"seed {seed}", CrossingMaker(seed).model()


def operator_tests():
    """A lone node needs no copies, so each input and output goes through a Concat or an Identity."""
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in collect_testcases() if "expanded" not in case.name]
    for case in cases:
        graph = case.model.graph
        if any(value.type.HasField("optional_type") for value in graph.input):
            continue  # the prediction does not tell an optional from its contents
        before = [passage(value, f"{value.name} outside", value.name) for value in graph.input]
        after = [passage(value, value.name, f"{value.name} outside") for value in graph.output]
        nodes = [*before, *graph.node, *after]
        graph.ClearField("node")
        graph.node.extend(nodes)
        for value in (*graph.input, *graph.output):
            value.name += " outside"
        if all(each.domain for each in case.model.opset_import):
            case.model.opset_import.add(version=13)
        yield case.name, case.model


def passage(value, source, result):
    if value.type.tensor_type.shape.dim:  # the optimizer would drop an Identity
        return helper.make_node("Concat", [source], [result], axis=0)
    return helper.make_node("Identity", [source], [result])


def pinned():
    for name, (model, *counts) in PINNED.items():
        assert counts_of(model)[1] == tuple(counts), f"{name}: pinned {counts}, really {counts_of(model)[1]}"
        yield name, model


def files(*paths):
    return ((path, path) for path in paths)


def counts_of(model):
    """The prediction, and the provider's own counts or why it refuses the model."""
    with Runner() as runner:
        guard = Guard(load(model).model, make_target("cuda", None, (), runner), runner, lambda _: None)
        return guard.original, runner.count_copies(guard.frozen_original)


def compare(models):
    tally = Counter()
    for name, model in models:
        predicted, real = counts_of(model)
        if isinstance(real, Failure):
            tally["refused by the provider"] += 1
            continue
        tally.update({"compared": 1, "with copies": int(any(real))})
        levels = list(zip(predicted.counts.items(), real, strict=True))[: 1 if predicted.estimate else 2]
        for (level, count), wanted in levels:
            tally[f"right {level}"] += count == wanted
            if count != wanted:
                tally["misses"] += 1
                print(f"{name}: {level} {count}, really {wanted}", flush=True)
    print(", ".join(f"{count} {what}" for what, count in tally.items()))
    return bool(tally["misses"] or not tally["compared"])


def show(seed):
    model = CrossingMaker(int(seed)).model()
    predicted, real = counts_of(model)
    print(onnx.printer.to_text(model), *predicted.copies, predicted, real, sep="\n")


if __name__ == "__main__":
    command, *arguments = sys.argv[1:]
    sources = {"random": random_graphs, "operators": operator_tests, "pinned": pinned, "files": files}
    sys.exit(show(*arguments) if command == "show" else compare(sources[command](*arguments)))
