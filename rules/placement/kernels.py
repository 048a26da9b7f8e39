"""Nodes that have no CUDA kernel."""

from collections.abc import Iterable, Iterator, Mapping

import onnx_ir as ir

from surgery.rulekit import (
    ANY,
    EXACT,
    ROUNDING,
    WARNING,
    Builder,
    Refusal,
    Why,
    ancestors,
    operator_of,
    require,
    rule,
    sources_of,
)

from ..legalize.by_type import ROUTES
from ..legalize.casts import choices, wider_types
from ..legalize.decompose import EXACT_WAYS, ROUNDING_WAYS
from ..legalize.decompose_parts import Outputs, Way
from ..legalize.dtypes import results, retyped
from ..legalize.functions import expanded, inlined
from .sides import Sides, is_expanded, small_shape, touches_copy
from .ways_integers import INTEGERS, last_extreme
from .ways_layers import even_conv_transpose, piece_of_split, short_time_fourier
from .ways_quantized import dynamic_quantize, signed_matmul
from .ways_trigonometry import TRIGONOMETRY

_EXACT: dict[str, Way] = {
    **EXACT_WAYS,
    **{name: ROUTES[name] for name in ("NonZero", "PRelu", "Relu")},
    **INTEGERS,
    "ConvTranspose": even_conv_transpose,
    "DynamicQuantizeLinear": dynamic_quantize,
    "MatMulInteger": signed_matmul,
}
_ROUNDING: dict[str, Way] = {**ROUNDING_WAYS, **TRIGONOMETRY, "STFT": short_time_fourier}


@rule("cuda-operator", root=_EXACT, effect=EXACT, severity=WARNING)
def cuda_operator(node: ir.Node, op: Builder) -> Outputs:
    """This node has no CUDA kernel, for its type or attributes or at all, so its tensors go to the host and back.

    It is written in operators that have one, and give the same results. Quantized weights stay as small as they are,
    and no integer passes through a float that cannot hold it.
    """
    if _obstacle(node, op) is Why.ATTRIBUTE and node.op_type in ("ArgMax", "ArgMin"):
        return last_extreme(node, op)
    return _on_device(node, _EXACT[operator_of(node)](node, op), op)


@rule("cuda-type", root=ANY, effect=EXACT, severity=WARNING)
def cuda_type(node: ir.Node, op: Builder) -> Outputs:
    """This operator has no CUDA kernel for this integer type, so its tensors go to the host and back.

    It runs between casts, in a type that has a kernel and holds every value.
    """
    require(_obstacle(node, op) is Why.NO_KERNEL_FOR_TYPE, "its type is not what keeps it on the CPU")
    for types, own in choices(node, op, lambda dtype: _stand_ins(dtype, node)):
        twin = retyped(node, types, op)
        if not op.off_device(twin) and not op.objection(twin):
            return _on_device(node, results(twin, own, op), op)
    raise Refusal("no wider type has a CUDA kernel")


def _stand_ins(dtype: ir.DataType, node: ir.Node) -> tuple[ir.DataType, ...]:
    """A CUDA kernel may reduce integers in float32, which only booleans are sure to survive."""
    if node.op_type.startswith("Reduce"):
        return (ir.DataType.UINT8,) if dtype == ir.DataType.BOOL else ()
    return () if dtype.is_floating_point() else wider_types(dtype, node)


@rule("cuda-arithmetic", root=ANY, effect=ROUNDING, severity=WARNING)
def cuda_arithmetic(node: ir.Node, op: Builder) -> Outputs:
    """This arithmetic has no CUDA kernel, so its tensors go to the host and back.

    It is written in operators that have one, and round differently. STFT becomes a convolution, Atan a polynomial,
    and an operator that ONNX defines as a function becomes that function's body.
    """
    _obstacle(node, op)
    is_reduction = node.op_type.startswith("Reduce")
    require(not is_reduction or op.dtype(node.inputs[0]).is_floating_point(), "the GPU may reduce integers in float32")
    return _on_device(node, in_other_operators(node, op, _ROUNDING), op)


@rule("cuda-sequence", root="SequenceAt", effect=EXACT, severity=WARNING)
def cuda_sequence(node: ir.Node, op: Builder) -> Outputs:
    """This node takes a piece from SplitToSequence, which has no CUDA kernel, so the whole tensor goes to the host.

    The piece is sliced from the tensor instead.
    """
    require(op.target.device, "the target has no device")
    split = op.producer(node.inputs[0], "SplitToSequence")
    require(op.off_device(split), "it has a CUDA kernel")
    readers = split.outputs[0].consumers()
    are_fixed = all(each.op_type == "SequenceAt" and op.fact(each.inputs[1]).fixed for each in readers)
    require(are_fixed and not split.outputs[0].is_graph_output(), "the sequence is also used in other ways")
    return piece_of_split(split, op.array(node.inputs[1]).item(), op)


@rule("cuda-function", root=ANY, effect=EXACT, severity=WARNING)
def cuda_function(node: ir.Node, op: Builder) -> Outputs:
    """This call of a local function causes copies between the host and the GPU.

    It is replaced by the body, as the runtime would do, so that the other rules can see sizes and types there.
    """
    require(op.target.device, "the target has no device")
    function = op.model.functions.get(node.op_identifier())
    if function is None:
        raise Refusal("it calls no local function")
    require(touches_copy(node, op), "it causes no copy")
    op.remove(function)
    return inlined(node, function, op)


def in_other_operators(node: ir.Node, op: Builder, ways: Mapping[str, Way]) -> Outputs:
    return ways.get(operator_of(node), expanded)(node, op)


def _obstacle(node: ir.Node, op: Builder) -> Why:
    """Why the node has no kernel. Refuses where it has one, or is better off on the host."""
    require(op.target.device, "the target has no device")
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


def drafts_for(node: ir.Node, outputs: Outputs) -> Iterable[ir.Node]:
    values = [outputs] if isinstance(outputs, ir.Value) else filter(None, outputs)
    return ancestors(values, sources_of(node))


def lacks_kernel(draft: ir.Node, op: Builder) -> bool:
    return op.off_device(draft) is not None and not is_expanded(draft, op)


def _on_device(node: ir.Node, outputs: Outputs, op: Builder) -> Outputs:
    for draft in drafts_for(node, outputs):
        if fault := op.objection(draft):
            raise Refusal(f"it would need {draft.op_type}: {fault.message.rstrip('.')}")
        require(not lacks_kernel(draft, op), f"it would need {draft.op_type}, which has no CUDA kernel here")
    return outputs
