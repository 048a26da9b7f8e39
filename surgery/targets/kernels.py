"""The installed onnxruntime's kernels, and the newest versions that it loads."""

from __future__ import annotations

import contextlib
import json
import os
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir
import platformdirs
from onnx import helper

from ..runtime import Runner, build_id
from .spec import Revision, Types, dtypes_in

_OPEN_ENDED = 2**31 - 1
_FORMAT = 1
_loaded: dict[str, Kernels] = {}


@dataclass(frozen=True)
class Kernel:
    first: int
    last: int
    types: dict[str, list[str]]

    def serves(self, since: int) -> bool:
        # As in onnxruntime: a kernel with no last version is for its first alone.
        return since == self.first or self.first < since <= self.last < _OPEN_ENDED

    def takes(self, revision: Revision, inputs: Types, outputs: Types) -> bool:
        slots = [*map(revision.input, range(len(inputs))), *map(revision.output, range(len(outputs)))]
        for slot, dtype in zip(slots, (*inputs, *outputs), strict=True):
            allowed = self.types.get(slot.variable) or self.types.get(slot.name)
            if dtype is not None and allowed is not None and dtype not in dtypes_in(allowed):
                return False
        return True


class Kernels:
    def __init__(self, table: dict[str, Any]) -> None:
        self.release: str = table["release"]
        self.newest_ir: int = table["newest_ir"]
        self.newest_opsets: dict[str, int] = table["newest_opsets"]
        self._by_operator: defaultdict[tuple[str, str], list[Kernel]] = defaultdict(list)
        for domain, op_type, first, last, types in table["kernels"]:
            self._by_operator[domain, op_type].append(Kernel(first, last, types))

    def of(self, node: ir.Node, since: int | None = None) -> list[Kernel]:
        """The kernels of the node's operator; with `since`, of that revision only."""
        kernels = self._by_operator.get((node.domain, node.op_type), [])
        return [kernel for kernel in kernels if since is None or kernel.serves(since)]


def installed_kernels(runner: Runner) -> Kernels:
    """Asking means starting the worker, so the answer is kept in the user's cache folder, for each build."""
    build = build_id()
    if build not in _loaded:
        path = platformdirs.user_cache_path("onnx-surgery") / f"cpu-kernels-{_FORMAT}-{build}-{onnx.__version__}.json"
        try:
            _loaded[build] = Kernels(json.loads(path.read_bytes()))
        except (OSError, ValueError):
            table = _ask(runner)
            _loaded[build] = Kernels(table)
            with contextlib.suppress(OSError):  # a read-only home only costs time
                path.parent.mkdir(parents=True, exist_ok=True)
                partial = path.with_suffix(f".{os.getpid()}")
                partial.write_text(json.dumps(table))
                partial.replace(path)
    return _loaded[build]


def _ask(runner: Runner) -> dict[str, Any]:
    def loads(ir_version: int, **opsets: int) -> bool:
        x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, []) for name in "xy")
        graph = helper.make_graph([helper.make_node("Abs", ["x"], ["y"])], "probe", [x], [y])
        imports = [helper.make_opsetid(domain, version) for domain, version in ({"": 13} | opsets).items()]
        return not runner.load(helper.make_model(graph, ir_version=ir_version, opset_imports=imports), threads=1)

    release, kernels = runner.kernels("CPUExecutionProvider")
    newest = {"": onnx.defs.onnx_opset_version(), "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}
    return {
        "release": release,
        "kernels": kernels,
        "newest_ir": next(version for version in range(onnx.IR_VERSION, 0, -1) if loads(version)),
        "newest_opsets": {
            domain: next(version for version in range(top, 0, -1) if loads(7, **{domain: version}))
            for domain, top in newest.items()
        },
    }
