"""Hold the losses of 20 LoRA steps against PEFT's, from the same first adapters; then apply what PEFT trained.

    python benchmarks/lora.py --torch-python PATH SMOLLM2.onnx... --tokenizer FOLDER

PATH is a Python with torch, transformers, peft and onnx. For 4-bit weights, PEFT gets the dequantized ones.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from sentence_pairs import report
from tokenizers import Tokenizer
from training_sides import RANK

import surgery

NOTES = Path(__file__).parents[1] / "examples/lora/notes.jsonl"
REFERENCE = str(Path(__file__).with_name("lora_torch.py"))
STEPS, TOLERANCE = 20, 1e-3


def batch_of(tokenizer):
    lines = NOTES.read_text(encoding="utf-8").splitlines()
    rows = [list(tokenizer.encode(json.loads(line)["text"]).ids) for line in lines]
    places = np.tile(np.arange(max(map(len, rows))), (len(rows), 1))
    ids, mask = np.zeros_like(places), places < [[len(row)] for row in rows]
    ids[mask] = np.concatenate(rows)
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "position_ids": places}


def follows_peft(model, batch, torch_python, lr, folder):
    np.savez(folder / "batch.npz", **batch)
    with surgery.Trainer(model, loss="next-token", lora=RANK, lr=lr) as trainer:
        trainer.save_adapter(folder / "first.safetensors")
        ours = [trainer.step(batch) for _ in range(STEPS)]
    *theirs, last = json.loads(subprocess.check_output([torch_python, REFERENCE, model, folder, str(STEPS), str(lr)]))
    agrees = report(ours, theirs, TOLERANCE)
    surgery.edit(model, adapter=folder / "peft", verify=False).save(folder / "tuned.onnx")
    with surgery.Trainer(folder / "tuned.onnx", loss="next-token", lora=1, train="*.0.self_attn.q_proj") as trainer:
        applied = trainer.evaluate(batch)
    print(f"with the adapter that PEFT saved: {applied:.6f} against {last:.6f}")
    return agrees and abs(applied / last - 1) <= TOLERANCE


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+")
    parser.add_argument("--torch-python", required=True)
    parser.add_argument("--tokenizer", required=True, type=Path)
    parser.add_argument("--lr", type=float, default=3e-4)
    args = parser.parse_args()
    batch = batch_of(Tokenizer.from_file(str(args.tokenizer / "tokenizer.json")).compile())
    with tempfile.TemporaryDirectory() as folder:
        results = [follows_peft(model, batch, args.torch_python, args.lr, Path(folder)) for model in args.models]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
