"""The module that a node came from, and the user's name for a tensor that the exporter renamed."""

from __future__ import annotations

import re
from collections.abc import Iterable

import onnx_ir as ir
from onnx_ir._core import Usage

from .exports import quoted
from .roles import bias_beside, slot_of, statistic_of
from .weights import Weight

_SCOPES = "pkg.torch.onnx.name_scopes"
_ARITHMETIC = {"Mul": "weight", "Add": "bias"}


class Modules:
    def __init__(self, nodes: Iterable[ir.Node]) -> None:
        self._paths = set(map(_path_of, nodes))

    def of(self, node: ir.Node) -> str:
        """Such as `encoder.layer.0.query`, or nothing where the file does not tell."""
        if scopes := quoted(node.metadata_props.get(_SCOPES, ""))[:-1]:
            return scopes[-1]
        # TorchScript numbers the later calls of a module: `query_1`. But there is no `ln` beside GPT-2's `ln_1`.
        path = _path_of(node)
        first_call = re.sub(r"_\d+$", "", path)
        parts = (first_call if first_call in self._paths else path).split("/")
        # It also repeats the name of a Sequential in those of its members: `layer/layer.0`.
        kept = [part for part, inner in zip(parts, [*parts[1:], ""], strict=True) if not inner.startswith(f"{part}.")]
        return ".".join(kept)


def _path_of(node: ir.Node) -> str:
    name = node.name or ""
    return name[1:].rpartition("/")[0] if name.startswith("/") else ""


def are_siblings(first: str, second: str) -> bool:
    """The same module of different members of a list, as `layers.0.dense` and `layers.1.dense` are."""
    return bool(first) and re.sub(r"\d+", "", first) == re.sub(r"\d+", "", second)


def word_for(read: Usage) -> str:
    return slot_of(read) or statistic_of(read) or _ARITHMETIC.get(read.node.op_type, "weight")


def label(weights: list[Weight], modules: Modules) -> None:
    by_value = {weight.value: weight for weight in weights if not weight.is_piece}
    for weight in weights:
        if weight.reads:
            weight.module = modules.of(weight.reads[0].node)
            weight.label = "" if weight.named else _label_of(weight, by_value)


def _label_of(weight: Weight, by_value: dict[ir.Value, Weight]) -> str:
    if weight.origins is not None:
        return min(weight.origins, key=lambda name: (not name.endswith("weight"), len(name)), default="")
    read = weight.reads[0]
    bias = by_value.get(value) if (value := bias_beside(read)) else None
    # A bias that was merged has the name of another layer's.
    if bias and bias.named and bias.name.endswith("bias") and not (bias.export.merges and bias.uniform):
        return bias.name.removesuffix("bias") + "weight"
    return f"{weight.module}.{word_for(read)}" if weight.module else ""
