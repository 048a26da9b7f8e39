"""Run commands on the extreme models in one process, under a cap on memory. Prints one JSON line for each run.

python tests/support/extreme_runs.py                   every command on every model, which takes many minutes
python tests/support/extreme_runs.py COMMAND:MODEL...  only those
"""

import contextlib
import io
import json
import resource
import sys
import tempfile
from pathlib import Path

from extreme_models import MODELS

from surgery.cli import main

CAP = 3 << 30
FORBIDDEN = "AveragePool,ConstantOfShape,DepthToSpace,Expand,LRN,LpPool,MaxPool,OneHot,Range,Split,Tile,Trilu"
COMMANDS = {
    "check": "check {model}",
    "fix": "fix {model} -o {out} --time-limit 1",
    "unverified": "fix {model} -o {out} --no-verify",
    "dynamic": "fix {model} -o {out} --no-verify --dynamic",
    "cuda": "fix {model} -o {out} --no-verify --target cuda",
    "training": "fix {model} -o {out} --no-verify --target ort-training --train w",
    "forbid": f"fix {{model}} -o {{out}} --no-verify --forbid {FORBIDDEN}",
    "compare": "compare {model} {model} --time-limit 1",
    "grad": "grad {model} -o {out} --loss mse --train w",
}


def run_all(runs):
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    with tempfile.TemporaryDirectory() as folder:
        model, out = Path(folder, "model.onnx"), Path(folder, "out.onnx")
        for run in runs:
            command, name = run.split(":")
            model.write_bytes(MODELS[name]().SerializeToString())
            with contextlib.redirect_stdout(text := io.StringIO()), contextlib.redirect_stderr(text):
                status = main([word.format(model=model, out=out) for word in COMMANDS[command].split()])
            print(json.dumps([run, status, " ".join(text.getvalue().split())]), flush=True)


if __name__ == "__main__":
    run_all(sys.argv[1:] or [f"{command}:{name}" for name in MODELS for command in COMMANDS])
