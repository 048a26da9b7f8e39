"""What the constants and annotations in a graph say about the sizes that it accepts."""

from collections import Counter

import onnx_ir as ir

from ...graph import nodes_of
from .roles import Input, Role
from .uses import SHAPE_KEEPERS, comes_from, int_attribute, known_sizes, numbers, sources, stored

SHORTEST_TABLE = 8  # Anything shorter is some other small constant.
RESERVED_POSITIONS = 2  # RoBERTa's positions start after the padding index.


def required_sizes(x: Input, rank: int | None) -> dict[int, int]:
    """Sizes that a weight dictates, by axis. Without `rank`, 0 on the last axis shows the rank that it needs."""
    for use in x.uses:
        if use.slot or x.value not in sources(use.operand(0), SHAPE_KEEPERS):
            continue
        weight, node = known_sizes(use.operand(1), {}), use.node
        if len(weight) < 2 or None in weight:
            continue
        rows, columns = weight[0] or 0, weight[1] or 0
        if node.op_type in ("Conv", "ConvInteger", "ConvTranspose"):
            channels = rows if node.op_type == "ConvTranspose" else columns * int_attribute(node, "group", 1)
            return {1: channels, len(weight) - 1: 0}
        if node.op_type in ("MatMul", "Gemm") and len(weight) == 2 and not int_attribute(node, "transA", 0):
            return {(rank or 2) - 1: columns if int_attribute(node, "transB", 0) else rows}
    return {}


def longest_sequence(model: ir.Model, inputs: list[Input]) -> int | None:
    """How many positions the shortest position table holds, if there is one."""
    by_input = {use.node for x in inputs if x.role is Role.POSITIONS for use in x.uses if use.slot == 1}
    rows = [_positions_in(node, node in by_input) for node in nodes_of(model) if len(node.inputs) >= 2]
    return min((n for n in rows if n >= SHORTEST_TABLE - RESERVED_POSITIONS), default=None)


def _positions_in(node: ir.Node, reads_positions: bool) -> int:
    table = stored(node.inputs[0]) if node.op_type in ("Gather", "Slice") else None
    if table is None or (len(table.shape) < 2 and not table.dtype.is_integer()):  # Such as an STFT's window.
        return 0
    sizes = known_sizes(node.inputs[0], {})
    if node.op_type == "Gather" and (reads_positions or comes_from(node.inputs[1], {"Range", "CumSum"})):
        axis, reserved = int_attribute(node, "axis", 0), 0 if reads_positions else RESERVED_POSITIONS
    elif node.op_type == "Slice" and len(node.inputs) > 2 and comes_from(node.inputs[2], {"Shape"}):
        axes = [n for x in node.inputs[3:4] for source in sources(x, {"Unsqueeze"}) for n in numbers(source)]
        axis, reserved = int(axes[0]) if axes else 0, 0
    else:
        return 0
    return (sizes[axis] or 0) - reserved if -len(sizes) <= axis < len(sizes) else 0


def traced_sizes(model: ir.Model) -> list[tuple[int, int]]:
    """Likely batch sizes and lengths of a model that runs only at the size it was traced at, likeliest first."""
    shapes: list[tuple[object, ...]] = [known_sizes(value, {}) for value in model.graph.outputs]
    for node in nodes_of(model):
        shapes += [tuple(value.shape) for value in node.outputs if value.shape is not None]
        if node.op_type in ("Reshape", "Expand", "ConstantOfShape") and node.inputs:
            shapes.append(tuple(numbers(node.inputs[-1])))
    votes: Counter[tuple[int, int]] = Counter()
    for shape in shapes:
        first, second = (n if isinstance(n, int) and 0 < n <= 1024 else 0 for n in (*shape, 0, 0)[:2])
        if first or second:
            votes[first or 2, second or 2] += 2
            votes[second or 2, first or 2] += 1  # Sequence first.
    return [pair for pair, _ in votes.most_common() if pair[0] <= 64]
