import pickle
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from surgery.errors import SampleError
from surgery.files import load, read_samples

FEED = {"pixels": np.ones((2, 3), np.float32), "ids": np.int64([1, 2])}


@pytest.fixture
def model(models):
    text = "g (float[512] w, float[n, 3] pixels, int64[n] ids) => (float[1, 3] y) { y = Neg(pixels) }"
    return load(models.parse(text, models.weight("w"))).model


@pytest.fixture
def read_one(models):
    def read(declared, content):
        model = load(models.parse(f"g ({declared} x) => (float y) {{ y = local.F(x) }}")).model
        return read_samples([{"x": content}], model)[0].inputs["x"]

    return read


def test_a_folder_of_npz_files_is_read_in_natural_order(model, tmp_path):
    np.savez(tmp_path / "s10.npz", **FEED, w=np.zeros(512))
    np.savez_compressed(tmp_path / "s2.npz", **FEED, y=-FEED["pixels"])
    (tmp_path / "._s2.npz").write_bytes(b"junk")
    first, second = read_samples([tmp_path], model)
    assert first.label.endswith("s2.npz")
    assert (list(first.inputs), first.outputs["y"].sum()) == (["pixels", "ids"], -6)
    assert (second.inputs["w"].dtype, second.outputs) == (np.float32, {})


@pytest.mark.parametrize("named", [False, True])
def test_data_set_folders(model, tmp_path, named):
    folder = tmp_path / "test_data_set_0"
    folder.mkdir()
    for position, (name, array) in enumerate(reversed(FEED.items()) if named else FEED.items()):
        onnx.save_tensor(numpy_helper.from_array(array, name if named else ""), folder / f"input_{position}.pb")
    onnx.save_tensor(numpy_helper.from_array(-FEED["pixels"]), folder / "output_0.pb")
    samples = read_samples([tmp_path, str(folder)], model)
    assert [(sample.inputs["ids"].tolist(), sample.outputs["y"].sum()) for sample in samples] == [([1, 2], -6)] * 2


def test_sequences_and_optionals_in_data_sets(models, tmp_path):
    model = load(models.parse("g (seq(float[n]) s, optional(float) o) => (float y) { y = local.F(s, o) }")).model
    (tmp_path / "input_0.pb").write_bytes(numpy_helper.from_list([np.float32([1, 2])]).SerializeToString())
    (tmp_path / "input_1.pb").write_bytes(numpy_helper.from_optional(None).SerializeToString())
    inputs = read_samples([tmp_path], model)[0].inputs
    assert (inputs["s"][0].tolist(), inputs["o"]) == ([1, 2], None)


