"""Which exporter wrote a model, and what it recorded of the user's tensors."""

from __future__ import annotations

import re

import onnx_ir as ir

from ..engine.parameters import is_made_up

PARAMETER = "PARAMETER"
_KIND = "pkg.torch.export.graph_signature.InputSpec.kind"
_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"
# Dynamo names a tensor that it computed after the operator that did so.
_OPERATORS = re.compile(
    r"(permute|transpose|t|clone|view|_unsafe_view|reshape|expand|repeat|(un)?squeeze|slice|select|index|cat|stack"
    r"|getitem|embedding|_?to(_copy)?|type_as|convert_element_type(_default)?|detach|alias|contiguous|add|sub|rsub|mul"
    r"|div|neg|abs|pow|exp|log|r?sqrt|reciprocal|sin|cos|sigmoid|softplus|clamp|where|masked_fill|tri[lu]|arange|matmul"
    r"|linear|[gl][te]|eq|ne|scalar_tensor|(new_)?(ones|zeros|full)(_like)?|eye|(.*\.)?lifted_tensor)(_\d+)?"
)


class Export:
    def __init__(self, model: ir.Model) -> None:
        graph = model.graph
        self.torch = model.producer_name == "pytorch"
        self.dynamo = self.torch and any((node.name or "").startswith("node_") for node in graph)
        # These store equal tensors once and leave no trace of the others.
        self.merges = self.dynamo or model.producer_name == "tf2onnx"
        # Then TorchScript's own numbers are still Constants, which a simplifier would have made initializers.
        self.keeps_constants = self.torch and any(node.op_type == "Constant" for node in graph)
        self.records_kinds = any(_KIND in value.metadata_props for value in graph.initializers.values())
        found = re.findall(r": (\w+) target='([^']*)'", graph.metadata_props.get(_SIGNATURE, ""))
        self.kinds: dict[str, str] = {name: kind for kind, name in found}

    def is_named(self, value: ir.Value) -> bool:
        """By the user, as far as the file tells."""
        name = value.name or ""
        if _KIND in value.metadata_props:
            return "lifted_tensor" not in name
        if self.records_kinds and "." not in name:
            return False
        return self._looks_named(name)

    def kind_of(self, value: ir.Value) -> str:
        """PARAMETER, BUFFER or CONSTANT_TENSOR, where dynamo has recorded it."""
        kinds = [self.kinds[name] for name in self.origins_of(value) or () if name in self.kinds]
        return value.metadata_props.get(_KIND) or (PARAMETER if PARAMETER in kinds else next(iter(kinds), ""))

    def origins_of(self, value: ir.Value) -> list[str] | None:
        """The user's tensors from which dynamo computed this one. None where that is not known."""
        if _FOLDED_FROM not in value.metadata_props:
            return None
        names = [name for name in quoted(value.metadata_props[_FOLDED_FROM]) if "lifted_tensor" not in name]
        if self.kinds:
            return [name for name in names if name in self.kinds]
        # The record lists every step on the way too. Only a name with a dot is surely not one of those.
        names = [name for name in names if self._looks_named(name)]
        return [name for name in names if "." in name] or (None if names else [])

    def _looks_named(self, name: str) -> bool:
        return not is_made_up(name) and not (self.dynamo and _OPERATORS.fullmatch(name))


def quoted(record: str) -> list[str]:
    """The strings of a list that Python printed."""
    return re.findall(r"'([^']*)'", record)
