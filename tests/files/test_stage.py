import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir
import pytest

from surgery.files import Stage, load, tensor_digest, tensor_head


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


def test_weights_in_a_file_are_run_from_there(models, expected, single, scratch):
    stage = Stage(scratch)
    frozen = stage.freeze(load(single).model)
    assert frozen.ByteSize() < 2048
    assert not list(scratch.iterdir())
    assert models.run(frozen, stage.folder) == models.run(stage.embed(frozen)) == expected


def test_weights_behind_links_can_be_run(models, expected, cached, scratch):
    stage = Stage(scratch)
    assert models.run(stage.freeze(load(cached).model), stage.folder) == expected


def test_weights_in_a_hard_linked_file_can_be_run(models, expected, single, scratch):
    single.with_name("twin.onnx").hardlink_to(single)
    stage = Stage(scratch)
    assert models.run(stage.freeze(load(single).model), stage.folder) == expected


def test_weights_in_memory_are_spilled_once(models, expected, scratch):
    stage, model = Stage(scratch), load(models.weighted()).model
    frozen = stage.freeze(model)
    assert stage.freeze(model.clone()) == frozen
    assert len(list(scratch.iterdir())) == 5
    assert models.run(frozen, stage.folder) == expected


def test_sizes_are_inline_even_if_they_were_external(models, scratch, tmp_path):
    sizes = onnx.numpy_helper.from_array(np.ones(200, np.int64), "sizes")
    shape = onnx.numpy_helper.from_array(np.int64([-1]), "shape")
    model = models.parse("g (float[n] x) => (float[n] y) { y = Reshape(x, shape) }", sizes, shape)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    frozen = Stage(scratch).freeze(load(tmp_path / "m.onnx").model)
    assert [len(tensor.raw_data) for tensor in frozen.graph.initializer] == [1600, 8]


def test_one_tensor_under_two_names(scratch):
    tensor = ir.tensor(np.ones(999, np.float32), name="own")
    values = [ir.Value(name=name, const_value=tensor) for name in "ab"]
    frozen = Stage(scratch).freeze(ir.Model(ir.Graph([], values, nodes=[], initializers=values), ir_version=10))
    assert [proto.name for proto in frozen.graph.initializer] == ["a", "b"]
    assert tensor.name == "own"


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.bool_, ml_dtypes.bfloat16, ml_dtypes.int4])
def test_contents_are_the_same_however_they_are_stored(models, tmp_path, dtype):
    array = (np.arange(600 * 501) % 7).astype(dtype).reshape(600, 501).T
    proto = onnx.numpy_helper.from_array(array, "w")
    onnx.save(models.parse("g () => (float y) { y = Neg(w) }", proto), tmp_path / "m.onnx")
    on_disk = load(tmp_path / "m.onnx").model.graph.initializers["w"].const_value
    tensors = [on_disk, ir.tensor(array), ir.tensor(proto)]
    assert {tensor_head(tensor, 64) for tensor in tensors} == {proto.raw_data[:64]}
    assert {tensor_head(tensor, 1 << 30) for tensor in tensors} == {proto.raw_data}
    assert len({tensor_digest(tensor) for tensor in tensors}) == 1
    assert np.array_equal(on_disk, array)


def test_strings_that_join_to_the_same_text_differ():
    first, second = (ir.StringTensor(words, shape=ir.Shape([2])) for words in ([b"a", b"bc"], [b"ab", b"c"]))
    assert tensor_digest(first) != tensor_digest(second)
