"""Grows a random graph one operator at a time.

A candidate is kept only if onnxruntime runs it on every feed, so the makers may be careless.
"""

import contextlib
import itertools
import random
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

SIZES = ({"N": 2, "M": 3}, {"N": 1, "M": 1}, {"N": 3, "M": 5}, {"N": 4, "M": 2})
TYPES = ("float32", "float32", "float64", "float16", "int64", "int32", "int8", "uint8", "bool")
LAST = 2**63 - 1
ort.set_default_logger_severity(4)


class Unfit(Exception):
    """The candidate is invalid, or does not run."""


def run(model, feeds):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return [session.run(None, feed) for feed in feeds]


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@dataclass(eq=False)
class Value:
    name: str
    arrays: list  # its contents on each feed

    dtype = property(lambda self: self.arrays[0].dtype)
    shape = property(lambda self: self.arrays[0].shape)
    rank = property(lambda self: self.arrays[0].ndim)

    def info(self):
        return helper.make_tensor_value_info(self.name, code(self.dtype), [None] * self.rank)


@dataclass
class Scope:
    values: list
    takes_weights: bool
    names: itertools.count
    nodes: list = field(default_factory=list)
    weights: list = field(default_factory=list)


class Grower:
    """Each `make_` method of a subclass tries to add a few nodes that read the value given."""

    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.opset = self.pick(*range(7, 25), 13, 18)
        self.ir = 3 if self.opset < 10 and self.chance(0.6) else 10
        self.scope, self.depth = Scope([], True, itertools.count()), 0
        self.inputs, self.functions, self.feeds = [], [], [{} for _ in SIZES]
        self.sizes = (*SIZES[:-1], self.pick(*SIZES[-1:] * 3, {"N": 0, "M": 2}, {"N": 2, "M": 0}))
        self.imports = [helper.make_opsetid("", self.opset), helper.make_opsetid("local", 1)]
        # A graph with few kinds of operator has the long patterns that an even mix hardly ever has.
        makers = [name for name in dir(self) if name.startswith("make_")] + ["make_layer"] * 3 + ["make_pad"]
        self.makers = self.rng.sample(makers, self.pick(2, 3, 5, len(makers)))

    def pick(self, *options):
        return self.rng.choice(options)

    def chance(self, share):
        return self.rng.random() < share

    def name(self):
        return f"v{next(self.scope.names)}"

    def data(self, shape, dtype):
        low = 0 if np.dtype(dtype).kind in "ub" else -4
        return np.asarray(self.numbers.integers(low, 5, shape) / (2 if np.dtype(dtype).kind == "f" else 1), dtype)

    def axis(self, rank):
        return self.rng.randrange(-rank if self.opset >= 11 else 0, max(rank, 1))

    def axes(self, rank):
        chosen = self.rng.sample(range(rank), min(rank, self.pick(1, 1, 2)))
        return [axis - rank * (self.opset >= 11 and self.chance(0.4)) for axis in chosen]

    def any(self, like=None):
        values = [value for value in self.scope.values if like is None or value.dtype == like.dtype] or [like]
        return values[-1] if self.chance(0.6) else self.rng.choice(values)

    def constant(self, data, dtype="int64"):
        array = data if isinstance(data, np.ndarray) else np.array(data, dtype)
        value = Value(self.name(), [array] * len(SIZES))
        tensor = numpy_helper.from_array(array, value.name)
        if self.chance(0.2):  # in int64_data and the like
            tensor = helper.make_tensor(value.name, tensor.data_type, array.shape, array.ravel())
        if not self.scope.takes_weights or (self.opset >= 9 and self.chance(0.3)):
            is_list = self.opset >= 12 and array.dtype == "int64" and array.ndim == 1 and array.size
            form = {"value_ints": array.tolist()} if is_list and self.chance(0.3) else {"value": tensor}
            self.scope.nodes.append(helper.make_node("Constant", [], [value.name], **form))
            return value
        self.scope.weights.append(tensor)
        if not self.depth and self.ir > 3 and self.chance(0.1 if array.dtype.kind == "f" else 0.03):
            self.inputs.append(helper.make_tensor_value_info(value.name, code(array.dtype), array.shape))
            value.arrays[-1] = self.feeds[-1][value.name] = self.overridden(array)
        return value

    def overridden(self, array):
        return np.asarray(~array if array.dtype == bool else array + 1)

    def weight(self, shape, dtype):
        fill = self.pick(0, 1, None, None, None)
        return self.constant(self.data(shape, dtype) if fill is None else np.full(shape, fill, dtype))

    def op(self, op_type, *inputs, outputs=1, reads=(), domain="", **attributes):
        """Add a node if it is valid and runs. Returns one of its outputs."""
        names = [self.name() for _ in range(outputs)]
        node = helper.make_node(op_type, [v.name if v else "" for v in inputs], names, domain=domain, **attributes)
        read = {value.name: value for value in (*inputs, *reads) if value}
        infos = [value.info() for value in read.values()]
        graph = helper.make_graph([node], "try", infos, [onnx.ValueInfoProto(name=name) for name in names])
        feeds = [{name: value.arrays[i] for name, value in read.items()} for i in range(len(SIZES))]
        try:
            results = run(self.wrap(graph, 10), feeds)
        except Exception as error:
            raise Unfit from error
        made = [Value(name, list(arrays)) for name, *arrays in zip(names, *results, strict=True)]
        if any(
            a is None or a.size > 3000 or a.ndim != v.rank or not (abs(a * 1.0) < 1e4).all()
            for v in made
            for a in v.arrays
        ):
            raise Unfit
        self.scope.nodes.append(node)
        self.scope.values += made
        if self.chance(0.04):  # a twin
            self.op(op_type, *inputs, outputs=outputs, reads=reads, domain=domain, **attributes)
        return self.rng.choice(made)

    def moved(self, op_type, x, since, outputs=1, fixed=None, **settings):
        """An operator whose settings were attributes before opset `since`."""
        if self.opset < since:
            return self.op(op_type, x, outputs=outputs, **settings, **fixed or {})
        inputs = [None if setting is None else self.constant(setting) for setting in settings.values()]
        return self.op(op_type, x, *inputs, outputs=outputs, **fixed or {})

    def wrap(self, graph, ir_version):
        return helper.make_model(graph, opset_imports=self.imports, ir_version=ir_version, functions=self.functions)

    def grow(self, count):
        maker = self.rng.choice(self.makers)
        for _ in range(count):
            maker = maker if self.chance(0.35) else self.rng.choice(self.makers)  # repeats make chains
            with contextlib.suppress(Unfit):
                getattr(self, maker)(self.any())

    def model(self):
        for _ in range(self.pick(1, 2)):
            axes = [self.pick(*["N", "M", 1, 2, 4] * 5, 0) for _ in range(self.pick(1, 2, 2, 3, 3, 4))]
            dtype = self.pick("float32", self.pick(*TYPES))
            value = Value(self.name(), [self.data([sizes.get(a, a) for a in axes], dtype) for sizes in self.sizes])
            self.inputs.append(helper.make_tensor_value_info(value.name, code(dtype), axes))
            self.scope.values.append(value)
            for feed, array in zip(self.feeds, value.arrays, strict=True):
                feed[value.name] = array
        self.grow(self.pick(3, 6, 12))
        scope = self.scope
        outputs = [scope.values[-1], *self.rng.choices(scope.values, k=self.pick(0, 1, 3))]
        if self.chance(0.6):  # otherwise most of the graph is dead
            read = {name for node in scope.nodes for name in node.input}
            outputs += [value for value in scope.values[:-1] if value.name not in read]
        if self.ir == 3:
            self.inputs += [helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in scope.weights]
        graph = helper.make_graph(scope.nodes, "fuzz", self.inputs, [v.info() for v in outputs], scope.weights)
        model = self.wrap(graph, self.ir)
        return onnx.shape_inference.infer_shapes(model) if self.chance(0.3) else model
