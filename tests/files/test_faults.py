"""A full disk, an interrupt or a kill, in the middle of a command."""

import errno
import io
import itertools
import os
import pickle
import select
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from learners import linear

import surgery
from surgery.cli import main
from surgery.files import load, write_folder
from surgery.files.folders import staged
from surgery.files.model.layouts import write_pieces
from surgery.files.tensors import tensor_chunks
from surgery.processes import Worker

on_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def after_each_change(monkeypatch, action):
    def watched(change):
        def call(*args, **kwargs):
            change(*args, **kwargs)
            action()

        return call

    for name in ("rename", "replace", "unlink"):
        monkeypatch.setattr(Path, name, watched(getattr(Path, name)))


def test_each_model_of_a_folder_is_whole_between_any_two_changes(models, expected, external, monkeypatch):
    paths = [external, *(shutil.copy(external, external.with_name(name)) for name in ("a.onnx", "z.onnx"))]
    documents, seen = {path.name: load(path) for path in paths}, []
    with staged(external.parent) as stage:
        for name, document in documents.items():
            initializers = document.model.graph.initializers
            initializers["w"].const_value = initializers["packed"].const_value
            initializers.add(initializers.pop("w"))  # Old offsets are now wrong for the new data.
            document.save(stage / name)
        new = models.run(stage / name)
        after_each_change(monkeypatch, lambda: seen.extend(tuple(models.run(path)) for path in paths))
    monkeypatch.undo()
    assert set(seen) == {tuple(expected), tuple(new)}
    assert {path.name for path in contents(external.parent)} == {n + end for n in documents for end in ("", ".data")}


def test_ctrl_c_leaves_all_of_a_folders_files_old_or_all_new(tmp_path, monkeypatch):
    seen = set()
    for moment in range(12):
        write_folder(tmp_path, dict.fromkeys("ab", b"old"))
        changes = itertools.count()

        def interrupt(changes=changes, moment=moment):
            if next(changes) == moment:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            after_each_change(patch, interrupt)
            try:
                write_folder(tmp_path, dict.fromkeys("ab", b"new"))
            except KeyboardInterrupt:
                seen.add(tuple(contents(tmp_path).values()))
    assert seen == {(b"old", b"old"), (b"new", b"new")}


@pytest.mark.parametrize("room", [0, 1])
def test_a_step_is_not_written_without_its_state(tmp_path, monkeypatch, room):
    gradients, writes = surgery.grad(linear(), loss="mse", optimizer="adam", verify=False), itertools.count()

    def write(*arguments):
        if next(writes) == room:
            raise OSError(errno.ENOSPC, "disk full")
        return write_pieces(*arguments)

    monkeypatch.setattr("surgery.files.atomic.write_pieces", write)
    with pytest.raises(surgery.WriteError, match="disk full"):
        gradients.save(tmp_path / "step.onnx")
    assert contents(tmp_path) == {}


def test_no_room_for_scratch_files(single, monkeypatch, capsys):
    monkeypatch.setattr("tempfile.tempdir", str(single.parent / "gone"))
    assert main(["check", str(single)]) == 2
    assert "gone" in capsys.readouterr().err


def test_a_full_disk_is_not_blamed_on_a_rule(models, monkeypatch):
    def full(**_):
        raise OSError(errno.ENOSPC, "disk full")

    weight = onnx.numpy_helper.from_array(np.ones((2, 512), np.float32), "w")
    model = models.parse("g (float[n, 512] x) => (float[n, 2] y) { t = Transpose(w)  y = MatMul(x, t) }", weight)
    monkeypatch.setattr("tempfile.mkstemp", full)
    with pytest.raises(surgery.WriteError, match="disk full"):
        surgery.fix(model, verify=False)


def test_a_worker_is_not_asked_again_after_half_an_answer(monkeypatch):
    def short_of_memory(file):
        file.read(3)
        raise MemoryError

    worker = Worker("inference")
    monkeypatch.setattr(pickle, "load", short_of_memory)
    with pytest.raises(MemoryError):
        worker.ask("release", seconds=120)
    assert not worker.is_running


def test_a_checkpoint_never_replaces_weights(external, capsys):
    np.savez(data := external.with_name("d.npz"), x=0)
    for checkpoint in (f"{external}.data", f"{external}.out.data"):
        options = ["--loss", "mse", "--data", data, "--checkpoint", checkpoint, "-o", f"{external}.out"]
        assert main(["train", *map(str, [external, *options])]) == 2
        assert "would overwrite" in capsys.readouterr().err


def command_with(setup, *arguments, folder):
    script = f"import os, signal, sys\nsignal.signal(2, signal.default_int_handler)\n{setup}\nimport surgery.__main__"
    (scratch := folder / "scratch").mkdir()
    environment = os.environ | {"TMPDIR": str(scratch)}
    return subprocess.run([sys.executable, "-c", script, *arguments], env=environment, capture_output=True, text=True)


