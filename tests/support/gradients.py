"""Checks the gradients of a graph against finite differences."""

import numpy as np
import onnx
from harness import feeds, parse, run
from onnx import TensorProto, helper

import surgery

PREVIEW = "ai.onnx.preview.training"
FLOATS = (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)
DIRECTIONS = 3


def with_gradients(model, wrt):
    """The model, with the gradients of a weighted sum of its float outputs. The weights are further inputs."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    graph, terms = model.graph, []
    for output in (each for each in graph.output if each.type.tensor_type.elem_type in FLOATS):
        name = output.name
        graph.input.add(name=f"weight of {name}", type=output.type).type.tensor_type.ClearField("shape")
        graph.node.append(helper.make_node("Mul", [name, f"weight of {name}"], [f"weighted {name}"]))
        graph.node.append(helper.make_node("ReduceSum", [f"weighted {name}"], [f"sum of {name}"], keepdims=0))
        terms.append(f"sum of {name}")
    others = [value.name for value in graph.input if value.name not in wrt]
    gradients = [f"gradient of {name}" for name in wrt]
    graph.node.append(helper.make_node("Sum", terms, ["total"]))
    graph.node.append(
        helper.make_node("Gradient", wrt + others, gradients, domain=PREVIEW, xs=wrt, zs=others, y="total")
    )
    types = {value.name: value.type for value in graph.input}
    graph.output.extend(helper.make_value_info(f"gradient of {name}", types[name]) for name in wrt)
    model.opset_import.append(helper.make_opsetid(PREVIEW, 1))
    return model


def float_inputs(model):
    return [value.name for value in model.graph.input if value.type.tensor_type.elem_type in FLOATS]


def differentiate(model, wrt):
    skip = ["clean", "fold", "numerics", "dynamic", "dropout-off"]
    return surgery.fix(with_gradients(model, wrt), verify=False, skip=skip)


def assert_gradients(text, opset=21, wrt=None, inputs=None, prepare=None, step=3e-3, tolerance=5e-3):
    """Compare along random directions, for each input of `wrt` (by default every float input) and each feed.

    `inputs` are the feeds; without them there are three, of different sizes. `prepare` maps each float input, as
    into an operator's domain. `text` may also be a model. Returns the model with its gradients.
    """
    model = parse(text, opset) if isinstance(text, str) else text
    wrt = list(wrt or float_inputs(model))
    result = differentiate(model, wrt)
    assert [finding.message for finding in result.findings if finding.rule != "verify"] == [], result.findings
    rng = np.random.default_rng(2)
    for feed in inputs or feeds(model):
        if prepare:
            feed |= {name: np.asarray(prepare(feed[name]), feed[name].dtype) for name in float_inputs(model)}
        outputs = dict(zip((value.name for value in model.graph.output), run(model, feed), strict=True))
        floats = {name: value for name, value in outputs.items() if value.dtype.kind == "f"}
        weights = {f"weight of {name}": np.asarray(rng.normal(size=y.shape), y.dtype) for name, y in floats.items()}
        plain, optimized = (run(result.model, feed | weights, optimize)[len(outputs) :] for optimize in (False, True))
        for name, gradient, twin in zip(wrt, plain, optimized, strict=True):
            assert (gradient.shape, gradient.dtype) == (feed[name].shape, feed[name].dtype), name
            np.testing.assert_allclose(twin, gradient, 1e-3, 1e-4 * max(1, np.abs(gradient).max(initial=0)))
            for _ in range(DIRECTIONS):
                _assert_slope(
                    model,
                    feed,
                    name,
                    gradient,
                    list(weights.values()),
                    step * rng.uniform(-1, 1, gradient.shape),
                    tolerance,
                )
    return result.model


def _assert_slope(model, feed, name, gradient, weights, move, tolerance):
    ahead, behind = (np.asarray(feed[name] + sign * move, gradient.dtype) for sign in (1, -1))
    high, low = (
        [y.astype(float) for y in run(model, feed | {name: x}) if y.dtype.kind == "f"] for x in (ahead, behind)
    )
    measured = sum(((a - b) * weight).sum() for a, b, weight in zip(high, low, weights, strict=True))
    terms = gradient * (ahead.astype(float) - behind)
    rounding = (
        4
        * np.finfo(gradient.dtype).eps
        * np.sqrt(sum(((y * w) ** 2).sum() for y, w in zip(high, weights, strict=True)))
    )
    limit = tolerance * np.linalg.norm(terms) + rounding
    assert abs(terms.sum() - measured) <= limit, f"{name}: {terms.sum()} by the gradient, {measured} by differences"


def refusal(text, opset=21, wrt=None):
    """Why the graph cannot be differentiated."""
    model = parse(text, opset)
    result = differentiate(model, list(wrt or float_inputs(model)))
    assert not result.ok
    return " ".join(finding.message for finding in result.findings if finding.severity == "error")
