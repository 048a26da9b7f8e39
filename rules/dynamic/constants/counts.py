"""A TopK whose count was computed from the traced size."""

import onnx_ir as ir

from surgery.rulekit import Builder, Size, atoms_in, made_by, require

from ..analysis.formulas import shares
from ..analysis.traced_dims import TracedDims, is_from_the_trace
from ..declaration import dynamic_rule


@dynamic_rule("baked-count", root="TopK")
def baked_count(node: ir.Node, op: Builder) -> ir.Node:
    """This TopK takes a constant number of the elements of a dynamic axis, which may have been a share of it.

    A sort takes them all, and a count of half the traced size stays half. Either is a guess.
    """
    require(op.wants_dynamic, "no axis was freed")
    require(is_from_the_trace(node) or made_by(node) == "topk-count", "a rule wrote its count")
    dims, given = TracedDims(op), require(op.input(node, "K"), "its count is an attribute before opset 10")
    size, (count,) = dims.shape(node.inputs[0])[op.attr(node, "axis")], op.items(given)
    require(not isinstance(size, int), "it searches a fixed axis")
    # `topk-count` may have capped the count at the size of the axis.
    numbers = [count, *(each for atom in atoms_in(count) if atom.kind == "min" for each in atom.operands)]
    number = require(
        next((each for each in numbers if isinstance(each, int) and each > 1), None), "its count is computed, or 1"
    )
    meanings: dict[str, Size] = {"all": size, "all but one": size - 1, **shares(number, size, dims)}
    if dims.is_traced(size):
        meanings = {words: each for words, each in meanings.items() if dims.was(each, number)}
    likely = {words: each for words, each in meanings.items() if dims.was(each, number) and each in (size, size // 2)}
    question = f"What is the count {number} of a TopK along {dims.words(size)}?"
    if not meanings:
        dims.doubt(question, "that number", [size])
    meaning = dims.guess(
        question,
        {**likely, "that number": number, **meanings},
        along=[size],
        outcome=lambda each, at: min(dims.number(each, at), dims.number(size, at)),
    )
    require(meaning != number, "its count is taken as it is")
    return op.copy(node, node.inputs[0], dims.vector([meaning]))
