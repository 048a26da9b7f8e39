import errno
import gc
import itertools
import os
import shutil
import stat
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import surgery
from surgery.errors import WriteError
from surgery.files import Stage, load, tensor_digest
from surgery.files.model import layouts


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def double_weight(document):
    value = document.model.graph.initializers["w"]
    value.const_value = ir.tensor(value.const_value.numpy() * 2)


@pytest.mark.parametrize(("layout", "names"), [("single", {"o.onnx"}), ("external", {"o.onnx", "o.onnx.data"})])
def test_the_layout_is_kept(request, models, expected, tmp_path, layout, names):
    output = tmp_path / "out" / "o.onnx"
    output.parent.mkdir()
    document = load(request.getfixturevalue(layout))
    for _ in range(2):
        document.save(output)
        assert set(contents(output.parent)) == names
        assert models.run(output) == models.run(onnx.load(output)) == expected


def test_a_model_past_the_limit_gets_a_data_file(models, expected, single, monkeypatch):
    monkeypatch.setattr(layouts, "PROTOBUF_LIMIT", 5000)
    document = load(single)
    document.save(single)
    assert single.stat().st_size < 5000
    assert models.run(single) == models.run(document.export()) == expected


def test_saving_in_place_leaves_the_document_usable(models, expected, source):
    names = set(contents(source.parent))
    document = load(source)
    original = document.model.graph.initializers["w"].const_value
    double_weight(document)
    doubled = models.run(document.export())
    for _ in range(2):
        document.save(source)
        assert models.run(source) == models.run(document.export()) == doubled != expected
    document.model.graph.initializers["w"].const_value = original
    gc.collect()
    document.save(source)
    assert models.run(source) == expected
    assert set(contents(source.parent)) == names


def test_the_output_is_whole_between_any_two_changes_to_the_folder(models, expected, source, monkeypatch):
    document = load(source)
    initializers = document.model.graph.initializers
    double_weight(document)
    initializers.add(initializers.pop("w"))  # Old offsets are now wrong for the new data.
    seen = []

    def watched(change):
        def run_after(*args, **kwargs):
            change(*args, **kwargs)
            seen.append(models.run(source))

        return run_after

    for name in ("replace", "unlink"):
        monkeypatch.setattr(Path, name, watched(getattr(Path, name)))
    document.save(source)
    monkeypatch.undo()
    assert {tuple(output) for output in seen} - {tuple(expected)} == {tuple(models.run(document.export()))}


@pytest.mark.parametrize(
    ("fault", "raised"), [(OSError(errno.ENOSPC, "disk full"), WriteError), (KeyboardInterrupt(), KeyboardInterrupt)]
)
def test_a_failed_write_leaves_the_folder_as_it_was(source, monkeypatch, fault, raised):
    before, document = contents(source.parent), load(source)
    double_weight(document)

    def fail(_):
        raise fault

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        document.save(source)
    assert contents(source.parent) == before


@pytest.mark.parametrize("room", [2, 3])
def test_without_room_for_a_third_copy_the_data_keeps_another_name(models, expected, external, monkeypatch, room):
    document, syncs = load(external), itertools.count()
    double_weight(document)

    def sync(_):
        if next(syncs) >= room:
            raise OSError(errno.ENOSPC, "disk full")

    monkeypatch.setattr(os, "fsync", sync)
    document.save(external)
    assert models.run(external) == models.run(document.export()) != expected
    assert sorted(path.suffix for path in external.parent.iterdir()) == [".data", ".data", ".onnx"]


@pytest.mark.parametrize("moment", range(4))
def test_ctrl_c_while_the_files_take_their_places_lets_them_all(models, expected, external, monkeypatch, moment):
    names, document, moves, replace = set(contents(external.parent)), load(external), itertools.count(), Path.replace
    double_weight(document)

    def interrupted(draft, place):
        replace(draft, place)
        if next(moves) == moment:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        document.save(external)
    assert models.run(external) == models.run(document.export()) != expected
    assert set(contents(external.parent)) == names


def test_links_into_a_cache_are_read_but_never_written_through(models, expected, cached, tmp_path):
    before, document = contents(tmp_path / "blobs"), load(cached)
    assert models.run(document.export()) == expected
    double_weight(document)
    document.save(cached)
    assert contents(tmp_path / "blobs") == before
    assert models.run(cached) == models.run(document.export())


def test_data_that_the_input_needs_is_not_overwritten(models, expected, external):
    renamed = external.rename(external.with_name("input.onnx"))
    document = load(renamed)
    double_weight(document)
    document.save(external)
    assert models.run(renamed) == expected != models.run(external)
    with pytest.raises(WriteError, match="weights of the input"):
        document.save(external.with_name("model.onnx.data"))


def test_data_that_another_input_shares_is_not_overwritten(models, expected, external):
    donor = shutil.copy(external, external.with_name("donor.onnx"))
    document = load(external)
    document.adopt(load(donor))
    double_weight(document)
    document.save(external)
    assert models.run(donor) == expected != models.run(external)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode names")
def test_paths_that_are_not_utf8(models, expected, single, external, tmp_path):
    stage = Stage(tmp_path)
    frozen = stage.freeze(load(single.rename(tmp_path / "caf\udce9.onnx")).model)
    assert models.run(frozen, stage.folder) == expected
    with pytest.raises(WriteError, match="not UTF-8"):
        load(external).save(tmp_path / "caf\udce9.onnx")


def test_computed_weights_are_kept_on_disk_for_as_long_as_they_are_needed(models, tmp_path, monkeypatch):
    array = np.arange(1 << 20, dtype=np.float32).reshape(512, -1)
    text = "g (float[n, 2048] x) => (float[n, 512] y) { t = Transpose(w)  y = MatMul(x, t) }"
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    result = surgery.fix(models.parse(text, onnx.numpy_helper.from_array(array, "w")), verify=False)
    assert [path.read_bytes() == array.T.tobytes() for path in tmp_path.glob("surgery-*")] == [True]
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(result.model.graph.initializer[0]), array.T)
    del result
    gc.collect()
    assert not list(tmp_path.glob("surgery-*"))


@pytest.mark.parametrize(("name", "message"), [(".", "is a folder"), ("no/o.onnx", "does not exist")])
def test_outputs_that_cannot_be_written(single, name, message):
    with pytest.raises(WriteError, match=message):
        load(single).save(single.parent / name)


def test_permissions_are_the_usual_ones_or_those_of_the_old_file(single):
    output = single.with_name("o.onnx")
    load(single).save(output)
    assert output.stat().st_mode == single.stat().st_mode
    output.chmod(0o640)
    mode = stat.S_IMODE(output.stat().st_mode)
    load(single).save(output)
    assert stat.S_IMODE(output.stat().st_mode) == mode


def test_weights_are_never_held_in_memory(models, tmp_path):
    weight = onnx.numpy_helper.from_array(np.ones(4 << 20, np.float32), "w")
    onnx.save(models.parse("g () => (float[n] y) { y = Neg(w) }", weight), tmp_path / "m.onnx")
    tracemalloc.start()
    try:
        document = load(tmp_path / "m.onnx")
        Stage(tmp_path).freeze(document.model)
        tensor_digest(document.model.graph.initializers["w"].const_value)
        document.save(tmp_path / "m.onnx")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 << 20
