"""onnxruntime-training differentiates only the main graph, so what has a body is written out there."""

from collections.abc import Sequence

import onnx_ir as ir

from surgery.rulekit import ANY, ERROR, EXACT, Builder, Refusal, Size, bodies_of, nested, require, rule

from ..lowering.functions import called_function, inlined
from .faults import claim

_MOST_NODES = 20_000
_LARGEST_GRAPH = 200_000
Values = list[ir.Value]


@rule("inline-trained-function", root=ANY, effect=EXACT, severity=ERROR)
def inline_trained_function(node: ir.Node, op: Builder) -> Values:
    """A gradient passes through this call of a local function, which onnxruntime-training cannot differentiate.

    The call is replaced by the body.
    """
    called_function(node, op)
    claim(node, op, "no-builder")
    return inlined(node, op)


@rule("unroll-loop", root="Loop", effect=EXACT, severity=ERROR)
def unroll_loop(node: ir.Node, op: Builder) -> Values:
    """A gradient passes through this Loop, which onnxruntime-training cannot differentiate.

    If it always runs the same number of times, its body is written out that often.
    """
    claim(node, op, "no-builder")
    body, (_, condition, *carried) = op.attr(node, "body"), node.inputs
    trips, rows = _count(node, op), []
    for trip in range(trips):
        require(condition is None or op.fact(condition).items == (1,), "its condition may end it early")
        scalars = [_like(op, trip, body.inputs[0]), _like(op, True, body.inputs[1])]
        goes_on, *results = op.inline(body, [*scalars, *carried])
        condition, carried = goes_on, list(results[: len(carried)])
        rows.append(results[len(carried) :])
    return [*filter(None, carried), *(_stacked(op, column, 0) for column in zip(*rows, strict=True))]


@rule("unroll-scan", root="Scan", effect=EXACT, severity=ERROR)
def unroll_scan(node: ir.Node, op: Builder) -> Values:
    """A gradient passes through this Scan, which onnxruntime-training cannot differentiate.

    If the scanned axis has a fixed size, its body is written out for each position.
    """
    claim(node, op, "no-builder")
    require(op.opset >= 9, "it is the batched Scan of opset 8")
    body, count = op.attr(node, "body"), op.attr(node, "num_scan_inputs")
    states, sequences = list(node.inputs[:-count]), node.inputs[-count:]
    reading = _scanned_axes(node, op, "input", count)
    trips, rows = _count(node, op), []
    for trip in range(trips):
        steps = [
            op.Gather(sequence, op.constant(trips - 1 - trip if is_reversed else trip), axis=axis % op.rank(sequence))
            for sequence, (axis, is_reversed) in zip(sequences, reading, strict=True)
        ]
        results = op.inline(body, [*states, *steps])
        states = list(results[: len(states)])
        rows.append(results[len(states) :])
    columns = zip(zip(*rows, strict=True), _scanned_axes(node, op, "output", len(rows[0])), strict=True)
    stacks = (_stacked(op, column[:: -1 if is_reversed else 1], axis) for column, (axis, is_reversed) in columns)
    return [*filter(None, states), *stacks]


@rule("concat-in-body", root="Concat", effect=EXACT, severity=ERROR, last=True)
def concat_in_body(node: ir.Node, op: Builder) -> ir.Value:
    """onnxruntime-training gives each Concat a further output, and in a body reuses the name from the graph around it.

    That stops the build even where no gradient passes. The parts are joined as a sequence instead.
    """
    path, main = op.gradient_path(), op.model.graph
    require(op.graph is not main, "it is in the main graph")
    holder = require(
        next((each for each in main if bodies_of(each) and node in nested([each])), None), "it is in a function"
    )
    require(not path.matters(holder), "its body must be written out in any case")
    around = {each.graph for each in nested([holder]) if each is not node and node in nested([each])}
    require(
        any(each.op_type == "Concat" for graph in around for each in graph or ()), "no graph around it has a Concat"
    )
    op.found(
        "Will not build: Concat in a body may clash with one outside (`Graph must be in single static assignment`)."
    )
    # A sequence hides sizes, which is why the rules that need them come first.
    return op.ConcatFromSequence(op.SequenceConstruct(*node.inputs), axis=op.attr(node, "axis"))


def _count(loop: ir.Node, op: Builder) -> int:
    if (trips := _trips(loop, op)) is None:
        raise Refusal("its length is not fixed; pin that with --shape, or use `surgery train`")
    require(trips > 0, "it never runs")
    fits = _written_out(loop, op) <= min(_MOST_NODES, _LARGEST_GRAPH - len(op.graph))
    require(fits, f"{trips} copies of its body are too many; use `surgery train`")
    return trips


def _trips(node: ir.Node, op: Builder) -> int | None:
    size: Size | None = None
    if node.op_type == "Loop" and (limit := node.inputs[0]):
        size = (op.fact(limit).items or [None])[0]
    elif node.op_type == "Scan" and (sequence := node.inputs[-op.attr(node, "num_scan_inputs")]):
        shape = op.fact(sequence).shape
        size = shape[(op.attr(node, "scan_input_axes") or [0])[0]] if shape else None
    return size if isinstance(size, int) else None


def _written_out(node: ir.Node, op: Builder) -> int:
    """How many nodes it becomes. The loops inside it are written out next, so their trips multiply."""
    inside = sum(_written_out(inner, op) for body in bodies_of(node) for inner in body)
    return max(_trips(node, op) or 1, 1) * inside or 1


def _like(op: Builder, number: int, declared: ir.Value) -> ir.Value:
    """onnxruntime passes the counter and the condition in the rank that the body declares."""
    return op.constant([number] if declared.shape is not None and declared.shape.rank() else number)


def _scanned_axes(scan: ir.Node, op: Builder, side: str, count: int) -> list[tuple[int, int]]:
    """For each scanned input or output, its axis and whether it is taken from the end."""
    axes, directions = (op.attr(scan, f"scan_{side}_{name}") or [0] * count for name in ("axes", "directions"))
    return list(zip(axes, directions, strict=True))


def _stacked(op: Builder, parts: Sequence[ir.Value], axis: int) -> ir.Value:
    return op.Concat(*(op.Unsqueeze(part, axes=[axis]) for part in parts), axis=axis)
