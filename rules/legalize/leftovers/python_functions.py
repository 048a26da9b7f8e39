"""`PythonOp`, which calls a torch.autograd.Function. DeBERTa's two functions are written in standard operators.

onnxruntime's ORTModule records the function's name and its constant arguments. PyTorch's own exporter, with
ONNX_FALLTHROUGH, records only the module that defines it.
"""

import re
from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from surgery.rulekit import CORRECTIVE, ERROR, ROUNDING, Builder, Cause, is_used, reachable, require, rule

from ..faults import illegal
from .arguments import setting

_ORT_MODULE = "com.microsoft"
_ROOTS = ("com.microsoft::PythonOp", "prim::PythonOp", "PythonOp")
# These define XDropout, which takes one tensor, XSoftmax, which takes two, and no other function.
_DEBERTA_MODULES = re.compile(
    r"transformers\.(models\.\w+\.)?modeling_(deberta|deberta_v2|sew_d)|DeBERTa\.deberta\.ops"
)
_BY_TENSORS = {1: "XDropout", 2: "XSoftmax"}
_USUAL_RATIO = 0.1
# What lies between DeBERTa's attention weights and their product with the values.
_BETWEEN = ("Cast", "Dropout", "Mul", "PythonOp", "Reshape", "Where")


@rule("python-function", root=_ROOTS, effect=ROUNDING, severity=ERROR)
def python_function(node: ir.Node, op: Builder) -> list[ir.Value | None]:
    """This PythonOp calls a torch.autograd.Function, which only PyTorch can run.

    DeBERTa's XDropout becomes a Dropout with the same ratio. Its XSoftmax becomes a Softmax between two Where nodes,
    so that a fully masked row gives zeros. Any other function is reported by name.
    """
    illegal(node, op, Cause.UNKNOWN)
    function = _function(node, op)
    require(not _lost_ratio(node, op), "its ratio is not recorded")
    op.found(f"This PythonOp calls {function}, which only PyTorch can run.")
    remedy = "it has no replacement; give the function a `symbolic` method and export again, or write a rule for it"
    replacement = require(_REPLACEMENTS.get(function.rpartition(".")[2]), remedy)
    return _with_result(node, op, replacement(node, op, _arguments(node, op)))


@rule("assume-dropout-ratio", root=_ROOTS, effect=CORRECTIVE, severity=ERROR, default=False)
def assume_dropout_ratio(node: ir.Node, op: Builder) -> list[ir.Value | None]:
    """This PythonOp calls DeBERTa's XDropout, and the exporter did not record the ratio; `surgery fix` can assume 0.1.

    It becomes a Dropout with that ratio, the default of DeBERTa's configuration. That is a guess, so the rule is
    opt-in. An export without ONNX_FALLTHROUGH keeps the true ratio.
    """
    illegal(node, op, Cause.UNKNOWN)
    require(_lost_ratio(node, op), "it is not an XDropout that lacks its ratio")
    return _with_result(node, op, _dropout(node, op, [*node.inputs, _USUAL_RATIO]))


def _function(node: ir.Node, op: Builder) -> str:
    """The function's name, as far as the node tells it."""
    module = str(setting(node, op, "module"))
    name = setting(node, op, "func_name") or setting(node, op, "name")
    if not name and _DEBERTA_MODULES.fullmatch(module):
        name = _BY_TENSORS.get(len(node.inputs))
    if not name:
        return "an unnamed function" + f" of `{module}`" * bool(module)
    return f"{module}.{name}" if module else str(name)


def _lost_ratio(node: ir.Node, op: Builder) -> bool:
    return _function(node, op).rpartition(".")[2] == "XDropout" and len(node.inputs) == len(_arguments(node, op)) == 1


def _arguments(node: ir.Node, op: Builder) -> list[Any]:
    """In the order of the call. A constant that is no plain number is `None`."""
    convention = setting(node, op, "input_convention", "d" * len(node.inputs))
    require(convention.count("d") == len(node.inputs), "its input_convention does not fit its inputs")
    numbers: dict[int, float] = {}
    for kind in ("int", "float"):
        places, given = (setting(node, op, f"input_{kind}_{part}", []) for part in ("scalar_positions", "scalars"))
        require(len(places) == len(given), f"its input_{kind}_scalars do not each have a position")
        numbers.update(zip(places, given, strict=True))
    tensors = iter(node.inputs)
    return [next(tensors) if kind == "d" else numbers.get(place) for place, kind in enumerate(convention)]


def _with_result(node: ir.Node, op: Builder, result: ir.Value) -> list[ir.Value | None]:
    """ORTModule puts a context for the backward pass before the result."""
    *contexts, _ = node.outputs
    require(len(contexts) <= (node.domain == _ORT_MODULE), "it has more outputs than the function")
    require(not any(map(is_used, contexts)), "its context is in use; take the graph without ORTModule's gradients")
    return [*(None for _ in contexts), result]


def _dropout(node: ir.Node, op: Builder, arguments: list[Any]) -> ir.Value:
    require(len(arguments) == 2 and isinstance(arguments[0], ir.Value), "its arguments are not a tensor and a ratio")
    x, ratio = arguments
    require(isinstance(ratio, int | float), "its ratio is in a Python object, which may also share the mask")
    require(0 <= ratio < 1, f"its ratio {ratio} is not from 0 to below 1")
    require(op.dtype(x).is_floating_point(), "its input is not a float")
    if ratio == 0:
        return op.Identity(x)
    if op.opset >= 12:
        return op.Dropout(x, op.constant(float(ratio)), op.constant(True))
    # The older Dropout has no training mode. This is the form that `traced-dropout` takes up at a later opset.
    is_dropped = op.Less(op.RandomUniformLike(x, dtype=ir.DataType.FLOAT), ratio)
    return op.Mul(op.Where(is_dropped, 0, x), 1 / (1 - ratio))


def _masked_softmax(node: ir.Node, op: Builder, arguments: list[Any]) -> ir.Value:
    if len(arguments) == 2:
        require(_weighs_rows(node.outputs[-1]), "its axis is not recorded, and no MatMul shows that it is the last")
        arguments = [*arguments, -1]
    kinds = (ir.Value, ir.Value, int)
    fits = len(arguments) == len(kinds) and all(map(isinstance, arguments, kinds))
    require(fits, "its arguments are not a tensor, a mask and an axis")
    x, mask, axis = arguments
    require(op.dtype(x).is_floating_point(), "its input is not a float")
    require(axis == -1 or -op.rank(x) <= axis < op.rank(x), f"its input has no axis {axis}")
    is_last = axis == -1 or axis == op.rank(x) - 1
    require(is_last or op.opset >= 13, "before opset 13, Softmax cannot work along one inner axis; pass --opset 13")
    is_seen = op.cast(mask, ir.DataType.BOOL)
    # With -inf, a fully masked row would be NaN before the second Where, and so would its gradient.
    scores = op.Where(is_seen, x, op.dtype(x).min)
    return op.Where(is_seen, op.Softmax(scores, axis=axis if op.opset >= 11 else op.rank(x) - 1), 0)


def _weighs_rows(weights: ir.Value) -> bool:
    """Whether a MatMul sums over the last axis of these weights, as in attention."""
    values = reachable([weights], lambda x: (each.outputs[0] for each in x.consumers() if each.op_type in _BETWEEN))
    return next((index == 0 for value in values for node, index in value.uses() if node.op_type == "MatMul"), False)


_REPLACEMENTS: dict[str, Callable[[ir.Node, Builder, list[Any]], ir.Value]] = {
    "XDropout": _dropout,
    "XSoftmax": _masked_softmax,
}
