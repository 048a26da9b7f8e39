"""Work around a fused attention that the operator can do on its way."""

from typing import Any

import numpy as np
import onnx_ir as ir

from surgery.rulekit import EXACT, Builder, operator_of, require, traits, upstream

from ...common.nodes import operand, operand_orders, optional
from ..declaration import fast_rule, source_of, taken
from .products import HEADS_AFTER_POSITIONS, transposed_once, unrepeated
from .writers import MULTI_HEAD

_MOST_SIZES = 8  # a longer constant is a table


@fast_rule("attention-groups", root="Attention", effect=EXACT)
def attention_groups(node: ir.Node, op: Builder) -> ir.Node:
    """The keys and values of this Attention are copied for each group of queries.

    The operator shares them by itself, so it gets them as they were.
    """
    require(not optional(node, 4) and not any(each.name for each in node.outputs[1:3]), "it keeps the cache itself")
    k, v = (require(unrepeated(operand(node, index), op), "no heads are repeated") for index in (1, 2))
    require(op.declared_shape(k)[1] == op.declared_shape(v)[1], "keys and values have different heads")
    return taken(op.copy(node, node.inputs[0], k, v, *node.inputs[3:], kv_num_heads=None, q_num_heads=None), op)


@fast_rule("attention-cache", root=MULTI_HEAD, effect=EXACT)
def attention_cache(node: ir.Node, op: Builder) -> ir.Value:
    """New keys and values are joined to a cache just before this MultiHeadAttention.

    The operator does that head by head, and reads each while it is still near the processor.
    """
    require(len(node.inputs) <= 6 and len(node.outputs) == 1 and not optional(node, 3), "it keeps the cache itself")
    require(not op.attr(node, "unidirectional"), "its causal mask would move with the cache")
    joins = [op.producer(node.inputs[index], "Concat") for index in (1, 2)]
    for join in joins:
        is_cache = op.rank(join.outputs[0]) == 4 and len(join.inputs) == 2 and op.attr(join, "axis") % 4 == 2
        require(is_cache and join.graph is node.graph, "its keys and values are no cache")
    require(len({op.declared_shape(each.inputs[1]) for each in joins}) == 1, "its new keys and values differ in size")
    shape = op.declared_shape(joins[0].outputs[0])
    width = shape[1] * shape[3]
    new = [op.Reshape(transposed_once(operand(each, 1), HEADS_AFTER_POSITIONS, op), [0, 0, width]) for each in joins]
    is_square = op.declared_shape(node.inputs[0])[1] == op.declared_shape(new[0])[1]
    require(is_square or not op.target.device, "the CUDA kernel counts the new keys by the queries")
    rest = [optional(node, index) for index in (3, 4, 5)]
    inputs = (node.inputs[0], *new, *rest, *(operand(each) for each in joins))
    y, *presents = op.node(MULTI_HEAD, *inputs, outputs=3, **node.attributes).outputs
    for join, present in zip(joins, presents, strict=True):
        op.replace(join.outputs[0], present)
    return y


@fast_rule("attention-biases", root=MULTI_HEAD, effect=EXACT, last=True)
def attention_biases(node: ir.Node, op: Builder) -> ir.Node:
    """The biases of the projections are added just before this MultiHeadAttention.

    The operator adds them while it parts the heads, which saves three passes.
    """
    projections = [operand(node, index) for index in range(3)]
    require(not optional(node, 3) and all(op.rank(each) == 3 for each in projections), "it reads no three projections")
    pairs = [_without_bias(each, op) for each in projections]
    require(any(x is not whole for (x, _), whole in zip(pairs, projections, strict=True)), "they have no biases")
    bias = op.constant(np.concatenate([bias for _, bias in pairs]), like=projections[0])
    return op.copy(node, *(x for x, _ in pairs), bias, *node.inputs[4:])


def _without_bias(x: ir.Value, op: Builder) -> tuple[ir.Value, np.ndarray]:
    width = op.declared_shape(x)[2]
    add = source_of(x, "Add") if len(x.uses()) == 1 and not x.is_graph_output() else None
    for product, bias in operand_orders(add) if add else ():
        if product and op.fact(bias).constant is not None and op.shape(bias) == (width,) == op.shape(product)[2:]:
            return product, op.array(bias)
    return x, np.zeros(require(width if isinstance(width, int) else None, "its width is not fixed"))


@fast_rule("attention-unpadded", root=MULTI_HEAD, last=True)
def attention_unpadded(node: ir.Node, op: Builder) -> ir.Node:
    """This MultiHeadAttention has a mask for padding, and the CPU's fastest kernel takes no mask.

    An If leaves the mask out for batches in which nothing is padded.
    """
    require(not op.target.device and node.graph is op.model.graph, "an If would cost more than it gains here")
    mask = require(optional(node, 5), "it has no mask")
    require(len(node.inputs) == 6 and len(node.outputs) == 1 and op.rank(node.inputs[1]) == 3, "it reads a cache")
    require(not optional(node, 4), "it has a second mask")
    require(_only_pads(mask, op), "its mask hides more than padding")
    branches: dict[str, Any] = {}
    for name, inputs in (("then_branch", node.inputs), ("else_branch", node.inputs[: 3 + bool(node.inputs[3])])):
        with op.subgraph(name, []) as branches[name]:
            branches[name].outputs.append(op.copy(node, *inputs).outputs[0])
    is_padded = op.Cast(op.ReduceMax(op.Abs(mask), keepdims=0), to=ir.DataType.BOOL)
    return taken(op.node("If", is_padded, **branches), op)


def _only_pads(mask: ir.Value, op: Builder) -> bool:
    """It comes from an input of the model, and from nothing that relates two positions."""
    nodes = list(upstream([mask], lambda each: operator_of(each) not in traits.MEASURES))
    nodes = [each for each in nodes if operator_of(each) not in traits.MEASURES]
    values = {value for each in nodes for value in each.inputs if value}
    is_table = any((held := op.fact(value).constant) is not None and held.size > _MOST_SIZES for value in values)
    pairs = (each.inputs for each in nodes if operator_of(each) in (*traits.COMPARISONS, "Sub"))
    relates = any(all(op.fact(x).items is None and not op.fact(x).fixed for x in pair) for pair in pairs)
    is_causal = relates or is_table or any(each.op_type == "Trilu" for each in nodes)
    return any(value.is_graph_input() for value in values) and not is_causal
