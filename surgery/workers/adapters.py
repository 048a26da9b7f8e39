"""Runtimes other than onnxruntime. Each function opens a serialized model, and returns one that runs it."""

import runpy
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Run = Callable[[dict[str, Any]], Sequence[Any]]


def _output_names(model: bytes) -> list[str]:
    from onnx import ModelProto

    return [value.name for value in ModelProto.FromString(model).graph.output]


def openvino(model: bytes) -> Run:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # else the import reports itself to Intel
    from openvino import Core

    core, names = Core(), _output_names(model)
    # Unless it is told, it computes in bfloat16 on some CPUs.
    compiled = core.compile_model(core.read_model(model), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    read = {name for port in compiled.inputs for name in port.get_names()}

    def run(feed: dict[str, Any]) -> list[Any]:
        results = compiled({name: value for name, value in feed.items() if name in read})
        return [np.array(results[name]) for name in names]

    return run


def opencv(model: bytes) -> Run:
    import cv2

    net, names = cv2.dnn.readNetFromONNX(np.frombuffer(model, np.uint8)), _output_names(model)
    if net.empty():  # it keeps the reason until it is used
        net.setInput(np.zeros(1, np.float32))

    def run(feed: dict[str, Any]) -> list[Any]:
        for name, value in feed.items():
            net.setInput(value, name)
        return [np.array(value) for value in net.forward(names)]

    return run


def from_file(path: str, name: str, model: bytes) -> Run:
    run: Run = runpy.run_path(path)[name](model)
    return run
