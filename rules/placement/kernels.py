"""Nodes that have no CUDA kernel."""

from collections.abc import Iterator

import onnx_ir as ir

from surgery.rulekit import ANY, EXACT, ROUNDING, WARNING, Builder, Refusal, Why, operator_of, require, rule, traits

from ..lowering.functions import called_function, expanded, inlined
from ..lowering.operators.indexing import piece_of_split
from ..lowering.registry import CUDA, GENERAL, Outputs, accepted, candidates, decomposable, decompose
from ..lowering.retyping import choices, results, retyped, wider_types
from .sides import Sides, is_expanded, small_shape, touches_copy

_SERVES = (GENERAL, CUDA)


@rule("cuda-operator", root=decomposable(_SERVES, EXACT), effect=EXACT, severity=WARNING)
def cuda_operator(node: ir.Node, op: Builder) -> Outputs:
    """This node has no CUDA kernel, for its type or attributes or at all, so its tensors go to the host and back.

    It is written in operators that have one, and give the same results. Quantized weights stay as small as they are,
    and no integer passes through a float that cannot hold it.
    """
    _obstacle(node, op)
    return decompose(node, op, _SERVES, EXACT, accept=_runs_on_device)


@rule("cuda-type", root=ANY, effect=EXACT, severity=WARNING)
def cuda_type(node: ir.Node, op: Builder) -> Outputs:
    """This operator has no CUDA kernel for this integer type, so its tensors go to the host and back.

    It runs between casts, in a type that has a kernel and holds every value.
    """
    require(_obstacle(node, op) is Why.NO_KERNEL_FOR_TYPE, "its type is not what keeps it on the CPU")
    for types, own in choices(node, op, lambda dtype: _stand_ins(dtype, node)):
        twin = retyped(node, types, op)
        if not op.off_device(twin) and not op.objection(twin):
            return accepted(node, op, results(twin, own, op), _runs_on_device)
    raise Refusal("no wider type has a CUDA kernel")


def _stand_ins(dtype: ir.DataType, node: ir.Node) -> tuple[ir.DataType, ...]:
    """A CUDA kernel may reduce integers in float32, which only booleans are sure to survive."""
    if node.op_type in traits.REDUCTIONS:
        return (ir.DataType.UINT8,) if dtype == ir.DataType.BOOL else ()
    return () if dtype.is_floating_point() else wider_types(dtype, node)


@rule("cuda-arithmetic", root=ANY, effect=ROUNDING, severity=WARNING)
def cuda_arithmetic(node: ir.Node, op: Builder) -> Outputs:
    """This arithmetic has no CUDA kernel, so its tensors go to the host and back.

    It is written in operators that have one, and round differently. STFT becomes a convolution, Atan a polynomial,
    and an operator that ONNX defines as a function becomes that function's body.
    """
    _obstacle(node, op)
    is_reduction = node.op_type in traits.REDUCTIONS
    require(not is_reduction or op.dtype(node.inputs[0]).is_floating_point(), "the GPU may reduce integers in float32")
    if candidates(operator_of(node), _SERVES, ROUNDING):
        return decompose(node, op, _SERVES, ROUNDING, accept=_runs_on_device)
    return accepted(node, op, expanded(node, op), _runs_on_device)


@rule("cuda-sequence", root="SequenceAt", effect=EXACT, severity=WARNING)
def cuda_sequence(node: ir.Node, op: Builder) -> Outputs:
    """This node takes a piece from SplitToSequence, which has no CUDA kernel, so the whole tensor goes to the host.

    The piece is sliced from the tensor instead.
    """
    require(op.target.device, "the target has no device")
    split = op.producer(node.inputs[0], "SplitToSequence")
    require(op.off_device(split), "it has a CUDA kernel")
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


def _obstacle(node: ir.Node, op: Builder) -> Why:
    """Why the node has no kernel. Refuses where it has one, or is better off on the host."""
    why = require(op.off_device(node), "it has a CUDA kernel")
    require(not is_expanded(node, op) or touches_copy(node, op), "the runtime expands it, at no cost in copies")
    require(not all(op.fact(value).fixed for value in node.outputs), "it reads only constants")
    require(any(not op.off_device(each) for each in _neighbours(node, op)), "nothing beside it runs on the GPU")
    if all(small_shape(value, op) is not None for value in (*node.inputs, *node.outputs) if value):
        sides = Sides(op)
        require(sides.sizes.isdisjoint(node.outputs) or _reads_device(node, sides), "it is shape arithmetic")
    return why


def _neighbours(node: ir.Node, op: Builder) -> Iterator[ir.Node]:
    """The nodes that share a tensor with it. Asking for a whole placement at each of many nodes would be slow."""
    for value in (*node.inputs, *node.outputs):
        if value is not None and not op.fact(value).fixed:
            yield from (each for each in (value.producer(), *value.consumers()) if each and each.graph is node.graph)


def _reads_device(node: ir.Node, sides: Sides) -> bool:
    return any(value in sides.copied and not sides.is_from_host(value) for value in node.inputs if value)


def lacks_kernel(draft: ir.Node, op: Builder) -> bool:
    return op.off_device(draft) is not None and not is_expanded(draft, op)


def _runs_on_device(draft: ir.Node, op: Builder) -> bool:
    if fault := op.objection(draft):
        raise Refusal(f"it would need {draft.op_type}: {fault.message.rstrip('.')}")
    return require(not lacks_kernel(draft, op), f"it would need {draft.op_type}, which has no CUDA kernel here")
