"""Run time, size and error of real models after `--fast` and `--precision`, beside other tools.

    python benchmarks/served.py FOLDER TOOL,TOOL [NAME ...]

FOLDER is from export_served.py, whose environment this needs too, or from export_vision.py. A time is the median ratio
of CPU seconds on one thread to the original's, over rounds in turns. The error is the relative norm of the first
output's difference, at unpadded positions. A float16 result runs on the WebGPU provider, which really computes in
float16, so that must be installed.
"""

import functools
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.optimizer import optimize_model
from onnxscript.rewriter.ort_fusions import optimize_for_ort

import surgery
from surgery.workers.inference import webgpu_session

# What onnxruntime's optimizer must be told: the kind of model, its heads and its width.
KINDS = {
    "minilm": ("bert", 12, 384),
    "flan-t5": ("t5", 6, 512),
    "whisper": ("bart", 6, 384),
    "smollm": ("gpt2", 9, 576),
}


def with_surgery(source, target, **options):
    surgery.fix(source, samples=source.with_name("sample.npz"), **options).save(target)


def with_optimizer(source, target):
    optimize_model(str(source), *KINDS[source.parent.name], opt_level=0).save_model_to_file(str(target))


def in_float16(source, target):
    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), target)


def in_blocks(source, target, bits):
    quantizer = MatMulNBitsQuantizer(onnx.load(source), bits=bits, block_size=32, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    onnx.save(quantizer.model.model, target)


TOOLS = {
    "fast": functools.partial(with_surgery, fast=True),
    "float16": functools.partial(with_surgery, precision="float16"),
    "int8": functools.partial(with_surgery, fast=True, precision="int8"),
    "int4": functools.partial(with_surgery, fast=True, precision="int4"),
    "onnxscript": lambda source, target: ir.save(optimize_for_ort(ir.load(source))[0], target),
    "ort-optimizer": with_optimizer,
    "ort-float16": in_float16,
    "ort-int8": quantize_dynamic,
    "ort-int8-blocks": functools.partial(in_blocks, bits=8),
    "ort-int4": functools.partial(in_blocks, bits=4),
}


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
    feed, is_half = dict(np.load(folder / "test.npz")), "float16" in tool
    with tempfile.TemporaryDirectory() as work:
        TOOLS[tool](folder / "model.onnx", target := Path(work, "model.onnx"))
        yield f"size {sum(x.stat().st_size for x in Path(work).iterdir()) / (folder / 'model.onnx').stat().st_size:.2f}"
        session = webgpu_session(target, ort.SessionOptions()) if is_half else session_of(target)
    feed = {name: array[-1:] for name, array in feed.items()} if is_half else feed  # the driver may be software
    kept = feed["attention_mask"] == 1 if "attention_mask" in feed else ...
    got, wanted = (each.run(None, feed)[0][kept] for each in (session, original))
    yield f"error {np.linalg.norm(got - wanted) / np.linalg.norm(wanted):.2g}"
    if original.get_outputs()[0].name == "logits":
        yield f"top-1 {(got.argmax(-1) == wanted.argmax(-1)).mean():.1%}"
    for path in () if is_half else sorted(folder.glob("time-*.npz")):
        yield f"{path.stem} {time_ratio(session, original, dict(np.load(path))):.2f}"


if __name__ == "__main__":
    for name in sys.argv[3:] or KINDS:
        original = session_of(Path(sys.argv[1], name, "model.onnx"))
        for tool in sys.argv[2].split(","):
            try:
                line = ", ".join(measured(tool, Path(sys.argv[1], name), original))
            except Exception as error:  # The other tools fail in their own ways.
                line = f"fails: {' '.join(str(error).split())[-160:]}"
            print(name, tool, line, sep=": ", flush=True)
