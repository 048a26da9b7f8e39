"""`broadcast_tensors`, which takes and gives a list, and comes before most of PyTorch's losses."""

from collections.abc import Sequence

import onnx_ir as ir

from surgery.rulekit import Builder, operator_of, require

from .arguments import from_input


def broadcast_tensors(node: ir.Node, op: Builder) -> list[ir.Value]:
    """Each list is one sequence, or is spread over several inputs or outputs."""
    arguments = [from_input(value, op) for value in node.inputs]
    is_list = len(arguments) == 1 and isinstance(arguments[0], list)
    tensors = arguments[0] if is_list else arguments
    are_tensors = all(isinstance(each, ir.Value) and op.fact(each).dtype for each in tensors)
    require(tensors and are_tensors, "the tensors in its list are unknown")
    results = _expand_together(tensors, op)
    if len(node.outputs) > 1 or (len(results) == 1 and not is_list):
        require(len(node.outputs) == len(results), "it does not have one output for each tensor")
        return results
    _bypass_sequence(node.outputs[0], results, op)
    return [op.SequenceConstruct(*results)]


def _expand_together(tensors: Sequence[ir.Value], op: Builder) -> list[ir.Value]:
    widest = tensors[0]
    for other in tensors[1:]:
        widest = _expand(widest, other, op)
    return [widest, *(_expand(other, widest, op) for other in tensors[1:])]


def _expand(x: ir.Value, other: ir.Value, op: Builder) -> ir.Value:
    shape = op.fact(x).shape
    return x if shape is not None and shape == op.fact(other).shape else op.Expand(x, op.Shape(other))


def _bypass_sequence(sequence: ir.Value, items: Sequence[ir.Value], op: Builder) -> None:
    """Shapes are not followed through sequences, so consumers of one known item get it directly."""
    for consumer in sequence.consumers():
        if consumer.graph is not op.graph:
            continue
        if operator_of(consumer) == "prim::ListUnpack" and len(consumer.outputs) == len(items):
            for old, new in zip(consumer.outputs, items, strict=True):
                op.replace(old, new)
        elif operator_of(consumer) == "SequenceAt":
            match op.fact(consumer.inputs[1]).items:
                case (int(index),) if -len(items) <= index < len(items):
                    op.replace(consumer.outputs[0], items[index])
