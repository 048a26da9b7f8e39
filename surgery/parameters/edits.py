"""The changes to the graph. None of them changes an output."""

from __future__ import annotations

import onnx_ir as ir

from ..engine import InterfaceBuilder, rebuilding
from ..graph import Names, defined_in
from .records import Parameters
from .ties import Family
from .weights import Weight, source_of


def separate(model: ir.Model, families: list[Family], changing: set[Family], names: Names) -> dict[Weight, ir.Value]:
    """Gives each changing family initializers that no other reads. Returns those of each weight that has its own."""
    roots = {weight: source_of(weight.value) for family in families for weight in family.members}
    moving = {roots[weight] for family in changing for weight in family.members if _is_root(weight)}
    stored: dict[Weight, ir.Value] = {}
    with rebuilding(model, "parameters") as op:
        for family in families:
            homes: dict[object, ir.Value] = {}
            for weight in sorted(family.members, key=lambda each: not _is_root(each)):
                root, producer = roots[weight], weight.value.producer()
                if family not in changing and (_is_root(weight) or root not in moving):
                    continue
                if producer and weight.is_alias and root in homes and weight is not family.first:
                    op.rewire(producer, 0, homes[root])
                elif weight.name in homes:
                    op.supersede(weight.value, homes[weight.name])
                else:
                    homes[root] = homes[weight.name] = stored[weight] = _store(op, weight, family, names)
    return stored


def _is_root(weight: Weight) -> bool:
    return not weight.is_alias and not weight.is_piece


def _store(op: InterfaceBuilder, weight: Weight, family: Family, names: Names) -> ir.Value:
    old, graph = weight.value, op.graph
    if not weight.is_piece and graph.initializers.get(weight.name) is old:
        return old
    # Two subgraphs may use one name for different things. Then it cannot move to the graph around them.
    clashes = old.graph is not graph and not weight.is_piece and _is_ambiguous(op, weight.name, family)
    new = ir.Value(name=names.fresh(weight.name) if clashes else weight.name)
    op.add_initializer(new, weight.tensor)
    if weight.is_piece:
        for node, index in weight.uses:
            op.rewire(node, index, new)
    else:
        new.doc_string = old.doc_string
        new.metadata_props.update(old.metadata_props)
        op.supersede(old, new)
    return new


def _is_ambiguous(op: InterfaceBuilder, name: str, family: Family) -> bool:
    leaving = {*(weight.value for weight in family.members), *op.removals}
    values = (value for scope in (op.graph, *op.graph.subgraphs()) for value in defined_in(scope))
    return any(value.name == name and value not in leaving for value in values)


def tie(model: ir.Model, parameters: Parameters) -> None:
    """Computes each copy from its parameter, so that their gradients add up. For a working copy of the model."""
    stored = model.graph.initializers
    with rebuilding(model, "ties") as op:
        for parameter in parameters.trained:
            for copy in (copy for copy in parameter.copies if copy.name in stored):
                source = stored[parameter.name]
                derived = op.Transpose(source, perm=list(copy.perm)) if copy.perm else op.Identity(source)
                op.supersede(stored[copy.name], derived)
