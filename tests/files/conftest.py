from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

SIZE = 512


def parse(text, *initializers, ir_version=10):
    header = f'<ir_version: {ir_version}, opset_import: ["": 18, "local": 1]>'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(initializers)
    return model


def weight(name, seed=0):
    return numpy_helper.from_array(np.random.default_rng(seed).random(SIZE, dtype=np.float32), name)


def weighted():
    """Has a large tensor in every place that can hold one."""
    model = parse(
        """
        main (float[512] x, bool c) => (float[512] y) {
            k = Constant <value = float {0}> ()
            a = Sum(x, w, packed, k)
            b = If(c) <then_branch = t () => (float[512] p) { p = Add(a, inner) },
                       else_branch = e () => (float[512] q) { q = Neg(a) }>
            y = local.Shift(b)
        }
        <domain: "local", opset_import: ["": 18]>
        Shift (i) => (o) { s = Constant <value = float {0}> ()  o = Add(i, s) }
        """,
        weight("w", 1),
        onnx.helper.make_tensor("packed", onnx.TensorProto.FLOAT, [SIZE], np.arange(SIZE) / 4),
    )
    model.graph.node[0].attribute[0].t.CopyFrom(weight("", 2))
    model.graph.node[2].attribute[0].g.initializer.append(weight("inner", 3))
    model.functions[0].node[0].attribute[0].t.CopyFrom(weight("", 4))
    return model


def run(model, folder=None):
    """The output of `weighted` or of a copy, given as a proto or a path."""
    options = onnxruntime.SessionOptions()
    if folder:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    feed = {"x": np.ones(SIZE, np.float32), "c": np.array(True)}
    return onnxruntime.InferenceSession(source, options).run(None, feed)[0].tolist()


@pytest.fixture
def models():
    return SimpleNamespace(parse=parse, weight=weight, weighted=weighted, run=run)


@pytest.fixture(scope="session")
def expected():
    return run(weighted())


@pytest.fixture
def single(tmp_path):
    path = tmp_path / "módel 1.onnx"
    onnx.save(weighted(), path)
    return path


@pytest.fixture
def external(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(weighted(), path, save_as_external_data=True, location="model.onnx.data")
    return path


@pytest.fixture(params=["single", "external"])
def source(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def cached(external, tmp_path):
    """The layout of Hugging Face's cache."""
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    for blob, name in enumerate(["model.onnx", "model.onnx.data"]):
        (tmp_path / name).rename(blobs / str(blob))
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    return snapshot / "model.onnx"
