"""A layer, the forms in which it can be written, and the pass that writes a choice of them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from ..engine import Rule
from ..errors import Refusal
from ..graph import is_used, label_of, nodes_of
from ..rulekit import MODEL, NARROWING, Builder, Group, rule

T = TypeVar("T")
GROUP = Group("precision", after="trainable")
Results = Sequence[ir.Value | None]


class Writer:
    """What the forms share during one pass."""

    def __init__(self, op: Builder, is_final: bool) -> None:
        """Unless it `is_final`, each node is written in several forms, and so must stand alone."""
        self.op, self.is_final = op, is_final
        self._made: dict[Hashable, Any] = {}

    def stored(self, key: Hashable, name: str, data: Any) -> ir.Value:
        """One initializer for all that ask with this key."""
        if key not in self._made:
            self._made[key] = self.op._shared_constant(data, name)
        value: ir.Value = self._made[key]
        return value

    def derived(self, source: ir.Value, make: Callable[[], T], kind: Hashable = None) -> T:
        """What the forms compute on in the place of a value: made once, unless `derive` has given it."""
        if not self.is_final:
            return make()
        outer, own = ((source, graph, kind) for graph in (source.graph, self.op.graph))
        key = outer if outer in self._made else own
        if key not in self._made:
            self._made[key] = make()
        found: T = self._made[key]
        return found

    def derive(self, source: ir.Value, narrow: object) -> None:
        self._made[source, self.op.graph, None] = narrow


@dataclass(frozen=True)
class Form:
    name: str
    bytes: float
    time: float
    """Beside float32's, roughly."""
    write: Callable[[ir.Node, Writer], Results]
    """Gives what stands for each output, or nothing for a node that stays."""
    has_fixed_ranges: bool = False


@dataclass(eq=False)
class Layer:
    nodes: list[ir.Node]
    forms: list[Form]
    """The narrowest first. A layer's level is an index here, and one past the last leaves it as it is."""
    bytes: int = 0
    work: float = 0.0
    """Its multiplications in a run."""
    why: str = ""
    """Why it has no narrower form than its first."""
    name: str = field(init=False)

    def __post_init__(self) -> None:
        self.name = label_of(self.nodes[0])


Levels = Mapping[Layer, int]


def is_taken(node: ir.Node, write: Callable[[ir.Node, Writer], Results], op: Builder) -> bool:
    """Whether the target runs what `write` makes of the node, on its device if it has one."""
    with op.trial():
        assert node.graph is not None
        op.graph = node.graph
        try:
            write(node, Writer(op, is_final=False))
        except Refusal:
            return False
        return not any(op.objection(draft) or (op.target.device and op.off_device(draft)) for draft in op._plan.nodes)


def writing(precision: str, levels: Levels) -> Rule:
    forms = {node: layer.forms[at] for layer, at in levels.items() if at < len(layer.forms) for node in layer.nodes}
    return _pass(precision, {node: form.write for node, form in forms.items()}, is_final=True)


def switching(layers: Sequence[Layer], switches: list[ir.Value]) -> Rule:
    """Writes every form under an If on the layer's entry in a vector of levels, which goes into `switches`."""

    def write(index: int, level: int, node: ir.Node, writer: Writer) -> Results:
        op, forms = writer.op, layers[index].forms
        if level == len(forms):
            return op.copy(node, *node.inputs).outputs
        switches[:] = [writer.stored(switching, "levels", np.zeros(len(layers), np.int64))]
        used = [at for at, value in enumerate(node.outputs) if is_used(value)]

        def branch(draft: Callable[[ir.Node, Writer], Results]) -> ir.Graph:
            with op.subgraph("form") as body:
                results = draft(node, writer) or op.copy(node, *node.inputs).outputs
                outputs = [op.Identity(results[at]) for at in used]
            for output, at in zip(outputs, used, strict=True):
                output.type = ir.TensorType(op.dtype(node.outputs[at]))
            body.outputs.extend(outputs)
            return body

        own, wider = branch(forms[level].write), branch(functools.partial(write, index, level + 1))
        is_chosen = op.Equal(op.Gather(switches[0], index), level)
        results = iter(op.node("If", is_chosen, outputs=len(used), then_branch=own, else_branch=wider).outputs)
        return [next(results) if at in used else None for at in range(len(node.outputs))]

    writes = {
        node: functools.partial(write, index, 0)
        for index, layer in enumerate(layers)
        if layer.forms
        for node in layer.nodes
    }
    return _pass("trial", writes, is_final=False)


def _pass(precision: str, writes: Mapping[ir.Node, Callable[[ir.Node, Writer], Results]], is_final: bool) -> Rule:
    @rule(f"to-{precision}", root=MODEL, effect=NARROWING, group=GROUP)
    def to_precision(model: ir.Model, op: Builder) -> Iterator[ir.Node]:
        """This node takes the narrowest form that the budget of error allows."""
        writer = Writer(op, is_final)
        for node in nodes_of(model):
            if node in writes and node.graph is not None:
                op.graph = node.graph
                if results := writes[node](node, writer):
                    for old, new in zip(node.outputs, results, strict=False):
                        if new is not None:
                            op.replace(old, new)
                    yield node

    return to_precision
