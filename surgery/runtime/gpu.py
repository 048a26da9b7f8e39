"""Whether this machine has a provider or another runtime, and the hardware on which that works."""

from __future__ import annotations

import importlib.util

import numpy as np
import onnx
from onnx import helper

from .install import has_cuda_build
from .runner import ON_WEBGPU, Backend, Failure, OwnRuntime, Runner


def has_cuda_provider(runner: Runner) -> bool:
    return has_cuda_build() and not runner.load(_negation(), Backend.CUDA)


def has_working_gpu(runner: Runner) -> bool:
    return has_cuda_build() and not why_not_running(Backend.CUDA, runner)


def has_webgpu(runner: Runner) -> bool:
    return importlib.util.find_spec("onnxruntime_ep_webgpu") is not None and not why_not_running(ON_WEBGPU, runner)


def _negation() -> onnx.ModelProto:
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "probe", [x], [y])
    return helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)])


def why_not_running(backend: Backend | OwnRuntime, runner: Runner) -> Failure | None:
    """A provider can load and place a graph where it cannot launch a kernel, as on a GPU that it was not built for."""
    x = np.array([1.5, -7.0], np.float32)
    (outcome,) = runner.run(_negation(), [{"x": x}], backend)
    if isinstance(outcome, Failure):
        return outcome
    return None if np.array_equal(outcome["y"], -x) else Failure("it negates two numbers wrongly")
