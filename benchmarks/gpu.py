"""Holds the CUDA work against a real GPU. It needs onnxruntime-gpu.

python benchmarks/gpu.py rules [WORD...]       the placement rules' cases and the fixtures: counts, outputs, edge values
python benchmarks/gpu.py training [WORD...]    steps on the GPU against the same steps on the CPU
python benchmarks/gpu.py time MODEL...         run time of token models after `--target cuda`, over that before

Words choose models by a part of their names. With `--dry` the CPU stands in for the GPU, which tries only this script.
"""

import argparse
import functools
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import onnxruntime as ort

import surgery
from surgery.testing import parse

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests/support"))
from placement_cases import CASES, edge_feeds  # noqa: E402

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
SIZES = ((1, 16), (1, 128), (8, 128))
ROUNDS_IN_TF32 = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
MOST_SHOWN = 6


def session_of(model, provider, optimize=True):
    """With the provider's defaults, so TF32 is on, as it is for users."""
    options = ort.SessionOptions()
    options.log_severity_level = 4
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if provider == CUDA:
        preload()
    session = ort.InferenceSession(model, options, providers=[provider], enable_fallback=0)
    if provider not in session.get_providers():
        raise RuntimeError(f"{provider} does not start")
    return session


@functools.cache
def preload():
    ort.preload_dlls()


def verdict_on(result, provider):
    """Whether the result passed on the GPU with the predicted counts, and a line on it."""
    said = " ".join(result.checked)
    is_right = result.verdict == "passed" and (provider == CPU or ("as predicted" in said and "On the GPU" in said))
    remarks = [finding.message for finding in result.findings if finding.rule == "verify"]
    counts = f"{list(result.memcpy_before.counts.values())} > {list(result.memcpy.counts.values())}"
    return is_right, f"{result.verdict}, Memcpy {counts}. {' '.join(remarks)} {'' if is_right else said}".strip()


def miss_of(session, feed, wanted, tolerance):
    """What is wrong with the session's outputs, if anything. Floats may be off by a share of the largest."""
    try:
        outputs = session.run(None, feed)
    except Exception as error:  # onnxruntime's errors have no common base
        return f"fails: {' '.join(str(error).split())[-200:]}"
    for got, right in zip(outputs, wanted, strict=True):
        if got.shape != right.shape:
            return f"shape {got.shape}, not {right.shape}"
        agree = got == right
        if right.dtype.kind == "f":
            share = max(tolerance, 4 * float(np.finfo(right.dtype).eps))
            agree = np.isclose(got, right, 0, share * np.abs(right[np.isfinite(right)]).max(initial=0), equal_nan=True)
        if not agree.all():
            return f"{(~agree).sum()} of {agree.size} differ, such as {got[~agree][0]} for {right[~agree][0]}"
    return None


def edge_misses(original, fixed, provider):
    """The number of feeds that the original runs on the CPU, and where the fixed model gives something else."""
    tolerance = 3e-3 if ROUNDS_IN_TF32 & {node.op_type for node in original.graph.node} else 2e-5
    original_bytes, fixed_bytes = original.SerializeToString(), fixed.SerializeToString()
    reference = session_of(original_bytes, CPU, optimize=False)
    tested = [session_of(fixed_bytes, provider, optimize) for optimize in (False, True)]
    witnesses = {
        "the original on the GPU": session_of(original_bytes, provider),
        "the result on the CPU": session_of(fixed_bytes, CPU),
    }
    count, misses = 0, []
    for label, feed in edge_feeds(original):
        try:
            wanted = reference.run(None, feed)
        except Exception:  # the model does not take these sizes
            continue
        count += 1
        if miss := next(filter(None, (miss_of(each, feed, wanted, tolerance) for each in tested)), None):
            also = [f" (also {name})" for name, each in witnesses.items() if miss_of(each, feed, wanted, tolerance)]
            misses.append(f"{label}: {miss}{''.join(also)}")
    return count, misses


def rule_outcome(source, provider):
    if isinstance(source, Path):
        return verdict_on(surgery.fix(source, target="cuda"), provider)
    text, target = source
    original = parse(text)
    result = surgery.fix(original, target=target, verify=target == "cuda")  # another release's counts would differ
    is_right, line = verdict_on(result, provider) if target == "cuda" else (True, f"for {target}.")
    count, misses = edge_misses(original, result.model, provider)
    line += f" Edge values: {count - len(misses)} of {count} right."
    return is_right and count > 0 and not misses, "\n        ".join([line, *misses[:MOST_SHOWN]])


