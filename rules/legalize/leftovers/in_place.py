"""When an operator such as `relu_`, which overwrites its input, may return a new tensor instead."""

import onnx_ir as ir

from surgery.rulekit import Builder, require, traits

# In PyTorch the results of these may share memory with their first input.
_VIEWS = (traits.CARRIES_ALL - {"Tile"}) | {"Dropout", "Gather", "SequenceAt", "Slice", "Split", "SplitToSequence"}


def require_unshared(node: ir.Node, op: Builder) -> ir.Value:
    """Refuse unless nothing else can see the write. Gives the tensor that is written to."""
    written = require(node.inputs[0] if node.inputs else None, "it has no input")
    value, consumer = written, node
    while True:
        consumers = [each for each in value.consumers() if each.op_type not in traits.MEASURES]
        is_own = consumers == [consumer] and value.graph is node.graph and not value.is_graph_output()
        require(is_own, f"it overwrites {value.name}, which something else reads")
        producer = value.producer()
        if producer is None:
            is_fed = value.graph is op.model.graph and not value.is_initializer()
            require(is_fed, f"it overwrites {value.name}, which outlives the call")
            return written
        require(not producer.domain and producer.op_type not in ("ATen", "If", "Loop"), f"{value.name} may be a view")
        if producer.op_type not in _VIEWS:
            return written
        value, consumer = require(producer.inputs[0], "an input is left out"), producer