@on_posix
def test_ctrl_c_during_the_imports(tmp_path):
    setup = "sys.addaudithook(lambda event, args: event == 'import' and args[0] == 'numpy' and signal.raise_signal(2))"
    done = command_with(setup, "rules", folder=tmp_path)
    assert (done.returncode, done.stderr) == (130, "surgery: interrupted\n")


@on_posix
def test_sigterm_while_writing_leaves_nothing_behind(external):
    before, setup = contents(external.parent), "os.fsync = lambda _: signal.raise_signal(signal.SIGTERM)"
    done = command_with(setup, "fix", external, "-o", external, "--no-verify", folder=external.parent)
    assert (done.returncode, done.stderr) == (143, "")
    assert {path: data for path, data in contents(external.parent).items() if "scratch" not in path.parts} == before
    assert not list(external.parent.glob("scratch/surgery*"))


ENDLESS = """g (float x) => (float y) <bool on = {1}> {
    y = Loop("", on, x) <body = b (int64 i, bool c, float v) => (bool d, float w) { d = Identity(c)  w = Neg(v) }>
}"""
KILLED_IN_A_RUN = """
import functools, os, pickle, subprocess, sys, numpy, onnx
from surgery.runtime import Runner
subprocess.Popen = functools.partial(subprocess.Popen, pass_fds=[int(sys.argv[2])])
runner = Runner()
assert runner.load(onnx.load(sys.argv[1])) is None
pickle.load = lambda _: os.kill(os.getpid(), 9)  # once the request is sent
runner._worker.ask("run", {"x": numpy.ones((), "f")}, seconds=600)
"""


@on_posix
def test_a_busy_worker_ends_with_its_killed_parent(models, tmp_path):
    onnx.save(models.parse(ENDLESS), tmp_path / "m.onnx")
    ours, theirs = os.pipe()  # It reads as ended once no process has the other end.
    command = [sys.executable, "-c", KILLED_IN_A_RUN, tmp_path / "m.onnx", str(theirs)]
    done = subprocess.run(command, pass_fds=[theirs], env=os.environ | {"TMPDIR": str(tmp_path)})
    os.close(theirs)
    with os.fdopen(ours) as pipe:
        assert done.returncode == -signal.SIGKILL
        assert select.select([pipe], [], [], 60)[0]


@pytest.fixture
def heavy(models, tmp_path):
    """A file with weights of several sizes, the larger of which two threads copy."""
    sizes = [70_000, 300, 400_000, 90_000, 5, 70_001]
    arrays = [np.random.default_rng(size).random(size, np.float32) for size in sizes]
    weights = [onnx.numpy_helper.from_array(array, f"w{index}") for index, array in enumerate(arrays)]
    text = "g (float[1] x) => (float[?] y) { y = Concat <axis = 0> (x, w0, w1, w2, w3, w4, w5) }"
    onnx.save(models.parse(text, *weights), path := tmp_path / "heavy.onnx")
    return path


def let_the_helper_copy(monkeypatch, chunks):
    """The main thread waits until the second has taken a weight, whose bytes `chunks` gives."""
    has_begun = threading.Event()

    def shared(tensor):
        if threading.current_thread() is threading.main_thread():
            assert has_begun.wait(60)
            return tensor_chunks(tensor)
        has_begun.set()
        return chunks(tensor)

    monkeypatch.setattr("surgery.files.model.layouts.tensor_chunks", shared)
    monkeypatch.setattr("surgery.files.atomic._reserve", lambda file, size: True)


def test_two_threads_write_the_same_file_as_one(heavy, monkeypatch):
    let_the_helper_copy(monkeypatch, tensor_chunks)
    load(heavy).save(copy := heavy.with_name("copy.onnx"))
    assert onnx.load(copy).graph.initializer == onnx.load(heavy).graph.initializer


def test_a_disk_that_fills_under_the_second_thread_leaves_no_file(heavy, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "disk full")

    let_the_helper_copy(monkeypatch, full)
    with pytest.raises(surgery.WriteError, match="disk full"):
        load(heavy).save(heavy.with_name("copy.onnx"))
    assert list(heavy.parent.iterdir()) == [heavy]


def test_a_file_system_that_reserves_no_room_is_written_from_start_to_end(heavy, monkeypatch):
    class Stream(io.BytesIO):
        seek = None

    def through_a_stream(pieces, file, in_any_order):
        offsets = write_pieces(pieces, stream := Stream(), in_any_order)
        file.write(stream.getvalue())
        return offsets

    monkeypatch.setattr("surgery.files.atomic._reserve", lambda file, size: False)
    monkeypatch.setattr("surgery.files.atomic.write_pieces", through_a_stream)
    load(heavy).save(copy := heavy.with_name("copy.onnx"))
    assert onnx.load(copy).graph.initializer == onnx.load(heavy).graph.initializer


def test_a_model_can_be_saved_while_python_exits(heavy):
    script = "import atexit, sys; from surgery.files import load; atexit.register(load(sys.argv[1]).save, sys.argv[2])"
    subprocess.run([sys.executable, "-c", script, heavy, copy := heavy.with_name("copy.onnx")], check=True)
    assert onnx.load(copy).graph.initializer == onnx.load(heavy).graph.initializer
