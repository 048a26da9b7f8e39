"""Fix a model of 5 GB with external data under a cap on memory, convert it so, and then fix it with verification.

python benchmarks/large_model.py [FOLDER]

It needs Linux, and 16 GB free in FOLDER (default: the temporary folder). Its files are deleted afterwards.
"""

import contextlib
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

CAP, VERIFYING_CAP, DISK = 10**9, 3 * 10**9, 16 * 10**9
WIDTH, WORDS, LAYERS = 4096, 66_000, 28
ROWS_AT_ONCE = 1000


def write_model(path):
    """Each weight gives a rule a reason to read it. The three tables have 1.08 GB each."""
    lines = [
        "a = Gather(table, ids)  b = Gather(twin, ids)  h0 = Add(a, b)",  # hashed, and merged
        *(  # transposed, and then scaled
            f"t{n} = Transpose(w{n})  m{n} = MatMul(h{n}, t{n})  g{n} = Add(m{n}, bias{n})"
            f" s{n} = Mul(g{n}, gain{n})  h{n + 1} = Tanh(s{n})"
            for n in range(LAYERS)
        ),
        f"t = Transpose(head)  logits = MatMul(h{LAYERS}, t)",  # too large to fold
    ]
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 18]> g (int64[N] ids) => (float[N, {WORDS}] logits) {{{" ".join(lines)}}}'
    )
    weights = [("table", WORDS, 0), ("twin", WORDS, 0), ("head", WORDS, 1)]
    for n in range(LAYERS):
        weights += [(f"w{n}", WIDTH, 3 * n + 2), (f"bias{n}", 1, 3 * n + 3), (f"gain{n}", 1, 3 * n + 4)]
    with path.with_suffix(".onnx.data").open("wb") as file:
        for name, rows, seed in weights:
            tensor = model.graph.initializer.add(name=name, data_type=onnx.TensorProto.FLOAT, dims=[rows, WIDTH])
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in (("location", path.name + ".data"), ("offset", file.tell())):
                tensor.external_data.add(key=key, value=str(value))
            rng = np.random.default_rng(seed)
            for left in range(rows, 0, -ROWS_AT_ONCE):
                numbers = (rng.random((min(left, ROWS_AT_ONCE), WIDTH), np.float32) - 0.5) / 20
                file.write(numbers + name.startswith("gain"))
    onnx.save(model, path)


def resident_bytes(pid):
    """Of a process, and then of each below it. Pages of mapped files count."""
    with contextlib.suppress(OSError):
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * resource.getpagesize()
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        children = [child for each in lists for child in each.read_text().split()]
        return [own, *(size for child in children for size in resident_bytes(child))]
    return [0]


def measure(label, folder, *options, cap=None):
    command = [sys.executable, "-m", "surgery", "fix", "model.onnx", "-o", "fixed.onnx", "--json", *options]
    limit = cap and (lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap)))
    start, peak, own = time.perf_counter(), 0, 0
    with tempfile.TemporaryFile() as out:
        environment = os.environ | {"TMPDIR": str(folder)}
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=out, preexec_fn=limit)
        while process.poll() is None:
            sizes = resident_bytes(process.pid)
            peak, own = max(peak, sum(sizes)), max(own, sizes[0])
            time.sleep(0.01)
        out.seek(0)
        report = json.loads(out.read() or "{}")
    print(f"{label}: exit status {process.returncode}, {time.perf_counter() - start:.0f} s, peak {peak / 1e6:.0f} MB")
    print(f"  without the worker: {own / 1e6:.0f} MB")
    print(f"  {report.get('verdict')}; steps: {report.get('steps')}")
    for finding in report.get("findings", ()):
        print(f"  {finding['severity']}: {finding['message']}")
    for path in folder.glob("fixed.onnx*"):
        print(f"  {path.name}: {path.stat().st_size / 1e6:.0f} MB")
        path.unlink()
    return process.returncode == 0 and peak <= (cap or peak)


def main(parent=None):
    with tempfile.TemporaryDirectory(dir=parent) as name:
        if shutil.disk_usage(name).free < DISK:
            sys.exit(f"{Path(name).parent} has less than {DISK // 10**9} GB free")
        write_model(model := Path(name, "model.onnx"))
        print(f"model: {model.with_suffix('.onnx.data').stat().st_size / 1e6:.0f} MB")
        conversions = [(), *(("--precision", each) for each in ("float16", "int8", "int4"))]
        runs = [("--no-verify", *each) for each in conversions]
        held = [measure(f"{' '.join(options)}, capped", model.parent, *options, cap=CAP) for options in runs]
        held.append(measure("verified, capped", model.parent, cap=VERIFYING_CAP))
    sys.exit(not all(held))


if __name__ == "__main__":
    main(*sys.argv[1:])
