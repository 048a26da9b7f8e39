import shutil

import onnx
import pytest

from surgery.errors import ModelError
from surgery.files import load

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (LFS, "git lfs pull"),
        (b"PK\x03\x04" + bytes(40), "PyTorch"),
        (b"\x80\x02\x8a\x0a", "pickle"),
        (b'\x20\0\0\0\0\0\0\0{"w":{}}', "safetensors"),
        (b"<!DOCTYPE html>", "web page"),
        (b"hello\n", "text file"),
        (b"\xff" * 64, "not an ONNX model"),
        (b"\x08\x01", "not an ONNX model"),
    ],
)
def test_files_that_are_no_model(tmp_path, content, message):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=message):
        load(tmp_path / "m.onnx")


def test_a_missing_file_a_folder_and_another_object(single):
    with pytest.raises(ModelError, match="does not exist"):
        load(single.with_name("other.onnx"))
    with pytest.raises(ModelError, match=f"is a folder.*{single.name}"):
        load(single.parent)
    with pytest.raises(ModelError, match="not bytes"):
        load(single.read_bytes())


def test_a_cut_off_file(single):
    single.write_bytes(single.read_bytes()[:5000])
    with pytest.raises(ModelError, match="cut off"):
        load(single)


@pytest.mark.parametrize(("content", "message"), [(None, "is missing"), (bytes(99), "too short"), (LFS, "git lfs")])
def test_bad_data_files(external, content, message):
    data = external.with_name("model.onnx.data")
    data.unlink()
    if content:
        data.write_bytes(content)
    with pytest.raises(ModelError, match=message):
        load(external)


def with_entry(path, key, value):
    model = onnx.load(path, load_external_data=False)
    for tensor in (model.graph.initializer[0], model.graph.node[2].attribute[0].g.initializer[0]):
        next(entry for entry in tensor.external_data if entry.key == key).value = value
    return model.SerializeToString()


@pytest.mark.parametrize("location", ["../model.onnx.data", "{data}", "link"])
def test_data_outside_the_folder_is_refused(external, location):
    data, inner = external.with_name("model.onnx.data"), external.parent / "inner"
    inner.mkdir()
    (inner / "link").symlink_to(data)
    (inner / "m.onnx").write_bytes(with_entry(external, "location", location.format(data=data)))
    with pytest.raises(ModelError, match="outside the model's folder"):
        load(inner / "m.onnx")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("offset", "-1", "bad offset"),
        pytest.param("offset", "9" * 5000, "bad offset", id="long"),
        ("offset", "99999", "too short"),
        ("length", "8", "holds 8 bytes"),
        ("location", "", "no valid file name"),
    ],
)
def test_bad_references(external, key, value, message):
    external.write_bytes(with_entry(external, key, value))
    with pytest.raises(ModelError, match=message):
        load(external)


def test_a_proto_without_its_external_data(external):
    with pytest.raises(ModelError, match="was not loaded"):
        load(onnx.load(external, load_external_data=False))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("{ a = Neg(y)  y = Abs(a) }", "cycle.*Neg.*Abs|cycle.*Abs.*Neg"),
        ("{ y = Neg(y) }", "cycle"),
        ("{ a = If(x) <then_branch = t () => (float p) { p = Neg(y) }>  y = Abs(a) }", "cycle"),
        ("{ y = Add(x, ghost) }", "Add node that writes 'y' reads 'ghost'"),
        ("{ a = Neg(x) }", "output 'y' is not defined"),
        ("<float[1000000000000] w = {1}> { y = Neg(w) }", "holds 1 values"),
        (
            """{ y = local.F(x) }
            <domain: "local"> F (i) => (o) { o = local.G(i) }  <domain: "local"> G (i) => (o) { o = local.F(i) }""",
            "calls itself",
        ),
    ],
)
def test_graphs_that_make_no_sense(models, body, message):
    with pytest.raises(ModelError, match=message):
        load(models.parse("g (float x) => (float y) " + body))


def test_a_source_that_changed_is_noticed(single):
    document = load(single)
    single.write_bytes(single.read_bytes() + b"\x28\x01")
    with pytest.raises(ModelError, match="changed after"):
        document.export()


def test_a_doc_string_in_another_encoding_is_no_obstacle(models, tmp_path):
    model = models.parse("g (float x) => (float y) { y = Neg(x) }")
    model.graph.node[0].doc_string = "caf?"
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString().replace(b"caf?", b"caf\xe9"))
    assert load(tmp_path / "m.onnx").export().graph.node[0].doc_string == "caf\ufffd"


def test_other_text_that_is_not_utf8_gets_a_message(models, tmp_path):
    model = models.parse("g (float x) => (float y) { y = Neg(x) }")
    model.graph.input[0].type.denotation = "caf?"
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString().replace(b"caf?", b"caf\xe9"))
    with pytest.raises(ModelError, match="not valid UTF-8"):
        load(tmp_path / "m.onnx").export()


@pytest.mark.parametrize("is_marked", [True, False])
def test_a_blob_may_lead_only_into_the_caches_shared_store(models, expected, cached, tmp_path, is_marked):
    repository, store = tmp_path / "hub" / "models--a--b", tmp_path / "hub" / "blobs"
    for folder in (repository, store / "ab"):
        folder.mkdir(parents=True)
    for name in ("blobs", "snapshots"):
        shutil.move(tmp_path / name, repository)
    (repository / "blobs" / "1").rename(store / "ab" / "abc")
    (repository / "blobs" / "1").symlink_to("../../blobs/ab/abc")
    model = repository / cached.relative_to(tmp_path)
    if is_marked:
        (store / ".huggingface-shared-blobs").touch()
        assert models.run(load(model).export()) == expected
    else:
        with pytest.raises(ModelError, match="outside the model's folder"):
            load(model)
