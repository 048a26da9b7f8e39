"""Run time and error of real transformers after `--fast`, beside other tools.

    python benchmarks/served.py FOLDER [NAME ...]

FOLDER is from export_served.py, whose environment this needs too. A time is the median ratio of CPU seconds on one
thread to the original's, over rounds in turns. The error is the relative norm of the first output's difference, at
unpadded positions.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime as ort
from onnxruntime.transformers.optimizer import optimize_model
from onnxscript.rewriter.ort_fusions import optimize_for_ort

import surgery

# What onnxruntime's optimizer must be told: the kind of model, its heads and its width.
KINDS = {
    "minilm": ("bert", 12, 384),
    "flan-t5": ("t5", 6, 512),
    "whisper": ("bart", 6, 384),
    "smollm": ("gpt2", 9, 576),
}


def with_surgery(source, target):
    surgery.fix(source, fast=True, samples=source.with_name("sample.npz")).save(target)


def with_onnxruntime(source, target):
    optimize_model(str(source), *KINDS[source.parent.name], opt_level=0).save_model_to_file(str(target))


def with_onnxscript(source, target):
    ir.save(optimize_for_ort(ir.load(source))[0], target)


def session_of(path):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(path, options)


def time_ratio(session, original, feed):
    def seconds(each):
        start = time.process_time()
        each.run(None, feed)
        return time.process_time() - start

    rounds = int(np.clip(3 / max(seconds(original), seconds(session)), 7, 41))
    return np.median([seconds(session) / seconds(original) for _ in range(rounds)])


def measured(tool, folder, original):
    with tempfile.TemporaryDirectory() as work:
        tool(folder / "model.onnx", target := Path(work, "model.onnx"))
        session = session_of(target)
    feed = dict(np.load(folder / "test.npz"))
    kept = feed["attention_mask"] == 1 if "attention_mask" in feed else ...
    got, wanted = (each.run(None, feed)[0][kept] for each in (session, original))
    yield f"error {np.linalg.norm(got - wanted) / np.linalg.norm(wanted):.1e}"
    for path in sorted(folder.glob("time-*.npz")):
        yield f"{path.stem} {time_ratio(session, original, dict(np.load(path))):.2f}"


if __name__ == "__main__":
    for name in sys.argv[2:] or KINDS:
        original = session_of(Path(sys.argv[1], name, "model.onnx"))
        for tool in (with_surgery, with_onnxruntime, with_onnxscript):
            try:
                line = ", ".join(measured(tool, Path(sys.argv[1], name), original))
            except Exception as error:  # The other tools fail in their own ways.
                line = f"fails: {' '.join(str(error).split())[-160:]}"
            print(name, tool.__name__.replace("_", " "), line, sep=": ", flush=True)
