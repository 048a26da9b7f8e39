"""Where a gradient builder does not cover all of its operator. A test shows each fault on the runtime itself."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

from ...facts import bounds
from ...graph import reachable
from .rows import FAILS, SILENT, Row, TrainedUse

# The first opset whose form of the operator the builder reads rightly.
_SINCE = {"Clip": 12, "GatherND": 12, "Pad": 11, "Slice": 10}
# After these, the runtime's shape inference needs the integer operands to be constants.
_SIZED_BY_OPERANDS = ("Expand", "Pad", "Reshape", "Resize", "Slice", "Split", "Tile")
_CELLS = ("GRU", "LSTM")
_CELL_INPUTS = {"GRU": 6, "LSTM": 7}
_REDUCTIONS = ("ReduceL2", "ReduceLogSumExp", "ReduceMean", "ReduceSum")
_SCATTERS = ("ScatterElements", "ScatterND")


def _is_old(use: TrainedUse) -> bool:
    return use.opset < _SINCE[use.node.op_type]


def _pads_automatically(use: TrainedUse) -> bool:
    kernel = use.attr("kernel_shape") or (use.input(1).shape or ())[2:]
    return use.attr("auto_pad") in ("SAME_UPPER", "SAME_LOWER") and set(kernel) != {1}


def _overruns(use: TrainedUse) -> bool:
    """For each group, the kernel clears as much of the input's gradient as all groups have."""
    axes = len(use.attr("kernel_shape") or (use.input(1).shape or use.input(0).shape or ())[2:])
    return use.attr("group") > 1 and axes != 2 and use.varies(0)


def _knows_sizes(use: TrainedUse, first: int) -> bool:
    """Whether the runtime knows the sizes of the first input from this axis on. It infers less than we prove."""
    shape = use.input(0).shape
    if shape is None or not all(isinstance(size, int) for size in shape[first:]):
        return False

    def is_declared(value: ir.Value) -> bool:
        return value.shape is not None and all(isinstance(size, int) for size in value.shape[first:])

    def to_infer(values: Iterable[ir.Value | None]) -> list[ir.Node]:
        return [node for value in values if value and not is_declared(value) and (node := value.producer())]

    inferred = reachable(to_infer(use.node.inputs[:1]), lambda node: to_infer(node.inputs))
    sized = (node for node in inferred if node.op_type in _SIZED_BY_OPERANDS)
    return all(_is_stored(value) for node in sized for value in node.inputs[1:] if value)


def _is_stored(value: ir.Value) -> bool:
    producer = value.producer()
    return value.is_initializer() or (producer is not None and producer.op_type == "Constant")


def _has_odd_windows(use: TrainedUse) -> bool:
    is_dilated = max(use.attr("dilations") or [1]) > 1
    overhangs = use.attr("ceil_mode") and use.attr("count_include_pad") and max(use.attr("strides") or [1]) > 1
    return bool(is_dilated or overhangs or len(use.attr("kernel_shape")) > 2 or _pads_automatically(use))


def _reverses_rows(use: TrainedUse) -> bool:
    """Whether it may step backwards along an axis after which there is only one element."""
    if not use.has_input(4):
        return False
    steps, shape = use.input(4).items, use.input(0).shape
    backwards = [slot for slot, step in enumerate(steps or ()) if bounds(step)[0] < 0]
    axes = use.input(3).items if use.has_input(3) else range(len(steps or ()))
    if steps is None or shape is None or axes is None:
        return steps is None or bool(backwards)
    turned = [axes[slot] for slot in backwards]
    return any(
        not isinstance(axis, int) or all(bounds(size)[0] <= 1 for size in shape[axis % len(shape) + 1 :])
        for axis in turned
    )


def _slices_halves(use: TrainedUse) -> bool:
    """The runtime moves a Slice in front of a Cast."""
    x = use.node.inputs[0]
    producer = x.producer() if x else None
    sources = [x, *(producer.inputs if producer and producer.op_type == "Cast" else ())]
    return any(use.facts[each].dtype == ir.DataType.FLOAT16 for each in sources if each)


def _loses_axes(use: TrainedUse) -> bool:
    """The builders put the axes back with an Unsqueeze, which they write wrongly for these forms."""
    if use.attr("keepdims") or use.has_input(1):
        return False
    if len(use.node.inputs) > 1:
        return True
    return use.node.op_type in ("ReduceL2", "ReduceLogSumExp") and (use.opset >= 13 or not use.attr("axes"))


def _raises_to_zero(use: TrainedUse) -> bool:
    """A Where in front is taken for a guard of the base."""
    exponent, base = use.input(1).constant, use.node.inputs[0]
    producer = base.producer() if base else None
    return exponent is not None and not exponent.numpy().all() and not (producer and producer.op_type == "Where")


def _scatters_with_reduction(use: TrainedUse) -> bool:
    reduction = use.attr("reduction") or "none"
    return reduction != "none" and (reduction != "add" or use.varies(0))


def _is_special_cell(use: TrainedUse) -> bool:
    has_settings = use.attr("activations") or use.attr("clip") or use.attr("input_forget")
    return bool(has_settings or use.has_input(4) or use.attr("direction") != "forward")