def training_outcome(path, provider):
    arrays = np.load(path.with_name(f"{path.name.split('.')[0]}.npz"))
    data = {key.removeprefix("s0/in/"): arrays[key] for key in arrays if key.startswith("s0/in/")}
    options = {"loss": "mse", "steps": 10, "shuffle": False, "threads": 1}
    cpu, gpu = (
        surgery.train(path, data | {"target": arrays["target"]}, device=device, **options)
        for device in ("cpu", "cuda" if provider == CUDA else "cpu")
    )
    off = np.max(np.abs(np.subtract(cpu.losses, gpu.losses) / cpu.losses))
    line = f"{gpu.verdict} on {gpu.device}, {cpu.verdict} on cpu, losses off by {off:.1e}"
    return off < 1e-3 and gpu.verdict == "passed", line


def in_own_process(function, *arguments):
    """One CUDA error spoils every later run of its process, and a kernel may kill it."""
    try:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            return pool.submit(function, *arguments).result()
    except Exception as error:
        return False, f"{type(error).__name__}: {error}"


def report(function, models, words, provider):
    """Each line is printed when it is known, so that a run that is cut short still tells something."""
    chosen = {name: model for name, model in models.items() if not words or any(word in name for word in words)}
    right = 0
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        names = {pool.submit(in_own_process, function, model, provider): name for name, model in chosen.items()}
        for future in as_completed(names):
            is_right, line = future.result()
            right += bool(is_right)
            print("ok  " if is_right else "FAIL", f"{names[future]}: {line}", flush=True)
    print(f"{right} of {len(chosen)} right on {provider}")
    return 0 < right == len(chosen)


def fixtures_in(folder):
    return {path.name: path for path in sorted(ROOT.glob(f"fixtures/{folder}/*.onnx"))}


def token_feed(session, batch, length):
    ids = np.random.default_rng(0).integers(5, 30, (batch, length))
    arrays = {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
        "position_ids": np.broadcast_to(np.arange(length), ids.shape),
    }
    inputs = session.get_inputs()
    if unknown := [each.name for each in inputs if each.name not in arrays]:
        raise ValueError(f"there are no values for its inputs {unknown}")
    return {each.name: arrays[each.name].astype(each.type.removeprefix("tensor(")[:-1]) for each in inputs}


def milliseconds(sessions, feed, rounds):
    """The median of each session's runs. They take turns, and a run ends when its outputs are on the host."""
    times = [[] for _ in sessions]
    for _ in range(rounds):
        for session, own in zip(sessions, times, strict=True):
            start = time.perf_counter()
            session.run(None, feed)
            own.append(time.perf_counter() - start)
    return [1e3 * statistics.median(own[rounds // 10 :]) for own in times]


def time_outcome(path, provider):
    result = surgery.fix(path, target="cuda")
    is_right, line = verdict_on(result, provider)
    if result.verdict == "failed":
        return False, line
    with tempfile.TemporaryDirectory() as folder:
        result.save(fixed := Path(folder, "fixed.onnx"))
        sessions = [session_of(str(each), provider) for each in (path, fixed)]
        for batch, length in SIZES:
            feed = token_feed(sessions[0], batch, length)
            try:
                sessions[0].run(None, feed)
            except Exception:  # as when its table of positions is shorter
                line += f"\n        {batch} x {length}: the original does not run"
                continue
            before, after = milliseconds(sessions, feed, 110 if provider == CUDA else 2)
            line += f"\n        {batch} x {length}: {before:.2f} > {after:.2f} ms, {after / before:.2f}"
    return is_right, line


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["rules", "training", "time"])
    parser.add_argument("words", nargs="*")
    parser.add_argument("--dry", action="store_true")
    args = parser.parse_intermixed_args()
    provider = CPU if args.dry else CUDA
    if provider not in ort.get_available_providers():
        sys.exit(f"onnxruntime {ort.__version__} has no {provider}. Install onnxruntime-gpu in its place.")
    if args.command == "time":  # one at a time, or they would slow each other
        return all([report(time_outcome, {path: Path(path)}, (), provider) for path in args.words])  # noqa: C419
    if args.command == "rules":
        return report(rule_outcome, CASES | fixtures_in("exports"), args.words, provider)
    return report(training_outcome, fixtures_in("train"), args.words, provider)


if __name__ == "__main__":
    sys.exit(not main())
