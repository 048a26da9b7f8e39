"""Run two models in this process, and compare what they give."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
from onnx.reference import ReferenceEvaluator

from ..files import Sample

_SIZES = ((2, 3, 5, 7), (1, 1, 1, 1), (4, 2, 3, 6))
_SHORT_TYPES = {"float16": 1e-2, "bfloat16": 5e-2}


def expect(condition: object, complaint: str) -> None:
    if not condition:
        raise AssertionError(complaint)


def assert_same_outputs(
    before: onnx.ModelProto,
    after: onnx.ModelProto,
    samples: Sequence[Sample] = (),
    narrowed: Mapping[str, ir.DataType] | None = None,
) -> None:
    """The `narrowed` outputs are held to the tolerance of that type."""
    tolerances = {name: _SHORT_TYPES.get(dtype.numpy().name, 0.0) for name, dtype in (narrowed or {}).items()}
    names = [output.name for output in after.graph.output]
    for sample in samples or [Sample("", feed) for feed in feeds(before)]:
        wanted = sample.outputs or dict(zip(names, _run_original(before, sample.inputs), strict=True))
        for optimize in (False, True):
            try:
                got = dict(zip(names, run(after, sample.inputs, optimize), strict=True))
            except Exception as error:  # onnxruntime's errors have no common base
                raise AssertionError(f"the result does not run on {_shapes(sample.inputs)}: {error}") from None
            for name, array in wanted.items():
                context = f"The output {name} differs on {_shapes(sample.inputs)}."
                assert_close([got[name]], [array], context, tolerances.get(name, 0.0))


def _shapes(feed: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}{list(getattr(array, 'shape', ()))}" for name, array in feed.items())


def assert_close(got: Sequence[Any], wanted: Sequence[Any], context: str = "", narrowed: float = 0.0) -> None:
    expect(len(got) == len(wanted), f"{context} There are {len(got)} tensors, not {len(wanted)}.")
    for one, other in zip(got, wanted, strict=True):
        if isinstance(other, list):
            assert_close(one, other, context, narrowed)
            continue
        is_alike = (one.shape, one.dtype) == (other.shape, other.dtype)
        expect(is_alike, f"{context} It is {one.dtype}{list(one.shape)}, not {other.dtype}{list(other.shape)}.")
        if other.dtype.kind in "OUSiub":
            np.testing.assert_array_equal(one, other, context)
        else:
            rtol = atol = 1e-2 if other.dtype == np.float16 else 2e-5
            if narrowed and (sizes := np.abs(other[np.isfinite(other)].astype(float))).size:
                # Rounded operands move a sum by a share of its terms, even where those cancel.
                rtol, atol = narrowed, max(atol, narrowed * float(np.median(sizes)))
            np.testing.assert_allclose(one.astype(float), other.astype(float), rtol, atol, err_msg=context)


def run(model: onnx.ModelProto, feed: Mapping[str, Any], optimize: bool = False) -> list[Any]:
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return list(session.run(None, feed))


def _run_original(model: onnx.ModelProto, feed: dict[str, Any]) -> list[Any]:
    """On onnxruntime; or, for the models that it refuses, on onnx's reference evaluator."""
    try:
        return run(model, feed)
    except Exception:
        return [np.asarray(output) for output in ReferenceEvaluator(model).run(None, feed)]


def feeds(model: onnx.ModelProto) -> Iterator[dict[str, Any]]:
    """One feed for each row of sizes. It also overrides the initializers that are inputs."""
    rng = np.random.default_rng(1)
    for index, sizes in enumerate(_SIZES):
        free: dict[str | int, int] = {}
        feed = {}
        for value in _inputs(model):
            tensor = value.type.tensor_type
            shape = [
                dim.dim_value
                if dim.HasField("dim_value")
                else free.setdefault(dim.dim_param or axis, sizes[len(free) % 4])
                for axis, dim in enumerate(tensor.shape.dim)
            ]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            if dtype == np.bool_:
                data: Any = (np.arange(int(np.prod(shape))).reshape(shape) + index) % 2
            else:
                data = rng.integers(0, 3, shape) if dtype.kind in "iu" else rng.normal(size=shape)
            feed[value.name] = np.asarray(data).astype(dtype)
        yield feed


def _inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    stored = {tensor.name for tensor in model.graph.initializer} if model.ir_version < 4 else ()
    return [value for value in model.graph.input if value.name not in stored]


def interface(model: onnx.ModelProto) -> list[tuple[str, int]]:
    return [(value.name, value.type.tensor_type.elem_type) for value in (*_inputs(model), *model.graph.output)]


def operators(model: onnx.ModelProto) -> list[str]:
    def walk(nodes: Iterable[onnx.NodeProto]) -> Iterator[str]:
        for node in nodes:
            yield node.op_type
            for attribute in node.attribute:
                yield from walk(attribute.g.node)

    return list(walk([*model.graph.node, *(node for function in model.functions for node in function.node)]))
