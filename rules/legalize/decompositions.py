"""Write a node in other operators, where the target lacks its operator or its type, or has a quirk in its kernel."""

from functools import partial

import onnx_ir as ir

from surgery.rulekit import CORRECTIVE, ERROR, EXACT, ROUNDING, WARNING, Builder, Cause, Keeps, require, rule

from ..lowering.operators import attention, pools, quantization, recurrent, reductions
from ..lowering.registry import GENERAL, TYPE, Decomposition, Outputs, decomposable, decompose
from .faults import NEEDS_OTHER_OPERATORS, illegal, objection
from .opsets.search import has_legal_revision

_QDQ = ("DequantizeLinear", "QuantizeLinear")
_CONVOLUTIONS = ("Conv", "ConvInteger", "QLinearConv")
_POOLS = ("AveragePool", "LpPool", "MaxPool")
_PLAIN_ON_INTEGERS = ("Ceil", "Floor", "IsInf", "IsNaN", "Relu", "Round")
# By the target's name for the quirk.
WORKAROUNDS: dict[str, Decomposition] = {
    "attention-capped-mask": attention.attention,
    "attention-grouped-heads": attention.attention,
    "attention-mask-shape": attention.whole_mask,
    "attention-masked-scores": attention.attention,
    "attention-single-query": attention.attention,
    "batch-first": recurrent.time_first,
    "conv-dilated-same": pools.explicit_pads,
    "conv-sparse-same": pools.explicit_pads,
    "empty-boolean-reduction": reductions.reduce_as_integers,
    "idle-reduction": reductions.over_added_axis,
    "per-channel-zero-points": quantization.zero_points_apart,
    "pool-dilated-same": pools.explicit_pads,
    "pool-uneven-pads": pools.pads_beyond_kernel,
    "pool-wide-pads": pools.pads_beyond_kernel,
    "unpool-rank": pools.max_unpool,
}


@rule("decompose", root=decomposable(GENERAL, EXACT), effect=EXACT, severity=ERROR, screen=objection)
def decompose_exactly(node: ir.Node, op: Builder) -> Outputs:
    """This operator is forbidden, is missing from the opset, or has no kernel.

    It is written in simpler operators that give the same results. Dynamic axes stay dynamic.
    """
    fault = illegal(node, op, *NEEDS_OTHER_OPERATORS)
    is_kept = node.op_type in _QDQ and has_legal_revision(node, fault, op)
    require(not is_kept, "another opset has it, and runtimes make integer kernels of it")
    require(not quantization.may_saturate(node, op), "its kernel may give other results than the exact ones")
    return _decomposed(node, op, EXACT)


@rule("decompose-saturating", root="MatMulInteger", effect=CORRECTIVE, keeps=Keeps.MEANING, severity=ERROR)
def decompose_saturating(node: ir.Node, op: Builder) -> Outputs:
    """This product of uint8 and int8 is forbidden or has no kernel, and onnxruntime may compute it wrongly.

    It is written in int32, which gives the sums that ONNX defines. On an x86 CPU without VNNI the outputs change, as
    onnxruntime's kernel there adds neighbouring products in 16 bits, and saturates.
    """
    illegal(node, op, *NEEDS_OTHER_OPERATORS)
    require(quantization.may_saturate(node, op), "its sums cannot saturate")
    return _decomposed(node, op, EXACT)


@rule("decompose-arithmetic", root=decomposable(GENERAL, ROUNDING), effect=ROUNDING, severity=ERROR, screen=objection)
def decompose_arithmetic(node: ir.Node, op: Builder) -> Outputs:
    """This arithmetic operator is forbidden, is missing from the opset, or has no kernel.

    It is written in simpler operators, which round differently. Dynamic axes stay dynamic. As in a kernel, 16-bit
    floats are computed in float32. Normalizations centre before they square, and Einsum becomes MatMul.
    """
    return _decomposed(node, op, ROUNDING)


@rule("rewrite-for-type", root=decomposable(TYPE), effect=EXACT, severity=ERROR, screen=objection)
def rewrite_for_type(node: ir.Node, op: Builder) -> Outputs:
    """The target has no kernel for this operator in this type, but other operators give the same result.

    A boolean Where becomes And and Or, and an int64 Relu becomes Max. No value passes through a type that cannot
    hold it.
    """
    fault = illegal(node, op, Cause.NO_KERNEL_FOR_TYPE, Cause.TYPES)
    is_plain = node.op_type in _PLAIN_ON_INTEGERS  # what they mean for an integer is beyond doubt
    require(fault.cause is Cause.NO_KERNEL_FOR_TYPE or is_plain, "its operands break the type rules")
    replacement = decompose(node, op, TYPE, accept=partial(_has_kernel, node))
    op.found(fault.message)
    return replacement


def _has_kernel(node: ir.Node, draft: ir.Node, op: Builder) -> bool:
    """Other operators may take a further step, but the same one in another type must be legal now."""
    return draft.op_type != node.op_type or not objection(draft, op)


@rule(
    "rejected-attributes",
    root=(*_CONVOLUTIONS, *_POOLS, "Attention", "GRU", "LSTM", "MaxUnpool", "ReduceMax", "ReduceMin", "RNN"),
    effect=ROUNDING,
    severity=ERROR,
    screen=objection,
)
def rejected_attributes(node: ir.Node, op: Builder) -> Outputs:
    """ONNX allows this node, but onnxruntime's kernel rejects its attributes or the shapes of its inputs.

    The node is put in a form that the kernel takes: automatic padding becomes explicit, a batch-first recurrent layer
    goes between transposes, and an attention mask gets its whole shape.
    """
    return _worked_around(node, op, Cause.REJECTED)


@rule(
    "miscomputed-attributes",
    root=("Attention", "Conv", *_POOLS, "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceSumSquare"),
    effect=CORRECTIVE,
    keeps=Keeps.MEANING,
    severity=WARNING,
    screen=objection,
)
def miscomputed_attributes(node: ir.Node, op: Builder) -> Outputs:
    """onnxruntime runs this node, but its result is not the one that ONNX defines.

    The node is put in a form that onnxruntime computes rightly, so the outputs change. Automatic padding becomes
    explicit, Attention is written in simpler operators, and a reduction of no axis gets one.
    """
    return _worked_around(node, op, Cause.MISCOMPUTED)


def _decomposed(node: ir.Node, op: Builder, effect: str) -> Outputs:
    found = illegal(node, op, *NEEDS_OTHER_OPERATORS)
    outputs = decompose(node, op, GENERAL, effect)
    op.found(found.message)  # only now, as another rule may serve where this one refuses
    return outputs


def _worked_around(node: ir.Node, op: Builder, cause: Cause) -> Outputs:
    found = illegal(node, op, cause)
    outputs = require(WORKAROUNDS.get(found.quirk), "no workaround avoids its fault")(node, op)
    op.found(found.message)  # only now, as `unsupported` reports what has no workaround
    return outputs
