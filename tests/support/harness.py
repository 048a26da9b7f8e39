"""What the tests share: the parts of `surgery.testing`, and an engine to look into."""

from fnmatch import fnmatchcase
from pathlib import Path

import onnx

from surgery.engine import Engine
from surgery.targets import make_target
from surgery.testing.cases import assert_sound, parse
from surgery.testing.outputs import assert_close, assert_same_outputs, feeds, interface, operators, run

__all__ = [
    "assert_close",
    "assert_same_outputs",
    "assert_sound",
    "engine_for",
    "feeds",
    "interface",
    "operators",
    "parse",
    "run",
    "save_apart",
]


def engine_for(document, rules, runner, target="cpu", opset=None, forbid=(), train=""):
    trained = {value for name, value in document.model.graph.initializers.items() if fnmatchcase(name, train)}
    return Engine(
        document.model, rules, make_target(target, opset, forbid, runner, trained), runner, trained, explains=True
    )


def save_apart(model, path):
    """With its weights in PATH.data. onnx moves only raw data there, which its parser does not write."""
    for tensor in model.graph.initializer:
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
    onnx.save(model, path, save_as_external_data=True, location=f"{Path(path).name}.data")
