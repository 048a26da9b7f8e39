"""PEFT's side of `lora.py`. Prints the loss before each step and after the last, and saves the adapter."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import peft
import safetensors.torch
import torch
from training_sides import torch_model


def dequantized(path):
    """The matrix of each 4-bit MatMulNBits without zero points, by its module's name."""
    graph = onnx.load(path).graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    for node in (node for node in graph.node if node.op_type == "MatMulNBits"):
        packed, scales = (onnx.numpy_helper.to_array(stored[name]) for name in node.input[1:])
        levels = np.stack([packed & 15, packed >> 4], -1).reshape(*packed.shape[:2], -1).astype(np.float32) - 8
        matrix = (levels * scales.reshape(*packed.shape[:2], 1)).reshape(len(packed), -1)
        yield re.search(r"layers.*proj|lm_head", node.name)[0].replace("/", "."), torch.from_numpy(matrix)


def losses(path, folder, steps, lr):
    model, batch = torch_model("lora"), {key: torch.from_numpy(x) for key, x in np.load(folder / "batch.npz").items()}
    for name, matrix in dequantized(path):
        layer = model.lm_head if name == "lm_head" else model.base_model.model.model.get_submodule(name).base_layer
        layer.weight = torch.nn.Parameter(matrix, requires_grad=False)
    first = safetensors.torch.load_file(folder / "first.safetensors")
    assert first.keys() == peft.get_peft_model_state_dict(model, save_embedding_layers=False).keys()
    peft.set_peft_model_state_dict(model, first)
    optimizer = torch.optim.AdamW(model.parameters(), lr)
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    for _ in range(steps):
        optimizer.zero_grad()
        (loss := model(**batch, labels=labels).loss).backward()
        optimizer.step()
        yield loss.item()
    model.save_pretrained(folder / "peft", save_embedding_layers=False)
    yield model(**batch, labels=labels).loss.item()


if __name__ == "__main__":
    print(json.dumps(list(losses(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4])))))