FAULTS: dict[str, Row] = {
    "old-revision": Row(
        ("Clip", "GatherND", "Pad", "Slice"),
        FAILS,
        "the gradient of {op} is written for a later opset",
        lambda use: _is_old(use) and not (use.node.op_type == "Clip" and use.opset < 11),
    ),
    "old-clip": Row(
        ("Clip",), SILENT, "before opset 11, the gradient of {op} ignores its bounds", lambda use: use.opset < 11
    ),
    "no-kernel": Row(("ConvTranspose", "Resize"), FAILS, "the gradient of {op} has no CPU kernel", lambda use: True),
    "half-gradient": Row(
        ("AveragePool", "Concat", "MaxPool"),
        FAILS,
        "the gradient of {op} does not run in float16",
        lambda use: use.input(0).dtype == ir.DataType.FLOAT16,
    ),
    "half-slice": Row(("Slice",), FAILS, "the gradient of {op} does not run in float16", _slices_halves),
    "double-gradient": Row(
        ("Concat", "LeakyRelu", "LogSoftmax", "MaxPool", "ReduceL2", "Relu", *_SCATTERS, "Sin", "Softmax"),
        FAILS,
        "the gradient of {op} does not run in float64",
        lambda use: use.input(0).dtype == ir.DataType.DOUBLE and (use.node.op_type not in _SCATTERS or use.varies(0)),
    ),
    "automatic-padding": Row(("Conv",), SILENT, "the gradient of {op} ignores auto_pad", _pads_automatically),
    "grouped-convolution": Row(
        ("Conv",),
        SILENT,
        "with groups, and other than two axes, the gradient of {op} writes zeros past its end and into other tensors",
        _overruns,
    ),
    "average-pool-sizes": Row(
        ("AveragePool",),
        SILENT,
        "the gradient of {op} needs every size to be fixed, even the batch's",
        lambda use: not _knows_sizes(use, 0),
    ),
    "average-pool-windows": Row(
        ("AveragePool",),
        SILENT,
        "the gradient of {op} mistakes dilation, auto_pad, a third axis, and ceil_mode with count_include_pad",
        _has_odd_windows,
    ),
    "max-pool-sizes": Row(
        ("MaxPool",),
        FAILS,
        "the gradient of {op} needs every size but the batch's to be fixed",
        lambda use: not _knows_sizes(use, 1),
    ),
    "max-pool-order": Row(
        ("MaxPool",), SILENT, "the gradient of {op} ignores storage_order", lambda use: use.attr("storage_order")
    ),
    "scatter-reduction": Row(_SCATTERS, SILENT, "the gradient of {op} ignores its reduction", _scatters_with_reduction),
    "vector-product": Row(
        ("MatMul",),
        FAILS,
        "the gradient of {op} takes no vector",
        lambda use: any(len(use.input(index).shape or ()) == 1 for index in (0, 1)),
    ),
    "zero-factor": Row(
        ("Gemm",),
        FAILS,
        "the gradient of {op} takes no alpha or beta of 0",
        lambda use: use.attr("alpha") == 0 or (use.attr("beta") == 0 and use.varies(2)),
    ),
    "backward-slice": Row(
        ("Slice",), FAILS, "the gradient of {op} takes no negative step on the last axis", _reverses_rows
    ),
    "pad-mode": Row(
        ("Pad",), FAILS, "{op} has a gradient only in constant mode", lambda use: use.attr("mode") != "constant"
    ),
    "pad-axes": Row(("Pad",), FAILS, "the gradient of {op} ignores its axes", lambda use: use.has_input(3)),
    "pad-value": Row(("Pad",), SILENT, "{op} passes no gradient to its constant_value", lambda use: use.varies(2)),
    "clip-bounds": Row(
        ("Clip",), SILENT, "{op} passes no gradient to its bounds", lambda use: use.varies(1) or use.varies(2)
    ),
    "exponent-type": Row(
        ("Pow",),
        FAILS,
        "the gradient of {op} needs the exponent in the base's type",
        lambda use: len({use.input(0).dtype, use.input(1).dtype} - {None}) > 1,
    ),
    "trained-exponent": Row(("Pow",), SILENT, "{op} passes no gradient to its exponent", lambda use: use.varies(1)),
    "zero-exponent": Row(("Pow",), SILENT, "the gradient of {op} is NaN at 0 to the power of 0", _raises_to_zero),
    "dropped-axes": Row(_REDUCTIONS, FAILS, "the gradient of {op} cannot put back the axes that it drops", _loses_axes),
    "idle-reduction": Row(
        _REDUCTIONS,
        FAILS,
        "{op} does not run with noop_with_empty_axes and no axes",
        lambda use: use.attr("noop_with_empty_axes") and not use.has_input(1),
    ),
    "negative-leak": Row(
        ("LeakyRelu",),
        SILENT,
        "the gradient of {op} assumes that alpha is not negative",
        lambda use: use.attr("alpha") < 0,
    ),
    "approximate-gelu": Row(
        ("Gelu",),
        SILENT,
        "the gradient of {op} ignores its approximation",
        lambda use: use.attr("approximate") == "tanh",
    ),
    "sequence": Row(
        ("ConcatFromSequence", "SequenceAt"),
        SILENT,
        "the gradient stops at the sequence that {op} reads",
        lambda use: True,
    ),
    "cell-settings": Row(
        _CELLS,
        FAILS,
        "{op} trains only forwards, and without sequence_lens, activations, clip or input_forget",
        _is_special_cell,
        is_everywhere=True,
    ),
    "cell-inputs": Row(
        _CELLS,
        FAILS,
        "the gradient of {op} needs its initial state",
        lambda use: len(use.node.inputs) < _CELL_INPUTS[use.node.op_type],
    ),
    "peepholes": Row(("LSTM",), SILENT, "the gradient of {op} mistakes its peepholes", lambda use: use.has_input(7)),
}
