"""Random operators that read a pool of numbers, which each step is given.

The runtime's own generators can be neither saved nor rewound. With the pool a run repeats from its seed, resumes
exactly, and the gradient check sees one function. The numbers repeat along a tensor that is larger than the pool.
"""

from __future__ import annotations

import math
import zlib
from typing import Any

import numpy as np
import onnx_ir as ir

from ..autodiff.graph_builder import GraphBuilder, tensor
from ..autodiff.shapes import reshape
from ..rulekit import CORRECTIVE, Builder, label_of, operator_of, require, rule, traits

POOL = "random.pool"
_SIZE = 262_139  # a prime, so that the repeats follow no axis
_OPERATORS = sorted((traits.RANDOM - {"Multinomial"}) | {"Dropout"})


def pool(seed: int, step: int) -> Any:
    return np.random.default_rng([seed, 1, step]).random(_SIZE, np.float32)


def draw_from_pool(builder: GraphBuilder) -> None:
    if any(operator_of(node) in _OPERATORS for node in builder.model.graph):
        with builder.rebuilding("pool") as op:
            op.add_input(tensor(POOL, ir.DataType.FLOAT, [_SIZE]))
        builder.apply([pooled_draws])


@rule("pooled-draws", root=_OPERATORS, effect=CORRECTIVE)
def pooled_draws(node: ir.Node, op: Builder) -> list[ir.Value]:
    """This node draws numbers that cannot be drawn again."""
    require(op.graph is op.model.graph, "in a loop it would draw the same numbers on each trip")
    uniform, dtype = op.graph.inputs[-1], op.dtype(node.outputs[0])
    shape = op.Shape(node.inputs[0]) if node.inputs else op.constant(op.attr(node, "shape"))

    def spread(numbers: ir.Value) -> ir.Value:
        """Each node starts at a place of its own."""
        start = zlib.crc32(ascii(label_of(node)).encode()) % _SIZE
        end = op.Add(op.ReduceProd(shape, keepdims=1), start)
        return reshape(op, op.Slice(op.Tile(numbers, op.Add(op.Div(end, _SIZE), 1)), [start], end), shape)

    if node.op_type == "Dropout":
        ratio = op.Cast(op.input(node, "ratio") or op.constant(0.5), to=ir.DataType.FLOAT)
        is_on = op.Cast(op.input(node, "training_mode") or op.constant(False), to=ir.DataType.FLOAT)
        ratio = op.Mul(ratio, is_on)
        kept = op.GreaterOrEqual(uniform, ratio)
        factors = op.Cast(op.Div(op.Cast(kept, to=ir.DataType.FLOAT), op.Sub(1, ratio)), to=dtype)
        return [op.Mul(node.inputs[0], spread(factors)), spread(kept)]
    if node.op_type == "Bernoulli":
        return [op.Cast(op.Less(spread(uniform), op.Cast(node.inputs[0], to=ir.DataType.FLOAT)), to=dtype)]
    if "Normal" in node.op_type:  # Box and Muller, with the pool read backwards for the angle
        radius = op.Sqrt(op.Mul(op.Log(op.Sub(1, uniform)), -2))
        angle = op.Mul(op.Slice(uniform, [-1], [-_SIZE - 1], [0], [-1]), 2 * math.pi)
        numbers = op.Add(op.Mul(op.Mul(radius, op.Cos(angle)), op.attr(node, "scale")), op.attr(node, "mean"))
    else:
        numbers = op.Add(op.Mul(uniform, op.attr(node, "high") - op.attr(node, "low")), op.attr(node, "low"))
    return [spread(op.Cast(numbers, to=dtype))]
