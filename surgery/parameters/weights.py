"""Every float tensor that a model stores, however it stores it, and who reads it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import onnx_ir as ir
from onnx_ir._core import Usage

from ..engine.parameters import is_made_up
from ..graph import bodies_of, nested, traits
from . import contents
from .exports import Export

# These hand on their first input's numbers, in another shape or type. Concat hands on all of its inputs'.
_LAYOUT = traits.CARRIES_ALL | {"Pad", "Slice", "Split"}


@dataclass(eq=False)
class Weight:
    """The tensor that `uses` read. `value` holds it now, perhaps under another name, or as an alias of another."""

    name: str
    tensor: ir.TensorProtocol
    value: ir.Value
    uses: list[Usage]
    export: Export
    label: str = ""
    module: str = ""  # of its first consumer, where the file tells
    reason: str = ""  # why it is no parameter
    is_piece: bool = False  # only some consumers of `value` are its own, and it has a new name for them

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape.numpy())

    @cached_property
    def reads(self) -> list[Usage]:
        """Where its numbers are put to use."""
        return list(reads_of(self.uses))

    @cached_property
    def head(self) -> contents.Array:
        return contents.head_of(self.tensor)

    @cached_property
    def start(self) -> bytes:
        return contents.head_of(self.tensor, contents.START).tobytes()

    @property
    def uniform(self) -> bool:
        """All its numbers are equal, as in a fresh bias. Then being equal to another weight means nothing."""
        return contents.is_uniform(self.tensor)

    @cached_property
    def named(self) -> bool:
        return not is_made_up(self.name) if self.is_piece else self.export.is_named(self.value)

    @property
    def is_alias(self) -> bool:
        return (node := self.value.producer()) is not None and node.op_type == "Identity"

    @cached_property
    def kind(self) -> str:
        return "" if self.is_piece else self.export.kind_of(self.value)

    @cached_property
    def origins(self) -> list[str] | None:
        return None if self.is_piece else self.export.origins_of(self.value)

    @property
    def identity(self) -> tuple[str, ...]:
        """The user's tensors that it stands for, where the file tells."""
        return (self.name,) if self.named else tuple(self.origins or ())


def _is_layout(use: Usage) -> bool:
    return use.node.op_type == "Concat" or (use.node.op_type in _LAYOUT and use.idx == 0)


def reads_of(uses: Iterable[Usage]) -> Iterator[Usage]:
    """The uses, or for each that only rearranges its input, the uses of its result."""
    stack, seen = list(uses)[::-1], set()
    while stack:
        use = stack.pop()
        if not _is_layout(use) or any(value.is_graph_output() for value in use.node.outputs):
            yield use
        if _is_layout(use) and use.node not in seen:
            seen.add(use.node)
            stack += [each for value in use.node.outputs for each in value.uses()][::-1]


def source_of(value: ir.Value | None) -> ir.Value | None:
    """The value of which this one is a rearrangement, or else itself."""
    while value is not None and (node := value.producer()) is not None and node.op_type in _LAYOUT:
        value = node.inputs[0]
    return value


def is_stored(value: ir.Value | None) -> bool:
    source = source_of(value)
    node = source.producer() if source else None
    return source is not None and (source.const_value is not None or (node is not None and node.op_type == "Constant"))


def stored_values(model: ir.Model) -> list[ir.Value]:
    nodes = list(nested(model.graph))
    graphs = [model.graph, *(body for node in nodes for body in bodies_of(node))]
    constants = [node.outputs[0] for node in nodes if node.op_type == "Constant" and not node.domain]
    return [value for graph in graphs for value in graph.initializers.values()] + constants


def find_weights(model: ir.Model, order: Mapping[ir.Node, int]) -> list[Weight]:
    """`order` numbers the nodes, those of subgraphs included."""
    export = Export(model)
    weights = []
    for stored in stored_values(model):
        tensor = _tensor_of(stored)
        if tensor is None or not tensor.dtype.is_floating_point():
            continue
        aliases = _aliases_of(stored, export)
        for value in (stored, *(node.outputs[0] for node in aliases)):
            uses = [use for use in value.uses() if use.node in order and use.node not in aliases]
            uses.sort(key=lambda use: (order[use.node], use.idx))
            weights.append(Weight(value.name or "", tensor, value, uses, export))
    return weights


def in_reading_order(weights: list[Weight], order: Mapping[ir.Node, int]) -> list[Weight]:
    """No edit of recovery changes this order, as it does that of the initializers."""
    return sorted(weights, key=lambda each: (order[each.uses[0].node], each.uses[0].idx) if each.uses else (-1, 0))


def _tensor_of(value: ir.Value) -> ir.TensorProtocol | None:
    node = value.producer()
    if node is None:
        return value.const_value
    if held := node.attributes.data.get("value"):
        return held.value if held.type is ir.AttributeType.TENSOR else None  # onnx-ir's own check takes 0.2 ms
    if not node.attributes.keys() & {"value_float", "value_floats"}:
        return None
    return ir.convenience.get_const_tensor(value)


def _aliases_of(value: ir.Value, export: Export) -> dict[ir.Node, None]:
    """TorchScript stores the first of several equal tensors. A lone Identity, as in TensorFlow, is only a read."""
    consumers = value.consumers()
    aliases = [node for node in consumers if node.op_type == "Identity" and not node.outputs[0].is_graph_output()]
    # `fix` may have folded the only consumer of the first.
    outlive_it = export.torch and (len(aliases) > 1 or any(export.is_named(node.outputs[0]) for node in aliases))
    return dict.fromkeys(aliases if len(aliases) < len(consumers) or outlive_it else ())
