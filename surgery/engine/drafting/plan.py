"""What a rule asks for, and what came of it."""

from __future__ import annotations

from dataclasses import dataclass, field

import onnx_ir as ir

from ...graph import bodies_of, detach, nested, sources_of
from ..journal import Change, store


@dataclass
class Interface:
    """The part of a plan that only an `InterfaceBuilder` fills."""

    inputs: list[ir.Value]
    outputs: list[ir.Value]
    names: dict[ir.Value, str] = field(default_factory=dict)
    """These values get exactly these names, and inner values that have them step aside."""
    initializers: dict[ir.Value, ir.TensorProtocol | None] = field(default_factory=dict)
    """With `None`, the value stops being one."""
    rewirings: dict[tuple[ir.Node, int], ir.Value] = field(default_factory=dict)


@dataclass
class Plan:
    """What a rule wants done in one graph. Nothing in it is part of the model yet."""

    graph: ir.Graph
    nodes: list[ir.Node] = field(default_factory=list)
    constants: list[ir.Value] = field(default_factory=list)
    for_bodies: set[ir.Value] = field(default_factory=set)
    """The constants that the step's plans for other graphs may read."""
    replacements: dict[ir.Value, ir.Value] = field(default_factory=dict)
    as_output_only: set[ir.Value] = field(default_factory=set)
    in_drafts_too: set[ir.Value] = field(default_factory=set)
    removals: list[ir.Node | ir.Value | ir.Function] = field(default_factory=list)
    order: list[ir.Node] | None = None
    renames: dict[ir.Node | ir.Value, str] = field(default_factory=dict)
    """The stem of each new name."""
    assignments: list[tuple[object, str, object]] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)
    opsets: dict[str, int | None] = field(default_factory=dict)
    interface: Interface | None = None

    def drop_unused_drafts(self) -> None:
        """A rule may draft several decompositions to see which is legal, and return only one."""
        needed = set(self.replacements.values())
        if interface := self.interface:
            needed.update(interface.outputs, interface.names, interface.rewirings.values())
        kept = []
        for node in reversed(self.nodes):
            if needed.isdisjoint(node.outputs):
                detach(node)
            else:
                kept.append(node)
                needed.update(sources_of(node))
        self.nodes = kept[::-1]
        self.constants = [value for value in self.constants if value in needed or value in self.for_bodies]


@dataclass(slots=True)
class Edit:
    """What carrying out a plan did."""

    changes: list[Change] = field(default_factory=list)
    added: list[ir.Node] = field(default_factory=list)
    removed: list[ir.Node] = field(default_factory=list)
    rewired: list[ir.Node] = field(default_factory=list)
    changes_inputs: bool = False

    @property
    def graphs(self) -> set[ir.Graph]:
        """Those in which it put or removed something, and the bodies of its new nodes."""
        subjects = (change.subject[0] for change in self.changes)
        bodies = (body for node in nested(self.added) for body in bodies_of(node))
        return {*(each for each in subjects if isinstance(each, ir.Graph)), *bodies}

    @property
    def rewirings(self) -> list[tuple[ir.Node, ir.Value | None, ir.Value | None]]:
        """Each node that got another input, with the old and the new. A removed node gets `None`."""
        changes = (change for change in self.changes if change.action is ir.Node.replace_input_with)
        return [(change.subject[0], change.before, change.after) for change in changes]

    @property
    def stored(self) -> list[ir.Value]:
        """The initializers that it added."""
        return [change.subject[1] for change in self.changes if change.action is store and change.after]
