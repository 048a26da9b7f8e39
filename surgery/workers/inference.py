"""The process that runs models, so that a graph which kills the runtime kills only this."""

import contextlib
import ctypes
import functools
import os
import pickle
import re
import sys
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnxruntime as ort

from .memory import limit_memory
from .timing import profile, race

Session = Callable[[dict[str, Any]], list[Any]]
CPU, CUDA, WEBGPU = "CPUExecutionProvider", "CUDAExecutionProvider", "WebGpuExecutionProvider"
SMALL_BYTES = 1024


def options_for(folder: str, optimize: bool, threads: int, libraries: list[str], for_many_runs: bool = False) -> Any:
    options = ort.SessionOptions()
    levels = ort.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimize else levels.ORT_DISABLE_ALL
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    if for_many_runs:  # sessions take turns, so the idle one must not spin
        options.add_session_config_entry("session.force_spinning_stop", "1")
    else:  # prepacking copies every weight, which a handful of runs never earns back
        options.add_session_config_entry("session.disable_prepacking", "1")
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    for library in libraries:
        options.register_custom_ops_library(library)
    return options


@functools.cache
def find_cuda_libraries() -> None:
    """Those that pip installed are not on the loader's path."""
    with contextlib.suppress(Exception):  # whatever is missing, the provider's own failure tells
        ort.preload_dlls()


def cuda_session(model: bytes, options: Any) -> Any:
    limit_memory(None)  # the driver maps far more than it uses
    find_cuda_libraries()
    session = ort.InferenceSession(model, options, providers=[(CUDA, {"use_tf32": "0"})], enable_fallback=0)
    if CUDA not in session.get_providers():  # onnxruntime would go on with the CPU alone
        raise RuntimeError("the CUDA provider does not start")
    return session


@functools.cache
def webgpu_device() -> Any:
    import onnxruntime_ep_webgpu as plugin

    ort.register_execution_provider_library("webgpu", plugin.get_library_path())
    devices = [each for each in ort.get_ep_devices() if each.ep_name == plugin.get_ep_name()]
    if not devices:
        raise RuntimeError("the WebGPU provider finds no GPU")
    return devices[0]


def webgpu_session(model: bytes, options: Any) -> Any:
    limit_memory(None)
    options.add_provider_for_devices([webgpu_device()], {})
    return ort.InferenceSession(model, options, enable_fallback=0)


def session_on(provider: str, model: bytes, options: Any) -> Any:
    if provider in (CUDA, WEBGPU):
        return (cuda_session if provider == CUDA else webgpu_session)(model, options)
    limit_memory(None)
    if provider not in ort.get_available_providers():
        raise RuntimeError(f"this onnxruntime has no {provider}, but only {', '.join(ort.get_available_providers())}")
    session = ort.InferenceSession(model, options, providers=[provider], enable_fallback=0)
    if provider not in session.get_providers():
        raise RuntimeError(f"{provider} does not start")
    return session


def count_copies(model: bytes, options: Any, provider: str) -> int:
    """For CUDA the runtime warns once for each graph that has any. For others it logs each one."""
    options.log_severity_level = 2 if provider == CUDA else 1
    log = log_of(lambda: session_on(provider, model, options))
    return sum(map(int, re.findall(r"(\d+) Memcpy nodes are added", log))) or log.count("Add Memcpy")


def optimizer_passes(model: bytes, options: Any) -> list[str]:
    """The runtime logs each pass that it runs, whether or not that changes the model."""
    options.log_severity_level = 1
    log = log_of(lambda: open_onnxruntime(model, options))
    return list(dict.fromkeys(re.findall(r"GraphTransformer (\w+) modified", log)))


def log_of(action: Callable[[], object]) -> str:
    with tempfile.TemporaryFile() as log:
        stderr = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            action()
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
        log.seek(0)
        return log.read().replace(b"\0", b"").decode(errors="replace")  # Windows logs wide characters


def basic_optimizations(model: bytes, options: Any) -> bytes:
    """Unlike a session, the compiler adds no float16 casts for the CPU, needs no kernels, and copies no weights."""

    def location(name: str, value: Any, stored: Any) -> Any:
        size = 0 if value.data_type() == "tensor(string)" else value.tensor_size_in_bytes()
        return ort.OrtExternalInitializerInfo("left out", 0, size) if size > SMALL_BYTES else None

    level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    compiler = ort.ModelCompiler(options, model, graph_optimization_level=level, get_initializer_location_func=location)
    optimized: bytes = compiler.compile_to_bytes()
    return optimized


def open_onnxruntime(model: bytes, options: Any, provider: str = CPU, disabled: Sequence[str] = ()) -> Session:
    if provider == CPU:
        session = ort.InferenceSession(model, options, providers=[CPU], disabled_optimizers=disabled)
    else:
        session = session_on(provider, model, options)
    names = [value.name for value in session.get_outputs()]
    foreign = [value.name for value in session.get_outputs() if is_foreign(value.type)]
    native = [name for name in names if name not in foreign]

    def run(feed: dict[str, Any]) -> list[Any]:
        outputs: dict[str, Any] = {}
        if native:
            given = {name: to_ort_value(value) if has_foreign_dtype(value) else value for name, value in feed.items()}
            outputs.update(zip(native, session.run(native, given), strict=True))
        if foreign:
            values = session.run_with_ort_values(foreign, {name: to_ort_value(array) for name, array in feed.items()})
            outputs.update(zip(foreign, map(from_ort_value, values), strict=True))
        return [outputs[name] for name in names]

    return run


def is_foreign(type_name: str) -> bool:
    """Whether numpy lacks this element type, so that onnxruntime cannot convert it."""
    return any(word in type_name for word in ("bfloat16", "float8", "float6", "float4", "int4", "int2"))


