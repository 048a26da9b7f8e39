"""The nodes that the target's own runtime was seen to fail, by what makes nodes alike."""

from __future__ import annotations

from collections.abc import Hashable

import onnx_ir as ir

from ..facts import Facts, Size
from ..graph import bodies_of, nested, operator_of

_MOST_TOLD_APART = 16  # numbers in a constant


def likeness(node: ir.Node, facts: Facts) -> Hashable:
    """The operator, its attributes, and the types, shapes and small constants that it reads."""
    symbols: dict[Size, str] = {}

    def of(value: ir.Value | None) -> Hashable:
        if value is None:
            return None
        fact = facts[value]
        sizes = (n if isinstance(n, int) else symbols.setdefault(n, f"n{len(symbols)}") for n in fact.shape or ())
        tensor = fact.constant
        is_small = tensor is not None and tensor.size <= _MOST_TOLD_APART and tensor.dtype.is_integer()
        contents = tensor.tobytes() if tensor is not None and is_small else tensor is not None
        return fact.dtype, fact.shape is None, *sizes, contents

    plain = (each for each in node.attributes.values() if not isinstance(each.value, ir.Graph))
    inner = (operator_of(each) for body in bodies_of(node) for each in nested(body))
    attributes = frozenset((each.name, repr(each.value)) for each in plain)
    return operator_of(node), attributes, *map(of, node.inputs), *(value.name != "" for value in node.outputs), *inner


def is_empty_data(tensor: ir.TensorProtocol | None) -> bool:
    """An empty vector is mostly a setting, such as no axes, and must stay a constant."""
    return tensor is not None and not tensor.size and len(tensor.shape) > 1


def _setting(node: ir.Node) -> Hashable:
    producers = (value and value.producer() for value in node.inputs)
    return tuple(operator_of(each) for each in producers if each and each.op_type != "Constant")


class Observations:
    def __init__(self) -> None:
        self._faults: dict[str, dict[Hashable, str]] = {}
        self.of_empty_constants: str | None = None

    def __bool__(self) -> bool:
        return bool(self._faults or self.of_empty_constants)

    def note(self, node: ir.Node, facts: Facts, fault: str, is_alone: bool) -> None:
        """A node that does not fail alone is at fault only after the same operators."""
        key = likeness(node, facts)
        self._faults.setdefault(operator_of(node), {})[key if is_alone else (key, _setting(node))] = fault

    def fault_of(self, node: ir.Node, facts: Facts) -> str | None:
        if not (faults := self._faults.get(operator_of(node))):
            return None
        return faults.get(key := likeness(node, facts)) or faults.get((key, _setting(node)))

    def concern(self, node: ir.Node) -> bool:
        """Whether some node of its operator has failed."""
        return operator_of(node) in self._faults

    def is_lost(self, tensor: ir.TensorProtocol | None) -> bool:
        return bool(self.of_empty_constants) and is_empty_data(tensor)

    def copy(self) -> Observations:
        twin = Observations()
        twin.go_back_to(self)
        return twin

    def go_back_to(self, earlier: Observations) -> None:
        self._faults = {operator: dict(faults) for operator, faults in earlier._faults.items()}
        self.of_empty_constants = earlier.of_empty_constants
