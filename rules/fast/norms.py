"""Layer and RMS norms, and the residuals before them."""

import onnx_ir as ir
from onnx_ir import DataType

from surgery.rulekit import Builder, Term, Terms, operator_of, pattern, require

from ..common.nodes import operand, optional
from .declaration import fast_rule, number_in, taken


@pattern
def _normalized(p: Terms, x: Term, axes: Term, epsilon: Term, odd: Term, power: Term) -> Term:
    variance = p.ReduceMean(x**2 | (odd & x * x), axes=axes, keepdims=1) + p.constant(epsilon)
    size = p.Sqrt(variance)
    return x / size | x * (1 / size | (power & (p.Reciprocal(size) | variance**-0.5)))


def _may_normalize(node: ir.Node, op: Builder) -> bool:
    return any(source.op_type in ("Div", "Pow", "Reciprocal", "Sqrt") for source in node.predecessors())


@fast_rule("norm-spelling", root=("Div", "Mul"), screen=_may_normalize)
def norm_spelling(node: ir.Node, op: Builder) -> ir.Value:
    """This layer norm or RMS norm is spelt in a way that onnxruntime does not fuse, such as with `rsqrt`.

    It gets the spelling that onnxruntime does fuse when it loads the model, and so stays standard ONNX.
    """
    found = op.match(node, _normalized)
    require(found.odd or found.power, "onnxruntime fuses it as it is")
    mean = op.ReduceMean(op.Pow(found.x, 2), axes=found.axes)
    return op.Div(found.x, op.Sqrt(op.Add(mean, found.epsilon)))


@pattern
def _rms_norm(p: Terms, x: Term, epsilon: Term, gain: Term) -> Term:
    size = p.Sqrt(p.ReduceMean(x**2, axes=[-1], keepdims=1) + p.constant(epsilon))
    return p.constant(gain) * (x / size | x * (1 / size))


def _is_norm(node: ir.Node, op: Builder) -> bool:
    return bool(op.target.device) and (node.op_type != "Mul" or any(map(_may_normalize, node.predecessors(), [op] * 2)))


@fast_rule("norm-with-residual", root=("LayerNormalization", "Mul", "RMSNormalization"), screen=_is_norm)
def norm_with_residual(node: ir.Node, op: Builder) -> ir.Value:
    """A residual is added before this norm, and the sum goes on to the next layer.

    On a GPU one operator gives both. onnxruntime fuses a layer norm by itself if nothing else reads the sum. Float16
    is left alone, since that operator may lose its statistics there.
    """
    require(op.target.device, "the CPU's fused operator is the slower one")
    x, epsilon, scales = _parts(node, op)
    add = op.producer(x, "Add")
    is_layer_norm = operator_of(node) == "LayerNormalization"
    require(not is_layer_norm or len(x.consumers()) > 1, "onnxruntime fuses it as it is")
    require(add.graph is node.graph and op.dtype(x) == DataType.FLOAT and op.rank(x) == 3, "it is no layer in float32")
    shape = op.declared_shape(x)
    require(all(op.declared_shape(each) == shape for each in (*add.inputs, node.outputs[0])), "a part is broadcast")
    require(all(op.array(each).shape == shape[-1:] for each in scales), "its gain is not one for each feature")
    name = "SkipLayerNormalization" if is_layer_norm else "SkipSimplifiedLayerNormalization"
    fused = op.node(f"com.microsoft::{name}", *add.inputs, *scales, outputs=4, epsilon=epsilon)
    y, _, _, total = taken(fused, op).outputs
    op.replace(x, total)
    return y


def _parts(node: ir.Node, op: Builder) -> tuple[ir.Value, float, list[ir.Value]]:
    """The input, the epsilon, and the gain with any bias."""
    if node.op_type == "Mul":
        x, epsilon, gain = op.match(node, _rms_norm)
        return x, require(number_in(epsilon, op), "it has no one epsilon"), [gain]
    is_last = op.attr(node, "axis") in (-1, op.rank(node.inputs[0]) - 1)
    require(is_last and not any(each.name for each in node.outputs[1:]), "it is over more than the last axis")
    return operand(node), op.attr(node, "epsilon"), [*filter(None, (operand(node, 1), optional(node, 2)))]
