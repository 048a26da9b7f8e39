"""When an operator such as `relu_`, which overwrites its input, may return a new tensor instead."""

import onnx_ir as ir

from surgery.rulekit import Builder, require

# In PyTorch the results of these may share memory with their first input.
_VIEWS = {
    *("Cast", "CastLike", "Dropout", "Expand", "Flatten", "Gather", "Identity", "Reshape", "SequenceAt", "Slice"),
    *("Split", "SplitToSequence", "Squeeze", "Transpose", "Unsqueeze"),
}
_BLIND = ("Shape", "Size")


def require_unshared(node: ir.Node, op: Builder) -> ir.Value:
    """Refuse unless nothing else can see the write. Gives the tensor that is written to."""
    written = require(node.inputs[0] if node.inputs else None, "it has no input")
    value, reader = written, node
    while True:
        readers = [each for each in value.consumers() if each.op_type not in _BLIND]
        is_own = readers == [reader] and value.graph is node.graph and not value.is_graph_output()
        require(is_own, f"it overwrites {value.name}, which something else reads")
        maker = value.producer()
        if maker is None:
            is_fed = value.graph is op.model.graph and not value.is_initializer()
            require(is_fed, f"it overwrites {value.name}, which outlives the call")
            return written
        require(not maker.domain and maker.op_type not in ("ATen", "If", "Loop"), f"{value.name} may be a view")
        if maker.op_type not in _VIEWS:
            return written
        value, reader = require(maker.inputs[0], "an input is left out"), maker
