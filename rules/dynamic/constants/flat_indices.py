"""`x[rows, columns]` as TorchScript exports it: one Gather from the flattened tensor, at `columns + rows * width`."""

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Builder, Size, require

from ...common.nodes import operand
from ..analysis.contents import traced_contents
from ..analysis.traced_dims import TracedDims, is_from_the_trace
from ..declaration import dynamic_rule, has_traced_sizes
from .regrowing import along


@dynamic_rule("baked-flat-index", root="Add", screen=has_traced_sizes)
def baked_flat_index(node: ir.Node, op: Builder) -> ir.Value:
    """This sum indexes several flattened axes at once, with lists that count through their traced sizes.

    Each such list counts through the real size. This is how transformers 5 reads an attention mask. A lone 0 for a
    batch of 1 is taken to count the rows, as a guess.
    """
    require(op.traced and is_from_the_trace(node), "no axis was freed")
    readers = [reader for reader, index in node.outputs[0].uses() if reader.op_type == "Gather" and index == 1]
    flatten = op.producer(require(readers, "it gives no indices")[0].inputs[0], "Flatten")
    dims = TracedDims(op)
    sizes = dims.shape(flatten.inputs[0])[: op.attr(flatten, "axis")]
    rest, terms = node.outputs[0], []
    for _ in sizes[:-1]:
        add = op.producer(rest, "Add")
        product = op.producer(add.inputs[1], "Mul")
        rest = operand(add, 0)
        terms.append((operand(product, 0), operand(product, 1)))
    lists = [*(indices for indices, _ in terms), rest]
    require(all(op.fact(each).fixed for each in lists), "its indices are computed")
    counted = [_counted(each, size, not axis, dims) for axis, (each, size) in enumerate(zip(lists, sizes, strict=True))]
    require(terms and counted != lists, "its indices do not count through a dynamic axis")
    total = counted[-1]
    for indices, (_, stride) in zip(counted, terms, strict=False):
        total = op.Add(total, op.Mul(indices, stride))
    return total


def _counted(indices: ir.Value, size: Size, is_leading: bool, dims: TracedDims) -> ir.Value:
    array = traced_contents(indices, dims)
    counts = array.size in array.shape and np.array_equal(array.ravel(), np.arange(array.size))
    if not counts or not dims.was(size, array.size):
        return indices
    question = f"What does the index 0 take of {dims.words(size)}, traced as 1?"
    if array.size == 1 and (not is_leading or dims.guess(question, {"all": size, "the first": 1}) == 1):
        return indices
    return along(dims.arange(size), array.shape.index(array.size), array.ndim, dims.op)
