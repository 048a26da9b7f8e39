"""Matrix products."""

import onnx_ir as ir

from ...engine.drafting.builder import Builder
from ..shapes import reshape_like, unbroadcast
from ..table import Gradients, Site, derivative


@derivative("MatMul", since=11)
def matmul(op: Builder, s: Site) -> Gradients:
    a, b = s.x, s.input(1)
    if op.rank(b) == 1:
        of_a, of_column = _through_weight(op, op.Unsqueeze(s.g, axes=[-1]), a, op.Unsqueeze(b, axes=[1]))
        return [of_a, op.Squeeze(of_column, axes=[1])]
    if op.rank(b) == 2:
        return _through_weight(op, s.g, a, b)
    g, rows = (op.Unsqueeze(each, axes=[-2]) if op.rank(a) == 1 else each for each in (s.g, a))
    batch = op.shape(s.y)[: max(op.rank(a), op.rank(b)) - 2]
    return [
        lambda: unbroadcast(op, op.MatMul(g, _transposed(op, b)), a, (*batch, *op.shape(rows)[-2:])),
        lambda: unbroadcast(op, op.MatMul(_transposed(op, rows), g), b, (*batch, *op.shape(b)[-2:])),
    ]


def _through_weight(op: Builder, g: ir.Value, a: ir.Value, weight: ir.Value) -> tuple[ir.Value, ir.Value]:
    """With the batch flattened into rows, Gemm sums over it, and transposes without a copy."""
    if len(op.fact(a).shape or ()) == 2:
        return op.Gemm(g, weight, transB=1), op.Gemm(a, g, transA=1)
    rows = op.Flatten(g, axis=-1)
    return reshape_like(op, op.Gemm(rows, weight, transB=1), a), op.Gemm(op.Flatten(a, axis=-1), rows, transA=1)


def _transposed(op: Builder, matrices: ir.Value) -> ir.Value:
    *batch, rows, columns = range(op.rank(matrices))
    return op.Transpose(matrices, perm=[*batch, columns, rows])


@derivative("Gemm", since=11)
def gemm(op: Builder, s: Site) -> Gradients:
    a, b, g = s.x, s.input(1), s.g
    alpha, beta, flips_a, flips_b = (op.attr(s.node, name) for name in ("alpha", "beta", "transA", "transB"))

    def product(left: ir.Value, right: ir.Value, flips_left: int, flips_right: int) -> ir.Value:
        return op.Gemm(left, right, alpha=alpha, transA=int(flips_left), transB=int(flips_right))

    def of_bias() -> ir.Value:
        summed = s.unbroadcast(g, s.input(2))
        return summed if beta == 1 else op.Mul(summed, beta)

    return [
        product(b, g, flips_b, True) if flips_a else product(g, b, False, not flips_b),
        product(g, a, True, flips_a) if flips_b else product(a, g, not flips_a, False),
        of_bias,
    ]
