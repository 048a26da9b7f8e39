"""Take real encoders through `surgery artifacts`, 20 steps of onnxruntime-training and back, beside PyTorch.

    python benchmarks/on_device.py --torch-python PATH [minilm siamese distilbert distilbert-still]

It needs tokenizers 1 and huggingface_hub. PATH is a Python with torch, transformers and onnx.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from sentence_pairs import EXAMPLE, LR, STEPS

import surgery
from surgery.runtime.side import training_worker

HERE = Path(__file__).parent
LOSSES = {"minilm": "cosine", "siamese": "mse", "distilbert": "cosine", "distilbert-still": "cosine"}


def similarities(path, pairs):
    session = onnxruntime.InferenceSession(
        surgery.fix(path, rules="dropout-off", verify=False).model.SerializeToString()
    )

    def embed(side):
        (tokens, *_) = session.run(None, {each.name: pairs[each.name + side] for each in session.get_inputs()})
        pooled = (tokens * pairs["attention_mask" + side][..., None]).sum(1)
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)

    return (embed("_1") * embed("_2")).sum(1)


def round_trip(case, folder):
    """Returns the encoder before and after."""
    export = EXAMPLE["encoder_file"]() if case == "minilm" else folder / "export.onnx"
    encoder = EXAMPLE["encoder_file"]() if case == "siamese" else export
    made = surgery.artifacts(export, loss=LOSSES[case])
    print(f"  artifacts: {made.verdict}, {len(made.trained)} tensors")
    made.save(folder)
    with training_worker(None) as worker:
        script = [worker.python, HERE.parent / "examples/on_device/train.py", folder, folder / "train.npz"]
    subprocess.run([*script, f"--steps={STEPS}", f"--lr={LR}"], check=True, stdout=subprocess.DEVNULL)
    restored = surgery.artifacts(encoder, from_checkpoint=folder / "trained")
    print(f"  restored: {len(restored.restored)} tensors, {sum(a != b for a, b in restored.restored.items())} renamed")
    restored.save(folder / "tuned.onnx")
    return encoder, folder / "tuned.onnx"


def report(who, moved, wanted):
    miss = np.linalg.norm(moved - wanted) / np.linalg.norm(wanted)
    print(f"  {who}: moved by {np.abs(moved).mean():.3f} on average, off by {miss:.1e} of PyTorch's movement")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--torch-python", required=True)
    parser.add_argument("cases", nargs="*", default=list(LOSSES))
    args = parser.parse_args()
    for case in args.cases:
        print(case, flush=True)
        with tempfile.TemporaryDirectory() as name:
            folder, pairs = Path(name), {split: EXAMPLE["read_pairs"](split) for split in ("train", "validation")}
            for split, arrays in pairs.items():
                np.savez(folder / f"{split}.npz", **arrays)
            script = [args.torch_python, "-W", "ignore", HERE / "on_device_torch.py"]
            subprocess.run([*script, case, folder, str(STEPS), str(LR)], check=True)
            wanted, *others = np.load(folder / "moved.npy")
            before, after = (similarities(path, pairs["validation"]) for path in round_trip(case, folder))
            report("onnxruntime-training", after - before, wanted)
            for moved in others:
                report("PyTorch with other dropout masks", moved, wanted)


if __name__ == "__main__":
    main()
