"""Fix seeded random graphs without verification, and hold each result to the original.

    python tests/random_graphs.py FIRST COUNT   try those seeds, and print one line for each fault
    python tests/random_graphs.py SEED          print that model before and after

A graph grows one operator at a time. A candidate is kept only if onnx's checker accepts it and onnxruntime runs it on
every feed, so the makers below may be careless.
"""

import contextlib
import itertools
import random
import sys
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnxruntime as ort
from harness import interface
from onnx import helper, numpy_helper

import surgery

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


@dataclass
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


class Maker:
    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.opset = self.pick(7, 9, 10, 11, 12, 13, 14, 17, 18, 21)
        self.ir = 3 if self.opset < 10 and self.chance(0.6) else 10
        self.scope, self.depth = Scope([], True, itertools.count()), 0
        self.inputs, self.functions, self.feeds = [], [], [{} for _ in SIZES]
        self.sizes = (*SIZES[:-1], self.pick(SIZES[-1], {"N": 0, "M": 2}, {"N": 2, "M": 0}))
        self.imports = [helper.make_opsetid("", self.opset), helper.make_opsetid("local", 1)]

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
        if not self.scope.takes_weights or (self.opset >= 9 and self.chance(0.3)):
            self.scope.nodes.append(helper.make_node("Constant", [], [value.name], value=tensor))
            return value
        self.scope.weights.append(tensor)
        if not self.depth and self.ir > 3 and array.dtype.kind == "f" and self.chance(0.1):  # overridable
            self.inputs.append(helper.make_tensor_value_info(value.name, code(array.dtype), array.shape))
            value.arrays[-1] = self.feeds[-1][value.name] = np.asarray(array + 1)
        return value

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
        if any(a.size > 3000 or a.ndim != v.rank or not (abs(a * 1.0) < 1e4).all() for v in made for a in v.arrays):
            raise Unfit
        self.scope.nodes.append(node)
        self.scope.values += made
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
        makers = [name for name in dir(self) if name.startswith("make_")]
        maker = self.rng.choice(makers)
        for _ in range(count):
            maker = maker if self.chance(0.35) else self.rng.choice(makers)  # repeats make chains
            with contextlib.suppress(Unfit):
                getattr(self, maker)(self.any())

    def make_constant(self, x):
        self.scope.values.append(self.weight([self.pick(1, 2, 3) for _ in range(self.pick(0, 1, 2, 3))], x.dtype))

    def make_unary(self, x):
        self.op(self.pick("Identity", "Identity", "Neg", "Relu", "Abs", "Sum", "Max", "Dropout", "Not"), x)

    def make_binary(self, x):
        shape = [self.pick(1, size) for size in (1, *x.shape)][self.rng.randrange(x.rank + 2) :]
        other = self.weight(shape, x.dtype) if self.chance(0.6) else self.any(x)
        pair = self.pick((x, other), (x, other), (other, x))
        op_type = self.pick("Add", "Add", "Sub", "Mul", "Mul", "Div", "Equal", "Less", "Min")
        if op_type == "Div":
            pair = x, self.constant(self.pick(1, 2, 4), x.dtype)
        self.op(op_type, *pair)

    def make_cast(self, x):
        dtype = np.dtype(self.pick(*TYPES))
        if dtype.kind != "u" or x.dtype.kind != "f":  # a negative float has no defined unsigned value
            self.op("Cast", x, to=code(dtype))

    def make_transpose(self, x):
        order = self.rng.sample(range(x.rank), x.rank)
        self.op("Transpose", x, perm=order if order and self.chance(0.8) else None)

    def make_reshape(self, x):
        target = [self.pick(0, 0, -1, 1, 2, size) for size in (*x.shape, 1)][: self.pick(1, 2, 3, 4)]
        allowzero = 1 if self.opset >= 14 and self.chance(0.2) else None
        self.op("Reshape", x, self.constant(target), allowzero=allowzero)

    def make_flatten(self, x):
        self.op("Flatten", x, axis=self.axis(x.rank))

    def make_squeeze(self, x):
        if self.chance(0.6):
            self.moved("Unsqueeze", x, 13, axes=self.axes(x.rank + 1))
        elif x.rank:
            self.moved("Squeeze", x, 13, axes=self.pick(None, self.axes(x.rank), self.axes(x.rank)))

    def make_slice(self, x):
        if axes := self.axes(x.rank):
            starts = [self.pick(0, 0, 1, 2, -1, -2, -9) for _ in axes]
            ends = [self.pick(LAST, LAST, 0, 1, 2, 3, -1, -LAST) for _ in axes]
            steps = [self.pick(1, 2, -1) for _ in axes] if self.opset >= 10 and self.chance(0.4) else None
            if steps and -1 in steps:  # onnxruntime and ONNX disagree on a backward slice that ends at LAST
                ends = [min(end, 99) for end in ends]
            self.moved("Slice", x, 10, starts=starts, ends=ends, axes=self.pick(None, axes, axes), steps=steps)

    def make_split(self, x):
        if x.rank:
            axis = self.axis(x.rank)
            cut = self.rng.randint(0, x.shape[axis])
            parts = self.pick([x.shape[axis]], [cut, x.shape[axis] - cut])
            self.moved("Split", x, 13, len(parts), {"axis": axis}, split=parts)

    def make_pad(self, x):
        if x.rank and all(array.size for array in x.arrays):
            pads, mode = [self.pick(0, 0, 0, 1, 2) for _ in range(2 * x.rank)], self.pick(None, None, "edge")
            fill = self.pick(None, None, 1.0)
            if self.opset < 11:
                self.op("Pad", x, pads=pads, mode=mode, value=fill)
            else:
                self.op("Pad", x, self.constant(pads), fill and self.constant(fill, x.dtype), mode=mode)

    def make_concat(self, x):
        if x.rank:
            axis = self.axis(x.rank)
            rest = lambda value: [np.delete(array.shape, axis).tolist() for array in value.arrays]  # noqa: E731
            fits = [v for v in self.scope.values if (v.rank, v.dtype) == (x.rank, x.dtype) and rest(v) == rest(x)]
            self.op("Concat", x, *self.rng.choices(fits, k=self.pick(0, 1, 2)), axis=axis)

    def make_expand(self, x):
        if self.chance(0.7):
            self.op("Expand", x, self.constant([self.pick(1, 1, 2, 3) for _ in range(self.pick(1, 2, 3))]))
        elif x.rank:
            self.op("Tile", x, self.constant([self.pick(1, 1, 2) for _ in x.shape]))

    def size(self, x):
        size = self.op("Gather", self.op("Shape", x), self.constant([self.axis(x.rank)]))
        if self.chance(0.3):
            size = self.op(self.pick("Add", "Sub", "Mul", "Div"), size, self.constant([self.pick(1, 2, 3)]))
        return size

    def make_dynamic(self, x):
        sizes = [self.size(self.pick(x, x, self.any())) for _ in range(self.pick(1, 1, 2))]
        sizes += [self.constant([self.pick(-1, -1, 1, 0)])] * self.pick(0, 1)
        self.rng.shuffle(sizes)
        target = self.op("Shape", self.any()) if self.chance(0.3) else self.op("Concat", *sizes, axis=0)
        kind = self.pick("Reshape", "Reshape", "Expand", "Slice", "ConstantOfShape")
        inputs = {"Slice": lambda: (x, self.constant([0]), sizes[0]), "ConstantOfShape": lambda: (target,)}
        if kind in ("Reshape", "Slice") or all((a >= 0).all() and a.prod() < 3000 for a in target.arrays):
            self.op(kind, *inputs.get(kind, lambda: (x, target))())

    def make_layer(self, x):
        if x.dtype.kind != "f" or x.rank < 2 or not all(array.size for array in x.arrays):
            return
        out, group = self.pick(1, 2, 4), self.pick(1, 1, x.shape[1])
        kind = self.pick("MatMul", "Gemm") if x.rank == 2 else self.pick("MatMul", "Conv", "ConvTranspose")
        if kind == "MatMul":
            y = self.op(kind, x, self.weight([x.shape[-1], out], x.dtype))
            y = self.op("Add", y, self.weight(self.pick([out], [out], [1, out], []), x.dtype))
        elif kind == "Gemm":
            flip = self.pick(0, 1)
            weights = self.weight([x.shape[1], out][:: 1 - 2 * flip], x.dtype)
            bias = [self.weight(self.pick([out], [1, out], [1], []), x.dtype)] * self.pick(self.opset < 11, 1)
            y = self.op(kind, x, weights, *bias, transB=flip, alpha=self.pick(None, 2.0), beta=self.pick(None, 0.5))
        else:
            shape = [out * group, x.shape[1] // group] if kind == "Conv" else [x.shape[1], out]
            weights = self.weight(shape + [1] * (x.rank - 2), x.dtype)
            y = self.op(kind, x, weights, *[self.weight([out * group], x.dtype)] * self.pick(0, 1), group=group)
        for _ in range(self.pick(1, 2, 3)):
            if self.chance(0.25):
                statistics = [self.weight([y.shape[1]], x.dtype) for _ in range(3)]
                variance = self.constant([4] * y.shape[1], x.dtype)
                y = self.op("BatchNormalization", y, *statistics, variance, epsilon=0.0)
            else:
                self.pick(*[self.make_binary] * 3, self.make_transpose, self.make_split, self.make_slice)(y)
                y = self.scope.values[-1]

    def body(self, values, names, takes_weights=True):
        """Grow a scope that sees `values`, and return it with a float32 vector that it makes."""
        outer, self.scope = self.scope, Scope(list(values), takes_weights and self.ir > 3, names)
        self.depth += 1
        try:
            self.scope.takes_weights &= outer.takes_weights
            self.grow(self.pick(1, 3, 5))
            return self.scope, self.op("Reshape", self.op("Cast", self.any(), to=1), self.constant([-1]))
        finally:
            self.scope, self.depth = outer, self.depth - 1

    def make_if(self, x):
        if self.depth > 1:
            return
        seen, bodies = list(self.scope.values), []
        total = self.op("Cast", self.op("Size", x), to=1)
        condition = self.op("Less", total, self.constant(self.pick(-1, 5, 9), "float32"))
        first = 1000 * (self.depth + 1)  # so that siblings share names
        for _ in range(2):
            scope, y = self.body(seen, itertools.count(first))
            bodies.append(helper.make_graph(scope.nodes, "branch", [], [y.info()], scope.weights))
        self.op("If", condition, then_branch=bodies[0], else_branch=bodies[1], reads=seen)

    def make_loop(self, x):
        if self.depth > 1:
            return
        seen, names = list(self.scope.values), itertools.count(1000 * (self.depth + 1))
        starts = np.array(0, "int64"), np.array(True)
        step, going = (Value(f"v{next(names)}", [start] * len(SIZES)) for start in starts)
        state = Value(f"v{next(names)}", x.arrays)
        scope, y = self.body([*seen, step, state], names)
        again, carried = Value(f"v{next(names)}", going.arrays), Value(f"v{next(names)}", x.arrays)
        scope.nodes.append(helper.make_node("Identity", [going.name], [again.name]))
        scope.nodes.append(helper.make_node(self.pick("Identity", "Neg"), [state.name], [carried.name]))
        infos = [[value.info() for value in side] for side in ((step, going, state), (again, carried, y))]
        body = helper.make_graph(scope.nodes, "body", *infos, scope.weights)
        trips, yes = self.constant(self.pick(1, 2, 3)), self.constant(True, "bool")
        self.op("Loop", trips, yes, x, body=body, outputs=2, reads=seen)

    def make_function(self, x):
        if self.depth or self.opset < 13:
            return
        scope, y = self.body([Value("x", x.arrays)], itertools.count(), takes_weights=False)
        nodes = [*scope.nodes, helper.make_node("Constant", [], ["k"]), helper.make_node("Mul", [y.name, "k"], ["y"])]
        nodes[-2].attribute.add(name="value_float", ref_attr_name="gain", type=onnx.AttributeProto.FLOAT)
        name = f"F{len(self.functions)}"
        self.functions.append(helper.make_function("local", name, ["x"], ["y"], nodes, self.imports, ["gain"]))
        self.op(name, x, domain="local", gain=1.0)
        self.op(name, self.any(x), domain="local", gain=2.0)

    def model(self):
        for _ in range(self.pick(1, 2)):
            axes = [self.pick("N", "M", 1, 2, 4) for _ in range(self.pick(1, 2, 2, 3, 3, 4))]
            dtype = self.pick("float32", "float32", self.pick(*TYPES))
            value = Value(self.name(), [self.data([sizes.get(a, a) for a in axes], dtype) for sizes in self.sizes])
            self.inputs.append(helper.make_tensor_value_info(value.name, code(dtype), axes))
            self.scope.values.append(value)
            for feed, array in zip(self.feeds, value.arrays, strict=True):
                feed[value.name] = array
        self.grow(self.pick(4, 8, 16))
        scope = self.scope
        outputs = [scope.values[-1], *self.rng.choices(scope.values, k=self.pick(0, 1, 3))]
        if self.ir == 3:
            self.inputs += [helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in scope.weights]
        graph = helper.make_graph(scope.nodes, "fuzz", self.inputs, [v.info() for v in outputs], scope.weights)
        model = self.wrap(graph, self.ir)
        return onnx.shape_inference.infer_shapes(model) if self.chance(0.3) else model


def fault_of(model, feeds):
    """What `fix` does wrong, or None. Raises Unfit if the original is no reference."""
    try:
        onnx.checker.check_model(model, full_check=True)
        wanted = run(model, feeds)
    except Exception as error:
        raise Unfit from error
    result = surgery.fix(model, verify=False)
    if findings := [finding for finding in result.findings if finding.rule != "verify"]:
        return f"finding: {findings[0]}"
    try:
        onnx.checker.check_model(result.model, full_check=True)
        got = run(result.model, feeds)
    except Exception as error:
        return f"invalid: {error}"
    if interface(result.model) != interface(model):
        return "the inputs or outputs changed"
    for one, other in zip(itertools.chain(*got), itertools.chain(*wanted), strict=True):
        if (one.shape, one.dtype) != (other.shape, other.dtype):
            return f"wrong: {one.dtype}{one.shape} instead of {other.dtype}{other.shape}"
        if not np.allclose(one, other, rtol=2e-3, atol=1e-4, equal_nan=True):
            return "wrong values"
    if steps := surgery.fix(result.model, verify=False).steps:
        return f"a second run applies {steps[0].rule}"
    if result.model.ByteSize() > 1.5 * model.ByteSize() + 500:
        return f"grew from {model.ByteSize()} to {result.model.ByteSize()} bytes"
    return None


def main(first, count=None):
    unfit = 0
    for seed in range(first, first + (count or 1)):
        maker = Maker(seed)
        model = maker.model()
        if count is None:
            result = surgery.fix(model, verify=False)
            steps = [(step.rule, step.node) for step in result.steps]
            print(onnx.printer.to_text(model), steps, onnx.printer.to_text(result.model), sep="\n")
        try:
            if fault := fault_of(model, maker.feeds):
                print(seed, " ".join(fault.split())[:300], flush=True)
        except Unfit:
            unfit += 1
    print(f"{count or 1} seeds, of which {unfit} gave no valid graph")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
