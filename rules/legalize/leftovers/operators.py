"""Operators that an exporter left behind. Their table is imported late, because onnxscript is slow to load."""

from collections.abc import Callable, Collection, Sequence

import onnx
import onnx_ir as ir

from surgery.rulekit import (
    ANY,
    ERROR,
    ROUNDING,
    WARNING,
    Builder,
    Cause,
    is_used,
    operator_of,
    require,
    revision_of,
    rule,
)

from ..faults import illegal, objection
from .arguments import SETTINGS, bind, setting
from .broadcast import broadcast_tensors
from .in_place import require_unshared
from .promotion import as_tensor, types_for

_ATEN_DOMAINS = ("aten", "org.pytorch.aten")
_ATEN_LABELS = ("operator", "overload_name")
# These differ only in the types or the number of their arguments, which the signature checks.
_OVERLOADS = ("", "default", "Tensor", "Scalar", "int", "padding_idx", "ScalarOpt_dim")
_TENSORFLOW_DOMAIN = "ai.onnx.converters.tensorflow"
_TENSORFLOW_LABELS = ("T", "_class", "_output_shapes")
_PLUGIN_DOMAINS = ("mmcv", "mmdeploy", "torchvision", "trt", "trt.plugins")
_PLUGIN_LABELS = ("plugin_namespace", "plugin_version")


@rule("aten-operator", root=ANY, effect=ROUNDING, severity=ERROR, screen=objection)
def aten_operator(node: ir.Node, op: Builder) -> list[ir.Value]:
    """PyTorch's exporter left this ATen operator, which only PyTorch can run.

    Standard operators take its place. The losses, norms and activations are covered, and so are `broadcast_tensors`,
    `triu`, `tril`, `embedding_bag` and plain arithmetic.
    """
    is_wrapped = node.op_type == "ATen"
    require(node.domain in _ATEN_DOMAINS or (is_wrapped and not node.domain), "it is not an ATen operator")
    illegal(node, op, Cause.UNKNOWN)
    name = str(setting(node, op, "operator")).removeprefix("aten::") if is_wrapped else node.op_type
    op.found(f"PyTorch's exporter left the ATen operator {name}, which only PyTorch can run.")
    overload = setting(node, op, "overload_name")
    require(overload in _OVERLOADS, f"its overload {overload} is unknown")
    if name == "broadcast_tensors":
        require(node.attributes.keys() <= {*_ATEN_LABELS}, "it has an unknown argument")
        return broadcast_tensors(node, op)
    from ._replacements import ATEN

    remedy = "it has no replacement; export without the ATen fallback, or write a rule for it"
    entry = require(ATEN.get(name.removesuffix("_")), remedy)
    if not name.endswith("_"):
        return _replace(node, op, *entry, _ATEN_LABELS)
    dtype = op.dtype(require_unshared(node, op))
    return [op.cast(_replace(node, op, *entry, _ATEN_LABELS)[0], dtype)]


@rule("tensorflow-operator", root=ANY, effect=ROUNDING, severity=ERROR, screen=objection)
def tensorflow_operator(node: ir.Node, op: Builder) -> list[ir.Value]:
    """A converter left this TensorFlow operator, which ONNX does not have.

    Standard operators take its place. Erfc, Expm1 and Log1p keep their accuracy where the result is tiny.
    """
    require(node.domain == _TENSORFLOW_DOMAIN or _poses_as_standard(node, op), "it is not a TensorFlow operator")
    illegal(node, op, Cause.UNKNOWN)
    from ._replacements import TENSORFLOW

    entry = require(TENSORFLOW.get(node.op_type), "it is not a known TensorFlow operator")
    op.found(f"A converter left TensorFlow's {node.op_type}, which ONNX does not have.")
    return _replace(node, op, *entry, _TENSORFLOW_LABELS)


@rule("retired-operator", root=ANY, effect=ROUNDING, severity=ERROR, screen=objection)
def retired_operator(node: ir.Node, op: Builder) -> list[ir.Value]:
    """This experimental operator was removed from ONNX, and the target does not take it.

    Standard operators take its place. One that onnxruntime still runs at the model's opset stays.
    """
    require(_poses_as_standard(node, op), "it is not a retired operator")
    illegal(node, op, Cause.UNKNOWN, Cause.FORBIDDEN)
    from ._replacements import RETIRED

    entry = require(RETIRED.get(node.op_type), "it is not a known retired operator")
    op.found(f"The experimental operator {node.op_type} was removed from ONNX.")
    return _replace(node, op, *entry)


@rule("plugin-operator", root=ANY, effect=ROUNDING, severity=WARNING, screen=objection)
def plugin_operator(node: ir.Node, op: Builder) -> list[ir.Value]:
    """This operator of mmdeploy, mmcv, torchvision or a TensorRT plugin runs only with that toolbox's library.

    Standard operators take its place, such as GridSample, DeformConv, RoiAlign and NonMaxSuppression. With
    `--ops-library`, one in the toolbox's own domain stays. To keep it for TensorRT, skip this rule.
    """
    require(node.domain.lower() in _PLUGIN_DOMAINS or _poses_as_standard(node, op), "it is of no known toolbox")
    illegal(node, op, Cause.CUSTOM, Cause.UNKNOWN)
    if operator_of(node) == "mmdeploy::Mark":  # its attributes are the user's own labels
        return [op.Identity(node.inputs[0])]
    from ._replacements.plugins import PLUGINS

    # A standard name in the standard domain is only too new for the opset.
    entry = require(
        PLUGINS.get(node.op_type) if node.domain or not onnx.defs.has(node.op_type) else None,
        "it is not a known plugin",
    )
    require(node.domain or node.op_type not in ("LayerNorm", "nms", "roi_align"), "many converters use this name")
    op.found(f"{operator_of(node)} is a toolbox's own operator, which runs only with its library.")
    return _replace(node, op, *entry, _PLUGIN_LABELS)


def _poses_as_standard(node: ir.Node, op: Builder) -> bool:
    return not node.domain and revision_of(node.op_type, op.opset_of(node)) is None


def _replace(
    node: ir.Node,
    op: Builder,
    signature: str,
    replacement: Callable[..., ir.Value | Sequence[ir.Value]],
    labels: Collection[str] = (),
) -> list[ir.Value]:
    """A replacement takes the tensors in order, already cast, and the settings by name."""
    arguments = bind(node, op, signature, labels)
    working, final = types_for(arguments, op)
    tensors = [as_tensor(each, given, working, op) for each, given in arguments.items() if each.kind not in SETTINGS]
    settings = {each.name: given for each, given in arguments.items() if each.kind in SETTINGS}
    drafted = replacement(op, *tensors, **settings)
    results = [drafted] if isinstance(drafted, ir.Value) else list(drafted)
    for output in node.outputs[len(results) :]:
        require(not is_used(output), f"its output {output.name} is in use, and only serves PyTorch's backward pass")
    if final is None or final == working:
        return results
    return [op.cast(each, final) if op.dtype(each) == working else each for each in results]
