"""Trace a Longformer with random weights, repair each file alone, and compare it with PyTorch.

    python benchmarks/longformer.py FOLDER [--hidden 768] [--windows 512] [--traces 16 1100] [--surgery COMMAND]

It needs torch, transformers and onnxruntime. `surgery` may be in another environment. Files stay in FOLDER.
"""

import argparse
import itertools
import logging
import os
import shlex
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import onnxruntime as ort
import torch
import transformers

INPUTS = ("input_ids", "attention_mask", "global_attention_mask")
VOCABULARY = 100
TOLERANCE = 1e-3
GLOBAL_TOKENS = (0, 1, 5)


class LastHiddenState(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *tensors):
        return self.model(**dict(zip(INPUTS, tensors, strict=True)), return_dict=True).last_hidden_state


def build(args):
    config = transformers.LongformerConfig(
        vocab_size=VOCABULARY,
        hidden_size=args.hidden,
        intermediate_size=4 * args.hidden,
        num_attention_heads=max(args.hidden // 64, 2),
        num_hidden_layers=args.layers,
        attention_window=list(itertools.islice(itertools.cycle(args.windows), args.layers)),
        max_position_embeddings=max(args.lengths) + 2,
        initializer_range=args.hidden**-0.5,  # large enough for wrong attention to show
        onnx_export=not args.strided,
    )
    torch.manual_seed(0)
    return LastHiddenState(transformers.LongformerModel(config, add_pooling_layer=False)).eval().requires_grad_(False)


def tokens(batch, length, global_tokens):
    """Each row after the first has one global token fewer, and its last quarter is masked."""
    rng = np.random.default_rng([length, global_tokens])
    mask, marks = np.ones((batch, length), np.int64), np.zeros((batch, length), np.int64)
    mask[1:, length - length // 4 :] = 0
    for row in range(batch):
        marks[row, rng.permutation(length)[: max(global_tokens - row, 0)]] = 1
    return dict(zip(INPUTS, (rng.integers(3, VOCABULARY, (batch, length)), mask, marks), strict=True))


def export(model, feed, path, opset):
    torch.onnx.export(
        model,
        tuple(map(torch.from_numpy, feed.values())),
        str(path),
        input_names=list(INPUTS),
        output_names=["y"],
        dynamic_axes={name: {0: "batch", 1: "length"} for name in INPUTS},
        opset_version=opset,
        dynamo=False,
    )


def references(model, args):
    """PyTorch's outputs, stored as samples that `surgery` can read."""
    arrays = {}
    for length, count in itertools.product(args.lengths, GLOBAL_TOKENS):
        feed, label = tokens(args.batch, length, count), f"s{length}g{count}"
        arrays |= {f"{label}/in/{name}": array for name, array in feed.items()}
        arrays[f"{label}/out/y"] = model(*map(torch.from_numpy, feed.values())).numpy()
    np.savez_compressed(args.folder / "references.npz", **arrays)
    return arrays


def cpu_seconds():
    """Of the finished child processes."""
    times = os.times()
    return times.children_user + times.children_system


def repair(source, args):
    fixed, start = source.with_suffix(".fixed.onnx"), cpu_seconds()
    command = [*args.surgery, "fix", source, "--dynamic", "-o", fixed, *["--no-verify"] * args.no_verify]
    done = subprocess.run(command, capture_output=True, text=True)
    print(f"{source.name}: exit {done.returncode} after {cpu_seconds() - start:.0f} s of CPU time")
    print(done.stdout + done.stderr)
    return None if done.returncode else fixed


def worst_error(path, arrays, lengths):
    options = ort.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session, errors = ort.InferenceSession(path, options), []
    for length in lengths:
        for label in (f"s{length}g{count}" for count in GLOBAL_TOKENS):
            (got,) = session.run(None, {name: arrays[f"{label}/in/{name}"] for name in INPUTS})
            errors.append(np.abs(got - arrays[f"{label}/out/y"]).max())
        print(f"length {length}:", *(f"{error:.1e}" for error in errors[-len(GLOBAL_TOKENS) :]))
    return np.max(errors)


def arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--hidden", type=int, default=768)
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--windows", type=int, nargs="+", default=[512], help="repeated over the layers")
    parser.add_argument("--traces", type=int, nargs="+", default=[16, 1100], help="lengths to export at")
    parser.add_argument("--lengths", type=int, nargs="+", default=[7, 512, 513, 1500, 4096], help="to compare at")
    parser.add_argument("--batch", type=int, default=1, help="to compare at")
    parser.add_argument("--traced-global", type=int, default=1, help="global tokens in the traced input")
    parser.add_argument("--opset", type=int, default=17)
    parser.add_argument("--strided", action="store_true", help="export with onnx_export=False")
    parser.add_argument("--export-only", action="store_true", help="write the traces and references, and stop")
    parser.add_argument("--reuse", action="store_true", help="take the traces and references that FOLDER holds")
    parser.add_argument("--no-verify", action="store_true", help="repair without surgery's own verification")
    parser.add_argument("--surgery", type=shlex.split, default=["surgery"])
    return parser.parse_args()


def main():
    args = arguments()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    print(f"torch {torch.__version__}, transformers {transformers.__version__}, onnxruntime {ort.__version__}")
    sources = {length: args.folder / f"traced_at_{length}.onnx" for length in args.traces}
    if not args.reuse:
        args.folder.mkdir(parents=True, exist_ok=True)
        model = build(args)
        for length, path in sources.items():
            export(model, tokens(1, length, args.traced_global), path, args.opset)
        references(model, args)
    if args.export_only:
        return False
    arrays = np.load(args.folder / "references.npz")
    repaired = (repair(source, args) for source in sources.values())
    errors = [worst_error(fixed, arrays, args.lengths) if fixed else np.inf for fixed in repaired]
    return not np.max(errors) < TOLERANCE


if __name__ == "__main__":
    sys.exit(main())