def test_names_with_slashes_and_accents(models, tmp_path):
    model = load(models.parse('g (float "/a/é:0") => (float y) { y = Neg("/a/é:0") }')).model
    np.savez(tmp_path / "s.npz", **{"/a/e\u0301:0": 2.0})
    assert read_samples([tmp_path / "s.npz"], model)[0].inputs == {"/a/é:0": 2.0}
    with pytest.raises(SampleError, match="there twice"):
        read_samples({"/a/e\u0301:0": 2.0, "/a/\xe9:0": 3.0}, model)


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("header", "claimed", "copies", "message"),
    [
        (("<f4", (2**30,)), 2**32, 1, "would unpack to 4,294,967,296 bytes"),
        (("<f4", (10**15,)), None, 1, "more than fits in memory"),
        (("<f4", (10**30,)), None, 1, "damaged"),
        (("<U0", (10**12,)), None, 1, "empty type"),
        (("<f4", (0,)), None, 2, "two arrays named 'ids'"),
    ],
)
def test_archives_are_not_taken_at_their_word(model, tmp_path, header, claimed, copies, message):
    with zipfile.ZipFile(tmp_path / "s.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        for _ in range(copies):
            with archive.open("ids.npy", "w") as file:
                fields = {"descr": header[0], "shape": header[1], "fortran_order": False}
                np.lib.format.write_array_header_1_0(file, fields)
        archive.filelist[0].file_size = claimed or archive.filelist[0].file_size
    with pytest.raises(SampleError, match=message):
        read_samples(tmp_path / "s.npz", model)


@pytest.mark.parametrize(
    ("declared", "content", "result"),
    [
        ("float", 0.1, np.float32(0.1)),
        ("float[2]", [1, 2], np.float32([1, 2])),
        ("float[1]", np.array([1], ">f4"), np.float32([1])),
        ("float[1]", [-np.inf], np.float32([-np.inf])),
        ("int64[1]", np.int32([-5]), np.int64([-5])),
        ("int64[2]", np.ones(2), np.int64([1, 1])),
        ("int64[1]", 3, np.int64([3])),
        ("float", [0.5], np.float32(0.5)),
        ("int64[1]", [True], np.int64([1])),
        ("uint8[1]", [255], np.uint8([255])),
        ("bool[2]", [0, 1], np.array([False, True])),
        ("bfloat16[1]", np.ones(1, ml_dtypes.bfloat16).view("V2"), np.ones(1, ml_dtypes.bfloat16)),
        ("string[1]", np.array([b"a"]), np.array(["a"], object)),
    ],
)
def test_harmless_casts_are_made(read_one, declared, content, result):
    np.testing.assert_array_equal(read_one(declared, content), result, strict=True)


@pytest.mark.parametrize(
    ("declared", "content", "message"),
    [
        ("int64", 1.5, "has type float64, and its value 1.5 does not fit int64"),
        ("int64", np.nan, "does not fit"),
        ("int64", 1e30, "does not fit"),
        ("bool", 0.5, "does not fit"),
        ("int32", 2**40, "does not fit int32"),
        ("uint64", -1, "does not fit"),
        ("int64", np.uint64(2**63), "does not fit"),
        ("bool", 2, "does not fit"),
        ("float", 2**24 + 1, "does not fit"),
        ("float16", 1e9, "does not fit"),
        ("float", 1j, "needs float32"),
        ("float", "1", "needs float32"),
        ("string", 1, "needs strings"),
        ("float[n]", [[1], [1, 2]], "not an array"),
        ("float[n, 3]", np.ones(3), "has rank 1"),
        ("float[n, 3]", np.ones((2, 4)), "size 4 on axis 1"),
        ("seq(float)", np.ones(3), "is a sequence"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(read_one, declared, content, message):
    with pytest.raises(SampleError, match=f"sample 1: input 'x'.*{message}"):
        read_one(declared, content)


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({"pixel": 1}, "did you mean 'pixels'"),
        ({"arr_0": 1}, "name the arrays"),
        ({"qqq": 1}, "its inputs are 'w', 'pixels', 'ids'"),
        ({"ids": [1]}, "missing input 'pixels'"),
        (np.ones(2), "not ndarray"),
    ],
)
def test_wrong_names_are_refused(model, feed, message):
    with pytest.raises(SampleError, match=message):
        read_samples([feed], model)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("missing.npz", "does not exist"),
        ("pickled.npz", "never loaded"),
        ("cut.npz", "cut off"),
        ("one.npy", "not an .npz"),
        ("checkpoint.pt", "never loaded"),
        ("old.pkl", "never loaded"),
        ("empty", "holds no samples"),
        ("set", "does not hold a value"),
    ],
)
def test_bad_files_are_refused(model, tmp_path, name, message):
    np.savez(tmp_path / "pickled.npz", FEED)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "pickled.npz").read_bytes()[:100])
    np.save(tmp_path / "one.npy", FEED["ids"])
    with zipfile.ZipFile(tmp_path / "checkpoint.pt", "w") as archive:
        archive.writestr("data.pkl", "x")
    (tmp_path / "old.pkl").write_bytes(pickle.dumps(FEED))
    (tmp_path / "empty").mkdir()
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / "input_0.pb").write_bytes(b"\xff")
    with pytest.raises(SampleError, match=message):
        read_samples([tmp_path / name], model)
