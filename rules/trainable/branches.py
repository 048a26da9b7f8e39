"""An If between a weight and the loss."""

import itertools
from collections.abc import Sequence

import onnx_ir as ir

from surgery.rulekit import ERROR, EXACT, Builder, Size, ancestors, operator_of, require, rule, sources_of, traits

from ..common.nodes import known_branch
from .faults import claim

# No contents make these fail.
_OTHERS = "Cast Clip Constant Dropout Flatten Identity ReduceL2 ReduceMean ReduceSum Transpose Unsqueeze"
_TOTAL = traits.UNARY | traits.SOFTMAXES | traits.MEASURES | set(_OTHERS.split())

_BROADCASTING = traits.BROADCASTING - {"Mod"}  # its divisor may be 0


@rule("select-branch", root="If", effect=EXACT, severity=ERROR)
def select_branch(node: ir.Node, op: Builder) -> list[ir.Value]:
    """A gradient passes through this If, which onnxruntime-training cannot differentiate.

    Both branches are computed and Where selects, provided that neither can fail when it is not meant to run and that
    their results have one shape. What the other branch computes, even NaN, reaches no output and no gradient.
    """
    claim(node, op, "branch")
    return _selected(node, op)


def _selected(node: ir.Node, op: Builder) -> list[ir.Value]:
    if op.fact(node.inputs[0]).items in ((0,), (1,)):
        return op.inline(known_branch(node, op))
    condition = op.Reshape(node.inputs[0], op.constant([]))
    then = _computed(node, op, "then_branch", condition)
    otherwise = _computed(node, op, "else_branch", op.Not(condition))
    for a, b in zip(then, otherwise, strict=True):
        require(op.shape(a) == op.shape(b), "its branches are not proved to give one shape")
    return [op.Where(condition, a, b) for a, b in zip(then, otherwise, strict=True)]


def _computed(node: ir.Node, op: Builder, branch: str, is_taken: ir.Value) -> list[ir.Value]:
    """The branch, behind gates: a zero gradient times an infinite slope is NaN, which only a Where can stop."""
    outer, path = list(dict.fromkeys(sources_of(node))), op.gradient_path()
    values = {value: op.Where(is_taken, value, op.constant(1, like=value)) for value in outer if path.varies(value)}
    results = op.inline(op.attr(node, branch))
    for inner in ancestors(results, outer):
        twin = op.clone(inner, values)
        is_nested = operator_of(twin) == "If" and all(size == 1 for size in op.shape(twin.inputs[0]))
        require(
            is_nested or _cannot_fail(twin, op), f"{twin.op_type} in its {branch} might fail when the other is meant"
        )
        values.update(zip(inner.outputs, _selected(twin, op) if is_nested else twin.outputs, strict=True))
    return [values.get(value, value) for value in results]


def _cannot_fail(node: ir.Node, op: Builder) -> bool:
    operator, operands = operator_of(node), [value for value in node.inputs if value]
    if operator in _TOTAL:
        return all(op.fact(value).fixed for value in operands[1:])
    shapes = [op.shape(value) for value in operands]
    if operator in _BROADCASTING:
        return _broadcast(shapes) and (operator != "Div" or op.dtype(operands[0]).is_floating_point())
    if operator == "MatMul":
        a, b = shapes
        return a[-1] == b[-min(len(b), 2)] and _broadcast([a[:-2], b[:-2]])
    if operator == "Gemm":
        a, b = (
            shape[:: -1 if op.attr(node, flag) else 1]
            for shape, flag in zip(shapes, ("transA", "transB"), strict=False)
        )
        return a[1] == b[0] and _broadcast([(a[0], b[1]), *shapes[2:]])
    return operator == "LayerNormalization" and all(each == shapes[0][op.attr(node, "axis") :] for each in shapes[1:])


def _broadcast(shapes: Sequence[Sequence[Size]]) -> bool:
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return all(len(set(sizes) - {1}) <= 1 for sizes in columns)
