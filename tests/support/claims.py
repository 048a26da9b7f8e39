"""Compares what Facts claims with the values of real runs."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort

from surgery.facts import Facts, bounds, is_derived
from surgery.facts.symbolic.sizes import as_atom, atoms_in
from surgery.facts.symbolic.substitution import substitute


class Analysis:
    """A model's facts by the names of its main graph's values."""

    def __init__(self, proto):
        self.proto = proto
        self.model = ir.from_proto(proto)
        self.facts = Facts(self.model)
        self.computed = {value.name: value for node in self.model.graph for value in node.outputs if value.name}
        self._values = {value.name: value for value in self.model.graph.inputs} | self.computed

    def __getitem__(self, name):
        return self.facts[self._values[name]]

    def coverage(self):
        """The share of computed tensors whose every size is derived."""
        shapes = [self[name].shape for name in self.computed]
        return sum(shape is not None and all(map(is_derived, shape)) for shape in shapes) / len(shapes)

    def runner(self):
        """A function from inputs to the contents of all values."""
        exposed = onnx.ModelProto()
        exposed.CopyFrom(self.proto)
        del exposed.graph.value_info[:], exposed.graph.output[:]
        exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in self.computed)
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        options.intra_op_num_threads = 1
        session = ort.InferenceSession(exposed.SerializeToString(), options, providers=["CPUExecutionProvider"])
        return lambda feed: feed | dict(zip(self.computed, session.run(None, feed), strict=True))

    def refuted(self, values):
        """A line for each claim that one run's values contradict."""
        wrong, pairs = [], []
        for name, actual in values.items():
            fact = self[name]
            if not isinstance(actual, np.ndarray | np.generic):
                if fact.dtype is not None or fact.shape is not None:
                    wrong.append(f"{name} is no tensor")
            elif fact.dtype is not None and fact.dtype != ir.DataType.from_numpy(actual.dtype):
                wrong.append(f"{name} is {actual.dtype}, not {fact.dtype}")
            elif fact.shape is not None and len(fact.shape) != actual.ndim:
                wrong.append(f"{name} has shape {actual.shape}, not {fact.shape}")
            elif fact.shape is not None:
                pairs += [(name, *pair) for pair in zip(fact.shape, actual.shape, strict=True)]
                if fact.items is not None:
                    pairs += [(name, *pair) for pair in zip(fact.items, map(int, actual.ravel()), strict=False)]
        return wrong + list(_contradictions(pairs))


def _contradictions(pairs):
    """An axis or a symbol takes its value from its first appearance, and so does a size that stays open."""
    known, seen = {}, {}
    for _, size, actual in pairs:
        if (atom := as_atom(size)) and not atom.operands:
            known.setdefault(atom, actual)
    for name, size, actual in pairs:
        if size not in seen:
            is_closed = all(atom.operands or atom in known for atom in atoms_in(size))
            seen[size] = substitute(size, known) if is_closed else actual
        low, high = bounds(size)
        if seen[size] != actual or not low <= actual <= high:
            yield f"{name} has {actual} where {size} is {seen[size]}, within {low} and {high}"


def parse(text, opset=18):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1, "com.microsoft": 1]>\n'
    return onnx.parser.parse_model(header + text)


def ones(model, sizes):
    """Inputs full of ones. `sizes` has a size for each name of an axis, or for each `(input, axis)`."""
    return {
        value.name: np.ones(
            [
                dim if isinstance(dim, int) else sizes.get((value.name, axis), sizes.get(dim.value))
                for axis, dim in enumerate(value.shape)
            ],
            value.dtype.numpy(),
        )
        for value in model.graph.inputs
    }
