"""A save leaves every other model right, and saves to one path leave one whole model."""

import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from harness import parse, run, save_apart

import surgery
from surgery.cli import main
from surgery.files import load
from surgery.files.folders import staged

X = np.random.default_rng(0).random((1, 32), np.float32)


def computed(path):
    return run(onnx.load(path), {"x": X})[0]


def names(folder):
    return {path.name for path in Path(folder).iterdir()}


@pytest.fixture(autouse=True)
def right(tmp_path, monkeypatch):
    """What `export/m.onnx` computes. Fixing it folds the Transpose, so the data keeps its size and changes."""
    monkeypatch.chdir(tmp_path)
    Path("export").mkdir()
    model = parse("g (float[N,32] x) => (float[N,32] y) <float[32,32] w = ?> { t = Transpose(w)  y = MatMul(x, t) }")
    save_apart(model, "export/m.onnx")
    return computed("export/m.onnx")


def fix(source):
    assert main(["fix", source, "-o", source, "--no-verify"]) == 0


@pytest.mark.parametrize("source", ["export/m.onnx", "export"])
@pytest.mark.parametrize("backup", ["m.onnx.bak", "OLD.ONNX", "m.onnx~", ".hidden", "no suffix", "m.pb"])
def test_a_backup_of_any_name_stays_right(right, source, backup, caplog):
    shutil.copy("export/m.onnx", backup := Path("export", backup))
    for _ in range(2):
        fix(source)
        for path in (backup, "export/m.onnx"):
            np.testing.assert_allclose(computed(path), right, atol=1e-5)
    assert len(onnx.load("export/m.onnx").graph.node) == 1
    assert len(names("export")) == 4  # The second run takes no further name.
    if source != "export" or backup.name != "OLD.ONNX":  # which is then fixed as well
        assert f"go to m.onnx.1.data, since {backup.name} reads m.onnx.data" in caplog.text


@pytest.mark.parametrize(
    ("name", "location"),
    [
        ("export/old.json", "m.onnx.data"),
        ("export/old.txtpb", "m.onnx.data"),
        ("export/old", "./m.onnx.data"),
        ("above.onnx", "export/m.onnx.data"),
        ("export/below/old.onnx", "../m.onnx.data"),
        ("beside/old.onnx", "../export/m.onnx.data"),
        pytest.param("beside/old.onnx", "link", marks=pytest.mark.skipif(os.name != "posix", reason="needs links")),
    ],
)
def test_a_reader_is_found_wherever_it_lies_and_however_it_names_the_data(name, location):
    model = onnx.load("export/m.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    Path(name).parent.mkdir(exist_ok=True)
    onnx.save(model, name)
    if location == "link":
        Path("beside/link").symlink_to("../export/m.onnx.data")
    before = Path("export/m.onnx.data").read_bytes()
    fix("export/m.onnx")
    assert Path("export/m.onnx.data").read_bytes() == before != Path("export/m.onnx.1.data").read_bytes()


def test_a_backup_of_an_earlier_output_stays_right(right):
    load("export/m.onnx").save("o.onnx")
    shutil.copy("o.onnx", "o.bak")
    surgery.fix("export/m.onnx", verify=False).save("o.onnx")
    for path in ("o.onnx", "o.bak"):
        np.testing.assert_allclose(computed(path), right, atol=1e-5)


def test_a_model_that_lacks_its_data_is_not_given_anothers():
    shutil.copy("export/m.onnx", "m.onnx.bak")
    surgery.fix("export/m.onnx", verify=False).save("m.onnx")
    assert names(".") == {"export", "m.onnx.bak", "m.onnx", "m.onnx.1.data"}


def test_the_copy_of_a_folder_has_no_backup_without_its_data():
    shutil.copy("export/m.onnx", "export/m.onnx.bak")
    assert surgery.fix_all("export", verify=False).save("out") == []
    assert names("out") == {"m.onnx", "m.onnx.data"}


def test_files_that_are_no_models_do_not_hold_the_name():
    whole = Path("export/m.onnx").read_bytes()
    for name, data in {"empty": b"", "notes": b"m.onnx.data", "cut.onnx": whole[:-20], "noise": b":\x05abcde"}.items():
        Path("export", name).write_bytes(data)
    if os.name == "posix":
        os.mkfifo("export/pipe.onnx")
        Path("export/circle.onnx").symlink_to("circle.onnx")
    before = names("export")
    fix("export/m.onnx")
    assert names("export") == before


def marked(number):
    """A model whose name and weights both hold the number."""
    document = load("export/m.onnx")
    document.model.graph.name = str(number)
    document.model.graph.initializers["w"].const_value = ir.tensor(np.full((32, 32), number, np.float32))
    return document


def assert_whole(folder):
    graph = onnx.load(Path(folder, "m.onnx")).graph
    assert set(onnx.numpy_helper.to_array(graph.initializer[0]).flat) == {int(graph.name)}
    assert names(folder) == {"m.onnx", "m.onnx.data"}


def save_alone(document, folder):
    Path(folder).mkdir(exist_ok=True)
    document.save(Path(folder, "m.onnx"))


def save_in_folder(document, folder):
    with staged(Path(folder)) as stage:
        document.save(stage / "m.onnx")


@pytest.mark.parametrize("is_new", [True, False])
@pytest.mark.parametrize("first", [save_alone, save_in_folder])
@pytest.mark.parametrize("second", [save_alone, save_in_folder])
def test_a_save_that_starts_between_the_data_and_the_model_of_another(monkeypatch, first, second, is_new):
    Path("out").mkdir()
    if not is_new:
        save_alone(marked(0), "out")
    replace, others = Path.replace, []

    def then_let_another_in(draft, place):
        replace(draft, place)
        if place.parts[-2:] == ("out", "m.onnx.data") and threading.current_thread() is threading.main_thread():
            others.append(other := threading.Thread(target=second, args=(marked(2), "out")))
            other.start()
            other.join(0.1)  # in vain, as long as it waits for its turn

    monkeypatch.setattr(Path, "replace", then_let_another_in)
    first(marked(1), "out")
    others[0].join()
    assert_whole("out")
    assert onnx.load("out/m.onnx").graph.name == "2"


@pytest.mark.parametrize("save", [save_alone, save_in_folder])
def test_threads_that_save_to_one_path(save):
    documents = [marked(number) for number in range(4)]
    with ThreadPoolExecutor(len(documents)) as pool:
        for turn in range(10):
            folder = f"out{turn // 2}"
            list(pool.map(save, documents, [folder] * len(documents)))
            assert_whole(folder)


SAVING = """
import sys
from surgery.files import load
document = load(sys.argv[1])
for _ in sys.stdin:
    document.save("out/m.onnx")
    print(flush=True)
"""


def test_processes_that_save_to_one_path():
    Path("out").mkdir()
    for number in (1, 2):
        marked(number).save(f"{number}.onnx")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with (
        subprocess.Popen([sys.executable, "-c", SAVING, "1.onnx"], **pipes) as one,
        subprocess.Popen([sys.executable, "-c", SAVING, "2.onnx"], **pipes) as two,
    ):
        for _ in range(30):
            for process in (one, two):
                process.stdin.write(b"\n")
            assert one.stdout.readline() and two.stdout.readline()
            assert_whole("out")


def test_a_result_whose_source_another_has_replaced_is_not_saved():
    late = load("export/m.onnx")
    marked(1).save("export/m.onnx")
    with pytest.raises(surgery.ModelError, match="changed after the model was loaded"):
        late.save("export/m.onnx")
    assert_whole("export")
