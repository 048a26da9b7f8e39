"""An opset whose operator revisions have GPU kernels."""

from collections.abc import Iterator, Sequence

import onnx_ir as ir

from surgery.rulekit import MODEL, ROUNDING, WARNING, Builder, Refusal, Why, bodies_of, require, revision_of, rule

from ..lowering.functions import expanded
from ..lowering.opsets.conversion import convert
from ..lowering.opsets.revisions import respell
from ..lowering.registry import GENERAL, candidates, decompose, drafts_for
from .kernels import lacks_kernel

_OLDEST_TRIED = 13


@rule("cuda-opset", root=MODEL, effect=ROUNDING, severity=WARNING)
def cuda_opset(model: ir.Model, op: Builder) -> Iterator[ir.Model]:
    """At the model's opset, some operators have a revision for which this onnxruntime has no GPU kernel.

    The model is converted to the nearest opset that leaves the fewest nodes without a kernel. Operators that this
    opset lacks are written in others. An opset that --opset names is kept.
    """
    if op.target.device is None:
        return
    placement = op.placement()
    require(placement.copies, "nothing is copied")
    require(Why.NO_KERNEL_FOR_REVISION in placement.on_cpu.values(), "no node lacks a kernel for its revision")
    require(op.target.opset is None, "--opset names the opset")
    current, newest = op.opset, op.target.kernels.newest_opsets[""]
    best, fewest = current, _misfits(op, current)
    for opset in (*range(current - 1, _OLDEST_TRIED - 1, -1), *range(current + 1, newest + 1)):
        if fewest and (count := _misfits(op, opset)) < fewest:
            best, fewest = opset, count
    require(best != current, "no other opset has kernels for more of its nodes")
    op.found(f"Opset {current} has operator revisions without a GPU kernel, so the model is taken to opset {best}.")
    convert(model, op, best, _respelt)
    yield model


def _respelt(node: ir.Node, op: Builder, opset: int) -> Sequence[ir.Value] | None:
    if node.domain or revision_of(node.op_type, opset) or not revision_of(node.op_type, op.opset_of(node)):
        return respell(node, op, opset)
    with op.spelling(opset):
        outputs = decompose(node, op, GENERAL) if candidates(node.op_type, GENERAL) else expanded(node, op)
    values = [outputs] if isinstance(outputs, ir.Value) else outputs
    return [new or old for old, new in zip(node.outputs, values, strict=False)]


def _misfits(op: Builder, opset: int) -> float:
    """How many nodes would have no kernel at an opset. Infinite if the model cannot be written in it."""
    count = 0
    try:
        with op.trial():
            for graph in op.graphs():
                count += sum(_misfits_for(node, op, opset) for node in graph if not node.domain)
    except Refusal:
        return float("inf")
    return count


def _misfits_for(node: ir.Node, op: Builder, opset: int) -> int:
    with op.trial():
        outputs = _respelt(node, op, opset)
        require(outputs is None or not bodies_of(node), f"the {node.op_type} would change")
        with op.spelling(opset):
            drafts = [op.copy(node, *node.inputs)] if outputs is None else drafts_for(node, outputs)
            return sum(lacks_kernel(draft, op) for draft in drafts)
