"""Fix six real models beside other tools, in one run: time, memory, nodes left, and the result's size and speed.

    python benchmarks/tools.py --peers-python PATH --exports FOLDER [--rounds 3] [MODEL ...]

It needs Linux and huggingface_hub. PATH is a Python with onnxslim, onnxsim, onnxscript, polygraphy, onnx-graphsurgeon
and onnxruntime. FOLDER holds what `export_models.py` writes.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from measuring import SURGERY, measure

MODELS = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm-int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "modernbert": None,
    "distilgpt2": None,
}
OURS = ("unverified", "verified")
OPTIMIZE = (
    "import sys, onnx_ir as ir, onnxscript.optimizer as o; ir.save(o.optimize(ir.load(sys.argv[1])), sys.argv[2])"
)
RUNS = 5


def commands(python, source):
    """Each is followed by the path to write."""
    sanitize = [python.with_name("polygraphy"), "surgeon", "sanitize", "--fold-constants"]
    return {
        "unverified": [*SURGERY, "fix", "--no-verify", source, "-o"],
        "verified": [*SURGERY, "fix", source, "-o"],
        "onnxslim": [python, "-m", "onnxslim", source],
        "onnxsim": [python, "-m", "onnxsim", source],
        "onnxscript": [python, "-c", OPTIMIZE, source],
        "polygraphy": [python, *sanitize, source, "-o"],
    }


def feed_for(session):
    rng = np.random.default_rng(0)
    ids, ones = rng.integers(5, 100, (1, 48)), np.ones((1, 48), np.int64)
    known = {
        **{"input_ids": ids, "attention_mask": ones, "token_type_ids": 0 * ones},
        **{"input": ids, "input_lengths": np.int64([48]), "scales": np.float32([0, 1, 0])},
        **{"style": rng.normal(0, 0.1, (1, 256)).astype(np.float32), "speed": np.float32([1])},
    }
    return {each.name: known[each.name] for each in session.get_inputs()}


def run_time_ratio(original, path):
    """The two take turns on one thread, and each counts with its best time."""
    sessions, best = (original, session_of(path)), [np.inf, np.inf]
    for turn in range(2 * RUNS):
        feed, start = feed_for(original), time.thread_time()
        sessions[turn % 2].run(None, feed)
        best[turn % 2] = min(best[turn % 2], time.thread_time() - start)
    return best[1] / best[0]


def session_of(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def nodes(path):
    return sum(node.op_type != "Constant" for node in onnx.load(path, load_external_data=False).graph.node)


def compare(source, python, rounds):
    """By tool, the seconds of its best round."""
    original, seconds = session_of(source), {}
    for tool, command in commands(python, source).items():
        with tempfile.TemporaryDirectory() as folder:
            output, costs = Path(folder, "out.onnx"), []
            for _ in range(rounds):
                for path in Path(folder).glob("out.onnx*"):
                    path.unlink()
                costs.append(measure([*command, output], folder))
            cost, written = min(costs), sum(path.stat().st_size for path in Path(folder).glob("out.onnx*"))
            size = written / source.stat().st_size
            speed = "" if tool == "verified" else f", run time x{run_time_ratio(original, output):.2f}"
            print(f"  {tool}: {cost}, {nodes(output)} nodes, size x{size:.3f}{speed}", flush=True)
            seconds[tool] = cost.seconds
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peers-python", type=Path, required=True)
    parser.add_argument("--exports", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    args, ratios = parser.parse_args(), {tool: [] for tool in OURS}
    for name in args.models:
        source = Path(hf_hub_download(*MODELS[name])) if MODELS[name] else args.exports.absolute() / f"{name}.onnx"
        print(f"{name}: {nodes(source)} nodes", flush=True)
        seconds = compare(source, args.peers_python.absolute(), args.rounds)
        for tool, found in ratios.items():
            found.append(seconds[tool] / min(each for other, each in seconds.items() if other not in OURS))
    for tool, found in ratios.items():
        each = ", ".join(f"{ratio:.2f}" for ratio in found)
        print(f"{tool}, against the fastest other tool: {each}; geometric mean {statistics.geometric_mean(found):.2f}")


if __name__ == "__main__":
    main()
