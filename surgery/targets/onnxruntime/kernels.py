"""The kernels of one of onnxruntime's providers, and the newest versions that its release loads."""

from __future__ import annotations

import contextlib
import functools
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import onnx_ir as ir
import platformdirs
from onnx import helper

from ...errors import WriteError
from ...facts import Facts, Revision, dtypes_in, revision_of
from ...files import write_whole
from ...runtime import CPU, Runner, build_id
from ...runtime.side import release_python
from ..spec import Types, body_version, types_of
from .shipped import shipped_table

_OPEN_ENDED = 2**31 - 1
_FORMAT = 3
_loaded: dict[tuple[str, str], Kernels] = {}

Signature = Sequence[Sequence[str]]
"""The type variable of each input, and of each output."""


class Kernel(NamedTuple):
    first: int
    last: int
    types: dict[str, list[str]]
    host_inputs: Sequence[int] = ()
    """The inputs that a kernel on the device wants in host memory."""
    host_outputs: Sequence[int] = ()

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

    def fits(self, signature: Signature | None, inputs: Types, outputs: Types) -> bool:
        """For an operator that onnx does not define. Without a signature, only the first input is looked at."""
        if signature is None:
            allowed = dtypes_in([name for names in self.types.values() for name in names])
            return not (inputs and inputs[0] and allowed) or inputs[0] in allowed
        return all(
            dtype is None or variable not in self.types or dtype in dtypes_in(self.types[variable])
            for variables, dtypes in zip(signature, (inputs, outputs), strict=True)
            for variable, dtype in zip(variables, dtypes, strict=False)
        )


class Kernels:
    def __init__(self, table: dict[str, Any]) -> None:
        self._table = table
        self.release: str = table["release"]
        self.listed_by: str = table.get("listed_by", self.release)
        """Another release, where the installed one could not list its own kernels."""
        self.newest_ir: int = table["newest_ir"]
        self.newest_opsets: dict[str, int] = table["newest_opsets"]
        self._signatures = {(domain, op_type): rest for domain, op_type, *rest in table.get("signatures", ())}
        self._by_operator: defaultdict[tuple[str, str], list[Kernel]] = defaultdict(list)
        for domain, op_type, *kernel in table["kernels"]:
            self._by_operator[domain, op_type].append(Kernel(*kernel))

    @property
    def operators(self) -> set[str]:
        return {f"{domain}::{name}".lstrip(":") for domain, name in (*self._by_operator, *self._signatures)}

    def of(self, node: ir.Node, since: int | None = None) -> list[Kernel]:
        """The kernels of the node's operator; with `since`, of that revision only."""
        kernels = self._by_operator.get((node.domain, node.op_type), [])
        return [kernel for kernel in kernels if since is None or kernel.serves(since)]

    def is_runtimes_own(self, op_type: str) -> bool:
        """Whether the runtime has this operator in the standard domain, though no opset does."""
        return ("", op_type) in self._by_operator and not onnx.defs.has(op_type)

    def find(self, node: ir.Node, opset: int, facts: Facts) -> Kernel | None:
        """The kernel for the node's revision and types. An unknown type is taken to fit."""
        inputs, outputs = types_of(node, facts)
        if revision := revision_of(node.op_type, opset, node.domain):
            fitting = (kernel for kernel in self.of(node, revision.since) if kernel.takes(revision, inputs, outputs))
        else:
            signature = self._signatures.get((node.domain, node.op_type))
            fitting = (each for each in self.of(node) if each.first <= opset and each.fits(signature, inputs, outputs))
        return next(fitting, None)

    def expands(self, node: ir.Node, opset: int, facts: Facts) -> bool:
        """Whether the node is left to the function body of its operator."""
        return body_version(node.op_type, opset, node.domain) is not None and not self.find(node, opset, facts)

    def with_kernels(self, rows: Sequence[Any]) -> Kernels:
        """Of another provider of the same release."""
        return Kernels(self._table | {"kernels": rows})

    def with_signatures_of(self, installed: Kernels) -> Kernels:
        """Every build defines all of its own operators, whichever providers it has, so no table lists them."""
        return Kernels(self._table | {"signatures": installed._table["signatures"]})

    def with_host_slots_of(self, other: Kernels) -> Kernels:
        """The runtime does not tell its host slots. Each kernel gets those of the other's nearest revision."""
        rows = []
        for domain, op_type, first, last, types, *_ in self._table["kernels"]:
            peers = other._by_operator.get((domain, op_type)) or [Kernel(first, last, types)]
            peer = min((kernel.first > first, abs(kernel.first - first), at) for at, kernel in enumerate(peers))[-1]
            rows.append((domain, op_type, first, last, types, peers[peer].host_inputs, peers[peer].host_outputs))
        return self.with_kernels(rows)


@functools.cache
def shipped_kernels(provider: str, release: str) -> Kernels:
    return Kernels(shipped_table(provider, release))


def installed_kernels(runner: Runner, provider: str = CPU) -> Kernels:
    return _cached((provider, build_id()), lambda: _ask(runner, provider))


def release_kernels(release: str) -> Kernels:
    """Of the CPU provider of an onnxruntime in an environment of its own."""

    def ask() -> dict[str, Any]:
        with Runner(python=release_python(release)) as runner:
            return _ask(runner, CPU)

    return _cached((CPU, release), ask)


def _cached(key: tuple[str, str], ask: Callable[[], dict[str, Any]]) -> Kernels:
    """Asking means starting a worker, so the answer is kept in the user's cache folder, for each build."""
    if key not in _loaded:
        path = platformdirs.user_cache_path("onnx-surgery") / f"{'-'.join(key)}-{_FORMAT}-{onnx.__version__}.json"
        try:
            _loaded[key] = Kernels(json.loads(path.read_bytes()))
        except (OSError, ValueError):
            _loaded[key] = Kernels(table := ask())
            _store(table, path)
    return _loaded[key]


def _store(table: dict[str, Any], path: Path) -> None:
    with contextlib.suppress(OSError, WriteError):  # a read-only home only costs time
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, json.dumps(table).encode())


def _ask(runner: Runner, provider: str) -> dict[str, Any]:
    def loads(ir_version: int, **opsets: int) -> bool:
        x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, []) for name in "xy")
        graph = helper.make_graph([helper.make_node("Abs", ["x"], ["y"])], "probe", [x], [y])
        imports = [helper.make_opsetid(domain, version) for domain, version in ({"": 13} | opsets).items()]
        return not runner.load(helper.make_model(graph, ir_version=ir_version, opset_imports=imports), threads=1)

    release, kernels = runner.kernels(provider)
    listing = {"release": release, "kernels": kernels} if kernels else shipped_table(provider, release)
    newest = {"": onnx.defs.onnx_opset_version(), "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}
    return {
        "release": release,
        "listed_by": listing["release"],
        "kernels": listing["kernels"],
        "signatures": [row for row in runner.signatures() if not onnx.defs.has(row[1], row[0])],
        "newest_ir": next(version for version in range(onnx.IR_VERSION, 0, -1) if loads(version)),
        "newest_opsets": {
            domain: next(version for version in range(top, 0, -1) if loads(7, **{domain: version}))
            for domain, top in newest.items()
        },
    }
