"""Numbers that a quantizer has already lost."""

import numpy as np
import onnx_ir as ir

from surgery.rulekit import EXACT, WARNING, Builder, Refusal, require, rule

from ..common.nodes import optional

_BIAS = {"DequantizeLinear": 0, "QLinearConv": 8}


@rule("clipped-bias", root=sorted(_BIAS), effect=EXACT, severity=WARNING)
def clipped_bias(node: ir.Node, op: Builder) -> None:
    """This int32 bias was clipped when it was quantized, because the scales of the input and the weights are tiny.

    Its true values are not in the file, so it is only reported.
    """
    bias = require(optional(node, _BIAS[node.op_type]), "it has no bias")
    require(op.dtype(bias) == ir.DataType.INT32, "it is not an int32 bias")
    count = require(np.count_nonzero(np.abs(op.array(bias).astype(np.int64)) >= 2**31 - 1), "no value is clipped")
    op.found(f"{bias.name} was clipped to the range of int32 when it was quantized, in {count} of its values.")
    raise Refusal("quantize the float model again with a current onnxruntime, which widens the weights' scale")
