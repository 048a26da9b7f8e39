"""Values that are not of their declared type.

These rules come last, because a declaration may first be needed as a hint for repairing the node that makes the value.
"""

from collections.abc import Iterator

import onnx_ir as ir

from surgery.rulekit import ERROR, EXACT, GRAPH, Builder, rule

from ...common.annotations import annotated, claims_of


@rule("output-type", root=GRAPH, effect=EXACT, severity=ERROR, last=True)
def output_type(graph: ir.Graph, op: Builder) -> Iterator[ir.Value]:
    """This output is computed in another type than the file declares, which onnxruntime refuses.

    Callers rely on the declaration, so a Cast to that type is added.
    """
    for value in dict.fromkeys(graph.outputs):
        dtype = op.fact(value).dtype if isinstance(value.type, ir.TensorType) and value.producer() else None
        if dtype and value.dtype and dtype != value.dtype:
            op.found(f"The output {value.name} is declared {value.dtype.name}, but is {dtype.name}.")
            op.replace(value, op.Cast(value, to=value.dtype), readers=False)
            yield value


@rule("stale-type", root=GRAPH, effect=EXACT, severity=ERROR, last=True)
def stale_type(graph: ir.Graph, op: Builder) -> Iterator[ir.Value]:
    """The file declares another element type for this inner value than its node gives.

    The declaration is corrected.
    """
    for value in annotated(graph, op):
        dtype = op.fact(value).dtype
        if dtype and value.dtype and dtype != value.dtype and not (value.is_graph_output() and value.producer()):
            op.found(f"{value.name} is declared {value.dtype.name}, but is {dtype.name}.")
            op.annotate(value, dtype, None if value.shape is None else claims_of(value))
            yield value
