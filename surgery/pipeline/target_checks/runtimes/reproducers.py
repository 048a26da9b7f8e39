"""A culprit in words, with a small model on disk that shows the fault to the runtime's makers."""

from __future__ import annotations

import contextlib
import hashlib
import re

import numpy as np
import platformdirs

from ....errors import WriteError
from ....files import Stage, npz_of, write_whole
from ....graph import operator_of
from ....runtime import weight_bytes
from ....words import counted
from .culprits import Culprit

_LARGEST = 1 << 26  # bytes


def account_of(culprit: Culprit, runtime: str, stage: Stage) -> str:
    others = len(culprit.model.graph.node) - 1
    subject = f"this {operator_of(culprit.node)}" + f" after {counted(others, 'other node')}" * (not culprit.is_alone)
    deed, path = culprit.deed.replace("{}", subject, 1).rstrip("."), _saved(culprit, stage)
    return f"{runtime} {deed}." + f" The model in {path} shows it." * bool(path)


def _saved(culprit: Culprit, stage: Stage) -> str:
    """`samples.npz` beside the model has the inputs and the right outputs."""
    arrays = culprit.sample.inputs | culprit.sample.outputs if culprit.sample else {}
    arrays = {name: value for name, value in arrays.items() if isinstance(value, np.ndarray) and value.dtype != object}
    if weight_bytes(culprit.model) + sum(array.nbytes for array in arrays.values()) > _LARGEST:
        return ""
    model = stage.embed(culprit.model).SerializeToString()
    name = f"{re.sub(r'[^0-9A-Za-z]', '', culprit.node.op_type)[:40]}-{hashlib.sha256(model).hexdigest()[:8]}"
    folder = platformdirs.user_cache_path("onnx-surgery") / "faults" / name
    with contextlib.suppress(OSError, WriteError):  # a read-only home costs only this
        folder.mkdir(parents=True, exist_ok=True)
        write_whole(folder / "model.onnx", model)
        write_whole(folder / "samples.npz", npz_of(arrays))
        return str(folder)
    return ""
