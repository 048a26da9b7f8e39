"""One side of `training.py`: PyTorch or surgery, in a process of its own. It answers each line that it reads."""

import ctypes
import json
import os
import re
import sys
import time
from pathlib import Path

import numpy as np

BATCH, LENGTH, IMAGE = 8, 64, 224
LOSSES = {"minilm": "mse", "resnet": "cross-entropy", "lora": "next-token"}
DECODER, RANK = "HuggingFaceTB/SmolLM2-135M-Instruct", 8
_libc, _peaks = ctypes.CDLL(None), []


def batch_for(name, length=LENGTH):
    rng = np.random.default_rng(0)
    if name == "resnet":
        pixels = rng.standard_normal((BATCH, 3, IMAGE, IMAGE), np.float32)
        return {"pixel_values": pixels, "target": rng.integers(0, 1000, BATCH)}
    ids = rng.integers(1000, 30000, (BATCH // 2 if name == "lora" else BATCH, length))
    if name == "lora":
        positions = np.broadcast_to(np.arange(length), ids.shape).copy()
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": positions, "target": ids}
    tokens = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    return tokens | {"target": rng.standard_normal((BATCH, length, 384), np.float32)}


def torch_model(name):
    import torch
    import transformers

    if name == "minilm":  # in eval mode, since the ONNX file has no dropout
        return transformers.BertModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", add_pooling_layer=False)
    if name == "lora":
        import peft

        model = transformers.AutoModelForCausalLM.from_pretrained(DECODER, dtype=torch.float32, use_cache=False)
        return peft.get_peft_model(model, peft.LoraConfig(r=RANK, lora_alpha=RANK, target_modules="all-linear"))
    torch.manual_seed(0)
    sizes = {"depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512], "num_labels": 1000}
    return transformers.ResNetForImageClassification(transformers.ResNetConfig(layer_type="basic", **sizes)).train()


def export_resnet(path):
    import torch

    pixels = torch.from_numpy(batch_for("resnet")["pixel_values"])
    torch.onnx.export(
        torch_model("resnet"),
        (pixels,),
        path,
        input_names=["pixel_values"],
        dynamic_axes={"pixel_values": {0: "batch"}},
        training=torch.onnx.TrainingMode.TRAINING,
        do_constant_folding=False,
        dynamo=False,
    )


def torch_side(name, _, threads, length):
    import torch

    torch.set_num_threads(threads)
    model, batch = torch_model(name), {key: torch.from_numpy(array) for key, array in batch_for(name, length).items()}
    optimizer, target = torch.optim.AdamW(model.parameters()), batch.pop("target")
    criterion = torch.nn.MSELoss() if LOSSES[name] == "mse" else torch.nn.CrossEntropyLoss()

    def gradients():
        optimizer.zero_grad()
        loss = model(**batch, labels=target).loss if name == "lora" else criterion(model(**batch)[0], target)
        loss.backward()
        return loss.item()

    def step():
        loss = gradients()
        optimizer.step()
        return loss

    return {"gradients": gradients, "step": step}


def surgery_side(name, path, threads, length):
    import surgery

    # A worker may end before the steps begin, and would take its peak with it.
    settings = {"threads": threads, "device": "cpu", "lora": RANK if name == "lora" else None}
    trainer = surgery.Trainer(path, loss=LOSSES[name], progress=lambda _: peak_memory(), **settings)
    batch = trainer._form.read(batch_for(name, length))
    # No public call stops before the update. This one also takes the gradients' norm.
    return {"gradients": lambda: trainer._session.compute(0, batch)[0], "step": lambda: trainer.step(batch)}


def family():
    """This process and its workers."""
    return [os.getpid(), *map(int, Path(f"/proc/self/task/{os.getpid()}/children").read_text().split())]


def cpu_seconds():
    """User and system time of the whole family. Unlike the wall clock, it stands still while other programs run."""
    clock, seconds = ctypes.c_int(), 0
    for pid in family():
        if error := _libc.clock_getcpuclockid(pid, ctypes.byref(clock)):
            raise OSError(error, os.strerror(error))
        seconds += time.clock_gettime(clock.value)
    return seconds


def peak_memory():
    """In MiB: the peaks of the whole family, added as if they came at once; and the largest of them."""
    statuses = "".join(Path(f"/proc/{pid}/status").read_text() for pid in family())
    each = [int(kilobytes) / 1024 for kilobytes in re.findall(r"VmHWM:\s*(\d+)", statuses)]
    _peaks.append((sum(each), max(each)))
    return max(_peaks)


def serve(side, name, path, threads, length):
    tasks = {"torch": torch_side, "surgery": surgery_side}[side](name, path, int(threads), int(length))
    # Threads that spin while they wait would count as work.
    clock = cpu_seconds if int(threads) == 1 else time.perf_counter
    for line in sys.stdin:
        start = clock()
        loss = tasks[line.strip()]()
        print(json.dumps({"seconds": clock() - start, "loss": loss, "memory": peak_memory()}), flush=True)


if __name__ == "__main__":
    {"serve": serve, "export": export_resnet}[sys.argv[1]](*sys.argv[2:])
