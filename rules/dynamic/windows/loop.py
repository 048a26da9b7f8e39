"""A Loop that repeats the first turn of a series on every window."""

import onnx_ir as ir

from surgery.rulekit import Builder, require

from .series import Series


def draft_loop(op: Builder, series: Series, count: ir.Value, axis: int, stacks: bool) -> ir.Value:
    """The results are gathered in a sequence, because a last, shorter window may give a shorter one."""
    require(op.opset >= 11, "a loop over windows needs opset 11; add `--opset 11`")
    dtype = op.dtype(series.result)
    results = op.Loop(count, op.constant(True), op.SequenceEmpty(dtype=int(dtype)), body=_body(op, series, dtype))
    return op.ConcatFromSequence(results, axis=axis, new_axis=int(stacks))


def _body(op: Builder, series: Series, dtype: ir.DataType) -> ir.Graph:
    turn, going = ir.val("turn", ir.DataType.INT64, []), ir.val("going", ir.DataType.BOOL, [])
    so_far = ir.Value(name="so_far", type=ir.SequenceType(ir.TensorType(dtype)))
    with op.subgraph("each_window", [turn, going, so_far]) as body:
        inner: dict[ir.Value, ir.Value] = {}
        for value, windows in series.reads.items():
            start = op.Add(op.Mul(turn, op.constant([windows.step])), op.constant([windows.start]))
            end = op.Add(start, op.constant([windows.width]))
            inner[value] = op.Slice(windows.source, start, end, op.constant([windows.axis]))
        for node in series.nodes:
            inner.update(zip(node.outputs, op.clone(node, inner).outputs, strict=True))
        goes_on, longer = op.Identity(going), op.SequenceInsert(so_far, inner[series.result])
        goes_on.type, goes_on.shape, longer.type = going.type, going.shape, so_far.type
        body.outputs.extend([goes_on, longer])
    return body
