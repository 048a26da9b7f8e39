"""An `op` on a model in ONNX text, for asking questions outside a rule."""

from harness import parse

from surgery.engine.drafting.nodes import Drafter
from surgery.facts import Facts
from surgery.files import load
from surgery.graph import nodes_of


def op_at(text, name="y", opset=21):
    """`op` as a rule would get it at the node that makes `name`, and that node."""
    model = load(parse(text, opset)).model
    node = next(node for node in nodes_of(model) if any(value.name == name for value in node.outputs))
    op = Drafter(model, Facts(model), None, None)
    op.graph = node.graph
    return op, node
