"""Nodes that have no GPU kernel."""

from contextlib import suppress
from functools import partial

import onnx_ir as ir

from surgery.rulekit import ANY, EXACT, ROUNDING, WARNING, Builder, Refusal, Why, operator_of, require, rule

from ..lowering.functions import called_function, expanded, inlined
from ..lowering.operators.indexing import piece_of_split
from ..lowering.registry import CUDA, GENERAL, Outputs, accepted, candidates, decomposable, decompose
from ..lowering.retyping import choices, results, retyped, wider_types
from .hazards import brings_tf32, hazard_of
from .savings import saves_copies
from .sides import Sides, is_expanded, small_shape, touches_copy

_SERVES = (GENERAL, CUDA)


@rule("cuda-operator", root=decomposable(_SERVES, EXACT), effect=EXACT, severity=WARNING)
def cuda_operator(node: ir.Node, op: Builder) -> Outputs:
    """This node has no GPU kernel, for its type or attributes or at all, so its tensors go to the host and back.

    It is written in operators that have one, and give the same results. Quantized weights stay as small as they are,
    and no integer passes through a float that cannot hold it.
    """
    _obstacle(node, op)
    return _exactly(node, op)


@rule("cuda-type", root=ANY, effect=EXACT, severity=WARNING)
def cuda_type(node: ir.Node, op: Builder) -> Outputs:
    """This operator has no GPU kernel for this integer type, so its tensors go to the host and back.

    It runs between casts, in a type that has a kernel and holds every value.
    """
    require(_obstacle(node, op) is Why.NO_KERNEL_FOR_TYPE, "its type is not what keeps it on the CPU")
    return _in_wider_type(node, op)


@rule("cuda-arithmetic", root=ANY, effect=ROUNDING, severity=WARNING)
def cuda_arithmetic(node: ir.Node, op: Builder) -> Outputs:
    """This arithmetic has no GPU kernel, so its tensors go to the host and back.

    It is written in operators that have one, and round differently. STFT becomes a matrix product, Atan a
    polynomial, and an operator that ONNX defines as a function becomes that function's body.
    """
    _obstacle(node, op)
    return _with_rounding(node, op)


@rule("cuda-sequence", root="SequenceAt", effect=EXACT, severity=WARNING)
def cuda_sequence(node: ir.Node, op: Builder) -> Outputs:
    """This node takes a piece from SplitToSequence, which has no GPU kernel, so the whole tensor goes to the host.

    The piece is sliced from the tensor instead.
    """
    require(op.target.device, "the target has no device")
    split = op.producer(node.inputs[0], "SplitToSequence")
    require(op.off_device(split), "it has a GPU kernel")
    consumers = split.outputs[0].consumers()
    are_fixed = all(each.op_type == "SequenceAt" and op.fact(each.inputs[1]).fixed for each in consumers)
    require(are_fixed and not split.outputs[0].is_graph_output(), "the sequence is also used in other ways")
    return piece_of_split(split, op.array(node.inputs[1]).item(), op)


@rule("cuda-function", root=ANY, effect=EXACT, severity=WARNING)
def cuda_function(node: ir.Node, op: Builder) -> Outputs:
    """This call of a local function causes copies between the host and the GPU.

    It is replaced by the body, as the runtime would do, so that the other rules can see sizes and types there.
    """
    require(op.target.device, "the target has no device")
    called_function(node, op)
    require(touches_copy(node, op), "it causes no copy")
    return inlined(node, op)


def _exactly(node: ir.Node, op: Builder) -> Outputs:
    return decompose(node, op, _SERVES, EXACT, accept=partial(_runs_on_device, node))


def _in_wider_type(node: ir.Node, op: Builder) -> Outputs:
    for types, own in choices(node, op, lambda dtype: () if dtype.is_floating_point() else wider_types(dtype, node)):
        twin = retyped(node, types, op)
        if not op.off_device(twin) and _runs_on_cpu(twin, op) and not op.objection(twin):
            return accepted(node, op, results(twin, own, op), partial(_runs_on_device, node))
    raise Refusal("no wider type has a GPU kernel")


def _with_rounding(node: ir.Node, op: Builder) -> Outputs:
    if hazard := hazard_of(node, op):
        raise Refusal(f"it would need an operator whose GPU kernel {hazard}")
    accept = partial(_runs_on_device, node)
    if candidates(operator_of(node), _SERVES, ROUNDING):
        return decompose(node, op, _SERVES, ROUNDING, accept=accept)
    return accepted(node, op, expanded(node, op), accept)


def _can_move(node: ir.Node, op: Builder) -> bool:
    for rewrite in (_exactly, _in_wider_type, _with_rounding):
        with suppress(Refusal), op.trial():
            rewrite(node, op)
            return True
    return node.op_type == "SplitToSequence"


def _obstacle(node: ir.Node, op: Builder) -> Why:
    """Why the node has no kernel. Refuses where it has one, or is better off on the host."""
    why = require(op.off_device(node), "it has a GPU kernel")
    require(not is_expanded(node, op) or touches_copy(node, op), "the runtime expands it, at no cost in copies")
    if all(op.fact(value).fixed for value in node.outputs):
        require(node.op_type == "DequantizeLinear", "it reads only constants")  # which the runtime never folds
    elif all(small_shape(value, op) is not None for value in (*node.inputs, *node.outputs) if value):
        sides = Sides(op)
        require(sides.sizes.isdisjoint(node.outputs) or _reads_device(node, sides), "it is shape arithmetic")
    require(saves_copies(node, op, partial(_can_move, op=op)), "on the GPU it would save no copy")
    return why


def _reads_device(node: ir.Node, sides: Sides) -> bool:
    return any(value in sides.copied and not sides.is_from_host(value) for value in node.inputs if value)


def lacks_kernel(draft: ir.Node, op: Builder) -> bool:
    """On WebGPU, sizes belong on the host, and `int32-on-device` sees to positions."""
    ends = filter(None, (*draft.inputs[:1], *draft.outputs))
    is_counting = not op.target.is_cuda and any(op.fact(value).dtype == ir.DataType.INT64 for value in ends)
    return op.off_device(draft) is not None and not is_expanded(draft, op) and not is_counting


def _runs_on_device(replaced: ir.Node, draft: ir.Node, op: Builder) -> bool:
    needed = f"it would need {draft.op_type}"
    if fault := op.objection(draft):
        raise Refusal(f"{needed}: {fault.message.rstrip('.')}")
    require(not lacks_kernel(draft, op), f"{needed}, which has no GPU kernel here")
    if hazard := hazard_of(draft, op):
        raise Refusal(f"{needed}, whose GPU kernel {hazard}")
    require(not brings_tf32(draft, replaced, op), f"{needed}, which the GPU rounds to TF32")
    return require(_runs_on_cpu(draft, op), f"{needed}, and would then no longer run without a GPU")


def _runs_on_cpu(draft: ir.Node, op: Builder) -> bool:
    """The target is content with a GPU kernel. The CPU computes float16 in float32."""
    revision = op.revision(draft)
    if draft.op_type == "Constant" or revision.has_body:
        return True
    own = [[op.fact(value).dtype if value else None for value in side] for side in (draft.inputs, draft.outputs)]
    wide = [[ir.DataType.FLOAT if each == ir.DataType.FLOAT16 else each for each in side] for side in own]
    kernels = op.target.kernels.of(draft, revision.since)
    return any(kernel.takes(revision, *map(tuple, types)) for kernel in kernels for types in (own, wide))
