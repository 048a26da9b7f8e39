"""Nodes that hand on a value unchanged, so that a pass of the optimizer no longer finds the pattern around it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ...engine import BARRIER, Effect, Engine, Severity
from ...facts import Facts
from ...graph import is_implied, is_used, label_of, nodes_of, operator_of, upstream
from ...rulekit import MODEL, Builder, rule
from ...words import some
from ..snapshot import Snapshot
from ..splice import Splice, spliced
from .narrowing import fewest

_MOST_TRIALS = 40
_T = ir.DataType
_CARRIED = {_T.BOOL, _T.DOUBLE, _T.FLOAT, _T.FLOAT16, _T.STRING}
_CARRIED |= {dtype for dtype in _T if dtype.is_integer() and dtype.bitwidth >= 8}


@dataclass(frozen=True)
class Barrier:
    operators: tuple[str, ...]
    draft: Callable[[Any, Any], Any]
    """Takes a `Splice` and a name, or a `Builder` and a value."""
    needs_axis: bool = False


# The optimizer removes an Identity, and moves quantization across a Reshape. Few other runtimes have sequences.
BARRIERS = (
    Barrier(("Concat",), lambda op, x: op.Concat(x, axis=0), needs_axis=True),
    Barrier(("Reshape", "Shape"), lambda op, x: op.Reshape(x, op.Shape(x))),
    Barrier(
        ("SequenceAt", "SequenceConstruct"),
        lambda op, x: op.SequenceAt(op.SequenceConstruct(x), op.constant(np.array(0, np.int64))),
    ),
)


@dataclass(frozen=True)
class Site:
    """A value that a node makes. Those of one name in several graphs count as one."""

    name: str
    node: str
    producer: str
    consumers: tuple[str, ...]
    has_axis: bool

    @property
    def kind(self) -> Hashable:
        return self.producer, self.consumers

    def __str__(self) -> str:
        return f"{self.producer} followed by {some(self.consumers)}" if self.consumers else self.producer


Cure = Mapping[Site, Barrier]


def find_cure(
    snapshot: Snapshot, barriers: Sequence[Barrier], kept: set[str | None], cures: Callable[[onnx.ModelProto], bool]
) -> Cure:
    """As few barriers as do away with a fault; none if it stays even with one after each node."""
    sites = [site for site in _sites(snapshot.model) if site.name not in kept]
    for index, first in enumerate(barriers):
        fitting = (
            (site, next((b for b in barriers[index:] if site.has_axis or not b.needs_axis), None)) for site in sites
        )
        everywhere = {site: barrier for site, barrier in fitting if barrier}
        if first in everywhere.values() and cures(_with(snapshot.proto, everywhere)):
            return _narrowed(everywhere, lambda cure: cures(_with(snapshot.proto, cure)))
    return {}


def _narrowed(whole: Cure, cures: Callable[[Cure], bool]) -> Cure:
    """By the operators around them first, since a model that repeats a layer repeats its fault."""

    def of_kinds(kinds: Sequence[Hashable]) -> Cure:
        return {site: barrier for site, barrier in whole.items() if site.kind in kinds}

    kinds = fewest([*dict.fromkeys(site.kind for site in whole)], lambda some: cures(of_kinds(some)), _MOST_TRIALS)
    return dict(fewest([*of_kinds(kinds).items()], lambda some: cures(dict(some)), _MOST_TRIALS))


def _sites(model: ir.Model) -> list[Site]:
    facts, sites, unfit = Facts(model), dict[str, Site](), set[str]()
    for node in nodes_of(model):
        for value in filter(is_used, node.outputs):
            name, consumers = value.name or "", sorted({*map(operator_of, value.consumers())})
            if is_implied(node) or not _can_carry(value, node, facts):
                unfit.add(name)
            has_axis = bool(facts[value].shape) and (name not in sites or sites[name].has_axis)
            sites[name] = Site(name, label_of(node), operator_of(node), tuple(consumers), has_axis)
    return [site for name, site in sites.items() if name not in unfit]


def _can_carry(value: ir.Value, node: ir.Node, facts: Facts) -> bool:
    """The optimizer folds a barrier on a constant away, but it never folds a DequantizeLinear."""
    fact = facts[value]
    if fact.fixed or node.op_type == "Constant":
        return fact.dtype in _CARRIED and any(each.op_type == "DequantizeLinear" for each in upstream([value]))
    if fact.dtype:
        return fact.dtype in _CARRIED
    may_be_no_tensor = any(word in node.op_type for word in ("Sequence", "Optional", "Map", "Identity", "If", "Loop"))
    return not (fact.element_dtype or may_be_no_tensor)


def _with(proto: onnx.ModelProto, cure: Cure) -> onnx.ModelProto:
    by_name = {site.name: barrier for site, barrier in cure.items()}

    def visit(splice: Splice, node: onnx.NodeProto) -> None:
        splice.keep(node, lambda name, raw: by_name[name].draft(splice, raw) if name in by_name else raw)

    return spliced(proto, visit, in_bodies=True, in_functions=True)


def put_up(engine: Engine, cure: Cure, fault: str) -> bool:
    """Take a step for each barrier. Returns whether there was one."""
    by_name = {site.name: barrier for site, barrier in cure.items()}

    @rule(BARRIER, root=MODEL, effect=Effect.EXACT, severity=Severity.ERROR, group="legalize")
    def optimizer_barrier(model: ir.Model, op: Builder) -> Iterator[ir.Node]:
        """A pass of onnxruntime's optimizer breaks the model.

        A node that changes nothing goes between the nodes that the pass would rewrite.
        """
        for graph in op.graphs():
            for node in list(graph):
                for value in (value for value in node.outputs if value.name in by_name):
                    op.found(fault)
                    op.replace(value, by_name[value.name or ""].draft(op, value))
                    yield node

    return bool(engine.apply(optimizer_barrier))
