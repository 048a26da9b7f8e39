"""Whether this machine has onnxruntime's providers for GPUs, and a GPU on which they work."""

from __future__ import annotations

import importlib.util

import numpy as np
import onnx
from onnx import helper

from .install import has_cuda_build
from .runner import Backend, Failure, Runner


def has_cuda_provider(runner: Runner) -> bool:
    return has_cuda_build() and not runner.load(_negation(), Backend.CUDA)


def has_working_gpu(runner: Runner) -> bool:
    return has_cuda_build() and _computes(runner, Backend.CUDA)


def has_webgpu(runner: Runner) -> bool:
    return importlib.util.find_spec("onnxruntime_ep_webgpu") is not None and _computes(runner, Backend.WEBGPU)


def _negation() -> onnx.ModelProto:
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "probe", [x], [y])
    return helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)])


def _computes(runner: Runner, backend: Backend) -> bool:
    """A provider can load and place a graph where it cannot launch a kernel, as on a GPU that it was not built for."""
    x = np.array([1.5, -7.0], np.float32)
    (outcome,) = runner.run(_negation(), [{"x": x}], backend)
    return not isinstance(outcome, Failure) and np.array_equal(outcome["y"], -x)
