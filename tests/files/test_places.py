"""Every command checks every output before its work, and a refusal changes no file."""

import argparse
import errno
import os
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from harness import parse, save_apart

import surgery
from surgery.cli import main
from surgery.cli.arguments import parser
from surgery.files import load
from surgery.files.places import _KEYWORDS
from surgery.runtime import Runner

on_posix = pytest.mark.skipif(os.name != "posix", reason="needs pipes and links")

TRAIN = "train m.onnx --loss mse --data d.npz"
MODEL_OUTPUTS = [
    "fix m.onnx -o {}",
    "fix m.onnx --force -o {}",
    "edit m.onnx --rename x=z -o {}",
    "merge m.onnx other.onnx -o {}",
    f"{TRAIN} -o {{}}",
    "grad m.onnx --loss mse -o {}",
    "artifacts m.onnx --from-checkpoint c.ckpt -o {}",
    "debug m.onnx -c save -o {}",
]
FILE_OUTPUTS = [
    *MODEL_OUTPUTS,
    "check m.onnx --report {}",
    "fix m.onnx -o o.onnx --report {}",
    "compare m.onnx other.onnx --report {}",
    f"{TRAIN} -o o.onnx --report {{}}",
    f"{TRAIN} -o o.onnx --checkpoint {{}}",
]
FOLDER_OUTPUTS = ["fix m.onnx other.onnx -o {}", "fix export -o {}", "artifacts m.onnx --loss mse -o {}"]
NO_FILES = [
    ("export", "it is a folder"),
    ("new/", "it names a folder"),
    ("new/.", "it names a folder"),
    ("other.onnx/", "it names a folder"),
    ("nowhere/o.html", "nowhere does not exist"),
    ("''", "it is no path"),
    ("n" * 300, "too long"),
    ("locked/o.html", "Permission denied"),
    ("m.onnx.data", "the weights of the input m.onnx"),
    ("export/e.onnx.data", "e.onnx"),
]
SPECIAL = [
    ("pipe", "not a regular file"),
    ("to-pipe", "not a regular file"),
    ("to-folder", "it is a folder"),
]


def write_model(path):
    model = parse("g (float[N,64] x) => (float[N,8] y) <float[64,8] w = ?> { a = Identity(x)  y = MatMul(a, w) }")
    save_apart(model, path)


def contents():
    return {path: (path.is_symlink(), path.is_file() and path.read_bytes()) for path in Path().rglob("*")}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("export", "locked", "samples/test_data_set_0"):
        Path(name).mkdir(parents=True)
    for name in ("m.onnx", "other.onnx", "export/e.onnx"):
        write_model(name)
    x = np.ones((2, 64), np.float32)
    np.savez("s.npz", x=x)
    np.savez("d.npz", x=x, target=np.ones((2, 8), np.float32))
    onnx.save_tensor(onnx.numpy_helper.from_array(x, "x"), "samples/test_data_set_0/input_0.pb")
    for name in ("c.ckpt", "code.py", "value.npy", "ops.so"):
        Path(name).write_text("# kept")
    touch = Path.touch

    def touch_unless_locked(path, **options):  # Permissions do not stop the superuser.
        if path.parent.name == "locked":
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        touch(path, **options)

    monkeypatch.setattr(Path, "touch", touch_unless_locked)


@pytest.fixture
def complaint(capsys, monkeypatch):
    """What a command says when it refuses. It may read no model and start no runtime before that."""

    def too_late(*_, **__):
        pytest.fail("the work has begun")

    def run(line):
        before = contents()
        with monkeypatch.context() as patch:
            patch.setattr("surgery.files.model.document.kind_of", too_late)
            patch.setattr(Runner, "warm_up", too_late)
            assert main(shlex.split(line)) == 2
        assert contents() == before
        return " ".join(capsys.readouterr().err.split())

    return run


@pytest.mark.parametrize("command", FILE_OUTPUTS)
def test_places_that_take_no_file(complaint, command):
    for place, words in NO_FILES:
        assert words in complaint(command.format(place)), place


@on_posix
@pytest.mark.parametrize("command", FILE_OUTPUTS)
def test_special_files_and_links_to_them(complaint, command):
    os.mkfifo("pipe")
    Path("to-pipe").symlink_to("pipe")
    Path("to-folder").symlink_to("export")
    for place, words in SPECIAL:
        assert words in complaint(command.format(place)), place


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize("command", FILE_OUTPUTS)
def test_a_link_to_a_stream_that_is_redirected_to_a_file(complaint, command):
    with Path("redirected").open("wb") as stream:
        Path("stdout").symlink_to(f"/proc/self/fd/{stream.fileno()}")
        assert "an open stream" in complaint(command.format("stdout"))


@pytest.mark.parametrize("command", FOLDER_OUTPUTS)
def test_places_that_take_no_folder(complaint, command):
    for place, words in [("s.npz", "it is a file"), ("no/where", "does not exist"), ("locked", "Permission denied")]:
        assert words in complaint(command.format(place)), place
    for name in ("m.onnx", "e.onnx", "checkpoint"):
        Path("out", name).mkdir(parents=True)
    assert "it is a folder" in complaint(command.format("out/"))


@pytest.mark.parametrize("command", MODEL_OUTPUTS)
def test_names_that_stand_for_another_format(complaint, command):
    for name in ("o.ort", "o.ORT"):
        assert "python -m onnxruntime.tools.convert_onnx_models_to_ort o.onnx" in complaint(command.format(name))
    assert "reads such a name as text" in complaint(command.format("o.json"))


