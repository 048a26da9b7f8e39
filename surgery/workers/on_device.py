"""The process that runs onnxruntime-training, in an environment of its own and perhaps on an older Python."""

from __future__ import annotations

import os
import sys
import types
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

TRAINING, EVALUATION, OPTIMIZER, CHECKPOINT = (
    "training_model.onnx",
    "eval_model.onnx",
    "optimizer_model.onnx",
    "checkpoint",
)
_NEWEST_IR = 10

if np.__version__.startswith("1."):  # The arrays that numpy 2 pickles name a module that it has moved.
    sys.modules["numpy._core.numeric"] = sys.modules["numpy.core.numeric"]


def _training() -> Any:
    sys.modules.setdefault("onnxruntime.training.optim", types.ModuleType("optim"))  # the real one imports torch
    import onnxruntime.training.api

    return onnxruntime.training


class Service:
    def release(self) -> str:
        _training()
        return str(ort.__version__)

    def unload(self) -> None:
        os.chdir(sys.prefix)  # out of a folder that is about to be removed

    def generate(
        self,
        folder: str,
        model: bytes,
        trained: list[str],
        frozen: list[str],
        optimizer: tuple[str, dict[str, float]] | None = None,
    ) -> None:
        """The model's first output is the loss. An optimizer is its name, and the attributes for AdamW."""
        os.chdir(folder)  # it leaves temporary files where it stands
        artifacts = _training().artifacts
        proto = onnx.ModelProto.FromString(model)
        kind = optimizer and {"adamw": artifacts.OptimType.AdamW, "sgd": artifacts.OptimType.SGD}[optimizer[0]]
        # As under a loss of the runtime's own, the other outputs then lose the shapes that they declare.
        loss = None if optimizer else [proto.graph.output[0].name]
        artifacts.generate_artifacts(proto, trained, frozen, optimizer=kind, loss_input_names=loss)
        if optimizer:
            _mend_optimizer_model(optimizer[1])
            _mend_evaluation_model()

    def set_property(self, folder: str, name: str, text: str) -> None:
        """The runtime carries it through every later save of the checkpoint."""
        os.chdir(folder)
        states = _training().api.CheckpointState
        state = states.load_checkpoint(CHECKPOINT)
        state.properties[name] = text
        states.save_checkpoint(state, CHECKPOINT)

    def gradients(self, folder: str, feed: dict[str, Any]) -> tuple[float, dict[str, Any]]:
        state, module = _load(folder, None)
        loss = _run(module, feed)
        return loss, {name: np.array(each.grad) for name, each in state.parameters if each.requires_grad}

    def step(self, folder: str, feed: dict[str, Any]) -> tuple[list[str], float, bool]:
        """The inputs in order, the evaluation loss, and whether a step moved the weights and kept them finite."""
        _state, module = _load(folder, EVALUATION)
        optimizer = _training().api.Optimizer(OPTIMIZER, module)
        optimizer.set_learning_rate(1e-3)
        before = module.get_contiguous_parameters(True).numpy()
        module.eval()
        evaluated = _run(module, feed)
        module.train()
        _run(module, feed)
        optimizer.step()
        after = module.get_contiguous_parameters(True).numpy()
        return module.input_names(), evaluated, bool(np.isfinite(after).all() and (after != before).any())

    def read_checkpoint(self, path: str, names: list[str]) -> tuple[dict[str, Any], dict[str, str]]:
        """Its tensors, and those of these properties that it has."""
        state = _training().api.CheckpointState.load_checkpoint(path)
        tensors = {key: np.array(each.data) for key, each in state.parameters}
        return tensors, {name: state.properties[name] for name in names if name in state.properties}


def _load(folder: str, evaluation: str | None) -> Sequence[Any]:
    os.chdir(folder)
    api = _training().api
    state = api.CheckpointState.load_checkpoint(CHECKPOINT)
    return state, api.Module(TRAINING, state, evaluation)


def _run(module: Any, feed: dict[str, Any]) -> float:
    outputs = module(*(feed[name] for name in module.input_names()))
    return float(np.asarray(outputs[0] if isinstance(outputs, (tuple, list)) else outputs).item())


def _mend_optimizer_model(settings: dict[str, float]) -> None:
    """It is stamped with onnx's newest IR version, which this runtime then refuses."""
    model = onnx.load(OPTIMIZER)
    model.ir_version = min(model.ir_version, _NEWEST_IR)
    for attribute in (each for node in model.graph.node for each in node.attribute if each.name in settings):
        attribute.CopyFrom(onnx.helper.make_attribute(attribute.name, settings[attribute.name]))
    onnx.save(model, OPTIMIZER)


def _mend_evaluation_model() -> None:
    """Its BatchNormalization is taken out of training mode, but keeps the outputs that only that mode has."""
    model = onnx.load(EVALUATION)
    for node in model.graph.node:
        if node.op_type == "BatchNormalization":
            del node.output[1:]
    onnx.save(model, EVALUATION)
