"""Train the files of `surgery artifacts` with onnxruntime-training's own API, as an app on a device does.

    python train.py FOLDER DATA.npz [--steps 20] [--batch-size 8] [--lr 2e-5]

It needs onnxruntime-training-cpu 1.19.2, and not onnx-surgery. It prints each loss, and writes FOLDER/trained.
"""

import argparse
import sys
import types
from pathlib import Path

import numpy as np

sys.modules["onnxruntime.training.optim"] = types.ModuleType("optim")  # the real one imports torch
from onnxruntime.training.api import CheckpointState, Module, Optimizer  # noqa: E402

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("folder", type=Path)
parser.add_argument("data")
parser.add_argument("--steps", type=int, default=20)
parser.add_argument("--batch-size", type=int, default=8)
parser.add_argument("--lr", type=float, default=2e-5)
args = parser.parse_args()

state = CheckpointState.load_checkpoint(args.folder / "checkpoint")
module = Module(args.folder / "training_model.onnx", state, args.folder / "eval_model.onnx")
optimizer = Optimizer(args.folder / "optimizer_model.onnx", module)
optimizer.set_learning_rate(args.lr)

with np.load(args.data) as data:
    arrays = [data[name] for name in module.input_names()]
starts = range(0, len(arrays[0]), args.batch_size)
for step in range(args.steps):
    start = starts[step % len(starts)]
    outputs = module(*(array[start : start + args.batch_size] for array in arrays))
    optimizer.step()
    module.lazy_reset_grad()
    print(float(outputs[0] if isinstance(outputs, tuple) else outputs))
CheckpointState.save_checkpoint(state, args.folder / "trained")
