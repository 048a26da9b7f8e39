"""What the file declares of its values."""

import onnx_ir as ir

from surgery.rulekit import Builder

Claim = int | str | None


def claims_of(value: ir.Value) -> list[Claim]:
    return [] if (shape := value.shape) is None else [size if isinstance(size, int) else size.value for size in shape]


def annotated(graph: ir.Graph, op: Builder) -> list[ir.Value]:
    inner_inputs = () if graph is op.model.graph else graph.inputs
    weights = [value for value in graph.initializers.data.values() if not value.is_graph_input()]
    values = (*inner_inputs, *weights, *[value for node in graph for value in node.outputs])
    return [value for value in values if (kind := value.type) is not None and isinstance(kind, ir.TensorType)]
