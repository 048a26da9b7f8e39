"""Attributes that are stored as another kind than the schema's."""

from collections.abc import Iterator

import onnx_ir as ir

from surgery.rulekit import ERROR, EXACT, GRAPH, Builder, revision_of, rule

_KINDS = ir.AttributeType


@rule("attribute-type", root=GRAPH, effect=EXACT, severity=ERROR)
def attribute_type(graph: ir.Graph, op: Builder) -> Iterator[ir.Node]:
    """An attribute that must be a float is stored as an integer, as `alpha=2` is by `onnx.helper.make_node`.

    It is stored as a float.
    """
    opset = op.opset
    for node in [node for node in graph if node.attributes.data]:
        floats = {
            name: float(given.value)
            for name, given in node.attributes.data.items()
            if given.type is _KINDS.INT and not node.domain and not given.is_ref()
            if (revision := revision_of(node.op_type, opset)) and revision.attributes.get(name) is _KINDS.FLOAT
        }
        if floats:
            for old, new in zip(node.outputs, op.copy(node, *node.inputs, **floats).outputs, strict=True):
                op.replace(old, new)
            yield node
