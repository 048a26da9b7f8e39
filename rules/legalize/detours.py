"""Ways around a node that the target's own runtime was seen to fail."""

import functools
from collections.abc import Callable, Iterator

import numpy as np
import onnx_ir as ir

from surgery.rulekit import (
    ANY,
    ERROR,
    EXACT,
    GRAPH,
    ROUNDING,
    Builder,
    Cause,
    Refusal,
    defined_in,
    is_derived,
    is_used,
    nested,
    operator_of,
    require,
    rule,
    traits,
)

from ..lowering.functions import expanded
from ..lowering.operators import indexing, pools, recurrent
from ..lowering.registry import GENERAL, Outputs, candidates, drafts_for
from ..lowering.retyping import choices, results, retyped, wider_types
from .faults import illegal, objection

Detour = Callable[[], Outputs]
_DEPTH = "surgery.detours"
_DEEPEST, _LOOKING_AHEAD = 6, 3
_OTHER_FORMS: dict[str, Callable[[ir.Node, Builder], Outputs]] = {
    **dict.fromkeys(("AveragePool", "Conv", "LpPool", "MaxPool"), pools.explicit_pads),
    **dict.fromkeys(("ConcatFromSequence", "SequenceAt"), indexing.around_sequence),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), recurrent.time_first),
}


def _was_seen_to_fail(node: ir.Node, op: Builder) -> bool:
    return bool(op.target.observed) and illegal(node, op, Cause.OBSERVED) is not None


@rule("runtime-detour", root=ANY, effect=ROUNDING, severity=ERROR, screen=_was_seen_to_fail)
def runtime_detour(node: ir.Node, op: Builder) -> Outputs:
    """The target's own runtime was run, and it refuses this node, dies on it or miscomputes it.

    The node is written in the first other way that is not known to fail there: with its broadcast spelt out, in other
    operators, as ONNX's function body, behind nodes that state its inputs' rank, or in a wider type. The runtime is
    then asked again.
    """
    fault, depth = illegal(node, op, Cause.OBSERVED).message, node.meta.get(_DEPTH, 0)
    require(depth < _DEEPEST, "too many detours lead to it")
    outputs = require(_open_detour(node, op, _LOOKING_AHEAD), "no other way to write it works there")()
    for draft in nested(drafts_for(node, outputs)):
        draft.meta[_DEPTH] = depth + 1
    op.found(fault)
    return outputs


@rule("empty-constant-detour", root=GRAPH, effect=EXACT, severity=ERROR)
def empty_constant_detour(graph: ir.Graph, op: Builder) -> Iterator[ir.Value]:
    """The target's own runtime was run, and it loses the shape of an empty constant.

    A ConstantOfShape makes the tensor instead.
    """
    for value in defined_in(graph) if op.target.observed else ():
        if is_used(value) and op.target.observed.is_lost(op.fact(value).constant) and not value.is_graph_input():
            op.found(op.target.observed.of_empty_constants or "")
            op.replace(value, _empty_like(value, op))
            yield value


def _open_detour(node: ir.Node, op: Builder, depth: int, behind: frozenset[str] = frozenset()) -> Detour | None:
    """One whose nodes the target takes, as far as is known, or that have open detours themselves."""

    def will_do(draft: ir.Node) -> bool:
        found = objection(draft, op)
        if not found or found.cause in (Cause.NO_KERNEL, Cause.NO_KERNEL_FOR_TYPE):  # other rules serve the CPU
            return not found or draft.op_type != node.op_type
        passed = behind | {operator_of(node)}
        is_new = depth and operator_of(draft) not in passed and draft.graph is op.graph
        return bool(is_new and _open_detour(draft, op, depth - 1, passed))

    for detour in _detours(node, op):
        try:
            with op.trial():
                if all(map(will_do, nested(drafts_for(node, detour())))):
                    return detour
        except Refusal:
            continue
    return None


def _detours(node: ir.Node, op: Builder) -> Iterator[Detour]:
    decompositions = [
        each.draft for each in sorted(candidates(operator_of(node)), key=lambda x: GENERAL not in x.serves)
    ]
    other_form = filter(None, [_OTHER_FORMS.get(operator_of(node))])
    for draft in (_without_empty_data, _broadcast_first, *decompositions, expanded, *other_form):
        yield functools.partial(draft, node, op)
    yield functools.partial(_with_stated_ranks, node, op)
    try:
        retypings = list(choices(node, op, lambda dtype: wider_types(dtype, node)))
    except Refusal:
        retypings = []
    for types, own in retypings:
        yield lambda types=types, own=own: results(retyped(node, types, op), own, op)  # type: ignore[misc]


def _without_empty_data(node: ir.Node, op: Builder) -> Outputs:
    """Runtimes are least sure of themselves there, and the result is known beforehand."""

    def fixed_and_empty(value: ir.Value) -> bool:
        shape = op.fact(value).shape or ()
        return 0 in shape and all(isinstance(size, int) for size in shape)

    require(node.op_type != "ConstantOfShape", "it makes an empty tensor in the plainest way")
    if all(map(fixed_and_empty, node.outputs)):
        return [_empty_like(value, op) for value in node.outputs]
    require(any(map(fixed_and_empty, filter(None, node.inputs))), "no input is empty")
    inputs = [x and (op.constant(np.zeros(op.shape(x)), like=x) if fixed_and_empty(x) else x) for x in node.inputs]
    twin = op.copy(node, *inputs)
    return [op.constant(array) for array in op.evaluate([twin], twin.outputs)]


def _empty_like(value: ir.Value, op: Builder) -> ir.Value:
    return op.ConstantOfShape(list(op.shape(value)), value=ir.tensor(np.zeros(1, op.dtype(value).numpy())))


def _broadcast_first(node: ir.Node, op: Builder) -> Outputs:
    require(operator_of(node) in traits.BROADCASTING, "it does not broadcast")
    require(len({op.shape(x) for x in node.inputs if op.shape(x)}) > 1, "its inputs have one shape")
    sizes = op.shape(node.outputs[0])
    if all(isinstance(size, int) or is_derived(size) for size in sizes):  # a GPU may be unable to measure its booleans
        shape = op.dims(*map(op.dim_of, sizes))
    else:
        shape = op.Shape(functools.reduce(lambda wide, x: op.Expand(wide, op.Shape(x)), filter(None, node.inputs)))
    return op.copy(node, *(op.Expand(x, shape) for x in node.inputs)).outputs


def _with_stated_ranks(node: ir.Node, op: Builder) -> Outputs:
    """That also keeps the runtime from fusing the node with those before it."""

    def stated(x: ir.Value | None) -> ir.Value | None:
        if x is None or not x.producer() or op.fact(x).fixed:
            return x
        return op.Reshape(x, op.dims(*(op.dim(x, axis) for axis in range(op.rank(x)))))

    return op.copy(node, *map(stated, node.inputs)).outputs