def has_foreign_dtype(value: Any) -> bool:
    return isinstance(value, np.ndarray) and is_foreign(value.dtype.name)


def to_ort_value(array: Any) -> Any:
    if not has_foreign_dtype(array):
        return ort.OrtValue.ortvalue_from_numpy(array)
    from onnx import numpy_helper

    tensor = numpy_helper.from_array(array)
    value = ort.OrtValue.ortvalue_from_shape_and_type(list(array.shape), tensor.data_type)
    ctypes.memmove(value.data_ptr(), tensor.raw_data, len(tensor.raw_data))
    return value


def from_ort_value(value: Any) -> Any:
    from onnx import TensorProto, numpy_helper

    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return numpy_helper.to_array(TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=data))


def require_evaluable(graph: Any, opset: int) -> None:
    """Raise for the forms that the reference evaluator runs, but with another meaning than ONNX gives them."""
    declared = (*graph.input, *graph.value_info, *graph.output)
    last_axes = {each.name: len(each.type.tensor_type.shape.dim) - 1 for each in declared if hasattr(each, "type")}
    for node in graph.node:
        numbers = {attribute.name: attribute.i for attribute in node.attribute}
        flattens = opset < 13 and node.op_type in ("Hardmax", "LogSoftmax", "Softmax")
        if (
            (node.op_type == "Loop" and not node.input[1])
            or (flattens and numbers.get("axis", 1) not in (-1, last_axes.get(node.input[0])))
            or (numbers.get("broadcast") and "axis" in numbers)
            or (node.op_type == "PRelu" and opset < 7)
        ):
            raise ValueError(f"it misreads this form of {node.op_type}")
        for attribute in node.attribute:
            require_evaluable(attribute.g, opset)


def open_evaluator(model: bytes) -> Session:
    from onnx import ModelProto, shape_inference
    from onnx.reference import ReferenceEvaluator

    proto = ModelProto.FromString(model)
    del proto.graph.value_info[:]  # stale annotations do not change what the graph means
    for output in proto.graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
    # numpy promotes mixed types its own way, so it is no reference for a graph that breaks ONNX's type rules.
    typed = shape_inference.infer_shapes(proto, check_type=True, strict_mode=True)
    opset = max((each.version for each in proto.opset_import if each.domain in ("", "ai.onnx")), default=0)
    for graph in (typed.graph, *typed.functions):
        require_evaluable(graph, opset)
    evaluator = ReferenceEvaluator(proto)

    def run(feed: dict[str, Any]) -> list[Any]:
        return [np.asarray(out) if isinstance(out, np.generic) else out for out in evaluator.run(None, feed)]

    return run


class Service:
    """One model is in memory at a time, but for a race."""

    session: Session | None = None
    limit_memory = staticmethod(limit_memory)

    def load_onnxruntime(
        self, model: bytes, settings: tuple[Any, ...], provider: str, level: str = "", disabled: Sequence[str] = ()
    ) -> None:
        self.session, options = None, options_for(*settings)
        if level:
            options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
        self.session = open_onnxruntime(model, options, provider, disabled)

    def optimizer_passes(self, model: bytes, settings: tuple[Any, ...]) -> list[str]:
        return optimizer_passes(model, options_for(*settings))

    def optimize(self, model: bytes, settings: tuple[Any, ...]) -> bytes:
        self.session = None
        return basic_optimizations(model, options_for(*settings))

    def count_copies(self, model: bytes, settings: tuple[Any, ...], provider: str) -> int:
        self.session = None
        return count_copies(model, options_for(*settings), provider)

    def race(self, models: list[bytes], settings: tuple[Any, ...], feed: dict[str, Any]) -> list[list[float]]:
        self.session = None
        return race([open_onnxruntime(model, options_for(*settings)) for model in models], feed)

    def profile(self, model: bytes, settings: tuple[Any, ...], feed: dict[str, Any]) -> list[tuple[str, str, float]]:
        self.session = None
        return profile(model, options_for(*settings), feed)

    def load_evaluator(self, model: bytes) -> None:
        self.session = None
        self.session = open_evaluator(model)

    def load_own(self, model: bytes, load: bytes, path: list[str]) -> None:
        """`load` is a pickled function, which the caller's `path` may be needed to find."""
        self.session = None
        limit_memory(None)  # another runtime may map far more than it uses, as a GPU's driver does
        sys.path += [folder for folder in path if folder not in sys.path]
        run = pickle.loads(load)(model)
        self.session = lambda feed: [each if isinstance(each, list) else np.asarray(each) for each in run(feed)]

    def unload(self) -> None:
        self.session = None

    def open_library(self, path: str) -> None:
        ort.SessionOptions().register_custom_ops_library(path)

    def release(self) -> str:
        return str(ort.__version__)

    def signatures(self) -> list[Any]:
        schemas = sorted(ort.capi._pybind_state.get_all_operator_schema(), key=lambda each: each.since_version)
        return [(s.domain, s.name, *([x.typeStr for x in side] for side in (s.inputs, s.outputs))) for s in schemas]

    def kernels(self, provider: str) -> list[Any]:
        state = ort.capi._pybind_state
        if provider == WEBGPU:
            found = state.get_registered_ep_kernel_defs(webgpu_device().ep_name)
        else:
            found = (each for each in state.get_all_opkernel_def() if each.provider == provider)
        return [(k.domain, k.op_name, *k.version_range, k.type_constraints) for k in found]

    def run(self, feed: dict[str, Any]) -> list[Any]:
        assert self.session is not None
        return self.session(feed)
