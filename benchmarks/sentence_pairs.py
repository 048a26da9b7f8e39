"""Fine-tune MiniLM on the example's sentence pairs, and hold each step's loss against PyTorch's.

    python benchmarks/sentence_pairs.py --torch-python PATH

It needs tokenizers 1 and huggingface_hub. PATH is a Python with torch and transformers.
"""

import argparse
import json
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import surgery

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples/on_device/prepare.py"))
REFERENCE = str(Path(__file__).with_name("sentence_pairs_torch.py"))
STEPS, BATCH, LR, TOLERANCE = 20, 8, 1e-4, 0.01


def example_batches(steps=STEPS):
    """The training pairs in their order, over and over."""
    pairs = EXAMPLE["read_pairs"]("train")
    rows = np.arange(steps * BATCH).reshape(steps, BATCH) % len(pairs["target"])
    return [{name: array[chosen] for name, array in pairs.items()} for chosen in rows]


def reference_losses(torch_python, batches, lr=LR):
    """PyTorch's loss before each AdamW step. Its other settings are the defaults."""
    with tempfile.TemporaryDirectory() as folder:
        files = [str(Path(folder, f"{index}.npz")) for index in range(len(batches))]
        for file, batch in zip(files, batches, strict=True):
            np.savez(file, **batch)
        return json.loads(subprocess.check_output([torch_python, REFERENCE, str(lr), *files]))


def report(ours, theirs, tolerance=TOLERANCE):
    """Returns whether the losses agree."""
    differences = np.abs(np.divide(ours, theirs) - 1)
    for step, (a, b) in enumerate(zip(ours, theirs, strict=True), start=1):
        print(f"step {step:2}: {a:.6f} against {b:.6f}")
    print(f"largest relative difference: {differences.max():.1e}")
    return differences.max() <= tolerance


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--torch-python", required=True)
    torch_python, batches = parser.parse_args().torch_python, example_batches()
    with surgery.Trainer(EXAMPLE["encoder_file"](), loss="cosine", optimizer="adamw", lr=LR) as trainer:
        ours = [trainer.step(batch) for batch in batches]
    sys.exit(int(not report(ours, reference_losses(torch_python, batches))))


if __name__ == "__main__":
    main()
