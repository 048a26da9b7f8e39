"""Unrolled loops that read no position, as `for _ in range(n // 16)` does. Only their repeated steps show them."""

import math
from collections.abc import Hashable, Iterator

import numpy as np
import onnx_ir as ir

from surgery.rulekit import Builder, Size

from ..analysis.traced_dims import TracedDims, is_from_the_trace
from ..analysis.walks import chain_to

_LONGEST_STEP = 120
_FEWEST_STEPS = 4
_SHARES = (1, 2, 3, 4, 8, 10, 16, 32, 64)


def repeated_steps(graph: ir.Graph, dims: TracedDims) -> Iterator[tuple[ir.Node, int, list[Size]]]:
    """For each chain of equal steps: its first node, how many there are, and the sizes that this may follow."""
    nodes = [node for node in graph if is_from_the_trace(node) and _is_on_data(node, dims.op)]
    numbers: dict[Hashable, int] = {}
    kinds = np.array([numbers.setdefault(_kind(node, dims.op), len(numbers)) for node in nodes])
    is_taken = np.zeros(len(nodes), bool)
    for period in range(2, min(_LONGEST_STEP, len(nodes) // _FEWEST_STEPS) + 1):
        edges = np.flatnonzero(np.diff((kinds[period:] == kinds[:-period]) & ~is_taken[period:], prepend=0, append=0))
        for start, end in edges.reshape(-1, 2).tolist():
            if (count := (end - start) // period + 1) >= _FEWEST_STEPS:
                is_taken[start : end + period] = True
                first, second = nodes[start : start + period], nodes[start + period : start + 2 * period]
                is_chain = any(each in first for node in second for each in node.predecessors())
                if is_chain and not _is_a_shared_layer(first) and (sizes := _sizes_behind(count, dims)):
                    yield first[0], count, sizes


def _is_on_data(node: ir.Node, op: Builder) -> bool:
    fact = op.fact(node.outputs[0])
    return not fact.fixed and fact.items is None


def _kind(node: ir.Node, op: Builder) -> Hashable:
    """Layers that look alike differ in their weights."""
    stored = (value for value in node.inputs if value and op.fact(value).fixed and len(op.fact(value).shape or ()) > 1)
    sources = (list(chain_to(value, {"Identity", "Transpose"}))[-1] for value in stored)
    return node.op_type, *(value for value in sources if value.is_initializer())


def _is_a_shared_layer(step: list[ir.Node]) -> bool:
    """As ALBERT repeats one."""
    operators = {node.op_type for node in step}
    return {"MatMul", "Softmax"} <= operators and not operators.isdisjoint({"Erf", "Gelu", "LayerNormalization", "Pow"})


def _sizes_behind(count: int, dims: TracedDims) -> list[Size]:
    """The first and the last step often differ from the others. People also repeat a step a few times on purpose."""

    def may_give(size: Size) -> bool:
        if not dims.is_traced(size):
            return count > _FEWEST_STEPS
        length = dims.number(size)
        meant = {length - 1, math.isqrt(length), length.bit_length() - 1, *(length // share for share in _SHARES)}
        return not meant.isdisjoint(range(count, count + 3))

    return list(filter(may_give, dims.dynamic()))
