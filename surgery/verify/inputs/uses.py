"""What a graph does with an input. The graph may be unsorted or cyclic, so every walk is a bounded loop."""

import itertools
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from ...graph import reachable, traits

MAX_STEPS = 2000
_MOST_SOURCES = 32
SMALL = 4096  # Elements. Larger constants are weights, which stay on disk.

# The first operand's elements reach the output unchanged.
MOVERS = traits.CARRIES_ALL | traits.SELECTIONS | {"OptionalGetElement", "Pad"}
SHAPE_KEEPERS = traits.CASTS | {"DequantizeLinear", "Identity", "QuantizeLinear"}


@dataclass(frozen=True)
class Use:
    """A node that reads an input's elements at `slot`. Within a function, `operands` are the caller's values."""

    node: ir.Node
    slot: int
    operands: tuple[ir.Value | None, ...]

    @property
    def key(self) -> tuple[str, int]:
        return self.node.op_type, self.slot

    def operand(self, slot: int) -> ir.Value | None:
        return self.operands[slot] if slot < len(self.operands) else None


def uses_of(model: ir.Model, start: ir.Value) -> list[Use]:
    """The nodes that the elements of `start` reach, nearest first, in subgraphs and functions too."""
    found: list[Use] = []
    queue: deque[tuple[ir.Value, Mapping[ir.Value, ir.Value | None], ir.Node | None]] = deque([(start, {}, None)])
    seen = set()
    while queue and len(found) < MAX_STEPS:
        value, arguments, call = queue.popleft()
        if (value, call) in seen:
            continue
        seen.add((value, call))
        if call is not None:
            returned = zip(model.functions[call.op_identifier()].outputs, call.outputs, strict=False)
            queue.extend((outer, arguments, None) for inner, outer in returned if inner is value)
        for node, slot in value.uses():
            use = Use(node, slot, tuple(x if x is None else arguments.get(x, x) for x in node.inputs))
            found.append(use)
            if (function := model.functions.get(node.op_identifier())) is not None:
                bound = {**arguments, **dict(zip(function.inputs, use.operands, strict=False))}
                queue.extend((parameter, bound, node) for parameter in function.inputs[slot : slot + 1])
            else:
                queue.extend((carried, arguments, call) for carried in _carried(node, slot))
    return found


def _carried(node: ir.Node, slot: int) -> Collection[ir.Value]:
    body = node.attributes.get("body")
    if body is not None and isinstance(body.value, ir.Graph):
        return body.value.inputs[slot : slot + 1]
    moves = slot == 0 and node.op_type in MOVERS
    return node.outputs if moves or node.op_type == "Concat" or (node.op_type == "Where" and slot) else ()


def sources(value: ir.Value | None, through: Collection[str]) -> Iterator[ir.Value]:
    """`value`, then what it is made from by the operators in `through`."""

    def operands(result: ir.Value) -> Iterator[ir.Value]:
        if (node := result.producer()) is not None and node.op_type in through:
            yield from filter(None, node.inputs[:1] if node.op_type in MOVERS | SHAPE_KEEPERS else node.inputs)

    return itertools.islice(reachable([value] if value else [], operands), _MOST_SOURCES)


def comes_from(value: ir.Value | None, op_types: Collection[str]) -> bool:
    producers = (source.producer() for source in sources(value, MOVERS | {"Add", "Mul", "Concat"}))
    return any(node is not None and node.op_type in op_types for node in producers)


def stored(value: ir.Value | None) -> ir.TensorProtocol | None:
    """The initializer or Constant behind `value`, unread."""
    for source in sources(value, SHAPE_KEEPERS):
        node = source.producer()
        if source.const_value is not None:
            return source.const_value
        if node is not None and node.op_type == "Constant":
            for name, attribute in node.attributes.items():
                if attribute.value is not None and name in ("value", "value_int", "value_ints", "value_float"):
                    return ir.tensor(attribute.value if name == "value" else np.array(attribute.value))
    return None


def numbers(value: ir.Value | None) -> list[Any]:
    """The elements of a small numeric constant, else nothing."""
    tensor = stored(value)
    if tensor is None or tensor.size > SMALL or not (tensor.dtype.is_integer() or tensor.dtype.is_floating_point()):
        return []
    try:
        return list(tensor.numpy().ravel().tolist())
    except (ValueError, OSError):  # A damaged constant only costs a hint.
        return []


def known_sizes(value: ir.Value | None, fed: Mapping[ir.Value, tuple[int, ...]]) -> tuple[int | None, ...]:
    """The sizes of `value` as fed, stored or declared. Empty if not even the rank is known."""
    chain = list(sources(value, SHAPE_KEEPERS))
    if chain and chain[-1] in fed:
        return fed[chain[-1]]
    tensor = stored(value)
    shape = tensor.shape if tensor is not None else next((x.shape for x in chain if x.shape is not None), ())
    return tuple(size if isinstance(size, int) and size >= 0 else None for size in shape)


def int_attribute(node: ir.Node, name: str, default: int) -> int:
    attribute = node.attributes.get(name)
    return attribute.value if attribute is not None and isinstance(attribute.value, int) else default
