"""Optional inputs that are listed, with an empty name, at the end of a node."""

import onnx_ir as ir

from surgery.rulekit import ERROR, EXACT, Builder, require, rule


@rule("trailing-absent-input", root="LayerNormalization", effect=EXACT, severity=ERROR)
def trailing_absent_input(node: ir.Node, op: Builder) -> ir.Node:
    """This LayerNormalization lists its missing bias under an empty name, which crashes onnxruntime's optimizer.

    The entry is dropped.
    """
    require(len(node.inputs) == 3 and node.inputs[2] is None, "it has a bias, or lists none")
    return op.copy(node, *node.inputs[:2])
