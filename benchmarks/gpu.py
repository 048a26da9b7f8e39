"""Holds the CUDA work against a real GPU. It needs onnxruntime-gpu.

python benchmarks/gpu.py rules            the cases of the placement rules, and the fixtures: counts and outputs
python benchmarks/gpu.py training         steps on the GPU against the same steps on the CPU
python benchmarks/gpu.py time MODEL...    run time of token models after `--target cuda`, over that before
"""

import re
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import onnxruntime as ort

import surgery
from surgery.testing import parse

ROOT = Path(__file__).parents[1]
SIZES = ((1, 16), (1, 128), (8, 128))


def outcome_of(name, model):
    """Whether the result passed on the GPU with the predicted counts, and a line on it."""
    result = surgery.fix(parse(model) if isinstance(model, str) else model, target="cuda")
    said = " ".join(result.checked)
    is_right = result.verdict == "passed" and "as predicted" in said and "On the GPU" in said
    remarks = [finding.message for finding in result.findings if finding.rule == "verify"]
    counts = f"{list(result.memcpy_before.counts.values())} > {list(result.memcpy.counts.values())}"
    return is_right, f"{name}: {result.verdict}, Memcpy {counts}. {' '.join(remarks)} {'' if is_right else said}"


def rules():
    models = {path.name: path for path in sorted(ROOT.glob("fixtures/exports/*.onnx"))}
    for path in sorted(ROOT.glob("tests/rules/placement/*.onnxtxt")):
        for text in re.findall(r'^# fires:.*target="cuda"\n([^#]*)', path.read_text(), flags=re.MULTILINE):
            models[text.split(" (")[0].split()[-1]] = text
    report(outcome_of, models, models.values())


def course_of(path):
    arrays = np.load(path.with_name(f"{path.name.split('.')[0]}.npz"))
    data = {key.removeprefix("s0/in/"): arrays[key] for key in arrays if key.startswith("s0/in/")}
    options = {"loss": "mse", "steps": 10, "shuffle": False, "threads": 1}
    try:
        cpu, gpu = (
            surgery.train(path, data | {"target": arrays["target"]}, device=each, **options) for each in ("cpu", "cuda")
        )
    except surgery.SurgeryError as error:
        return False, f"{path.name}: {error}"
    off = max(abs(a - b) / abs(a) for a, b in zip(cpu.losses, gpu.losses, strict=True))
    return (
        off < 1e-3 and gpu.verdict == "passed",
        f"{path.name}: {gpu.verdict} on {gpu.device}, losses off by {off:.1e}",
    )


def training():
    report(course_of, sorted(ROOT.glob("fixtures/train/*.onnx")))


def report(function, *arguments):
    with ProcessPoolExecutor(8, get_context("spawn")) as pool:
        outcomes = list(pool.map(function, *arguments))
    for is_right, line in outcomes:
        print("ok  " if is_right else "FAIL", line.strip(), flush=True)
    print(f"{sum(is_right for is_right, _ in outcomes)} of {len(outcomes)} right")


def milliseconds(sessions, batch, length):
    """The median of each session's runs. They take turns, and a run ends when its outputs are on the host."""
    ids = np.random.default_rng(0).integers(5, 1000, (batch, length))
    arrays = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    feed, times = {each.name: arrays[each.name] for each in sessions[0].get_inputs()}, [[] for _ in sessions]
    for _ in range(110):
        for session, own in zip(sessions, times, strict=True):
            start = time.perf_counter()
            session.run(None, feed)
            own.append(time.perf_counter() - start)
    return [1e3 * statistics.median(own[10:]) for own in times]


def run_times(*paths):
    ort.preload_dlls()
    ort.set_default_logger_severity(3)
    for path in map(Path, paths):
        print(outcome_of(path.name, path)[1].strip(), flush=True)
        with tempfile.TemporaryDirectory() as folder:
            surgery.fix(path, target="cuda", verify=False).save(fixed := Path(folder, "fixed.onnx"))
            sessions = [ort.InferenceSession(each, providers=["CUDAExecutionProvider"]) for each in (path, fixed)]
        for batch, length in SIZES:
            before, after = milliseconds(sessions, batch, length)
            print(f"    {batch} x {length}: {before:.2f} > {after:.2f} ms, {after / before:.2f}", flush=True)


if __name__ == "__main__":
    {"rules": rules, "training": training, "time": run_times}[sys.argv[1]](*sys.argv[2:])
