"""A TopK that asks for more than there may be."""

import onnx_ir as ir

from surgery.rulekit import CORRECTIVE, WARNING, Builder, Keeps, bounds, is_derived, require, rule


@rule("topk-count", root="TopK", effect=CORRECTIVE, keeps=Keeps.FINITE, severity=WARNING)
def topk_count(node: ir.Node, op: Builder) -> ir.Node:
    """This TopK takes a constant number of items from a dynamic axis, and fails when there are fewer.

    It takes all that there are instead. Runs that worked before give the same result.
    """
    x, axis = node.inputs[0], op.attr(node, "axis")
    given = op.input(node, "K")
    (count,) = op.array(given).ravel().tolist() if given else [op.attr(node, "k")]
    size = op.shape(x)[axis]
    # An axis that follows from the inputs' sizes is empty only for an empty input.
    fewest = max(bounds(size)[0], is_derived(size))
    require(not isinstance(size, int) and fewest < count, "the axis is fixed, or always long enough")
    op.found(f"This TopK takes {count} items from a dynamic axis, and fails when there are fewer.")
    require(given, "before opset 10 the count is an attribute; convert with --opset")
    return op.copy(node, x, op.dims(op.min_dim(count, op.dim(x, axis))))
