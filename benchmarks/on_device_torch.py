"""PyTorch's side of `on_device.py`. Writes the export, and how training moves the held-out similarities."""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers

CASE, FOLDER, STEPS, LR = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4])
HAS_DROPOUT = CASE.startswith("distilbert")
# Dropout at a rate that drops nothing stays in the graph, and lets the two runs be compared exactly.
RATES = dict.fromkeys(("dropout", "attention_dropout"), 1e-12) if CASE == "distilbert-still" else {}
SOURCE = "distilbert/distilbert-base-uncased" if HAS_DROPOUT else "sentence-transformers/all-MiniLM-L6-v2"
INPUTS = ("input_ids", "attention_mask")
PAIR = [name + side for side in ("_1", "_2") for name in INPUTS]
BATCH = 8


class Siamese(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.tower = transformers.AutoModel.from_pretrained(SOURCE, attn_implementation="eager", **RATES)

    def embed(self, ids, mask):
        return (self.tower(ids, mask).last_hidden_state * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    def forward(self, *pair):
        return torch.cosine_similarity(self.embed(*pair[:2]), self.embed(*pair[2:]))


def read(split):
    arrays = np.load(FOLDER / f"{split}.npz")
    return [torch.from_numpy(arrays[name]) for name in (*PAIR, "target")]


def export(module, names, mode):
    axes = {name: {0: "batch", 1: "length" + name[-2:] * (name in PAIR)} for name in names}
    example = tuple(each[:2] for each in read("train")[: len(names)])
    options = {"input_names": names, "dynamic_axes": axes, "training": mode, "do_constant_folding": not HAS_DROPOUT}
    torch.onnx.export(module, example, FOLDER / "export.onnx", dynamo=False, opset_version=17, **options)


def movement(seed):
    torch.manual_seed(seed)
    model, data, held_out = Siamese(), read("train"), read("validation")[:-1]
    before, optimizer = model.eval()(*held_out), torch.optim.AdamW(model.parameters(), LR)
    starts = range(0, len(data[0]), BATCH)
    for step in range(STEPS):
        *pair, target = (each[starts[step % len(starts)] :][:BATCH] for each in data)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model.train(HAS_DROPOUT)(*pair), target).backward()
        optimizer.step()
    return (model.eval()(*held_out) - before).detach().numpy()


if CASE == "siamese":
    export(Siamese(), PAIR, torch.onnx.TrainingMode.EVAL)
elif HAS_DROPOUT:
    export(Siamese().tower, list(INPUTS), torch.onnx.TrainingMode.TRAINING)
np.save(FOLDER / "moved.npy", [movement(seed) for seed in range(1 + (CASE == "distilbert"))])
