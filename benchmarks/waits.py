"""Time three verified jobs beside an earlier commit, in one run.

    python benchmarks/waits.py COMMIT SMOLLM2.onnx WHISPER_ENCODER.onnx VIT.onnx

`export_served.py` writes the first two. The third is `google/vit-base-patch16-224`, traced with a fixed batch of 1.
"""

import compileall
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import SURGERY, measure

ROOT = Path(__file__).parents[1]
OPTIONS = [], [], ["--shape", "pixel_values=batch,3,224,224"]


def check_out(commit, folder):
    """`python -m` then finds these packages first, if it starts in the folder."""
    archive = subprocess.check_output(["git", "archive", commit, "surgery", "rules"], cwd=ROOT)
    subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
    (folder / "rules").rename(folder / "surgery_rules")
    compileall.compile_dir(folder, quiet=1)


def main(commit, *models):
    with tempfile.TemporaryDirectory() as old, tempfile.TemporaryDirectory() as new:
        check_out(commit, Path(old))
        for model, options in zip(models, OPTIONS, strict=True):
            command = [*SURGERY, "fix", str(Path(model).absolute()), "-o", "fixed.onnx", "--strict", *options]
            before, after = (measure(command, folder) for folder in (old, new))
            ratios = f"{after.seconds / before.seconds:.2f} of the time, {after.cpu / before.cpu:.2f} of the CPU time"
            print(f"{Path(model).name}: {after} against {before}: {ratios}", flush=True)
            for folder in (old, new):
                Path(folder, "fixed.onnx").unlink()


if __name__ == "__main__":
    main(*sys.argv[1:])
