"""Where a page may go, and that asking for one changes nothing else."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from harness import parse

import surgery
from surgery.cli import main
from surgery.files import load
from surgery.runtime import Runner
from surgery.verify import SampleSet, Tolerance, regions
from surgery.verify.diagnosis.growth import error_growth
from surgery.verify.snapshot import Seeds, Snapshot

MODEL = """g (float[N,300] x) => (float[N,300] y) <float[300] w = ?> {
    a = Identity(x)
    b = Neg(w)
    y = Mul(a, b) }"""


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("check missing.onnx --report nowhere/page.html", "nowhere does not exist"),
        ("check missing.onnx --report folder.html", "it is a folder"),
        (f"check missing.onnx --report {'long' * 99}.html", "too long"),
        ("compare missing.onnx --report samples.npz", "must end in .html"),
        ("check model.onnx --report ./model.onnx", "would overwrite model.onnx"),
        ("compare model.onnx missing.html --report missing.html", "would overwrite missing.html"),
        ("check model.onnx --report link.html", "would overwrite model.onnx"),
        ("check model.onnx --report weights.html", "would overwrite"),
        ("fix model.onnx -o out.html --report out.html", "would overwrite out.html"),
        ("train missing.onnx -o out.html --steps 0 --report out.html", "would overwrite out.html"),
        (
            "train model.onnx -o out.onnx --loss mse --steps 0 --checkpoint c.html --report c.html",
            "would overwrite c.html",
        ),
    ],
    ids=lambda words: words[:60],
)
def test_a_bad_path_is_refused_before_the_work(command, complaint, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model = parse(MODEL)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.ones(300, np.float32), "w"))
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights.html")
    (tmp_path / "folder.html").mkdir()
    (tmp_path / "link.html").symlink_to("model.onnx")
    before = files_in(tmp_path)
    assert main(command.split()) == 2
    assert complaint in capsys.readouterr().err
    assert files_in(tmp_path) == before


def test_the_result_is_the_same_with_a_page(report):
    plain, shown = surgery.fix(parse(MODEL)), surgery.fix(parse(MODEL), report=report)
    assert len(shown.steps) > 1
    assert (shown.model, shown.to_json()) == (plain.model, plain.to_json())
    assert list(files_in(report.parent)) == [report.name]


def test_the_result_outlives_a_page_that_cannot_be_written(report):
    def obstruct(stage):
        if stage == "Writing the report":
            report.mkdir()

    result = surgery.fix(parse(MODEL), verify=False, report=report, progress=obstruct)
    assert result.ok
    assert [each.message for each in result.findings if each.rule == "report"] == [
        f"cannot write {report}: it is a folder; name a file."
    ]


def test_nothing_of_it_is_imported_without_a_report(tmp_path):
    onnx.save(parse(MODEL), tmp_path / "model.onnx")
    script = """import sys, surgery.cli
assert surgery.cli.main(["fix", "model.onnx", "-o", "out.onnx"]) == 0
assert not {"surgery.reporting", "surgery.verify.diagnosis.growth"} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def growth_of(*texts):
    models = [load(parse(text)).model for text in texts]
    with Runner() as runner:
        first, second = (Snapshot(model, runner, Seeds()) for model in models)
        return error_growth(first, second, SampleSet(models[0], [], Tolerance()), lambda _: None)


def test_error_growth_holds_few_tensors_at_once(monkeypatch):
    held, probe = [], Snapshot.probe

    def watched(*arguments):
        (outputs,) = probe(*arguments)
        held.append(sum(array.nbytes for array in outputs.values()))
        return [outputs]

    monkeypatch.setattr(Snapshot, "probe", watched)
    monkeypatch.setattr(regions, "_BYTES_AT_ONCE", 12_000)
    chain = " ".join(f"v{n + 1} = Mul(v{n}, k)" for n in range(12))
    growth = growth_of(
        *(f"g (float[1000] v0) => (float[1000] v12) <float k = {{{k}}}> {{ {chain} }}" for k in (1, 1.1))
    )
    assert [point.tensor for point in growth.points] == [f"v{n}" for n in range(1, 13)]
    assert [point.distance for point in growth.points] == pytest.approx([1.1**n - 1 for n in range(1, 13)], rel=1e-4)
    assert max(held) == 12_000


@pytest.mark.parametrize(
    ("second", "obstacle"),
    [
        ("g (float[2] x) => (float[2] z) { z = Neg(x) }", "No computed tensor has the same name"),
        ("g (float[2] x) => (float[2] y) { y = Neg(x) z = local.Unknown(x) }", "runs both models on no input"),
    ],
)
def test_error_growth_says_why_there_is_none(second, obstacle):
    growth = growth_of("g (float[2] x) => (float[2] y) { y = Neg(x) }", second)
    assert not growth.points and obstacle in growth.obstacle
