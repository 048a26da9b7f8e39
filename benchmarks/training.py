"""Time training beside PyTorch eager, and compare peak memory.

    python benchmarks/training.py --torch-python PATH [--models minilm resnet] [--threads 1] [--rounds 10]
    python benchmarks/training.py --torch-python PATH --models --lora SMOLLM2.onnx...

It needs Linux and huggingface_hub. PATH is a Python with torch, transformers, peft and onnx. One thread is timed in CPU
seconds; more are timed by the wall clock, and need an idle machine.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from huggingface_hub import hf_hub_download

SIDES = str(Path(__file__).with_name("training_sides.py"))
TASKS = {"gradients": "forward and backward", "step": "whole AdamW step"}
WARM_UP = 3
PAUSE = 0.05  # for the other side's threads to stop spinning


def model_file(name, torch_python, folder):
    if name == "minilm":
        return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    path = str(Path(folder, "resnet.onnx"))
    subprocess.run([torch_python, "-W", "ignore", SIDES, "export", path], check=True)
    return path


def ask(side, task):
    time.sleep(PAUSE)
    print(task, file=side.stdin, flush=True)
    return json.loads(side.stdout.readline() or sys.exit("a side has died"))


def start(stack, python, *arguments):
    """The process, and the seconds from its launch to the end of its first step."""
    command, launch = [python, SIDES, "serve", *map(str, arguments)], time.perf_counter()
    side = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
    ask(side, "step")
    return side, time.perf_counter() - launch


def report_times(task, pairs):
    ours, theirs = (1000 * statistics.median(each["seconds"] for each in side) for side in zip(*pairs, strict=True))
    low, middle, high = statistics.quantiles((a["seconds"] / b["seconds"] for a, b in pairs), n=4)
    print(f"  {TASKS[task]}: {ours:.0f} ms against {theirs:.0f}, ratio {middle:.2f} (quartiles {low:.2f}, {high:.2f})")


def compare(name, path, threads, args):
    print(f"{name} ({Path(path).name}), threads: {threads}")
    with contextlib.ExitStack() as stack:
        ours, our_start = start(stack, sys.executable, "surgery", name, path, threads, args.length)
        theirs, their_start = start(stack, args.torch_python, "torch", name, path, threads, args.length)
        rounds = [{task: (ask(ours, task), ask(theirs, task)) for task in TASKS} for _ in range(WARM_UP + args.rounds)]
    for task in TASKS:
        report_times(task, [each[task] for each in rounds[WARM_UP:]])
    (a, largest), (b, _) = (side["memory"] for side in rounds[-1]["step"])
    print(f"  peak memory: {a:.0f} MiB against {b:.0f}, ratio {a / b:.2f}; largest process {largest / b:.2f}")
    print(f"  launch to first step: {our_start:.1f} s against {their_start:.1f}")
    a, b = (side["loss"] for side in rounds[0]["step"])
    print(f"  loss after one step: {a:.6f} against {b:.6f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--torch-python", required=True)
    parser.add_argument("--models", nargs="*", choices=["minilm", "resnet"], default=["minilm", "resnet"])
    parser.add_argument("--lora", nargs="+", default=[], help="exports of SmolLM2, held against PEFT in float32")
    parser.add_argument("--threads", nargs="+", type=int, default=[1])
    parser.add_argument("--length", type=int, default=64, help="of a row of tokens")
    parser.add_argument("--rounds", type=int, default=10)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        models = [(name, model_file(name, args.torch_python, folder)) for name in args.models]
        for name, path in (*models, *(("lora", path) for path in args.lora)):
            for threads in args.threads:
                compare(name, path, threads, args)


if __name__ == "__main__":
    main()
