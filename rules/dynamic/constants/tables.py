"""Tables that a dynamic size indexes, and which are only so long."""

import onnx_ir as ir

from surgery.rulekit import CORRECTIVE, Builder, Keeps, Refusal, Size, axes_in, is_derived, require, rule, traits

from ..analysis.cuts import cuts_of
from ..analysis.traced_dims import TracedDims

_LONGEST = 2**30


@rule("table-limit", root=("Gather", "Slice"), effect=CORRECTIVE, keeps=Keeps.TRACED, default=False)
def table_limit(node: ir.Node, op: Builder) -> None:
    """This node reads as many rows of a stored table as a dynamic axis is long.

    The table's length is stated as a limit on that axis, in the report and in the model's metadata.
    """
    require(op.traced, "no axis was freed")
    state_table_limit(node, TracedDims(op))


def state_table_limit(node: ir.Node, dims: TracedDims) -> None:
    op, table = dims.op, node.inputs[0]
    require(op.fact(table).fixed, "it reads no stored table")
    if node.op_type == "Gather":
        ends = {op.attr(node, "axis"): _highest(node.inputs[1], dims) + 1}
    else:
        ends = {axis: cut.end for axis, cut in cuts_of(node, dims).items()}
    for axis, end in ends.items():
        rows = dims.number(op.shape(table)[axis])
        if _outgrows(end, rows, dims):
            dims.state_limit(end, rows, f"the table {table and table.name} has {rows} rows")


def _outgrows(end: Size, rows: int, dims: TracedDims) -> bool:
    """It follows one axis, fits at first, and does not stop at the table's end by itself."""
    if len(axes := axes_in(end)) != 1 or not (dims.is_traced(end) or is_derived(end)):
        return False
    first = dims.number(end, {} if dims.is_traced(end) else dict.fromkeys(axes, 1))
    return 0 < first <= rows < dims.number(end, dict.fromkeys(axes, _LONGEST))


def _highest(indices: ir.Value | None, dims: TracedDims) -> Size:
    """The largest entry of positions that are counted up."""
    op = dims.op
    node = op.producer(indices)
    if node.op_type in traits.CARRIES_ALL:
        return _highest(node.inputs[0], dims)
    if node.op_type == "Range" and op.items(node.inputs[2]) == (1,):
        return dims.items(node.inputs[1])[0] - 1
    if node.op_type == "Add":
        offset, rest = sorted(node.inputs, key=lambda value: not op.fact(value).fixed)
        return _highest(rest, dims) + int(op.array(offset).max())
    if node.op_type == "CumSum":  # counts the tokens that are not padding
        length = dims.shape(indices)[int(op.attr(node, "axis"))]
        require(dims.is_traced(length) or length in dims.dynamic(), "the model may have added padding of its own")
        return length
    if node.op_type == "Mul" and any(op.producer(value).op_type == "Cast" for value in node.inputs):
        return _highest(node.inputs[0], dims)
    raise Refusal("its indices do not count along a dynamic axis")
