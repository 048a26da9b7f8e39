"""Without --opset, move the model to another opset if nodes that no rule could replace are legal there."""

import contextlib
from collections.abc import Iterator

import onnx_ir as ir

from surgery.rulekit import (
    ERROR,
    MODEL,
    ROUNDING,
    Builder,
    Cause,
    Objection,
    Refusal,
    bodies_of,
    label_of,
    nested,
    operator_of,
    require,
    revision_of,
    rule,
)

from ...lowering.functions import one_node_function
from ...lowering.opsets.conversion import convert
from ...lowering.opsets.early import has_uneven_branches
from ...lowering.opsets.revisions import respell, written_in
from ...lowering.registry import drafts_for
from ..faults import objection

Faults = dict[ir.Node, Objection]
# Opsets that have the operators with which most replacements are written.
_RICHER_OPSETS = (13, 18, 19, 20)
_UNEVEN_BRANCHES_OPSET = 11


@rule("older-revision", root=MODEL, effect=ROUNDING, severity=ERROR, last=True)
def older_revision(model: ir.Model, op: Builder) -> Iterator[ir.Model]:
    """The runtime does not take an operator at this opset, but does at another.

    Unless --opset is given, the model moves to the nearest opset, mostly an older one, where that operator is legal and
    no other becomes illegal.
    """
    faults = _faults(op)
    for opset in _opsets_with_other_revisions(faults, op):
        if mended := _mended_at(opset, faults, op):
            convert(model, op, opset)
            op.found(f"{faults[mended[0]].message} At opset {opset} it is legal.")
            yield model
            return
    raise Refusal("no other opset is better")


@rule("newer-operators", root=MODEL, effect=ROUNDING, severity=ERROR, last=True)
def newer_operators(model: ir.Model, op: Builder) -> Iterator[ir.Model]:
    """A node can only be replaced with operators that this old opset lacks.

    Unless --opset is given, the model is raised to the first of opsets 13, 18, 19 and 20 where other rules replace
    the node.
    """
    faults = _faults(op, with_custom=True)
    one_of_each = {operator_of(node): node for node in faults if not bodies_of(node)}.values()
    for opset in (each for each in _RICHER_OPSETS if each > op.opset):
        helped = next((node for node in one_of_each if _is_replaced_at(opset, node, op)), None)
        if helped and _mended_at(opset, faults, op) is not None:
            convert(model, op, opset)
            op.found(f"{faults[helped].message} Its replacement needs opset {opset}.")
            yield model
            return
    raise Refusal("no newer opset has a replacement")


@rule("branch-shapes", root=MODEL, effect=ROUNDING, severity=ERROR, last=True)
def branch_shapes(model: ir.Model, op: Builder) -> Iterator[ir.Model]:
    """The branches of an If may return different shapes, which is allowed only from opset 11.

    Before that, the runtime takes one branch's shape for both, and may fail in the other. Unless --opset is given, the
    model is raised to opset 11.
    """
    require(op.opset < _UNEVEN_BRANCHES_OPSET, "this opset allows it")
    ifs = (node for graph in op.graphs() for node in graph if operator_of(node) == "If")
    node = require(next((each for each in ifs if has_uneven_branches(each, op)), None), "all branches agree")
    op.found(f"The branches of the If at {label_of(node)} may return different shapes, which needs opset 11.")
    require(op.target.opset is None, "--opset names the opset")
    convert(model, op, _UNEVEN_BRANCHES_OPSET)
    yield model


def _faults(op: Builder, with_custom: bool = False) -> Faults:
    require(op.target.opset is None, "--opset names the opset")
    require(op.target.opset_for(op.opset) == op.opset, "the runtime does not load this opset")
    found = ((node, objection(node, op)) for graph in op.graphs() for node in graph if op.passes(objection, node))
    faults = {node: each for node, each in found if each and (with_custom or each.cause is not Cause.CUSTOM)}
    return require(faults, "the target takes every node")


def has_legal_revision(node: ir.Node, fault: Objection, op: Builder) -> bool:
    """Whether the opset is free to move, and the target takes this node at another one."""
    for opset in _opsets_with_other_revisions({node: fault}, op) if op.target.opset is None else ():
        with op.trial(), contextlib.suppress(Refusal):
            if not any(_objections_at(opset, node, op, fault)):
                return True
    return False


def _opsets_with_other_revisions(faults: Faults, op: Builder) -> list[int]:
    """For each other revision of the operators at fault, the opset nearest to this one that has it."""
    current, found = op.opset, set()
    for op_type in {node.op_type for node in faults if not node.domain}:
        for opset in range(1, op.target.kernels.newest_opsets[""] + 1):
            nearer = opset + (1 if opset < current else -1)
            revision = revision_of(op_type, opset)
            if revision and revision is not revision_of(op_type, nearer) and op.target.nearest_loadable(opset) == opset:
                found.add(opset)
    return sorted(found - {current}, key=lambda opset: (abs(opset - current), opset))


def _mended_at(opset: int, faults: Faults, op: Builder) -> list[ir.Node] | None:
    """The nodes that are better off at this opset, or `None` if any is worse off. So the moves come to an end."""
    mended = []
    with op.trial():
        for node in (node for graph in op.graphs() for node in graph if not node.domain):
            try:
                after = max(map(_gravity, _objections_at(opset, node, op, faults.get(node))), default=0)
            except Refusal:
                return None
            if after > _gravity(faults.get(node)):
                return None
            if after < _gravity(faults.get(node)):
                mended.append(node)
    return mended


def _gravity(fault: Objection | None) -> int:
    """A missing kernel for one type is the lesser fault, because casts may still mend it."""
    return 0 if fault is None else 1 if fault.cause is Cause.NO_KERNEL_FOR_TYPE else 2


def _objections_at(opset: int, node: ir.Node, op: Builder, now: Objection | None) -> list[Objection | None]:
    revision = revision_of(node.op_type, opset)
    if revision and revision is revision_of(node.op_type, op.opset_of(node)) and written_in(node, op) == op.opset:
        return [now]
    results = respell(node, op, opset)
    with op.spelling(opset):
        results = results or op.copy(node, *node.inputs).outputs
    return [op.objection(each) for each in drafts_for(node, results)]


def _is_replaced_at(opset: int, node: ir.Node, op: Builder) -> bool:
    """Whether the rules mend a function that holds only this node, once it is at that opset."""
    assert node.graph is not None
    attributes, counts = node.attributes.values(), (len(node.inputs), len(node.outputs))
    if any(each.is_ref() for each in attributes):
        return False
    with op.trial(), op.spelling(opset):
        op.graph = node.graph
        try:
            results = op.call(one_node_function(operator_of(node), *counts, attributes, op.imports), *node.inputs)
        except Refusal:
            return False
        return not any(map(op.objection, nested(drafts_for(node, results))))
