"""Faults that show only once a local function is inlined. This is the last group of repairs, so it looks for all."""

from collections.abc import Iterator

import onnx_ir as ir

from surgery.rulekit import EXACT, MODEL, WARNING, Builder, Refusal, require, rule

from ..lowering.functions import inlined


@rule("inline-for-repair", root=MODEL, effect=EXACT, severity=WARNING, last=True)
def inline_for_repair(model: ir.Model, op: Builder) -> Iterator[ir.Node]:
    """This call of a local function hides a fault, which depends on the call's types, settings or surroundings.

    The call is replaced by the body, where other rules mend the fault. To find such calls, the repairs are tried on a
    copy of the model in which every call is inlined. Calls that need no repair stay.
    """
    require(model.functions, "the model has no functions")
    obstacle = None
    for call in op.calls_hiding_faults():
        if call.graph is not None:  # else only a call that was inlined before had read it
            op.graph = call.graph
            try:
                results = inlined(call, op)
            except Refusal as refusal:
                obstacle = refusal
                continue
            for old, new in zip(call.outputs, results, strict=False):
                op.replace(old, new)
            yield call
    if obstacle:
        op.found(inline_for_repair.summary)
        raise obstacle
