"""The model under edit, with a record of how it differs from the one that was given."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir
from numpy.typing import NDArray

from ..engine import Finding, Severity
from ..errors import UsageError
from ..files import Document
from ..graph import bodies_of, by_name, defined_in, label_of, nested
from ..pipeline.options import listed
from ..words import some

Pairs = Mapping[str, Any] | Iterable[str]
"""A dict, or texts of the form `NAME=VALUE`."""


@dataclass
class Draft:
    """Every name here is that of the given model."""

    document: Document
    edits: list[str] = field(default_factory=list)
    """What was done, in sentences."""
    findings: list[Finding] = field(default_factory=list)
    inner: list[str] = field(default_factory=list)
    """The values that became inputs."""
    defaulted: list[str] = field(default_factory=list)
    """The inputs that now always have their default."""
    shortened: list[str] = field(default_factory=list)
    """The outputs that keep only their last position."""
    constants: dict[str, NDArray[Any]] = field(default_factory=dict)
    """A number stands for a tensor that is filled with it."""
    pinned: dict[str, int] = field(default_factory=dict)
    """The named axes to which a constant gives one size."""
    retyped: dict[str, tuple[ir.DataType, ir.DataType]] = field(default_factory=dict)
    """The old type and the new one."""
    renamed: dict[str, str] = field(default_factory=dict)

    @property
    def graph(self) -> ir.Graph:
        return self.document.model.graph

    @property
    def ports(self) -> dict[str, ir.Value]:
        """The inputs and outputs."""
        return by_name([*self.graph.inputs, *self.graph.outputs])

    def remark(self, severity: Severity, message: str, name: str = "") -> None:
        self.findings.append(Finding("edit", severity, name, message))

    def find(self, option: str, name: str, among: Mapping[str, ir.Value], kind: str) -> ir.Value:
        if name not in among:
            raise UsageError(f"{option}: the model has no {kind} '{name}'; {self._advice(name, among)}")
        return among[name]

    def _advice(self, name: str, among: Collection[str]) -> str:
        if name in by_name(defined_in(self.graph)):
            is_port = name in self.ports
            return "that is an output" if is_port else "that is an inner tensor, which needs --from, --to or --expose"
        for node in self.graph:
            if node.name == name:
                return f"that is a node, which makes {some(list(by_name(node.outputs)))}"
            if any(name in by_name(defined_in(body)) for each in nested([node]) for body in bodies_of(each)):
                return f"it lies in a subgraph of {label_of(node)}, and exists only while that runs"
        close = difflib.get_close_matches(name, among, n=3)
        return f"did you mean {' or '.join(map(repr, close))}?" if close else f"it has {some(list(among), 8) or 'none'}"

    def require_unpinned(self, option: str, name: str) -> None:
        if name in self.document.pinned:
            raise UsageError(f"{option}: the model's training or quantization records refer to '{name}'")

    def require_opset(self, option: str, least: int) -> None:
        """For standard operators that an edit adds. A model that has none yet gets an opset."""
        if (opset := self.graph.opset_imports.setdefault("", max(least, 13))) < least:
            raise UsageError(f"{option} needs opset {least}, and the model has {opset}; `surgery fix --opset` converts")


def read_pairs(option: str, given: Pairs, known: Collection[str]) -> dict[str, Any]:
    """Both sides may hold an equals sign, so the longest name that the model knows counts."""
    pairs: dict[str, Any] = {}
    for entry in listed(given):
        if isinstance(entry, str) and "=" in entry:
            stems = [entry[:index] for index, letter in enumerate(entry) if letter == "="]
            stem = max((each for each in stems if each in known), key=len, default=stems[0])
            entry = {stem: entry[len(stem) + 1 :]}
        if not isinstance(entry, Mapping):
            raise UsageError(f"{option} {entry}: write it as NAME=VALUE")
        if twice := pairs.keys() & entry.keys():
            raise UsageError(f"{option} names '{min(twice)}' twice")
        pairs.update(entry)
    return pairs
