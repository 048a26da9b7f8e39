"""Graphs from ONNX text, and checks that share no code with the product's verification."""

import re
from fnmatch import fnmatchcase

import numpy as np
import onnx
import onnxruntime as ort
from onnx.reference import ReferenceEvaluator

import surgery
from surgery.engine import Engine
from surgery.targets import make_target

SIZES = ((2, 3, 5, 7), (1, 1, 1, 1), (4, 2, 3, 6))


def parse(text, opset=21):
    """ONNX text, with an optional header. `float[2,3] w = ?` is filled with numbers from 0.5 to 1.5."""
    rng = np.random.default_rng(0)

    def fill(match):
        count = int(np.prod([int(size) for size in match[2].split(",") if size]))
        return f"{match[1]}{{{','.join(f'{x:.3f}' for x in rng.uniform(0.5, 1.5, count))}}}"

    text = re.sub(r"(\[([\d,]*)\] \S+ = )\?", fill, text).strip()
    header = "" if text.startswith("<") else f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>\n'
    return onnx.parser.parse_model(header + text)


def operators(model):
    def walk(nodes):
        for node in nodes:
            yield node.op_type
            for attribute in node.attribute:
                yield from walk(attribute.g.node)

    return list(walk([*model.graph.node, *(node for function in model.functions for node in function.node)]))


def run(model, feed, optimize=False):
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model.SerializeToString(), options).run(None, feed)


def feeds(model):
    """One feed for each row of SIZES. It also overrides the initializers that are inputs."""
    rng = np.random.default_rng(1)
    for index, sizes in enumerate(SIZES):
        named, feed = {}, {}
        stored = {tensor.name for tensor in model.graph.initializer} if model.ir_version < 4 else ()
        for value in (value for value in model.graph.input if value.name not in stored):
            tensor = value.type.tensor_type
            shape = [
                named.setdefault(dim.dim_param, sizes[len(named) % 4]) if dim.dim_param else dim.dim_value
                for dim in tensor.shape.dim
            ]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            if dtype == np.bool_:
                data = (np.arange(int(np.prod(shape))).reshape(shape) + index) % 2
            else:
                data = rng.integers(0, 3, shape) if dtype.kind in "iu" else rng.normal(size=shape)
            feed[value.name] = np.asarray(data).astype(dtype)
        yield feed


def assert_close(got, wanted):
    for one, other in zip(got, wanted, strict=True):
        assert (one.shape, one.dtype) == (other.shape, other.dtype)
        tolerance = 1e-2 if other.dtype == np.float16 else 2e-5
        np.testing.assert_allclose(one.astype(np.float64), other.astype(np.float64), tolerance, tolerance)


def run_original(model, feed):
    """On onnxruntime; or, for the models that it refuses, on onnx's reference evaluator."""
    try:
        return run(model, feed)
    except Exception:
        return [np.asarray(output) for output in ReferenceEvaluator(model).run(None, feed)]


def assert_same_outputs(before, after):
    for feed in feeds(before):
        wanted = run_original(before, feed)
        assert_close(run(after, feed), wanted)
        assert_close(run(after, feed, optimize=True), wanted)


def interface(model):
    stored = {tensor.name for tensor in model.graph.initializer} if model.ir_version < 4 else ()
    values = (*model.graph.input, *model.graph.output)
    return [(value.name, value.type.tensor_type.elem_type) for value in values if value.name not in stored]


def assert_sound(before, like=None, **options):
    """Fix without verification; the result must be valid, final, and equal to `like` or the original. Returns it."""
    result = surgery.fix(before, verify=False, **options)
    stepped = {step.rule for step in result.steps if step.effect in ("narrowing", "corrective")}
    expected = ("verify", "guess", "limit", "memcpy", *stepped)
    assert [finding for finding in result.findings if finding.rule not in expected] == []
    after = result.model
    onnx.checker.check_model(after, full_check=True)
    assert interface(after) == interface(before)
    assert_same_outputs(like or before, after)
    assert surgery.fix(after, verify=False, **options).steps == []
    return result


def engine_for(document, rules, runner, target="cpu", opset=None, forbid=(), train=""):
    trained = {value for name, value in document.model.graph.initializers.items() if fnmatchcase(name, train)}
    return Engine(document.model, rules, make_target(target, opset, forbid, runner, trained), runner, trained)
