"""What a traced Longformer cannot be given back."""

from collections.abc import Iterator

import onnx_ir as ir

from surgery.rulekit import GRAPH, Builder, Refusal, label_of, require, traits, upstream

from ...common.nodes import operand
from ..analysis.walks import chain_to, reads_elements
from ..declaration import dynamic_rule
from ..windows.grids import grid_of
from .arithmetic import window_arithmetic
from .layers import Longformer, lineage, longformer_in


@dynamic_rule("untraced-attention", root=GRAPH)
def untraced_attention(graph: ir.Graph, op: Builder) -> Iterator[ir.Graph]:
    """This Longformer was traced on an input that skipped its global attention, or its loop over chunks.

    What was skipped is not in the file, so there is no repair. The finding says what to export with.
    """
    model = longformer_in(graph, op)
    gaps = {}
    if (marks := _global_mask(op, model)) and not all(map(_joins_global_scores, model.scores)):
        gaps["the global attention and its weights, so global tokens give wrong outputs"] = f"a 1 in {marks}"
    if any(_is_one_chunk(op, node) for node in graph if node.op_type == "Pad"):
        longer = f"a length above {model.window}, such as {model.window + 1}"
        gaps["the loop over chunks, so longer inputs fail"] = longer
    require(gaps, "every path was traced")
    op.found(f"This Longformer's trace lacks {'; and '.join(gaps)}.")
    raise Refusal(f"the file does not hold that; export it again with {' and '.join(gaps.values())}")


def _global_mask(op: Builder, model: Longformer) -> str | None:
    """The name of the input that marks global tokens: by that name, or because it is merged into the mask."""
    inputs = [value for value in op.model.graph.inputs if not value.is_initializer()]
    sources = lineage(model.mask)
    merged = [value for value in inputs if value in sources]
    named = [value for value in inputs if "global" in (value.name or "").lower()]
    return next((value.name for value in (*named, *merged[1:])), None)


def _joins_global_scores(scores: ir.Value) -> bool:
    return any(consumer.op_type == "Concat" for consumer in scores.consumers())


def _is_one_chunk(op: Builder, pad: ir.Node) -> bool:
    """Whether the scores of all chunks, which are padded to make them diagonal, are one square of the whole length."""
    shape = op.fact(pad.inputs[0]).shape or ()
    return len(shape) == 4 and shape[1] == 1 and not any(isinstance(size, int) for size in shape[2:])


@dynamic_rule("unread-chunks", root=GRAPH, last=True)
def unread_chunks(graph: ir.Graph, op: Builder) -> Iterator[ir.Node]:
    """This Longformer still cuts its input into chunks as it was traced, in a form that no rule can read.

    There is no repair. It is reported so that a partly repaired model is not taken for a right one. The bounds and
    paddings that the windows explain are the model's own, and are not listed as guesses.
    """
    require(op.wants_dynamic, "no length was freed")
    op.vouch(window_arithmetic(op, longformer_in(graph, op)))
    require(op.right_at, "no length was freed")
    chunks = (value for node in graph if node.op_type == "Einsum" for value in node.inputs)
    node = require(next((op.producer(value) for value in chunks if _is_traced(op, value)), None), "all are repaired")
    op.found(f"This Longformer's chunks at {label_of(node)} hold only at the traced length.")
    raise Refusal("their indices are not recognized; repair the file as it was exported, before any simplifier")


def _is_traced(op: Builder, chunks: ir.Value | None) -> bool:
    """Whether they come from a flat tensor, or from Slices that are written into a buffer."""
    node = chunks.producer() if chunks else None
    if node is None or node.op_type not in ("Gather", "ScatterND"):
        return False
    if node.op_type == "Gather":
        return len(op.fact(node.inputs[0]).shape or ()) == 1
    *_, written = chain_to(operand(node, 2), ("Expand", "Reshape"))
    return op.producer(written).op_type == "Slice"


@dynamic_rule("position-table", root=GRAPH, last=True)
def position_table(graph: ir.Graph, op: Builder) -> Iterator[ir.Node]:
    """A repaired Longformer takes no more tokens than its table of positions has rows for.

    The limit is stated in the report and in the model's metadata.
    """
    require(op.right_at, "no length was freed")
    model = longformer_in(graph, op)
    for node in [node for node in upstream(model.scores[:1], reads_elements) if node.op_type == "Gather"]:
        if op.fact(node.inputs[0]).fixed and (first := _first_position(op, operand(node, 1))):
            rows = op.shape(node.inputs[0])[0]
            if isinstance(rows, int):
                op.limit(model.axes[-1], rows - first, f"its table of positions has {rows} rows")
                yield node


def _first_position(op: Builder, positions: ir.Value) -> int | None:
    """Positions count the tokens that are not padding, from 1, and then add the id of padding."""
    if not any(node.op_type == "CumSum" for node in upstream([positions], reads_elements)):
        return None
    *_, uncast = chain_to(positions, traits.CASTS)
    node = op.producer(uncast)
    offsets = [value for value in node.inputs if node.op_type == "Add" and op.fact(value).fixed]
    return 1 + sum(grid_of(op, value).offset for value in offsets)
