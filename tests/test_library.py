import concurrent.futures
import os
import subprocess
import sys

import onnx
import onnx_graphsurgeon as gs
import onnx_ir as ir
import pytest
from harness import operators, parse

import surgery
import surgery.rulekit

MODEL = "g (float[N,2] x) => (float[N,2] y) <float[2] w = ?> { a = Identity(x)  v = Sqrt(w)  y = Mul(a, v) }"


@pytest.mark.parametrize(
    ("convert", "back"),
    [(lambda model: model, lambda model: model), (ir.from_proto, ir.to_proto), (gs.import_onnx, gs.export_onnx)],
    ids=["proto", "ir", "graphsurgeon"],
)
def test_the_result_is_of_the_kind_given_and_the_input_is_unchanged(convert, back):
    given = convert(parse(MODEL))
    before = back(given).SerializeToString()
    result = surgery.fix(given)
    assert type(result.model) is type(given)
    assert (operators(back(result.model)), result.verdict) == (["Mul"], "passed")
    assert back(given).SerializeToString() == before


def test_a_path_gives_a_proto_and_nothing_is_printed(tmp_path, capfd):
    onnx.save(parse(MODEL), tmp_path / "m.onnx")
    assert isinstance(surgery.fix(tmp_path / "m.onnx").model, onnx.ModelProto)
    assert capfd.readouterr() == ("", "")


def test_check_finds_what_fix_would_do():
    report = surgery.check(parse(MODEL))
    assert [(each.rule, each.severity, each.node) for each in report.findings] == [
        ("identity", "info", "a"),
        ("constant-subgraph", "info", "v"),
    ]


def test_threads_do_not_disturb_each_other():
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        assert [result.verdict for result in pool.map(surgery.fix, [parse(MODEL)] * 3)] == ["passed"] * 3


@pytest.mark.parametrize("module", [surgery, surgery.rulekit])
def test_every_declared_name_exists(module):
    assert all(hasattr(module, name) for name in module.__all__)


def test_builds_that_overwrite_each_other_are_reported(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime_gpu-1.32.0.dist-info").mkdir()
    (tmp_path / "onnxruntime_gpu-1.32.0.dist-info" / "METADATA").write_text("Name: onnxruntime-gpu\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "then `pip install onnxruntime-gpu`" in surgery.check(parse(MODEL)).findings[0].message


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_imports_nothing():
    script = "import os, sys, surgery; os.fork() or os._exit('onnx' in sys.modules); print(os.wait()[1])"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "0\n"
