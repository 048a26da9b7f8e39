"""The library, called from a plain script, from a notebook and from several threads at once."""

import asyncio
import concurrent.futures
import contextlib
import io
import os
import subprocess
import sys
import threading

import onnx
import pytest
from harness import assert_same_outputs, operators, parse
from learners import linear, rows
from onnxscript.rewriter import RewriteRuleClassBase

import surgery
from surgery.facts.symbolic import sizes
from surgery.rulekit import adopt

# The threads are the first to touch the library, so they also race for its imports and for the cached kernel table.
SCRIPT = """
import concurrent.futures
import sys

import numpy as np

import surgery

print("started")
model = sys.argv[1]
batch = {"x": np.ones((5, 4), np.float32), "target": np.zeros((5, 3), np.float32)}


def fix():
    result = surgery.fix(model, report="page.html")
    result.save("fixed.onnx")
    return str(result.verdict), [step.rule for step in result.steps]


def check():
    return [finding.rule for finding in surgery.check(model, target="cuda").findings]


def train():
    with surgery.Trainer(model, loss="mse", lr=0.1) as trainer:
        return [trainer.step(batch) for _ in range(3)]


def debug():
    with surgery.debug(model) as debugger:
        debugger.resume()
        return debugger.verify().verdict


calls = [fix, check, train, debug, train]
with concurrent.futures.ThreadPoolExecutor(len(calls)) as pool:
    together = list(pool.map(lambda call: call(), calls))
alone = {call: call() for call in set(calls)}
assert together == [alone[call] for call in calls], (together, alone)
print(alone[fix], alone[debug])
"""


def test_a_script_without_a_main_guard_gets_from_threads_what_it_gets_alone(tmp_path):
    onnx.save(linear(), tmp_path / "model.onnx")
    (tmp_path / "script.py").write_text(SCRIPT, encoding="utf-8")
    # With these options, opening a text file in the locale's encoding is an error.
    strict = ["-X", "warn_default_encoding", "-W", "error::EncodingWarning"]
    done = subprocess.run(
        [sys.executable, *strict, "script.py", "model.onnx"],
        cwd=tmp_path,
        env=os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")},
        capture_output=True,
        text=True,
    )
    assert (done.stdout, done.stderr) == ("started\n('passed', ['identity']) passed\n", "")


def test_a_notebook_has_a_running_loop_and_streams_that_are_no_files(monkeypatch):
    streams = {name: io.StringIO() for name in ("stdin", "stdout", "stderr")}
    for name, stream in streams.items():
        monkeypatch.setattr(sys, name, stream)

    async def cell():
        with surgery.Trainer(linear(), loss="mse", lr=0.1) as trainer:
            assert trainer.step(rows()) > trainer.evaluate(rows())
        return surgery.fix(linear())

    assert asyncio.run(cell()).verdict == "passed"
    assert [stream.getvalue() for stream in streams.values()] == ["", "", ""]


@pytest.fixture
def restless_threads():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(usual)


def test_a_size_stays_equal_to_itself_while_other_threads_make_it(restless_threads):
    def halves(_):
        return [sizes.axis(f"contested {number}", 0) // 2 for number in range(3000)]

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(halves, range(4))
    assert all(other == first for other in others)


def test_threads_take_turns_with_an_onnxscript_rule_that_keeps_state():
    both_checked = threading.Barrier(2)

    class LeakyAsMax(RewriteRuleClassBase):
        def pattern(self, op, x):
            return op.LeakyRelu(x, _allow_other_attributes=True, _outputs=["y"])

        def check(self, context, x, y):
            self.alpha = y.producer().attributes["alpha"].value
            with contextlib.suppress(threading.BrokenBarrierError):
                both_checked.wait(0.5)
            return True

        def rewrite(self, op, x, y):
            return op.Max(x, op.Mul(x, op.Constant(value_float=self.alpha)))

    rule = adopt(LeakyAsMax.rule())
    models = [parse(f"g (float[N] x) => (float[N] y) {{ y = LeakyRelu<alpha={alpha}>(x) }}") for alpha in (0.25, 0.5)]
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda model: surgery.fix(model, rules=[rule], verify=False), models))
    for model, result in zip(models, results, strict=True):
        assert "Max" in operators(result.model)
        assert_same_outputs(model, result.model)
