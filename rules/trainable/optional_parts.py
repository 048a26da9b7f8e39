"""What a model may leave out for inference, and onnxruntime-training reads."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from surgery.rulekit import ERROR, EXACT, MODEL, Builder, rule

from ..common.nodes import permutation
from .faults import claim


@rule("norm-statistics", root="LayerNormalization", effect=EXACT, severity=ERROR)
def norm_statistics(node: ir.Node, op: Builder) -> ir.Node:
    """This LayerNormalization does not give the mean and the deviation, which onnxruntime-training's gradient reads.

    It gets the outputs Mean and InvStdDev.
    """
    claim(node, op, "norm-statistics")
    return op.with_outputs(node, 3)


@rule("norm-bias", root="LayerNormalization", effect=EXACT, severity=ERROR)
def norm_bias(node: ir.Node, op: Builder) -> ir.Node:
    """This LayerNormalization has no bias, and onnxruntime-training's gradient expects one.

    It gets a bias of zeros, which is not trained.
    """
    claim(node, op, "norm-bias")
    x, scale = node.inputs[:2]
    zero = ir.tensor(np.zeros(1, op.dtype(scale).numpy()))
    return op.copy(node, x, scale, op.ConstantOfShape(op.Shape(scale), value=zero))


@rule("second-output", root=("Dropout", "SoftmaxCrossEntropyLoss"), effect=EXACT, severity=ERROR)
def second_output(node: ir.Node, op: Builder) -> ir.Node:
    """This node lacks the mask or the log-probabilities that onnxruntime-training's gradient reads.

    It gets that output.
    """
    claim(node, op, "dropout-mask", "log-probabilities")
    return op.with_outputs(node, 2)


@rule("explicit-perm", root="Transpose", effect=EXACT, severity=ERROR)
def explicit_perm(node: ir.Node, op: Builder) -> ir.Node:
    """This Transpose has no `perm`, which onnxruntime-training's gradient reads.

    It gets the default, which reverses the axes.
    """
    claim(node, op, "default-perm")
    return op.copy(node, *node.inputs, perm=permutation(node, op))


@rule("declare-rank", root=MODEL, effect=EXACT, severity=ERROR)
def declare_rank(model: ir.Model, op: Builder) -> Iterator[ir.Value]:
    """This input or output declares no shape, and onnxruntime-training first hands the model to onnx's checker.

    An output is declared with the rank that is proved for it.
    """
    op.gradient_path()
    for value in (*model.graph.inputs, *model.graph.outputs):
        if isinstance(value.type, ir.TensorType) and value.shape is None:
            op.found(f"Will not build: {value.name} declares no shape (`Field 'shape' of 'type' is required`).")
            op.annotate(value, value.dtype, [size if isinstance(size, int) else None for size in op.shape(value)])
            yield value
