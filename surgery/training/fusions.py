"""Layer norms and GELUs that an export spells out, as single operators in the working copy.

Their own derivatives take fewer passes than those of their parts, and keep one tensor alive instead of three or four.
The runtime cannot fuse them later, when the gradient reads the values in between.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from ..rulekit import ROUNDING, Builder, Term, Terms, pattern, require, rule


@pattern
def layer_norm(p: Terms, x: Term, scale: Term, bias: Term, epsilon: Term) -> Term:
    centred = p.shared(x - p.ReduceMean(x, axes=[-1], keepdims=1))
    variance = p.ReduceMean(centred**2 | centred * centred, axes=[-1], keepdims=1)
    unit = centred / p.Sqrt(variance + p.scalar(epsilon))
    return p.optional(p.optional(unit * scale) + bias)


def _is_by_channel(found: Any, op: Builder) -> None:
    channels = op.shape(found.x)[-1:]
    given = [op.shape(each) for each in (found.scale, found.bias) if each]
    require(all(shape == channels for shape in given), "the scale or the bias is not one for each channel")
    require(found.scale or isinstance(channels[0], int), "it has no scale, and the number of channels is unknown")


@rule("fuse-layer-norm", root=("Add", "Mul", "Div"), effect=ROUNDING)
def fuse_layer_norm(node: ir.Node, op: Builder) -> ir.Value:
    """These nodes are a layer normalization over the last axis, with or without its scale and its bias."""
    x, scale, bias, epsilon = op.match(node, layer_norm, _is_by_channel)
    require(op.dtype(x) == ir.DataType.FLOAT, "the operator takes its statistics in float32")
    channels: Any = op.shape(x)[-1]
    scale = scale or op.constant(np.ones(channels), like=x)
    return op.LayerNormalization(x, scale, B=bias, axis=-1, epsilon=op.number(epsilon))


@pattern
def gelu(p: Terms, x: Term) -> Term:
    return p.product(x, 1 + p.Erf(x / math.sqrt(2) | x * math.sqrt(0.5)), 0.5)


@rule("fuse-gelu", root="Mul", effect=ROUNDING)
def fuse_gelu(node: ir.Node, op: Builder) -> ir.Value:
    """These nodes are a Gelu."""
    (x,) = op.match(node, gelu)
    require(op.dtype(x) == ir.DataType.FLOAT, "runtimes have Gelu for float32")
    return op.Gelu(x)


FUSIONS = (fuse_layer_norm, fuse_gelu)
