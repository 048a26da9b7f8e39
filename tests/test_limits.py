"""The limits of docs/reference/limits.md, on the command line and under caps on memory and time."""

import json
import os
import subprocess
import sys

import pytest
from extreme_models import MODELS
from paths import ROOT
from releases import reason_to_skip

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on mapped memory")

HANG_GUARD = 600
# For each run, its exit status and a part of what it says.
ANSWERS = {
    "check:fill": (0, "'big' takes at least 4,096 GB"),
    "check:endless Loop": (0, "the Loop 'z' never ends"),
    "check:sparse weight": (1, "onnxruntime does not load the model"),
    "check:huge tensor": (2, "holds 4 bytes"),
    "check:huge empty tensor": (2, "impossible shape"),
    "check:negative tensor": (2, "impossible shape"),
    "check:tensor of rank 100": (2, "has 100 axes"),
    "check:cycle": (2, "has a cycle"),
    "check:cycle through a body": (2, "has a cycle"),
    "check:200 nested Ifs": (2, "nested more deeply"),
    "check:type nested 200 deep": (2, "nested more deeply"),
    "check:recursion": (2, "calls itself"),
    "check:1,100 nested calls": (2, "nested more than 50 deep"),
    "check:doubling calls": (2, "functions expand to 3,221,225,470 nodes"),
    "fix:fill of 16 GB": (0, "takes at least 16 GB, so the model was not run"),
    "fix:doubling": (0, "so the model was not run"),
    "fix:slow product": (0, "does not end within the time limit"),
    "fix:huge input": (0, "too large to generate"),
    "fix:huge empty input": (0, "too large to generate"),
    "fix:negative input": (0, "Verdict: passed"),
    "fix:formula": (0, "Verdict:"),
    "fix:input of rank 100": (0, "too many axes"),
    "fix:type nested 40 deep": (1, "does not load the model"),
    "fix:30 nested Ifs": (0, "Verdict:"),
    "fix:long Loop": (0, "runs at least 9,223,372,036,854,775,807 times"),
    "fix:constant Loop": (0, "so the model was not run"),
    "compare:25 nested Loops": (0, "does not end within the time limit"),
    "compare:endless Loop": (0, "never ends"),
    "cuda:doubling": (0, "The default count is an estimate"),
    "cuda:long product": (0, "Memcpy nodes"),
    "training:25 nested Loops": (1, "copies of its body are too many"),
    "training:neighbours": (1, "sums more than 1024 channels"),
    "training:blocks": (1, "blocksize"),
    "forbid:window": (1, "rules out AveragePool"),
    "forbid:parts": (1, "too many to be meant"),
    "grad:endless Loop": (0, "never ends"),
    "grad:expand": (0, "so the model was not run"),
    "grad:25 nested Loops": (1, "nested more than 4 deep"),
}
# These meet the ten seconds that folding may take, unless `--time-limit` is shorter.
SLOW_TO_FOLD = ("slow product", "slow pool")
RUNS = [*ANSWERS, *(f"dynamic:{name}" for name in MODELS if name not in SLOW_TO_FOLD)]
RUNS = [run for run in RUNS if not reason_to_skip(f"[{run}]")]  # one process does them all, also for skipped tests


def python(*arguments):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # each thread's buffer would count toward the cap
    done = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, timeout=HANG_GUARD, env=environment, check=False
    )
    assert done.returncode == 0, done.stdout[-500:] + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def answers():
    lines = python(ROOT / "tests/support/extreme_runs.py", *RUNS).splitlines()
    return {run: (status, text) for run, status, text in map(json.loads, lines)}


@pytest.mark.parametrize("run", ANSWERS)
def test_the_answer_names_the_limit(answers, run):
    (status, text), (wanted_status, words) = answers[run], ANSWERS[run]
    assert words in text
    assert status == wanted_status


def test_no_rule_raises_on_any_extreme_model(answers):
    assert list(answers) == RUNS
    assert {run: text for run, (_, text) in answers.items() if "The rule raised" in text} == {}


def test_the_worker_cannot_take_the_machines_memory():
    # The pages are never touched, so nothing is used even if the cap fails.
    script = """
import mmap, os
from surgery.workers.memory import limit_memory
limit_memory(0)
try:
    mmap.mmap(-1, max(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2, 1 << 32), mmap.MAP_PRIVATE)
except OSError:
    print("refused")
"""
    assert python("-c", script).strip() == "refused"