@pytest.mark.parametrize(
    ("line", "role"),
    [
        ("fix m.onnx -o s.npz --samples s.npz", "--samples"),
        ("fix m.onnx -o export/../S.NPZ --samples s.npz", "--samples"),
        ("fix m.onnx -o samples/test_data_set_0/input_0.pb --samples samples", "--samples"),
        ("fix m.onnx -o code.py --rules code.py", "--rules"),
        ("fix m.onnx -o code.py --reference code.py:model", "--reference"),
        ("fix m.onnx -o ops.so --ops-library ops.so", "--ops-library"),
        ("fix m.onnx -o o.html --report o.html", "--report"),
        ("edit m.onnx -o other.onnx --weights other.onnx", "--weights"),
        ("edit m.onnx -o value.npy --constant x=value.npy", "--constant"),
        ("merge m.onnx other.onnx -o s.npz --samples s.npz", "--samples"),
        ("compare m.onnx other.onnx --report other.onnx", "the model"),
        (f"{TRAIN} -o d.npz", "--data"),
        (f"{TRAIN} -o s.npz --validation s.npz", "--validation"),
        (f"{TRAIN} -o c.ckpt --resume c.ckpt", "--resume"),
        (f"{TRAIN} -o o.onnx --checkpoint o.onnx", "--checkpoint"),
        (f"{TRAIN} -o o.onnx --checkpoint o.onnx.data", "--checkpoint"),
        (f"{TRAIN} -o o.onnx --checkpoint m.onnx", "the model"),
        (f"{TRAIN} -o o.onnx --validation o.onnx.checkpoint", "--validation"),
        ("grad m.onnx --loss other.onnx -o other.onnx", "--loss"),
        ("grad m.onnx --loss code.py:loss -o code.py", "--loss"),
        ("grad m.onnx --loss mse --optimizer sgd -o o.onnx --samples o.state.safetensors", "--samples"),
        ("artifacts m.onnx --from-checkpoint c.ckpt -o c.ckpt", "--from-checkpoint"),
        ("artifacts eval_model.onnx --loss mse -o .", "the model"),
        ("debug m.onnx -c save -o m.onnx", "the model"),
    ],
)
def test_no_other_file_of_the_run_is_overwritten(complaint, line, role):
    assert f"({role})" in complaint(line)


@on_posix
def test_a_file_of_the_run_is_known_behind_a_link(complaint):
    Path("link.npz").symlink_to("s.npz")
    Path("here").symlink_to(".")
    for line in ("-o s.npz --samples link.npz", "-o link.npz --samples s.npz", "-o here/s.npz --samples s.npz"):
        assert "(--samples)" in complaint(f"fix m.onnx {line}")


def test_train_looks_for_room_first(complaint, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _, real=shutil.disk_usage: real(".")._replace(free=100))
    assert "has 100 free" in complaint(f"{TRAIN} -o o.onnx")


def test_every_option_that_names_a_file_is_known():
    (commands,) = (action for action in parser()._actions if isinstance(action, argparse._SubParsersAction))
    named = {
        action.dest
        for command in commands.choices.values()
        for action in command._actions
        if str(action.metavar).startswith(("PATH", "FILE", "OUT.", "MODEL", "TRACE", "DONOR"))
    }
    assert "samples" in named
    assert named <= set(_KEYWORDS)


def test_the_library_remembers_what_it_read_until_it_saves(monkeypatch, tmp_path):
    with surgery.Trainer("m.onnx", loss="mse", verify=False) as trainer, surgery.debug("m.onnx", samples="s.npz") as at:
        saves = [
            (surgery.fix("m.onnx", samples="s.npz", verify=False).save, "s.npz"),
            (surgery.fix(ir.load("m.onnx"), verify=False).save, "m.onnx.data"),
            (surgery.edit("m.onnx", weights="other.onnx", verify=False).save, "other.onnx.data"),
            (surgery.merge("m.onnx", "other.onnx", samples="s.npz", verify=False).save, "s.npz"),
            (surgery.grad("m.onnx", loss="mse", samples="d.npz", verify=False).save, "d.npz"),
            (surgery.train("m.onnx", "d.npz", loss="mse", verify=False).save, "d.npz"),
            (trainer.save, "m.onnx.data"),
            (trainer.save_checkpoint, "m.onnx"),
            (at.save, "s.npz"),
        ]
        before = contents()
        for save, name in saves:
            with monkeypatch.context() as patch, pytest.raises(surgery.WriteError, match="would overwrite"):
                patch.chdir("export")
                save(tmp_path / name)
            with pytest.raises(surgery.UsageError, match="names a folder"):
                save("new/")
        assert contents() == before


def test_the_library_checks_a_checkpoint_before_the_first_step():
    with pytest.raises(surgery.WriteError, match="Permission denied"):
        surgery.train("m.onnx", "d.npz", loss="mse", checkpoint="locked/c", on_step=pytest.fail)


@on_posix
def test_a_link_to_a_file_is_replaced_and_the_file_stays():
    before = Path("other.onnx").read_bytes()
    Path("o.onnx").symlink_to("other.onnx")
    load("m.onnx").save("o.onnx")
    assert not Path("o.onnx").is_symlink()
    assert Path("other.onnx").read_bytes() == before
